"""Arrays as they are kept, each able to hand over the values in a box with as few copies as it can."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkselect.errors import DataError
from dkselect.sources.arrays.grid import Box, Cuts, Grid, extent

Supply = Mapping[Hashable, Any]
"""Values that Dask computed, by key."""

Piece = tuple[Any, NDArray[Any]]
"""A place within a box, and the values there. They may be the user's own, so nobody writes to them."""


class Stored(ABC):
    """Picklable and small, unless the values are in this process's memory."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: Grid | None = None
    """The units in which it must be read, if any."""
    fortran = False
    in_memory = False

    @abstractmethod
    def pieces(self, box: Box, supply: Supply) -> Iterable[Piece]:
        """The values of `box`, which is not empty."""

    def needs(self, box: Box) -> list[Hashable]:
        """The keys that `pieces` looks up in its `supply`."""
        return []

    def chunk_bytes(self) -> int:
        return 0 if self.chunks is None else math.prod(self.chunks.longest()) * self.dtype.itemsize

    def scratch_bytes(self, n_values: int) -> int:
        """The most memory that handing over a box of `n_values` takes."""
        return max(n_values * self.dtype.itemsize, self.chunk_bytes())


class Memory(Stored):
    in_memory = True

    def __init__(self, array: NDArray[Any]) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype
        self.fortran = array.flags.fnc

    def pieces(self, box: Box, supply: Supply) -> Iterable[Piece]:
        return [(..., self.array[box])]

    def scratch_bytes(self, n_values: int) -> int:
        return 0


class Sliced(Stored):
    """Whatever reads its values when sliced, such as an HDF5 dataset or a netCDF variable."""

    def __init__(self, array: Any, chunks: Iterable[int] | None) -> None:
        self.array, self.shape, self.dtype = array, tuple(array.shape), np.dtype(array.dtype)
        self.chunks = None if chunks is None else Grid.every(chunks, self.shape)

    def pieces(self, box: Box, supply: Supply) -> Iterable[Piece]:
        return [(..., np.asanyarray(self.array[box]))]

    def scratch_bytes(self, n_values: int) -> int:
        return 2 * super().scratch_bytes(n_values)


class Locked:
    """An array of a library that two threads must not call at once."""

    _lock = threading.Lock()

    def __init__(self, array: Any, dtype: np.dtype[Any]) -> None:
        self._array, self.shape, self.dtype = array, array.shape, dtype

    def __getitem__(self, box: Box) -> Any:
        with self._lock:
            return self._array[box]


class Stacked(Stored):
    """Arrays end to end along their first axis."""

    def __init__(self, parts: Sequence[Stored]) -> None:
        self.parts, self.cuts = parts, Cuts.of([part.shape[0] for part in parts])
        self.shape = (self.cuts.length, *parts[0].shape[1:])
        self.dtype = np.result_type(*{part.dtype for part in parts})

    def pieces(self, box: Box, supply: Supply) -> Iterator[Piece]:
        for index, inside, within in self.cuts.meeting(box[0]):
            for _, values in self.parts[index].pieces((inside, *box[1:]), supply):
                yield (within, *(slice(None) for _ in box[1:])), values


class Supplied(Stored):
    """The chunks of a Dask graph, under the keys `(key, *position)`."""

    chunks: Grid

    def __init__(self, key: str, chunks: Grid, dtype: np.dtype[Any]) -> None:
        self.key, self.chunks, self.shape, self.dtype = key, chunks, chunks.shape, dtype

    def needs(self, box: Box) -> list[Hashable]:
        return [(self.key, *overlap.chunk) for overlap in self.chunks.overlaps(box)]

    def pieces(self, box: Box, supply: Supply) -> Iterator[Piece]:
        for chunk, inside, within in self.chunks.overlaps(box):
            name = f"Block {chunk} of the Dask array"
            values = numeric(supply[self.key, *chunk], name)
            declared = extent(cuts.span(index) for cuts, index in zip(self.chunks.axes, chunk, strict=True))
            if values.shape != declared:
                raise DataError(
                    f"{name} has shape {values.shape}, not {declared}. Declare its chunks rightly, and see "
                    "that it gives the same data each time it is computed."
                )
            yield within, values[inside]


def numeric(data: Any, name: str) -> NDArray[Any]:
    """`data` as a NumPy array of real numbers, masked if it was."""
    refuse_sparse(data, name)
    try:
        if isinstance(data, list | tuple) and any(map(np.ma.isMaskedArray, data)):
            data = np.ma.array(data)
        array = data if isinstance(data, np.ma.MaskedArray) else np.asarray(data)
        if array.dtype == object:
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} is not a rectangular array of numbers ({error}).") from None
    check_dtype(array.dtype, name)
    return array


def refuse_sparse(data: Any, name: str) -> None:
    if hasattr(data, "nnz"):
        raise DataError(
            f"{name} is a sparse matrix ({type(data).__name__}), and only dense rows can be clustered. "
            "Reduce it to dense features first (by truncated SVD, say), or make it dense if it is small."
        )


def is_numeric(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and np.can_cast(dtype, np.float64, "same_kind")


def check_dtype(dtype: Any, name: str) -> None:
    if not is_numeric(dtype):
        kinds = {"c": "complex numbers", "M": "dates", "m": "durations", "V": "records", "O": "objects"}
        raise DataError(
            f"{name} is not numeric: it holds {kinds.get(dtype.kind, 'text')} ({dtype}). "
            "Convert it to real numbers first."
        )

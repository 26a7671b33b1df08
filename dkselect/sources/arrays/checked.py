"""The zarr arrays inside a Dask graph or an xarray variable, read so that an absent chunk is noticed."""

import io
import pickle
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from dkselect.errors import DataError
from dkselect.sources.arrays.grid import extent
from dkselect.sources.arrays.stored import is_numeric
from dkselect.sources.behind import is_wrapper, leaves

if TYPE_CHECKING:
    from dkselect.sources.arrays.chunks import ZarrChunks

T = TypeVar("T")


def with_checked_chunks(holder: T, found: list["ZarrChunks"]) -> T:
    """A copy of `holder` that reads its zarr arrays through `ZarrChunks`, which are added to `found`."""
    zarr = sys.modules.get("zarr")
    held = leaves(holder) if zarr else ()
    arrays = [
        item
        for item in held
        if zarr and isinstance(item, zarr.Array) and is_numeric(item.dtype) and item.ndim
    ]
    if not arrays:
        return holder
    from dkselect.sources.arrays.stores import location_of
    from dkselect.sources.arrays.zarrs import chunks_of

    standing_in = {}
    for array in arrays:
        with suppress(DataError):  # Such as for uneven chunks, which only zarr can read.
            found.append(chunks_of(array, str(location_of(array.store, array.path) or "the zarr array")))
            standing_in[id(array)] = _Checked(array, found[-1])
    return _copied(holder, standing_in)


def _copied(holder: T, standing_in: Mapping[int, Any]) -> T:
    """Only containers and wrappers are copied. What they hold is shared, unless `standing_in` has its id."""
    shared: list[Any] = []

    class Writer(pickle.Pickler):
        def persistent_id(self, item: Any) -> bytes | None:
            if is_wrapper(item):
                return None
            shared.append(standing_in.get(id(item), item))
            return str(len(shared) - 1).encode()

    class Reader(pickle.Unpickler):
        def persistent_load(self, number: bytes) -> Any:
            return shared[int(number)]

    Writer(buffer := io.BytesIO()).dump(holder)
    return Reader(io.BytesIO(buffer.getvalue())).load()


class _Checked:
    """Stands in for a zarr array. Integers and lists pick along each axis apart, as in `oindex`."""

    def __init__(self, array: Any, chunks: "ZarrChunks") -> None:
        self._array, self._chunks = array, chunks

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self if name == "oindex" else getattr(self._array, name)

    def __getitem__(self, key: Any) -> Any:
        key = key if isinstance(key, tuple) else (key,)
        if len(key) != self.ndim or any(part is None or part is ... for part in key):
            return self._array[key]
        picks = [
            range(*part.indices(length)) if isinstance(part, slice) else np.asarray(part) % max(1, length)
            for part, length in zip(key, self.shape, strict=True)
        ]
        ends = [(pick[0], pick[-1]) if isinstance(pick, range) and pick else pick for pick in picks]
        if not all(map(np.size, ends)):
            return self._array.oindex[key]
        box = tuple(slice(int(np.min(end)), int(np.max(end)) + 1) for end in ends)
        pieces = list(self._chunks.pieces(box, {}))
        values = np.empty(extent(box), np.result_type(*{piece.dtype for _, piece in pieces}))
        for within, piece in pieces:
            values[within] = piece
        for axis, pick in reversed(list(enumerate(picks))):
            if not (isinstance(pick, range) and pick.step == 1):
                values = values.take(np.asarray(pick) - box[axis].start, axis)
        return values

"""From stored arrays of any layout to blocks of rows."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkselect.core.blocks import Block
from dkselect.sources.arrays.grid import Box, Cuts, Grid, extent
from dkselect.sources.arrays.packing import PLAIN, Packing
from dkselect.sources.arrays.stored import Piece, Stored, Supply, is_numeric
from dkselect.sources.base import working_dtype
from dkselect.sources.transposing import by_feature

# Features are transposed this many at a time or more, so that each row gets whole cache lines.
_SLAB_FEATURES = 16
_SLAB_BYTES = 32 * 2**20


@dataclass(frozen=True)
class Field:
    """A stored array, seen as (*grid, features).

    axes: for each stored axis, which of those it is. It is repeated along the rest. The features are at -1,
        or if they have n dimensions, from -n on.
    """

    stored: Stored
    axes: tuple[int, ...]
    packing: Packing = PLAIN

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return tuple(self.stored.shape[self.axes.index(axis)] for axis in sorted(self.axes) if axis < 0) or (
            1,
        )

    @property
    def width(self) -> int:
        return math.prod(self.feature_shape)

    def cuts(self, axis: int) -> Cuts | None:
        """How it is chunked along `axis` of (*grid, features)."""
        chunks = self.stored.chunks
        return chunks.axes[self.axes.index(axis)] if chunks is not None and axis in self.axes else None

    def stored_box(self, box: Box, features: slice | None = None) -> Box:
        """By default, with all the features."""
        spans = (*box, features) if features else (*box, *(slice(0, size) for size in self.feature_shape))
        return tuple(spans[axis] for axis in self.axes)

    def pieces(self, box: Box, features: slice | None, supply: Supply) -> Iterator[Piece]:
        """As `Stored.pieces`, with the axes (*grid, *features)."""
        wanted = (*range(len(box)), *range(-len(self.feature_shape), 0))
        found = [self.axes.index(axis) if axis in self.axes else None for axis in wanted]
        order = [axis for axis in found if axis is not None]
        widened = tuple(None if axis is None else slice(None) for axis in found)
        for within, values in self.stored.pieces(self.stored_box(box, features), supply):
            if within is not ...:
                within = tuple(slice(None) if axis is None else within[axis] for axis in found)
            yield within, values.transpose(order)[widened]


@dataclass(frozen=True)
class Reader:
    """Reads box `index` of `grid` as a Block, given the values of `needs(index)`.

    take: which of the fields' features to keep, in order; None for all.
    """

    grid: Grid
    fields: tuple[Field, ...]
    dtype: np.dtype[Any]
    take: NDArray[np.intp] | None = None
    weights: Field | None = None

    @property
    def everything(self) -> tuple[Field, ...]:
        return self.fields if self.weights is None else (*self.fields, self.weights)

    def needs(self, index: int) -> list[Hashable]:
        box = self.grid.box(index)
        keys = (field.stored.needs(field.stored_box(box)) for field in self.everything)
        return list(dict.fromkeys(chain.from_iterable(keys)))

    def __call__(self, index: int, *inputs: Any) -> Block:
        box = self.grid.box(index)
        supply = dict(zip(self.needs(index), inputs, strict=True)) if inputs else {}
        dtype = self.dtype
        if supply:  # A Dask array's declared type is only a guess, and must not round its values.
            keys = (field.stored.needs(field.stored_box(box)) for field in self.fields)
            types = {getattr(supply[key], "dtype", None) for key in chain.from_iterable(keys)}
            dtype = working_dtype(dtype, *filter(is_numeric, types))  # type: ignore[arg-type]
        rows = _gather(self.fields, box, dtype, supply)
        if self.take is not None:
            rows = rows.take(self.take, axis=1)
        if self.weights is None:
            return Block(rows, self.grid.numbers(box))
        weights = _gather([self.weights], box, np.dtype(np.float64), supply)
        return Block(rows, self.grid.numbers(box), weights[:, 0])

    def task_bytes(self) -> int:
        n_rows, width = math.prod(self.grid.longest()), sum(field.width for field in self.fields)
        column = n_rows * self.dtype.itemsize
        scratch = sum(field.stored.scratch_bytes(n_rows * field.width) for field in self.everything)
        # Row numbers, weights, labels and distances.
        total = scratch + n_rows * 8 * (3 + (len(self.grid.axes) > 1))
        if self.take is not None:
            total += column * len(self.take)
        first = self.fields[0]
        whole_chunks = first.stored.chunk_bytes() >= column * width and first.stored.dtype == self.dtype
        interleaved = _interleaved(self.fields)
        if not (interleaved and whole_chunks and first.packing == PLAIN):
            total += column * width
        return total if interleaved else total + column * _slabs(self.fields, column).longest()


def _gather(fields: Sequence[Field], box: Box, dtype: np.dtype[Any], supply: Supply) -> NDArray[Any]:
    """The (n, features) C-contiguous rows of `box`."""
    shape, width = extent(box), sum(field.width for field in fields)
    n_rows = math.prod(shape)
    if n_rows == 0:
        return np.empty((0, width), dtype)
    if _interleaved(fields):
        parts = [_gather_rows(field, box, dtype, supply).reshape(n_rows, -1) for field in fields]
        return np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]

    rows = np.empty((n_rows, width), dtype)
    slabs, owners = _slabs(fields, n_rows * dtype.itemsize), Cuts.of([field.width for field in fields])
    tiles = [(slice(None), slabs.span(index)) for index in range(len(slabs.starts))]
    for planes, (_, slab) in zip(by_feature(rows, tiles), tiles, strict=True):
        staged = np.moveaxis(planes.reshape(-1, *shape), 0, -1)
        for owner, features, columns in owners.meeting(slab):
            for within, values in fields[owner].pieces(box, features, supply):
                fields[owner].packing.unpack(values, staged[..., columns][within])
    return rows


def _gather_rows(field: Field, box: Box, dtype: np.dtype[Any], supply: Supply) -> NDArray[Any]:
    """(*box, features) from a field that is stored row by row: without a copy, if one piece is just that."""
    shape, rows = (*extent(box), *field.feature_shape), None
    for within, values in field.pieces(box, None, supply):
        if values.shape == shape and field.packing == PLAIN and type(values) is np.ndarray:
            return np.require(values, dtype, ["C", "A"])
        rows = np.empty(shape, dtype) if rows is None else rows
        field.packing.unpack(values, rows[within])
    assert rows is not None
    return rows


def _interleaved(fields: Sequence[Field]) -> bool:
    """Whether the values of a row lie together, so that there is nothing to transpose."""
    field = fields[0]
    if any(-2 in field.axes for field in fields):  # Maps as features are gathered as they lie.
        return True
    if len(fields) > 1 or field.width == 1:
        return len(fields) == 1
    cuts = field.cuts(-1)
    innermost = field.axes[0 if field.stored.fortran else -1] == -1
    return innermost and (cuts is None or cuts.longest() >= min(field.width, _SLAB_FEATURES))


def _slabs(fields: Sequence[Field], column_bytes: int) -> Cuts:
    """The features, in groups that part no chunk, to be transposed together."""
    sizes = [(field.cuts(-1) or Cuts.every(1, field.width)).sizes() for field in fields]
    return Cuts.of([*chain(*sizes)]).merged(max(_SLAB_FEATURES, _SLAB_BYTES // max(1, column_bytes)))

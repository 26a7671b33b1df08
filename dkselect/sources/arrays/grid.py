"""Cutting an N-D array of rows into boxes. A matrix's rows form a grid of one dimension."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, product
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Box = tuple[slice, ...]


class Cuts(NamedTuple):
    """One axis, cut in pieces. `starts` is a range if they are equal, so that any number take no room."""

    starts: Sequence[int]
    length: int

    @classmethod
    def every(cls, step: int, length: int) -> Self:
        return cls(range(0, max(1, length), max(1, step)), length)

    @classmethod
    def of(cls, sizes: Sequence[int]) -> Self:
        starts, length = (0, *accumulate(sizes[:-1])), sum(sizes)
        even = cls.every(sizes[0], length)
        return (
            even if len(even.starts) == len(starts) and tuple(even.starts) == starts else cls(starts, length)
        )

    def span(self, index: int) -> slice:
        stop = self.starts[index + 1] if index + 1 < len(self.starts) else self.length
        return slice(self.starts[index], stop)

    def sizes(self) -> tuple[int, ...]:
        return extent(map(self.span, range(len(self.starts))))

    def longest(self) -> int:
        return min(self.starts.step, self.length) if isinstance(self.starts, range) else max(self.sizes())

    def meeting(self, span: slice) -> Iterator[tuple[int, slice, slice]]:
        """Each piece that overlaps `span`: its index, and the overlap's place in it and in `span`."""
        for index in range(bisect_right(self.starts, span.start) - 1, bisect_left(self.starts, span.stop)):
            piece = self.span(index)
            low, high = max(piece.start, span.start), min(piece.stop, span.stop)
            if low < high:
                inside = slice(low - piece.start, high - piece.start)
                yield index, inside, slice(low - span.start, high - span.start)

    def merged(self, target: float) -> "Cuts":
        """Neighbours joined to come near the length `target`."""
        if isinstance(self.starts, range):
            return Cuts.every(self.starts.step * max(1, round(target / self.starts.step)), self.length)
        starts = [0]
        for start, size in zip(self.starts, self.sizes(), strict=True):
            if size and start > starts[-1] and start + size / 2 - starts[-1] > target:
                starts.append(start)
        return Cuts(tuple(starts), self.length)

    def split(self, most: int) -> "Cuts":
        """Every piece divided evenly into parts no longer than `most`."""
        sizes = []
        for size in self.sizes():
            parts = max(1, -(-size // most))
            sizes += [(size + part) // parts for part in reversed(range(parts))]
        return Cuts.of(sizes)


class Overlap(NamedTuple):
    """The part of a box that lies in one chunk: its place `inside` the chunk and `within` the box."""

    chunk: tuple[int, ...]
    inside: Box
    within: Box


class Grid(NamedTuple):
    """Boxes, numbered in C order."""

    axes: tuple[Cuts, ...]

    @classmethod
    def every(cls, steps: Iterable[int], shape: Iterable[int]) -> Self:
        return cls(tuple(map(Cuts.every, steps, shape)))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(cuts.length for cuts in self.axes)

    @property
    def size(self) -> int:
        """The number of boxes: at least 1."""
        return math.prod(len(cuts.starts) for cuts in self.axes)

    def longest(self) -> tuple[int, ...]:
        return tuple(cuts.longest() for cuts in self.axes)

    def place(self, index: int) -> tuple[int, ...]:
        place = []
        for cuts in reversed(self.axes):
            index, position = divmod(index, len(cuts.starts))
            place.append(position)
        return tuple(reversed(place))

    def box(self, index: int) -> Box:
        return tuple(map(Cuts.span, self.axes, self.place(index)))

    def overlaps(self, box: Box) -> Iterator[Overlap]:
        for parts in product(*map(Cuts.meeting, self.axes, box)):
            yield Overlap(*zip(*parts, strict=True))

    def numbers(self, box: Box) -> int | NDArray[np.int64]:
        """The C-order positions of the cells of `box`: only the first, if they are consecutive."""
        first = last = 0
        for span, length in zip(box, self.shape, strict=True):
            first, last = first * length + span.start, last * length + span.stop - 1
        if math.prod(extent(box)) in (0, last - first + 1):
            return first
        numbers = np.zeros((), np.int64)
        for span, length in zip(box, self.shape, strict=True):
            numbers = np.add.outer(numbers * length, np.arange(span.start, span.stop))
        return numbers.ravel()

    def merged(self, target: int, fortran: bool = False) -> "Grid":
        """Boxes joined to hold near `target` cells, first along the axis that is fastest in memory."""
        axes, lengths = list(self.axes), [max(1, length) for length in self.longest()]
        for axis in range(len(axes)) if fortran else reversed(range(len(axes))):
            axes[axis] = axes[axis].merged(target * lengths[axis] / math.prod(lengths))
            lengths[axis] = max(1, axes[axis].longest())
        return Grid(tuple(axes))

    def split(self, most: int) -> "Grid":
        """Boxes divided to hold at most `most` cells."""
        axes = list(self.axes)
        for axis, cuts in enumerate(axes):
            cells = math.prod(other.longest() for other in axes)
            if cells > most:
                axes[axis] = cuts.split(max(1, cuts.longest() * most // cells))
        return Grid(tuple(axes))


def extent(box: Iterable[slice]) -> tuple[int, ...]:
    return tuple(span.stop - span.start for span in box)

"""Rows in this process's memory, gone through by its own threads."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from dkselect.core.blocks import Block
from dkselect.passes.runner import Runner

T = TypeVar("T")

# A slice of so many values, counting eight more a row, takes the kernel about a millisecond in a sweep.
_SLICE_VALUES, _LEAST_ROWS = 2**19, 8192


class Held:
    """Serves as a `Dataset` does, but no step is a pass over the input, and none waits for a cluster."""

    def __init__(self, blocks: Sequence[Block], runner: Runner) -> None:
        self.blocks, self.runner = [part for block in blocks for part in _slices(block)], runner
        self.n_rows = sum(len(block.rows) for block in blocks)

    def map(self, stage: str, step: Callable[[Block], T]) -> Iterator[T]:
        return self.runner.here(step, self.blocks, stage)

    def reduce(self, stage: str, step: Callable[[Block], T], result_bytes: int = 0) -> T:
        """The sum of `step` over the blocks, taken in the first one's result."""
        return functools.reduce(operator.iadd, self.map(stage, step))

    def split(self, values: NDArray[Any]) -> list[NDArray[Any]]:
        """A value for each row, block by block."""
        return np.split(values, np.cumsum([len(block.rows) for block in self.blocks])[:-1])

    def take(self, places: NDArray[np.intp]) -> Block:
        """The rows at these places, counted through all blocks, with weights and new numbers."""
        like = self.blocks[0].rows
        rows, weights = np.empty((len(places), like.shape[1]), like.dtype), np.ones(len(places))
        order = np.argsort(places)
        starts = np.cumsum([0, *(len(block.rows) for block in self.blocks)])
        ends = places[order].searchsorted(starts)

        def copy(index: int) -> None:
            block, mine = self.blocks[index], order[ends[index] : ends[index + 1]]
            rows[mine] = block.rows.take(places[mine] - starts[index], axis=0)
            if block.weights is not None:
                weights[mine] = block.weights[places[mine] - starts[index]]

        list(self.runner.here(copy, range(len(self.blocks))))
        return Block(rows, 0, weights)


def _slices(block: Block) -> Iterator[Block]:
    """Their sizes depend on the rows alone, so that sums do not vary with the number of threads."""
    n_rows, n_features = block.rows.shape
    count = -(-n_rows // max(_LEAST_ROWS, _SLICE_VALUES // (n_features + 8)))
    count += count > 1 and count % 2
    for index in range(count):
        yield block.part(slice(n_rows * index // count, n_rows * (index + 1) // count))

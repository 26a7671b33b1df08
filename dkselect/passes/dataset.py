"""A source's rows, gone through again and again."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from dkselect.core.blocks import Block, Parts
from dkselect.errors import DataError
from dkselect.passes.runner import Runner
from dkselect.sources.base import Source

T = TypeVar("T")

# Labels, distances and random keys, which a pass may hold for each row of a block.
_BYTES_PER_ROW = 48


@dataclass(frozen=True)
class _Checked:
    value: Any
    checksum: int

    def __add__(self, other: "_Checked") -> "_Checked":
        return _Checked(self.value + other.value, self.checksum + other.checksum)


class Dataset:
    """Keeps the blocks if they fit in half the memory, else reads them on every pass.

    passes: how many have been made.
    checksum: of the rows, once a pass has taken one. Every later one must agree with it.
    """

    def __init__(self, source: Source, runner: Runner, *, checked: bool = False) -> None:
        """`checked` asks for a checksum even of kept blocks, which cannot change during this run."""
        self.source, self.runner = source, runner
        self.passes = 0
        self.checksum: int | None = None
        self._blocks: Parts[Block] = source.blocks()
        self._check_next = checked
        n_bytes = source.n_rows * (source.schema.n_features * source.dtype.itemsize + 16)
        self._fits = n_bytes <= runner.workers.room // 2
        self._kept, self._fits_twice = False, n_bytes <= runner.workers.room // 4
        self._prepare: Callable[[Block], Block] | None = None

    def prepare_with(self, prepare: Callable[[Block], Block]) -> None:
        """From now on, steps see the blocks so changed."""
        if self._kept and self._fits_twice and not self._check_next:
            self._blocks = self.runner.keep("Preparing", self._blocks.then(prepare), self.source.task_bytes)
        else:
            self._prepare = prepare

    def reduce(self, stage: str, step: Callable[[Block], T], result_bytes: int = 0) -> T:
        """The sum of `step` over the blocks. Each of its results takes up to `result_bytes`."""
        if self._fits and not self._kept:
            self._blocks = self.runner.keep("Reading", self._blocks, self.source.task_bytes)
            self._kept = True
        check, self._check_next = self._check_next or not self._kept, False
        blocks: Parts[Any] = self._blocks
        parts = replace(blocks, read=partial(_apply, blocks.read, self._prepare, step, check))
        row_bytes = _BYTES_PER_ROW * self.source.n_rows // parts.count
        # A task holds one partial sum for each level of its subtree.
        result = self.runner.reduce(stage, parts, self.source.task_bytes + row_bytes + 8 * result_bytes)
        if check:
            if self.checksum not in (None, result.checksum):
                raise DataError(
                    f"The rows of {self.source.name} changed between passes. Wait until nothing is writing "
                    "to it; a Dask collection must give the same rows each time it is computed."
                )
            self.checksum = result.checksum
        self.passes += 1
        return result.value


def _apply(
    read: Callable[..., Block],
    prepare: Callable[[Block], Block] | None,
    step: Callable[[Block], Any],
    check: bool,
    index: int,
    *inputs: Any,
) -> _Checked:
    block = read(index, *inputs)
    return _Checked(step(prepare(block) if prepare else block), _checksum(index, block) if check else 0)


def _checksum(index: int, block: Block) -> int:
    """Sums of the raw words, which run at the speed of memory where a hash of every byte would not.

    An odd number of running sums makes it notice values that trade places too.
    """
    checksum = index
    for array in (block.rows, block.weights):
        if array is not None:
            words = np.ascontiguousarray(array).reshape(-1).view(np.uint32)
            whole = len(words) - len(words) % 4099
            checksum = zlib.crc32(words[:whole].reshape(-1, 4099).sum(axis=0, dtype=np.uint32), checksum)
            checksum = zlib.crc32(words[whole:].data, checksum)
    return checksum

"""The first pass: the data's statistics, and as many of its rows as are worth holding."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkselect.core.blocks import Block
from dkselect.core.raster import Raster
from dkselect.core.stats import Moments, Sample
from dkselect.errors import DataError
from dkselect.features.space import Space
from dkselect.kernels.scan import uniforms
from dkselect.kernels.types import Floats
from dkselect.passes.dataset import Dataset
from dkselect.passes.held import Held

# Each purpose draws from a random stream of its own.
UNIFORM, CANDIDATES, WEIGHTED, STARTS, AXES, ORDER = range(6)
# Centres fitted to m rows miss their SSE by about K / m, which for this many is under two in ten thousand.
_SUMMARY_ROWS = 2**17
# Drawing rows takes about three copies of them, so data up to that size is held whole.
_COPIES = 3
# Smaller pieces of a summary are joined.
_PIECE_BYTES = 2**21
_NO_SAMPLE = Sample(np.empty((0, 0)), np.empty(0), np.empty(0), np.empty(0), 0.0, 0)


@dataclass(frozen=True)
class Scan:
    """The data's statistics; a uniform summary of the rows that count; and a smaller sample of those.

    summary: its weights make up for the rows left out.
    pixels: of a map, what `Raster.pick` gave for each block; for all as one, once the scan is done.
    """

    moments: Moments
    summary: list[Block]
    pixels: list[list[NDArray[Any]]]
    sample: Sample = _NO_SAMPLE

    def __add__(self, other: "Scan") -> "Scan":
        left, right = self.summary, other.summary
        if left and right and left[-1].rows.nbytes + right[0].rows.nbytes < _PIECE_BYTES:
            left, right = [*left[:-1], _joined(left[-1], right[0])], right[1:]
        return Scan(self.moments + other.moments, left + right, self.pixels + other.pixels)

    @property
    def is_whole(self) -> bool:
        """Whether the summary has every row that counts."""
        return sum(len(block.rows) for block in self.summary) == self.moments.n_weighted


def sample_size(k: int, n_features: int) -> int:
    """Rows to search on or judge by: 16,384, or 32 a cluster, or fewer if rows are long."""
    return max(min(16384, max(4096, 2**22 // n_features)), min(32 * k, max(8 * k, 2**25 // n_features)))


def summary_size(k: int, n_features: int, n_rows: int) -> int:
    """Rows to converge on: at most 64 MB as float32, or for a large K 128 MB or 8 rows a cluster."""
    size = max(min(_SUMMARY_ROWS, 2**24 // n_features), min(256 * k, max(8 * k, 2**25 // n_features)))
    # Short rows are cheap, and often repeat, so up to twice as many are drawn.
    return n_rows if n_rows <= _COPIES * size else max(size, min(2 * _SUMMARY_ROWS, 2**22 // n_features))


def scan(data: Dataset, n_summarised: int, n_sampled: int, space: Space, seed: int) -> Scan:
    """One pass, or two if so few rows are valid that the first draw falls short."""
    key, n_rows = key_of(seed, UNIFORM), data.source.n_rows
    n_bytes = n_summarised * data.source.schema.n_features * data.source.dtype.itemsize
    raster = data.source.raster() if n_sampled else None
    while True:
        share = min(1.0, n_summarised / max(1, n_rows))
        step = partial(_scan_block, space, raster, key, share)
        # Unlike sums, the rows drawn are not held once for each level of the tree.
        found = data.reduce("Scanning", step, n_bytes // 64)
        held, n_weighted = Held(found.summary, data.runner), found.moments.n_weighted
        if n_rows == n_weighted or held.n_rows >= min(n_weighted, n_summarised // 8):
            break
        n_rows = n_weighted
    pixels = [list(map(np.concatenate, zip(*found.pixels, strict=True)))] if raster else []
    sample = _lowest_keys(held, key, n_sampled, share) if held.n_rows else found.sample
    if share < 1 and not found.is_whole:
        found = replace(found, summary=[_weighted(block, 1 / share) for block in found.summary])
    return Scan(found.moments, found.summary, pixels, sample)


def key_of(seed: int, *purpose: int) -> int:
    return int(np.random.SeedSequence([seed, *purpose]).generate_state(1, np.uint64)[0] >> 1)


def keys_of(held: Held, key: int) -> Floats:
    """A random number for each row, which does not depend on its block."""
    return np.concatenate([uniforms(key, block.numbers, len(block.rows)) for block in held.blocks])


def _lowest_keys(held: Held, key: int, count: int, threshold: float) -> Sample:
    keys = keys_of(held, key)
    if count < len(keys):
        threshold = float(np.partition(keys, count)[count])
    places = np.flatnonzero(keys < threshold)
    places = places[np.argsort(keys[places])]
    rows, _, weights = held.take(places)
    assert weights is not None
    return Sample(rows, keys[places], np.ones(len(rows)), weights, threshold, count)


def _weighted(block: Block, factor: float) -> Block:
    weights = np.ones(len(block.rows)) if block.weights is None else block.weights
    return block._replace(weights=weights * factor)


def _joined(*blocks: Block) -> Block:
    columns = zip(*(block.part(np.arange(len(block.rows))) for block in blocks), strict=True)
    rows, numbers, weights = (None if column[0] is None else np.concatenate(column) for column in columns)
    assert rows is not None and numbers is not None
    return Block(rows, numbers, weights)


def _scan_block(space: Space, raster: Raster | None, key: int, share: float, block: Block) -> Scan:
    if block.weights is not None:
        _check_weights(block)
    found, pixels, n_rows = (
        space.moments(block),
        [list(raster.pick(block))] if raster else [],
        len(block.rows),
    )
    if not share:
        return Scan(found, [], pixels)
    if share < 1:
        block = block.part(np.flatnonzero(uniforms(key, block.numbers, n_rows) < share))
    if found.n_weighted < n_rows:
        counts = space.valid(block.rows) & (block.weights is None or block.weights > 0)
        block = block.part(np.flatnonzero(counts))
    return Scan(found, [block] if len(block.rows) else [], pixels)


def _check_weights(block: Block) -> None:
    """A row that is skipped anyway may lack its weight."""
    assert block.weights is not None
    unusable = np.flatnonzero(~np.isfinite(block.weights) | (block.weights < 0))
    wrong = unusable[np.isfinite(block.rows[unusable]).all(axis=1) | (block.weights[unusable] < 0)]
    if len(wrong):
        number = block.numbers + wrong[0] if isinstance(block.numbers, int) else block.numbers[wrong[0]]
        raise DataError(
            f"Row {number:,} (counting from 0) has the weight {block.weights[wrong[0]]:g}. "
            "Weights must be finite and not negative."
        )

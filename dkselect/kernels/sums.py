"""The sums that Lloyd needs, for one model or for many at once.

Rows that several models all put in the same clusters form a cell. Each row is added once, to its cell, and
the cell is later shared out among the models.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dkselect.kernels.jit import kernel, routine
from dkselect.kernels.tiles import Rows, Stage, aligned, fill
from dkselect.kernels.types import Floats, Ints
from dkselect.kernels.vectors import SPAN, TILE, features, load, splat, store, total

# After a cluster's summed offsets, its row of totals has one vector of squares and one for its weight.
EXTRA = 2 * SPAN
# Most rows of real data lie in a few hundred cells. A table of this size stays in the cache.
_MOST_CELLS, _TABLE_VALUES = 2**10, 2**18
# A cell's sums are taken about its first row, and would lose digits to a far row of next to no weight.
_OUTWEIGHS = 1024.0


class Cells(NamedTuple):
    """For each team of models, a hash table of the cells met last.

    teams: team t has the models from `teams[t]` to `teams[t + 1]`.
    keys: (n_teams, size) each cell's labels, as the digits of one number; -1 where there is none.
    anchors, sums: (n_teams * size, width + ...) its first row and that row's weight; its totals about that
        row.
    """

    teams: Ints
    keys: Ints
    anchors: Floats
    sums: Floats


def teams_of(ks: Sequence[int]) -> Ints:
    """Runs of models whose labels fit one int32 together."""
    teams, product = [0], 1
    for model, k in enumerate(ks):
        if (product := product * k) >= 2**31:
            teams, product = [*teams, model], k
    return np.array([*teams, len(ks)], np.int32)


def new_cells(teams: Ints, width: int, n_rows: int) -> Cells:
    n_teams = len(teams) - 1
    size = 1 << max(1, min(_MOST_CELLS, _TABLE_VALUES // width, n_rows // 4)).bit_length() - 1
    size *= teams[-1] > n_teams
    anchors, sums = (aligned(n_teams * size, width + more, zeros=False) for more in (SPAN, EXTRA))
    return Cells(teams, np.full((n_teams, size), -1, np.int32), anchors, sums)


@routine
def distance(rows: Floats, i: int, centers: Floats, c: int) -> float:
    """The squared distance between padded rows."""
    squares, j = splat(0.0), 0
    # LLVM would unroll a `for` loop, and for rows of a few vectors its set-up costs as much as the sums.
    while True:
        offset = load(rows, i, j) - load(centers, c, j)
        squares, j = squares + offset * offset, j + SPAN
        if j == rows.shape[1]:
            return total(squares)


@routine
def add(totals: Floats, rows: Any, i: int, centers: Floats, c: int, weight: float) -> None:
    """Add row `i` to the totals of cluster `c`. Summing offsets from the centre loses no digits."""
    width, squares, j = totals.shape[1] - EXTRA, splat(0.0), 0
    while True:
        offset = features(rows, i, j) - load(centers, c, j)
        store(totals, c, j, load(totals, c, j) + offset * weight)
        squares, j = squares + offset * offset, j + SPAN
        if j == width:
            break
    store(totals, c, width, load(totals, c, width) + squares * weight)
    totals[np.uint32(c), np.uint64(width + SPAN)] += weight


@kernel
def add_labelled(
    rows: Rows, every_row: Ints, stage: Stage, labels: Ints, centers: Floats, totals: Floats
) -> None:
    for start in range(0, len(labels), TILE):
        count = min(TILE, len(labels) - start)
        fill(stage, rows, every_row, start, count)
        for i in range(count):
            add(totals, stage.rows, i, centers, max(0, labels[start + i]), stage.weights[i])


@routine
def add_tile(
    totals: Floats,
    tile: Floats,
    weights: Floats,
    count: int,
    labels: Ints,
    centers: Floats,
    bounds: Ints,
    cells: Cells,
) -> None:
    """Add `count` staged rows to every model; `labels` has a row for each, and one to spare.

    With no rows, the cells are emptied into the totals instead, as they must be at the end.
    """
    width, size = tile.shape[1], cells.keys.shape[1]
    for team in range(len(cells.keys)):
        first, last = cells.teams[team], cells.teams[team + 1]
        if last - first == 1:
            for i in range(count):
                add(totals, tile, i, centers, np.int64(labels[first, i]), weights[i])
            continue
        keys = splat(np.int32(0))
        for model in range(last - 1, first - 1, -1):
            keys = keys * (bounds[model + 1] - bounds[model]) + load(labels, model, 0) - bounds[model]
        store(labels, len(labels) - 1, 0, keys)
        for i in range(count or size):
            key, place, weight = -1, i, 1.0
            if count:
                key, weight = labels[len(labels) - 1, np.uint64(i)], weights[np.uint64(i)]
                place = (key * 0x9E3779B1 >> 22) & size - 1
            cell, held = team * size + place, cells.keys[team, np.uint64(place)]
            if key == held and count and weight <= _OUTWEIGHS * cells.anchors[np.uint64(cell), width]:
                add(cells.sums, tile, i, cells.anchors, cell, weight)
            elif weight > 0:
                if held >= 0:
                    _share_out(totals, centers, bounds[first : last + 1], cells, cell, held)
                cells.keys[team, place] = key
                if count:
                    for j in range(0, width, SPAN):
                        store(cells.anchors, cell, j, load(tile, i, j))
                        store(cells.sums, cell, j, splat(0.0))
                    store(cells.sums, cell, width, splat(0.0))
                    cells.anchors[cell, width] = cells.sums[cell, width + SPAN] = weight


@routine
def _share_out(totals: Floats, centers: Floats, bounds: Ints, cells: Cells, cell: int, key: int) -> None:
    width = centers.shape[1]
    weight, digits = cells.sums[cell, width + SPAN], np.uint32(key)
    for model in range(len(bounds) - 1):
        k = np.uint32(bounds[model + 1] - bounds[model])
        c, digits = bounds[model] + np.int64(digits % k), np.uint32(digits // k)
        squares, j = load(cells.sums, cell, width), 0
        while True:
            step, offsets = load(cells.anchors, cell, j) - load(centers, c, j), load(cells.sums, cell, j)
            moved = offsets + step * weight
            store(totals, c, j, load(totals, c, j) + moved)
            squares = squares + step * (offsets + moved)
            j += SPAN
            if j == width:
                break
        store(totals, c, width, load(totals, c, width) + squares)
        totals[np.uint32(c), np.uint64(width + SPAN)] += weight

"""The main kernel: each row's nearest centre in many models at once, and the sums that Lloyd needs.

The screen only narrows the choice. Wherever its rounding could change a label, float64 differences decide,
and every distance or sum that leaves the kernel comes from float64 differences.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from dkselect.kernels.jit import kernel, routine
from dkselect.kernels.screen import (
    Panels,
    Screen,
    limit,
    measure,
    new_screen,
    score,
    takes_stored,
    turn,
    turn_stored,
)
from dkselect.kernels.sums import Cells, add, add_tile, distance, new_cells
from dkselect.kernels.tiles import Rows, Stage, aligned, fill, fill_valid, new_stage
from dkselect.kernels.types import Floats, Ints
from dkselect.kernels.vectors import SPAN, TILE, bits, load, lowest_bit, splat, store, where

# After so many tiles, a coarser screen that left too much in doubt gets another try.
_RETRY = 32


class Book(NamedTuple):
    """The centres of one or more models.

    centers: (n_centers, width), scaled and padded; model m has those from `bounds[m]` to `bounds[m + 1]`.
    slots: (n_centers,) where each centre is in `panels`. Equal centres may share a slot.
    """

    centers: Floats
    bounds: Ints
    slots: Ints
    panels: Panels


class Scratch(NamedTuple):
    """labels: a tile's, for each model and then the runners-up. exact: the distances of the top two."""

    stage: Stage
    screen: Screen
    cells: Cells
    labels: Ints
    exact: Floats


def new_scratch(n_slots: int, width: int, teams: Ints, n_summed: int = 0) -> Scratch:
    labels = aligned(int(teams[-1]) + 1, TILE, np.int32)
    cells = new_cells(teams, width, n_summed)
    return Scratch(new_stage(width), new_screen(n_slots, width), cells, labels, np.empty((2, TILE)))


@routine
def _rank(book: Book, model: int, scratch: Scratch, runner_up: bool) -> tuple[int, Any]:
    """Label a tile by one model's scores. Returns a bit for each row in doubt, and the scores that count."""
    first, last = book.bounds[model], book.bounds[model + 1]
    scores, labels = scratch.screen.scores, scratch.labels
    best = second = splat(np.float32(np.inf))
    label = splat(first)
    for c in range(first, last):
        rough = load(scores, book.slots[c], 0)
        label = where(rough < best, c, label)
        loser = where(best < rough, rough, best)
        best, second = where(rough < best, rough, best), where(loser < second, loser, second)
    store(labels, model, 0, label)
    bar = limit(scratch.screen, best)
    doubtful = ~bits(bar < second)
    if runner_up:
        bar, rivals = limit(scratch.screen, second), splat(np.float32(0))
        for c in range(first, last):
            rough = load(scores, book.slots[c], 0)
            label, rivals = where(rough == second, c, label), where(bar < rough, rivals, rivals + 1.0)
        store(labels, model + 1, 0, label)
        doubtful |= ~bits(rivals < 3.0)
    return doubtful, bar


@routine
def _settle(book: Book, model: int, scratch: Scratch, doubtful: int, bar: Any, budget: int) -> int:
    """Rank the centres that came close by exact distance, each for 1 of `budget`. The first wins a tie."""
    scores, labels, exact, unseen = scratch.screen.scores, scratch.labels, scratch.exact, doubtful
    for c in range(np.int64(book.bounds[model]), book.bounds[model + 1]):
        close = ~bits(bar < load(scores, book.slots[c], 0)) & doubtful
        while close:
            i = lowest_bit(close)
            found = distance(scratch.stage.rows, i, book.centers, c)
            if unseen >> i & 1:
                exact[0, i], exact[1, i], labels[model, i], labels[model + 1, i] = found, math.inf, c, c
            elif found < exact[0, i]:
                exact[1, i], labels[model + 1, i] = exact[0, i], labels[model, i]
                exact[0, i], labels[model, i] = found, c
            elif found < exact[1, i]:
                exact[1, i], labels[model + 1, i] = found, c
            close, unseen, budget = close & close - 1, unseen & ~(1 << i), budget - 1
        if budget < 0:
            break
    return budget


@kernel
def visit(
    rows: Rows, chosen: Ints, book: Book, scratch: Scratch, totals: Floats, labels: Ints, distances: Floats
) -> None:
    """Go once through the `chosen` rows (all, if it is empty), filling whichever outputs have any rows.

    totals: (n_centers, width + EXTRA), added to.
    labels, distances: (1 or 2, n), for a book of one model: the nearest centre and the next, and their
        squared distances. -1 and NaN for an invalid row.
    """
    n_rows = chosen.size if chosen.size else len(rows.raw)
    tile, weights, centers = scratch.stage.rows, scratch.stage.weights, book.centers
    width, deepest = tile.shape[1], 4 if len(book.panels.quads) else 2 if len(book.panels.pairs) else 1
    # Exact distances that take as long as the int8 screen saves, which is half of what int16 saves.
    affordable = len(book.panels.pairs) * width * (TILE // 8) // (width + 100)
    depth, stored = deepest, takes_stored(rows, book.panels, scratch.screen) and not chosen.size
    # One more turn, without rows, empties the cells.
    for start in range(0, n_rows + TILE, TILE):
        count = max(0, min(TILE, n_rows - start))
        invalid = unstaged = 0
        if count:
            wanted = -1 if count == 64 else (1 << count) - 1
            # Valid float32 rows are screened where they lie, and staged only if float64 is called for.
            unstaged = wanted
            if not (
                stored and start + TILE + SPAN <= n_rows and turn_stored(rows.raw, start, scratch.screen)
            ):
                invalid, unstaged = fill(scratch.stage, rows, chosen, start, count), 0
                turn(tile, book.panels, scratch.screen)
            elif len(distances) or (len(totals) and len(book.bounds) > 2):
                fill_valid(scratch.stage, rows, start, wanted)
                unstaged = 0
            measure(book.panels, scratch.screen)
            if start % (_RETRY * TILE) == 0:
                depth = min(2 * depth, deepest)
            while True:
                score(book.panels, scratch.screen, depth)
                budget = affordable * 8 // depth if depth > 1 else 2**62
                for model in range(len(book.bounds) - 1):
                    doubtful, bar = _rank(book, model, scratch, len(labels) > 1)
                    doubtful &= wanted & ~invalid
                    if doubtful:
                        fill_valid(scratch.stage, rows, start, doubtful & unstaged)
                        budget = _settle(book, model, scratch, doubtful, bar, budget)
                if budget >= 0:
                    break
                depth //= 2
        if len(totals) and unstaged:
            for i in range(TILE):
                weight = rows.weights[np.uint64(start + i)] if rows.weights.size else 1.0
                add(totals, (rows.raw, rows.factor), start + i, centers, scratch.labels[0, i], weight)
        elif len(totals):
            add_tile(totals, tile, weights, count, scratch.labels, centers, book.bounds, scratch.cells)
        for rank in range(len(labels)):
            for i in range(count):
                labels[rank, np.uint64(start + i)] = scratch.labels[rank, i]
        for rank in range(len(distances)):
            for i in range(count):
                c = np.int64(scratch.labels[rank, i])
                distances[rank, np.uint64(start + i)] = distance(tile, i, centers, c)
        while invalid:
            for rank in range(len(labels)):
                labels[rank, start + lowest_bit(invalid)] = -1
            for rank in range(len(distances)):
                distances[rank, start + lowest_bit(invalid)] = math.nan
            invalid &= invalid - 1

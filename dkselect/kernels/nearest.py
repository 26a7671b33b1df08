"""The main kernel: each row's nearest centre in many models at once, and the sums that Lloyd needs.

float32 dot products only narrow the choice. Wherever their rounding could change a label, float64
differences decide, and every distance or sum that leaves the kernel comes from float64 differences.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkselect.kernels.jit import kernel, routine
from dkselect.kernels.tiles import Rows, Stage, aligned, fill, new_stage
from dkselect.kernels.types import Floats, Ints
from dkselect.kernels.vectors import (
    LANES,
    PANEL,
    SPAN,
    TILE,
    bits,
    load,
    multiply,
    splat,
    store,
    total,
    transpose,
    where,
)

# After a cluster's summed offsets, its row of totals has one vector of squares and one for its weight.
EXTRA = 2 * SPAN


class Book(NamedTuple):
    """The centres of one or more models.

    centers: (n_centers, width), scaled and padded; model m has those from `bounds[m]` to `bounds[m + 1]`.
    slots: (n_centers,) where each centre is in `panels`. Equal centres may share a slot.
    panels: for PANEL slots a row, |c|^2 and then -2c, with c = (centre - shift) * unit, in float32.
    shift, unit: (1, width) and a number that bring the centres near the origin and near length 1.
    """

    centers: Floats
    bounds: Ints
    slots: Ints
    panels: NDArray[np.float32]
    shift: Floats
    unit: float


class Scratch(NamedTuple):
    """A tile's rows, the same transposed as in `Book.panels`, each slot's scores, and two ranks of labels.

    limits: (2, TILE) each row's squared length, and the score above which no centre is among its top two.
    """

    stage: Stage
    columns: NDArray[np.float32]
    scores: NDArray[np.float32]
    limits: NDArray[np.float32]
    labels: Ints


def new_panels(n_slots: int, n_features: int) -> NDArray[np.float32]:
    return np.zeros((-(-n_slots // PANEL), (1 + n_features) * PANEL), np.float32)


def new_scratch(n_slots: int, width: int) -> Scratch:
    floats = aligned(width + n_slots + PANEL + 4, TILE, np.float32)
    return Scratch(
        new_stage(width), floats[:width], floats[width:-4], floats[-4:-2], floats[-2:].view(np.int32)
    )


def frame(centers: Floats) -> tuple[Floats, float]:
    """A `shift` and `unit` for padded centres. The median keeps a few far centres from blurring the rest."""
    shift = np.sort(centers[:: 1 + len(centers) // 64], axis=0)
    shift = shift[len(shift) // 2, None]
    return shift, 2.0 ** -max(math.frexp(np.abs(centers - shift).max())[1], -1000)


@kernel
def pack(book: Book) -> None:
    """Fill `book.panels` from its centres."""
    for c in range(len(book.centers)):
        p, lane = book.slots[c] // PANEL, book.slots[c] % PANEL
        square = 0.0
        for j in range(book.panels.shape[1] // PANEL - 1):
            value = (book.centers[c, j] - book.shift[0, j]) * book.unit
            book.panels[p, (j + 1) * PANEL + lane] = -2 * value
            square += value * value
        book.panels[p, lane] = square


@routine
def distance(rows: Floats, i: int, centers: Floats, c: int) -> float:
    """The squared distance between padded rows."""
    squares = splat(0.0)
    for j in range(0, rows.shape[1], SPAN):
        offset = load(rows, i, j) - load(centers, c, j)
        squares = squares + offset * offset
    return total(squares)


@routine
def add(totals: Floats, rows: Floats, i: int, centers: Floats, c: int, weight: float) -> None:
    """Add row `i` to the totals of cluster `c`. Summing offsets from the centre loses no digits."""
    width = rows.shape[1]
    squares, j = load(totals, c, width), 0
    # LLVM would unroll a `for` loop, and for rows of a few vectors its set-up costs as much as the sums.
    while True:
        offset = load(rows, i, j) - load(centers, c, j)
        weighted = offset * weight
        store(totals, c, j, load(totals, c, j) + weighted)
        squares = squares + weighted * offset
        j += SPAN
        if j == width:
            break
    store(totals, c, width, squares)
    totals[np.uint32(c), np.uint64(width + SPAN)] += weight


@routine
def _score(book: Book, scratch: Scratch) -> None:
    """Score every slot against the staged rows: the squared distance less the row's squared length."""
    tile, columns = scratch.stage.rows, scratch.columns
    for i in range(0, TILE, LANES):
        for j in range(0, tile.shape[1], SPAN):
            transpose(tile, i, j, load(book.shift, 0, j), book.unit, columns)
    lengths = splat(np.float32(0))
    for j in range(book.panels.shape[1] // PANEL - 1):
        column = load(columns, j, 0)
        lengths = lengths + column * column
    store(scratch.limits, 0, 0, lengths)
    for p in range(len(book.panels)):
        multiply(book.panels, p, columns, scratch.scores)


@routine
def _rank(book: Book, model: int, scratch: Scratch, runner_up: bool) -> int:
    """Label the tile by one model's scores; return a bit for each row that rounding leaves in doubt."""
    first, last = book.bounds[model], book.bounds[model + 1]
    best = second = splat(np.float32(np.inf))
    label = splat(first)
    for c in range(first, last):
        score = load(scratch.scores, book.slots[c], 0)
        label = where(score < best, c, label)
        loser = where(score < best, best, score)
        best, second = where(score < best, score, best), where(loser < second, loser, second)
    store(scratch.labels, 0, 0, label)
    if runner_up:
        for c in range(first, last):
            label = where(load(scratch.scores, book.slots[c], 0) == second, c, label)
        store(scratch.labels, 1, 0, label)

    # A centre at squared distance D from row x has terms of at most 5|x|^2 + 3D in its score, and the
    # roundings of a dot product add up as the root of their number. The constant covers underflow.
    rounding = (3 + math.sqrt(len(scratch.columns))) * 2.0**-23
    error = (load(scratch.limits, 0, 0) * 8.0 + best * 3.0) * rounding + 1e-30
    store(scratch.limits, 1, 0, second + error * 2.0)
    return ~bits(best + error < second)


@routine
def _settle(book: Book, model: int, scratch: Scratch, i: int) -> None:
    """Rank the centres that came close for row `i` by their exact distances. The first wins a tie."""
    best = second = math.inf
    label = runner_up = book.bounds[model]
    for c in range(book.bounds[model], book.bounds[model + 1]):
        if not scratch.scores[book.slots[c], i] > scratch.limits[1, i]:
            exact = distance(scratch.stage.rows, i, book.centers, c)
            if exact < best:
                best, label, second, runner_up = exact, c, best, label
            elif exact < second:
                second, runner_up = exact, c
    scratch.labels[0, i], scratch.labels[1, i] = label, runner_up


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
    for start in range(0, n_rows, TILE):
        count = min(TILE, n_rows - start)
        invalid = fill(scratch.stage, rows, chosen, start, count)
        _score(book, scratch)
        for model in range(len(book.bounds) - 1):
            doubtful = _rank(book, model, scratch, len(labels) > 1) & ~invalid
            if doubtful << (64 - count):
                for i in range(count):
                    if doubtful >> i & 1:
                        _settle(book, model, scratch, i)
            if len(totals):
                for i in range(count):
                    add(totals, tile, i, centers, scratch.labels[0, i], weights[i])
        for rank in range(len(labels)):
            for i in range(count):
                labels[rank, start + i] = -1 if invalid >> i & 1 else scratch.labels[rank, i]
        for rank in range(len(distances)):
            for i in range(count):
                exact = distance(tile, i, centers, scratch.labels[rank, i])
                distances[rank, start + i] = math.nan if invalid >> i & 1 else exact

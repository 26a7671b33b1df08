"""The kernels of the search, for weighted rows that fit in memory: Lloyd to convergence, and bisection."""

import math
from typing import Any, NamedTuple

import numpy as np

from dkselect.kernels.jit import kernel, routine
from dkselect.kernels.nearest import Book, Scratch, new_scratch, visit
from dkselect.kernels.screen import new_panels, pack
from dkselect.kernels.sums import EXTRA, add, distance, teams_of
from dkselect.kernels.tiles import Rows, aligned, as_rows, padded
from dkselect.kernels.types import Floats, Ints
from dkselect.kernels.vectors import SPAN, load, splat, store, total

# A run is given up if this many more steps like its last would not take it under the bar. Gains shrink from
# step to step, so a run that falls short by that much seldom gets there.
_PATIENCE = 30


class Solution(NamedTuple):
    """Centres, measured on the rows they were fitted to.

    centers: (K, n_features). sizes: (K,) total weights.
    ranks, distances: (2, n) each row's nearest and next nearest centre, and their squared distances.
    """

    centers: Floats
    sse: float
    sizes: Floats
    ranks: Ints
    distances: Floats

    @property
    def labels(self) -> Ints:
        return self.ranks[0]


class _Bounds(NamedTuple):
    """Per row, the margin by which its centre leads; the rows to look at again, and what was found."""

    margins: Floats
    drifts: Floats
    chosen: Ints
    ranks: Ints
    distances: Floats


class Points:
    """(n, n_features) finite, scaled rows, with room to fit up to `most` centres. For one thread."""

    def __init__(self, rows: Floats, weights: Floats | None, most: int, spherical: bool = False) -> None:
        n_rows, self.n_features = rows.shape
        self.weights = np.ones(n_rows) if weights is None else np.array(weights, np.float64)
        self.spherical = bool(spherical)
        self._padded = padded(rows)
        self.rows = self._padded[:, : self.n_features]
        width = self._padded.shape[1]
        self._rows = as_rows(self._padded, self.weights, np.ones((1, width)), False)
        self._centers, self._totals = aligned(most, width), aligned(most, width + EXTRA)
        self._slots, self._panels = (
            np.arange(most, dtype=np.int32),
            new_panels(most, self.n_features, self._padded),
        )
        self._scratch, self._spare = new_scratch(most, width, teams_of([most])), self._ranking()
        self._bounds = _Bounds(np.empty(n_rows), np.empty(most), np.empty(n_rows, np.int32), *self._ranking())

    def lloyd(self, centers: Floats, tol: float, max_steps: int, bar: float = math.inf) -> Solution:
        """Step from `centers` until a step gains less than `tol` of the SSE. An empty cluster stays put.

        A run with no sign of getting under `bar` is given up: its SSE is infinite, and the rest void.
        """
        k = len(centers)
        if self.spherical:
            centers = centers / np.maximum(np.linalg.norm(centers, axis=1, keepdims=True), 1e-300)
        book = Book(self._hold(centers), np.array([0, k], np.int32), self._slots, self._panels.first(k))
        totals, (ranks, distances) = self._totals[:k], self._spare
        state = (self._rows, self._padded, book, self._scratch, self._bounds, totals, ranks, distances)
        sse = _descend(*state, self.spherical, tol, max_steps, bar)
        # Most trials fail, and then need no arrays of their own.
        if sse <= bar:
            self._spare = self._ranking()
        centers = book.centers[:, : self.n_features].copy()
        return Solution(centers, sse if sse <= bar else math.inf, totals[:, -SPAN].copy(), ranks, distances)

    def bisect(self, solution: Solution, toward: Floats, reach: float, rounds: int) -> tuple[Floats, Floats]:
        """Split every cluster by 2-means: the (2, K, n_features) new centres and the (K,) falls in SSE.

        The first cut is square to the line from each centre to its row of `toward`, `reach` of the way along.
        """
        k, width = len(solution.centers), self._padded.shape[1]
        halves, gains = aligned(3 * k, width + SPAN), np.zeros(k)
        normals = toward - solution.centers
        halves[2 * k :, : self.n_features] = normals
        halves[2 * k :, width] = reach * np.einsum("ij,ij->i", normals, normals)
        centers = self._hold(solution.centers)
        _bisect(self._padded, self.weights, solution.labels, centers, solution.sizes, halves, gains, rounds)
        return halves[: 2 * k, : self.n_features].reshape(2, k, -1) + solution.centers, gains

    def like(self, rows: Floats, weights: Floats, most: int) -> "Points":
        """Other rows of the same space."""
        return Points(rows, weights, most, self.spherical)

    def _hold(self, centers: Floats) -> Floats:
        held = self._centers[: len(centers)]
        held[:, : self.n_features] = centers
        return held

    def _ranking(self) -> tuple[Ints, Floats]:
        return np.empty((2, len(self.rows)), np.int32), np.empty((2, len(self.rows)))


@routine
def _move(centers: Floats, totals: Floats, drifts: Floats, spherical: bool, least: float) -> float:
    """Move each centre to its cluster's mean, and return the fall in SSE.

    Clusters lighter than `least` hold only the rounding left by rows that came and went.
    """
    width, gain = centers.shape[1], 0.0
    for c in range(len(centers)):
        size, drifts[c] = totals[c, width + SPAN], 0.0
        if size <= least:
            continue
        shrink = 1.0
        if spherical:
            squares = splat(0.0)
            for j in range(0, width, SPAN):
                mean = load(centers, c, j) + load(totals, c, j) * (1 / size)
                squares = squares + mean * mean
            if total(squares) == 0:
                continue
            shrink = 1 / math.sqrt(total(squares))
        squares = gains = splat(0.0)
        for j in range(0, width, SPAN):
            center, offsets = load(centers, c, j), load(totals, c, j)
            step = (center + offsets * (1 / size)) * shrink - center
            store(centers, c, j, center + step)
            store(totals, c, j, offsets - step * size)
            squares, gains = squares + step * step, gains + step * (offsets * 2.0 - step * size)
        drifts[c] = math.sqrt(total(squares))
        gain += total(gains)
    return gain


@kernel
def _descend(
    rows: Rows,
    values: Floats,
    book: Book,
    scratch: Scratch,
    bounds: _Bounds,
    totals: Floats,
    ranks: Ints,
    distances: Floats,
    spherical: bool,
    tol: float,
    max_steps: int,
    bar: float,
) -> float:
    """Lloyd's algorithm between two full passes, which move `book.centers` and return their SSE.

    In between, a row is looked at only when its two nearest centres have drifted by more than the margin
    between them. A third centre can slip by unseen; if the last pass shows that this mattered, it goes on.
    """
    centers, width, margins, drifts = book.centers, values.shape[1], bounds.margins, bounds.drifts
    steps = 0
    i: Any
    while True:
        for c in range(len(centers)):
            for j in range(0, width + EXTRA, SPAN):
                store(totals, c, j, splat(0.0))
        pack(centers, book.slots, book.panels)
        visit(rows, bounds.chosen[:0], book, scratch, totals, ranks, distances)
        sse = weight = next_gain = 0.0
        for c in range(len(centers)):
            sse += total(load(totals, c, width))
            size = totals[c, width + SPAN]
            weight += size
            # On the sphere, the part of a step along the centre itself is undone.
            squares = outward = splat(0.0)
            for j in range(0, width, SPAN):
                offsets = load(totals, c, j)
                squares, outward = squares + offsets * offsets, outward + offsets * load(centers, c, j)
            if size > 0:
                next_gain += (total(squares) - (total(outward) ** 2 if spherical else 0.0)) / size
        if steps >= max_steps or not next_gain > (tol * sse if steps else 0.0):
            return sse

        for i in range(len(values)):
            margins[i] = math.sqrt(distances[1, i]) - math.sqrt(distances[0, i])
        moved = 0.0
        while True:
            gain, moved = moved + _move(centers, totals, drifts, spherical, weight * 1e-13), 0.0
            sse -= gain
            steps += 1
            if sse - _PATIENCE * gain > bar:
                return math.inf
            if steps >= max_steps or not gain > tol * sse:
                break
            n_chosen = 0
            for i in range(len(values)):
                margins[i] -= drifts[np.uint32(ranks[0, i])] + drifts[np.uint32(ranks[1, i])]
                bounds.chosen[np.uint64(n_chosen)] = i
                n_chosen += margins[i] < 0
            if n_chosen == 0:
                break
            pack(centers, book.slots, book.panels)
            visit(rows, bounds.chosen[:n_chosen], book, scratch, totals[:0], bounds.ranks, bounds.distances)
            for n in range(n_chosen):
                i = np.int64(bounds.chosen[n])
                if bounds.ranks[0, n] != ranks[0, i]:
                    was = distance(values, i, centers, np.int64(ranks[0, i]))
                    moved += rows.weights[i] * (was - bounds.distances[0, n])
                    add(totals, values, i, centers, ranks[0, i], -rows.weights[i])
                    add(totals, values, i, centers, bounds.ranks[0, n], rows.weights[i])
                ranks[0, i], ranks[1, i] = bounds.ranks[0, n], bounds.ranks[1, n]
                margins[i] = math.sqrt(bounds.distances[1, n]) - math.sqrt(bounds.distances[0, n])
        if sse > bar:
            return math.inf


@kernel
def _bisect(
    rows: Floats,
    weights: Floats,
    labels: Ints,
    centers: Floats,
    sizes: Floats,
    halves: Floats,
    gains: Floats,
    rounds: int,
) -> None:
    """`halves` holds K rows each for the far halves, the near halves and the cuts, as centre offsets.

    A cut is a normal and then a threshold. The near half is what the far half leaves of the cluster.
    """
    k, width = centers.shape
    c: Any
    for _ in range(rounds):
        for c in range(k):
            for j in range(0, width + SPAN, SPAN):
                store(halves, c, j, splat(0.0))
        for i in range(len(rows)):
            c = np.uint32(labels[i])
            along = splat(0.0)
            for j in range(0, width, SPAN):
                along = along + (load(rows, i, j) - load(centers, c, j)) * load(halves, 2 * k + c, j)
            weight = weights[i] * (total(along) > halves[2 * k + c, width])
            for j in range(0, width, SPAN):
                store(halves, c, j, load(halves, c, j) + (load(rows, i, j) - load(centers, c, j)) * weight)
            halves[c, width] += weight
        for c in range(k):
            far, near = halves[c, width], sizes[c] - halves[c, width]
            split = far > 0 and near > sizes[c] * 1e-12
            to_far, to_near = (1 / far, -1 / near) if split else (0.0, 0.0)
            squares = splat(0.0)
            for j in range(0, width, SPAN):
                offsets = load(halves, c, j)
                store(halves, c, j, offsets * to_far)
                store(halves, k + c, j, offsets * to_near)
                store(halves, 2 * k + c, j, offsets * (to_far - to_near))
                squares = squares + offsets * offsets
            gains[c] = total(squares) * (to_far - to_near)
            halves[2 * k + c, width] = gains[c] * (to_far + to_near) / 2

"""The loops of the valley test: which centres are neighbours, and how many rows lie between them."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkselect.kernels.jit import kernel, routine
from dkselect.kernels.tiles import aligned, padded
from dkselect.kernels.types import Floats, Ints
from dkselect.kernels.vectors import SPAN, bits, load, splat, store, total

# A profile has STEPS bins from one cluster's mean to the other's, and MARGIN more beyond each.
STEPS, MARGIN = 10, 5
# Only the centres nearest to a border shape it, so the cost per row does not grow with K.
_GUARDS = 2 * SPAN
# Up to this K, and on rows three times as long, a row is sooner projected than held against its walls.
_MOST_TO_PROJECT = 48


class SplitSample(NamedTuple):
    """Weighted rows, as `padded` makes them, each in half 0 or half 1."""

    rows: Floats
    weights: Floats
    half: Ints


def spanning_tree(centers: Floats, tiers: Ints, borders: Ints) -> Ints:
    """The (K - 1, 2) parent and child of each edge of a tree that takes in the highest of `tiers` first.

    `borders` is (2, n): the two nearest centres of each row that lies near a border. The tree prefers short
    edges and crowded borders, so it runs along a curved group instead of hopping to the next one and back.
    """
    k = len(centers)
    edges, parents = np.empty((k - 1, 2), np.int32), np.full(k, tiers.argmax(), np.int32)
    borders = np.ascontiguousarray(borders)
    _prim(padded(centers), tiers, borders, np.ones(k), np.full(k, np.inf), parents, edges)
    return edges


def profiles(sample: SplitSample, labels: Ints, centers: Floats, pairs: Ints) -> Floats:
    """(n_pairs, STEPS + 2 MARGIN) histograms of the rows along the line from one centre to the other.

    Only rows that face the border between the two count. They fill a convex region, so that one blob,
    however it is cut, gives a profile with one peak. Each half is projected on the line that the other
    half gives, because a fit in many dimensions bends its borders to avoid the very rows it saw.
    """
    k, width = len(centers), sample.rows.shape[1]
    held, means, sizes = padded(centers), aligned(2 * k, width), np.zeros(2 * k)
    order = np.argsort(labels.astype(np.min_scalar_type(k)), kind="stable")
    starts = np.zeros(k + 1, np.int64)
    np.cumsum(np.bincount(labels, minlength=k), out=starts[1:])
    counts = np.zeros((len(pairs), STEPS + 2 * MARGIN))
    shadows, marks = sample.rows, held
    if 1 < k <= min(_MOST_TO_PROJECT, width // 3):
        # Walls stand square to lines between centres, so only the space that those span matters to them.
        basis = padded(np.linalg.qr((held[1:] - held[0]).T).Q)
        shadows, marks = shadows @ basis, marks @ basis
    scratch = aligned(2, width), aligned(6, marks.shape[1]), aligned(marks.shape[1] + 1, _GUARDS), np.empty(k)
    _average(*sample, labels, held, means, sizes)
    _count(*sample, order, starts, shadows, marks, means, pairs, *scratch, counts)
    return counts


@routine
def _dot(a: Floats, i: int, origin: Floats, o: int, b: Floats, j: int, shift: float) -> float:
    """(a[i] - origin[o]) . (b[j] - shift * origin[o])"""
    sums = splat(0.0)
    for f in range(0, a.shape[1], SPAN):
        start = load(origin, o, f)
        sums = sums + (load(a, i, f) - start) * (load(b, j, f) - start * shift)
    return total(sums)


@routine
def _outside(walls: Floats, offsets: Floats) -> int:
    """A byte for each of the first four rows of `offsets`, which is 0 if it is behind all the walls.

    A row's dot products fill two vectors, and those of four rows keep the CPU's multipliers busy.
    """
    width = offsets.shape[1]
    a = b = c = d = e = f = g = h = splat(0.0)
    for feature in range(width):
        j, low, high = np.uint64(feature), load(walls, feature, 0), load(walls, feature, SPAN)
        a, b, c, d = (
            a + low * offsets[0, j],
            b + high * offsets[0, j],
            c + low * offsets[1, j],
            d + high * offsets[1, j],
        )
        e, f, g, h = (
            e + low * offsets[2, j],
            f + high * offsets[2, j],
            g + low * offsets[3, j],
            h + high * offsets[3, j],
        )
    low, high = load(walls, width, 0), load(walls, width, SPAN)
    first, second = bits(low < a) | bits(high < b), bits(low < c) | bits(high < d)
    return (
        first | second << 8 | (bits(low < e) | bits(high < f)) << 16 | (bits(low < g) | bits(high < h)) << 24
    )


@kernel
def _prim(
    centers: Floats,
    tiers: Ints,
    borders: Ints,
    crowds: Floats,
    costs: Floats,
    parents: Ints,
    edges: Ints,
) -> None:
    """`costs` holds each centre's cheapest edge to the tree so far, and -1 once it is in the tree."""
    last: Any = np.int64(parents[0])
    for e in range(len(edges)):
        for n in range(borders.shape[1]):
            if borders[0, n] == last or borders[1, n] == last:
                crowds[borders[0, n] + borders[1, n] - last] += 1
        costs[last], cheapest = -1.0, -1
        for c in range(len(centers)):
            if costs[c] >= 0:
                cost = _dot(centers, c, centers, last, centers, c, 1.0) / crowds[c]
                if cost < costs[c]:
                    costs[c], parents[c] = cost, last
                # A higher tier wins, and within a tier a lower cost.
                if cheapest < 0 or (tiers[cheapest], costs[c]) < (tiers[c], costs[cheapest]):
                    cheapest = c
            crowds[c] = 1.0
        edges[e, 0], edges[e, 1] = parents[cheapest], cheapest
        last = cheapest


@kernel
def _average(
    rows: Floats, weights: Floats, half: Ints, labels: Ints, centers: Floats, means: Floats, sizes: Floats
) -> None:
    """Row 2c + h of `means` becomes the mean of cluster c in half h; the centre, if it has no rows."""
    for r in range(len(rows)):
        slot = 2 * labels[r] + half[r]
        sizes[slot] += weights[r]
        for f in range(0, rows.shape[1], SPAN):
            offset = load(rows, r, f) - load(centers, labels[r], f)
            store(means, slot, f, load(means, slot, f) + offset * weights[r])
    for slot in range(len(means)):
        share = 1 / sizes[slot] if sizes[slot] > 0 else 0.0
        for f in range(0, rows.shape[1], SPAN):
            store(means, slot, f, load(centers, slot // 2, f) + load(means, slot, f) * share)


@kernel
def _count(
    rows: Floats,
    weights: Floats,
    half: Ints,
    order: NDArray[np.int64],
    starts: NDArray[np.int64],
    shadows: Floats,
    centers: Floats,
    means: Floats,
    pairs: Ints,
    lines: Floats,
    frame: Floats,
    walls: Floats,
    nearness: Floats,
    counts: Floats,
) -> None:
    """`shadows` are the rows in the space of `centers`, as are `frame` and `walls`.

    lines: each half's. frame: the midpoint, the axis and four rows. walls: normals, then limits.
    """
    width, middle, axis = centers.shape[1], 0, 1
    for p in range(len(pairs)):
        i, j = np.int64(pairs[p, 0]), np.int64(pairs[p, 1])
        for f in range(0, width, SPAN):
            store(frame, middle, f, (load(centers, i, f) + load(centers, j, f)) * 0.5)
            store(frame, axis, f, load(centers, j, f) - load(centers, i, f))
        for f in range(0, rows.shape[1], SPAN):
            for h in range(2):
                store(lines, h, f, load(means, 2 * j + 1 - h, f) - load(means, 2 * i + 1 - h, f))
        for c in range(len(centers)):
            nearness[c] = _dot(centers, c, frame, middle, centers, c, 1.0)
        radius, nearness[i], nearness[j] = nearness[i], math.inf, math.inf

        # A row faces the border if, slid along the axis to the midplane, it is no nearer to a third centre.
        for wall in range(_GUARDS):
            third = 0
            for c in range(len(centers)):
                third = c if nearness[c] < nearness[third] else third
            walls[width, wall] = (nearness[third] - radius) / 2
            if nearness[third] == math.inf:
                continue
            along = _dot(centers, third, frame, middle, frame, axis, 0.0) / (4 * radius)
            for f in range(width):
                walls[f, wall] = centers[third, f] - frame[middle, f] - frame[axis, f] * along
            nearness[third] = math.inf

        even = _dot(means, 2 * j, means, 2 * i, lines, 0, 0.0)
        odd = _dot(means, 2 * j + 1, means, 2 * i + 1, lines, 1, 0.0)
        if not (even > 0 and odd > 0):
            continue
        for side in range(2):
            end = starts[pairs[p, side] + 1]
            for first in range(starts[pairs[p, side]], end, 4):
                for n in range(min(4, end - first)):
                    for f in range(0, width, SPAN):
                        store(frame, 2 + n, f, load(shadows, order[first + n], f) - load(frame, middle, f))
                outside = _outside(walls, frame[2:])
                for n in range(min(4, end - first)):
                    if outside >> 8 * n & 255 == 0:
                        r = order[first + n]
                        position = _dot(rows, r, means, 2 * i + half[r], lines, half[r], 0.0)
                        position = position * (STEPS / (odd if half[r] else even)) + MARGIN
                        if 0 <= position < counts.shape[1]:
                            counts[p, int(position)] += weights[r]

"""How clusters split as K rises, laid out for SVG: a bar for each K, and ribbons between the bars."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

WIDTH, HEIGHT, BAR = 1000, 260, 12
_GAPS = 60
# Thinner ribbons would only blur the others.
_LEAST_SHARE = 0.004
_GREY = "#98a2b0"


class Shape(NamedTuple):
    path: str
    colour: str


class Splits(NamedTuple):
    """ks: the place of each K's bar."""

    ks: dict[int, float]
    bars: list[Shape]
    ribbons: list[Shape]


def splits(labels: NDArray[np.int32], ks: list[int], chosen: int, colours: list[str]) -> Splits | None:
    """labels: (len(ks), m). A shape takes the colour that most of its rows have at the `chosen` K."""
    if len(ks) < 2:
        return None
    unit, xs = (HEIGHT - _GAPS) / labels.shape[1], np.linspace(0, WIDTH - BAR, len(ks))
    own = labels[ks.index(chosen)] if chosen in ks and chosen > 1 else None

    def colour(rows: NDArray[Any]) -> str:
        return _GREY if own is None else colours[np.bincount(own[rows]).argmax()]

    # Each cluster is put where its rows lay in the bar before, so that few ribbons cross.
    tops, bars, before = [], [], np.zeros(labels.shape[1])
    for x, row in zip(xs, labels, strict=True):
        sizes = np.bincount(row)
        order = np.argsort(np.bincount(row, before) / np.maximum(sizes, 1), kind="stable")
        top = np.empty(len(sizes))
        top[order] = (sizes[order].cumsum() - sizes[order]) * unit + _GAPS * (
            np.arange(len(sizes)) + 0.5
        ) / len(sizes)
        bars += [
            Shape(f"M{x:.0f} {top[i]:.1f}h{BAR}v{sizes[i] * unit:.1f}h-{BAR}z", colour(row == i))
            for i in np.flatnonzero(sizes)
        ]
        tops.append(top)
        before = (top + sizes * unit / 2)[row]

    ribbons = []
    for (x0, left, out), (x1, right, into) in pairwise(zip(xs, labels, tops, strict=True)):
        pairs, counts = np.unique([left, right], axis=1, return_counts=True)
        out, into, middle = out.copy(), into.copy(), (x0 + BAR + x1) / 2
        for index in np.lexsort([into[pairs[1]], out[pairs[0]]]):
            (i, j), height = pairs[:, index], counts[index] * unit
            if counts[index] >= _LEAST_SHARE * len(left):
                y0, y1 = out[i], into[j]
                there = (
                    f"M{x0 + BAR:.0f} {y0:.1f}C{middle:.0f} {y0:.1f} {middle:.0f} {y1:.1f} {x1:.0f} {y1:.1f}"
                )
                y0, y1 = y0 + height, y1 + height
                back = f"V{y1:.1f}C{middle:.0f} {y1:.1f} {middle:.0f} {y0:.1f} {x0 + BAR:.0f} {y0:.1f}z"
                ribbons.append(Shape(there + back, colour((left == i) & (right == j))))
            out[i], into[j] = out[i] + height, into[j] + height
    return Splits(dict(zip(ks, xs + BAR / 2, strict=True)), bars, ribbons)

"""The screen: rough scores of a tile against every centre, and a bound on how far off they are.

A score is the squared distance less the row's squared length. It comes from float32 dot products or, where
the CPU has them, from int16 or int8 ones, which are two and four times as fast. `depth` is 1, 2 or 4 for
these.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkselect.kernels.jit import kernel, routine
from dkselect.kernels.products import (
    BYTE_BIAS,
    DEEPEST,
    multiply_floats,
    multiply_pairs,
    multiply_quads,
    round_to_pairs,
    round_to_quads,
    transpose,
    transpose_stored,
)
from dkselect.kernels.tiles import Rows, aligned
from dkselect.kernels.types import Floats, Ints
from dkselect.kernels.vectors import (
    LANES,
    PANEL,
    SPAN,
    TILE,
    load,
    prefetch,
    root,
    splat,
    store,
    total,
    where,
)

# Vectors of this length fit int16 once rounded, and their dot products int32.
_PAIR_LENGTH = 32000.0
# With fewer centres or features, rounding a tile to integers costs more than it saves.
_LEAST_SLOTS, _LEAST_FEATURES = 40, 12
# The rows of `Screen.lanes`.
LENGTHS, ERRORS, _SCALES, _LARGEST = range(4)


class Panels(NamedTuple):
    """The centres as the screen multiplies them, PANEL to a row, with c = (centre - shift) * unit.

    floats: |c|^2, and then -2c.
    pairs, quads: what each sum starts from, and then c rounded to int16 and int8; no rows if not worth it.
    figures: (2, 3) for those two, the size of a step, the longest c and the most that rounding moved one.
    shift, unit: (1, width) and a number that bring the centres near the origin and near length 1.
    """

    floats: NDArray[np.float32]
    pairs: Ints
    quads: Ints
    figures: Floats
    shift: Floats
    unit: float

    def first(self, n_slots: int) -> "Panels":
        """Those that so many centres fill."""
        n_panels = -(-n_slots // PANEL)
        n_rounded = n_panels * (n_slots >= _LEAST_SLOTS)
        return Panels(self.floats[:n_panels], self.pairs[:n_rounded], self.quads[:n_rounded], *self[3:])


class Screen(NamedTuple):
    """A tile's rows as columns, the same rounded, and each slot's scores. Every row has TILE lanes.

    lanes: each row's squared length, and by how much rounding to integers may move a difference of its
        scores.
    frame: (3, width) what takes stored float32 rows straight to columns, as `transpose_stored` wants it.
    """

    columns: NDArray[np.float32]
    rounded: Ints
    scores: NDArray[np.float32]
    lanes: NDArray[np.float32]
    frame: NDArray[np.float32]


def frame(points: Floats) -> tuple[Floats, float]:
    """A `shift` and `unit` for centres among padded `points`. The median keeps far ones from blurring the
    rest.
    """
    some = points[:: 1 + len(points) // 64]
    shift = np.sort(some, axis=0)[len(some) // 2, None]
    return shift, 2.0 ** -max(math.frexp(np.abs(some - shift).max() or np.ptp(points))[1], -1000)


def new_panels(n_slots: int, n_features: int, shift: Floats, unit: float) -> Panels:
    n_panels = -(-n_slots // PANEL)
    n_rounded = n_panels * (n_features >= _LEAST_FEATURES)
    pairs, quads = (
        np.zeros((n_rounded * (depth <= DEEPEST), (1 - -n_features // depth) * PANEL), np.int32)
        for depth in (2, 4)
    )
    floats = np.zeros((n_panels, (1 + n_features) * PANEL), np.float32)
    return Panels(floats, pairs, quads, np.zeros((2, 3)), shift, unit).first(n_slots)


def new_screen(n_slots: int, width: int) -> Screen:
    floats, rest = aligned(3 * width // 2 + n_slots + PANEL + 4, TILE, np.float32), 3 * width // 2
    rounded, frame = floats[width:rest].view(np.int32), np.empty((3, width), np.float32)
    return Screen(floats[:width], rounded, floats[rest:-4], floats[-4:], frame)


@kernel
def pack(centers: Floats, slots: Ints, panels: Panels) -> None:
    """Fill `panels` from padded `centers`, each in its slot."""
    longest = largest = 1e-30
    for c in range(len(centers)):
        p, lane = slots[c] // PANEL, slots[c] % PANEL
        square = 0.0
        for j in range(panels.floats.shape[1] // PANEL - 1):
            value = (centers[c, j] - panels.shift[0, j]) * panels.unit
            panels.floats[p, (j + 1) * PANEL + lane] = -2 * value
            square += value * value
            largest = largest if abs(value) < largest else abs(value)
        panels.floats[p, lane] = square
        longest = longest if square < longest else square
    longest = math.sqrt(longest)

    for kind in range(2 if len(panels.quads) else 1 if len(panels.pairs) else 0):
        codes, depth, size = (panels.quads, 4, 8) if kind else (panels.pairs, 2, 16)
        step, most_lost = largest / 127 if kind else longest / _PAIR_LENGTH, 0.0
        for c in range(len(centers)):
            p, lane = slots[c] // PANEL, slots[c] % PANEL
            lost = digit_sum = 0.0
            for j in range(codes.shape[1] // PANEL - 1):
                word = np.int64(0)
                for n in range(depth):
                    value = (centers[c, j * depth + n] - panels.shift[0, j * depth + n]) * (
                        panels.unit / step
                    )
                    digit = np.rint(value)
                    lost, digit_sum = lost + (value - digit) ** 2, digit_sum + digit
                    word |= (np.int64(digit) & (1 << size) - 1) << n * size
                codes[p, (j + 1) * PANEL + lane] = word
            codes[p, lane] = -BYTE_BIAS * kind * np.int64(digit_sum)
            most_lost = most_lost if lost < most_lost else lost
        panels.figures[kind, 0], panels.figures[kind, 1] = step, longest
        panels.figures[kind, 2] = math.sqrt(most_lost) * step


@routine
def turn(tile: Floats, panels: Panels, screen: Screen) -> None:
    """Take in a tile of staged rows."""
    for i in range(0, TILE, LANES):
        for j in range(0, tile.shape[1], SPAN):
            transpose(tile, i, j, load(panels.shift, 0, j) * panels.unit, panels.unit, screen.columns)


@routine
def takes_stored(rows: Rows, panels: Panels, screen: Screen) -> bool:
    """Make ready for `turn_stored`, and say whether these rows allow it."""
    allowed: Any = not (rows.double or rows.spherical)
    for j in range(rows.factor.shape[1] if allowed else 0):
        factor, shift = rows.factor[0, j], panels.shift[0, j]
        # No stored value is nearer to the shift than this, so the rest costs it no digits.
        near, scale = np.float32(shift / factor if factor else 0.0), factor * panels.unit
        screen.frame[0, j], screen.frame[1, j] = near, scale
        screen.frame[2, j] = (shift - near * factor) * panels.unit
        allowed &= abs(near) < 1e30 and (factor == 0 or 1e-30 < abs(scale) < 1e30)
    return allowed


@routine
def turn_stored(raw: NDArray[np.uint8], start: int, screen: Screen) -> bool:
    """Take in a tile of float32 rows as they are stored, which SPAN more must follow.

    False if any value may be invalid, as then its square is not finite.
    """
    width, squares, ahead = len(screen.columns), 0.0, 0
    for i in range(0, TILE, LANES):
        sums = transpose_stored(raw, start, i, 0, screen.frame, screen.columns)
        for j in range(SPAN, width, SPAN):
            for _ in range(LANES // 2):
                prefetch(raw, start + TILE, ahead)
                ahead += 64
            sums = sums + transpose_stored(raw, start, i, j, screen.frame, screen.columns)
        squares += total(sums)
    return squares < math.inf


@routine
def measure(panels: Panels, screen: Screen) -> None:
    """The length and the largest value of each row that was turned."""
    # The start covers squares that underflow.
    lengths = largest = splat(np.float32(1e-30))
    for j in range(panels.floats.shape[1] // PANEL - 1):
        column = load(screen.columns, j, 0)
        squares = column * column
        lengths, largest = lengths + squares, where(largest < squares, squares, largest)
    store(screen.lanes, LENGTHS, 0, lengths)
    store(screen.lanes, _LARGEST, 0, largest)


@routine
def score(panels: Panels, screen: Screen, depth: int) -> None:
    """Score every slot against the tile that was turned last."""
    columns, rounded, scores, lanes, _ = screen
    floats, scales, lost = panels.floats, lanes[_SCALES:], splat(np.float32(0))
    if depth == 1:
        store(lanes, ERRORS, 0, lost)
        for p in range(len(floats)):
            multiply_floats(floats, p, columns, scales, floats, scores)
        return

    kind: Any = depth // 4 if DEEPEST == 4 else 0
    length = root(load(lanes, LENGTHS, 0))
    step = root(load(lanes, _LARGEST, 0)) * (1 / 127) if kind else length * (1 / _PAIR_LENGTH)
    scale = splat(np.float32(1)) / step
    store(lanes, _SCALES, 0, step * (-2 * panels.figures[kind, 0]))
    if kind:
        for j in range(panels.quads.shape[1] // PANEL - 1):
            lost = lost + round_to_quads(columns, j, scale, rounded)
    else:
        for j in range(panels.pairs.shape[1] // PANEL - 1):
            lost = lost + round_to_pairs(columns, j, scale, rounded)
    # By Cauchy and Schwarz, for each of two scores, each with twice a dot product. The rest is for float32.
    lost = root(lost) * step
    error = lost * panels.figures[kind, 1] + (length + lost) * panels.figures[kind, 2]
    store(lanes, ERRORS, 0, error * 4.04)
    if kind:
        for p in range(len(floats)):
            multiply_quads(panels.quads, p, rounded, scales, floats, scores)
    else:
        for p in range(len(floats)):
            multiply_pairs(panels.pairs, p, rounded, scales, floats, scores)


@routine
def limit(screen: Screen, scores: Any) -> Any:
    """For each row, the score above which a centre is surely farther than one that has `scores`."""
    # A centre at squared distance D from row x has terms of at most 5|x|^2 + 3D in its score, and the
    # roundings of a dot product add up as the root of their number. The 8 is for those of its factors.
    rounding = (8 + math.sqrt(len(screen.columns))) * 2.0**-23
    integers = load(screen.lanes, ERRORS, 0)
    return (
        scores
        + (load(screen.lanes, LENGTHS, 0) * 8.0 + (scores + integers) * 3.0) * rounding
        + integers
        + 1e-30
    )

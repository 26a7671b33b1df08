"""The two curves and their axes, laid out once for the page and the picture alike."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dkselect.criteria.curve import PHAM_THRESHOLD, is_soft
from dkselect.kernels.types import Floats
from dkselect.report import words
from dkselect.report.view import Sweep

INK, MUTED, RULE, ACCENT = "#1c2430", "#66707f", "#e6e9ee", "#2563c9"


@dataclass(frozen=True)
class Axis:
    """A range, and the label of each tick in it."""

    low: float
    high: float
    ticks: dict[float, str]
    log: bool = False

    def place(self, values: ArrayLike) -> NDArray[Any]:
        """0 at `low`, 1 at `high`."""
        warp = np.log if self.log else np.asarray
        return (warp(values) - warp(self.low)) / (warp(self.high) - warp(self.low))


@dataclass(frozen=True)
class Curve:
    """`values` along `ks`. `marked` are drawn in colour, and `threshold` as a line."""

    title: str
    finding: str
    ks: NDArray[np.int64]
    values: Floats
    x: Axis
    y: Axis
    marked: NDArray[np.bool_]
    threshold: float | None = None


def curves(sweep: Sweep) -> tuple[Curve, Curve]:
    """The elbow and f(K)."""
    ks, sse, verdict = sweep.ks, sweep.sse, sweep.verdict
    x, elbow = k_axis(ks), verdict.picks.get("elbow")
    # A linear axis would flatten all that follows a first huge drop, such as a few far rows cause.
    steep = sse.min() > 0 and sse.max() > 100 * sse.min()
    y = _log_axis(sse.min(), sse.max()) if steep else linear_axis(0, 1.06 * sse.max() or 1)
    title = "Sum of squared errors" + (", log scale" if steep else "")
    soft = "soft " * is_soft(ks, verdict.scores["elbow"], elbow)
    left = Curve(title, f"{soft}elbow at K = {elbow}" if elbow else "no elbow", ks, sse, x, y, ks == elbow)

    f = verdict.scores["pham"]
    below = f < PHAM_THRESHOLD
    if below.any():
        finding = f"below {PHAM_THRESHOLD} at K = {words.ranges(ks[below].tolist(), 6)}"
    else:
        finding = (
            "undefined where K - 1 was not fitted" if np.isnan(f).any() else f"never below {PHAM_THRESHOLD}"
        )
    y = linear_axis(0, 1.06 * np.nanmax(f, initial=1.0))
    return left, Curve("f(K)", finding, ks, f, x, y, below, PHAM_THRESHOLD)


def linear_axis(low: float, high: float, most_ticks: int = 6) -> Axis:
    rough = (high - low) / most_ticks
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * n for n in (1, 2, 5, 10) if power * n >= rough)
    ticks = [step * n for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
    return Axis(low, high, {tick: _short(tick, step, max(-low, high)) for tick in ticks})


def k_axis(ks: NDArray[np.int64]) -> Axis:
    first, last, gaps = int(ks[0]), int(ks[-1]), np.diff(ks)
    if len(ks) > 2 and gaps[-1] >= 4 * gaps[0] and last >= 8 * first:
        margin = (last / first) ** 0.03
        ticks: dict[float, str] = {}
        for k in ks.tolist():
            if not ticks or k >= max(ticks) * margin**2.5:
                ticks[k] = str(k)
        return Axis(first / margin, last * margin, ticks, log=True)
    margin = max(0.5, 0.03 * (last - first))
    rounded = linear_axis(first - margin, last + margin, 11).ticks
    ticks = {k: str(k) for k in range(first, last + 1)} if last - first < 16 and last < 100 else rounded
    whole = {k: label for k, label in ticks.items() if k >= 1 and k == int(k)}
    return Axis(first - margin, last + margin, {k: str(int(k)) for k in whole})


def _log_axis(low: float, high: float) -> Axis:
    margin = (high / low) ** 0.06
    low, high = low / margin, high * margin
    powers = range(math.ceil(math.log10(low)), math.floor(math.log10(high)) + 1)
    ticks = [10.0**power for power in powers[:: 1 + len(powers) // 7]]
    return Axis(low, high, {tick: _short(tick, tick, tick) for tick in ticks}, log=True)


def _short(tick: float, step: float, largest: float) -> str:
    for unit, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if tick and 1e4 <= largest < 1000 * unit and unit <= min(largest, 10 * step):
            return f"{tick / unit:.12g}{suffix}"
    return words.number(tick, step) if tick else "0"

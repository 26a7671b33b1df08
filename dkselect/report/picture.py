"""The elbow and f(K), drawn without pyplot so that the user's backend and open figures stay as they are."""

from collections.abc import Sequence
from io import BytesIO
from typing import cast

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dkselect.errors import OptionError
from dkselect.report import charts, words
from dkselect.report.charts import ACCENT, INK, MUTED, RULE
from dkselect.report.view import View

_THRESHOLD_FONT = {"size": 8.5, "color": ACCENT, "ha": "right", "va": "top"}


class Picture(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        buffer = BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def draw(view: View, axes: Sequence[Axes] | None) -> Figure:
    if view.sweep is None:
        raise OptionError("A model fitted alone has no curves; select_k gives them.")
    if axes is None:
        # Fixed margins, as a layout engine draws everything twice.
        figure = Picture(figsize=(10, 4), dpi=110, facecolor="white")
        figure.set_layout_engine("none")
        axes = [figure.add_axes((left, 0.13, 0.415, 0.65), facecolor="white") for left in (0.07, 0.565)]
        figure.text(0.07, 0.91, f"K = {view.k} ({words.status(view)})", size=15, weight="bold", color=INK)
        figure.text(0.98, 0.91, ", ".join(words.facts(view)[:-2]), size=9, color=MUTED, ha="right")
    if len(axes) != 2:
        raise OptionError(f"The curves need 2 axes, not {len(axes)}.")
    for panel, curve in zip(axes, charts.curves(view.sweep), strict=True):
        _plot(panel, curve, view.k)
    return cast(Figure, axes[0].figure)


def _plot(panel: Axes, curve: charts.Curve, chosen: int) -> None:
    ks, values = curve.ks, curve.values
    panel.axvline(chosen, color=ACCENT, alpha=0.12, linewidth=12)
    if curve.threshold is not None:
        panel.axhline(curve.threshold, color=ACCENT, linewidth=1, linestyle=(0, (4, 3)))
        panel.text(curve.x.high, curve.threshold - 0.02, str(curve.threshold), _THRESHOLD_FONT)
    panel.plot(ks, values, color=INK, linewidth=1.4, marker="o", markersize=3.5 if len(ks) <= 60 else 1)
    panel.plot(ks[curve.marked], values[curve.marked], "o", color=ACCENT, markersize=8, markeredgecolor="w")

    if curve.x.log:
        panel.set_xscale("log")
    if curve.y.log:
        panel.set_yscale("log")
    panel.minorticks_off()
    for axis, ours in ((panel.xaxis, curve.x), (panel.yaxis, curve.y)):
        axis.set_ticks(list(ours.ticks), list(ours.ticks.values()))
    panel.set(xlim=(curve.x.low, curve.x.high), ylim=(curve.y.low, curve.y.high), axisbelow=True)
    panel.tick_params(length=0, pad=5, labelsize=8.5, labelcolor=MUTED)
    panel.grid(axis="y", color=RULE)
    panel.spines[["left", "top", "right"]].set_visible(False)
    panel.spines["bottom"].set_color(MUTED)
    # Given places spare matplotlib from measuring every tick label to find them.
    panel.set_title(f"{curve.title}: {curve.finding}", loc="left", y=1.02, size=10, color=INK)
    panel.set_xlabel("K", size=9, color=MUTED)
    panel.xaxis.set_label_coords(0.5, -0.11)

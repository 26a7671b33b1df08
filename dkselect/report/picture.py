"""The elbow and f(K), drawn with matplotlib."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dkselect.report.view import View


def draw(view: View, axes: Sequence[Axes] | None) -> Figure:
    assert view.sweep is not None
    left, right = Figure(figsize=(10, 4)).subplots(1, 2) if axes is None else axes
    left.plot(view.sweep.ks, view.sweep.sse)
    right.plot(view.sweep.ks, view.sweep.verdict.scores["pham"])
    return left.figure

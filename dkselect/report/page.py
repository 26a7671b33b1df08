"""The report as HTML. The templates escape everything they are given."""

from functools import cache
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from dkselect.core.text import printable
from dkselect.kernels.types import Floats
from dkselect.report import charts, scatter, words
from dkselect.report.profiles import profiles, remainder
from dkselect.report.view import View

# These bound the page's size, whatever K and the number of features.
_MOST_CLUSTERS, _MOST_FEATURES, _MOST_VALUES, _MOST_KS = 256, 64, 3072, 256


def render(template: str, view: View) -> str:
    most_features = min(_MOST_FEATURES, _MOST_VALUES // min(view.k, _MOST_CLUSTERS))
    colours = scatter.colours(view)
    parts: dict[str, Any] = {"profiles": profiles(view, _MOST_CLUSTERS, most_features), "colours": colours}
    if view.sweep:
        parts["curves"] = charts.curves(view.sweep)
        parts["projection"] = scatter.scatter(view, view.sweep.projection, colours)
        parts["listed"] = range(0, len(view.sweep.ks), -(-len(view.sweep.ks) // _MOST_KS))
    return _environment().get_template(template).render(view=view, **parts)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("dkselect.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        printable=printable,
        charts=charts,
        scatter=scatter,
        words=words,
        remainder=remainder,
        line=_line,
        spark=_spark,
        zip=zip,
    )
    return environment


def _line(xs: Floats, ys: Floats) -> str:
    """An SVG path through the points, broken wherever y is not finite."""
    known = np.isfinite(ys)
    joined = np.append(False, known[:-1])
    points = zip(xs[known], ys[known], joined[known], strict=True)
    return "".join(f"L{x:.1f} {y:.1f}" if join else f"M{x:.1f} {y:.1f}h0" for x, y, join in points)


def _spark(scores: Floats) -> Floats:
    """`scores` from 0 at the highest to 1 at the lowest."""
    known = scores[np.isfinite(scores)]
    return (known.max() - scores) / (np.ptp(known) or 1) if len(known) else scores

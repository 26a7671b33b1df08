"""The report as HTML. The templates escape everything they are given."""

from functools import cache
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from dkselect.core.text import printable
from dkselect.kernels.types import Floats
from dkselect.report import charts, described, scatter, splits, words
from dkselect.report.profiles import profiles, remainder
from dkselect.report.view import View

# These bound the page's size, whatever K and the number of features.
_MOST_CLUSTERS, _MOST_FEATURES, _MOST_VALUES, _MOST_KS = 256, 64, 3072, 256


def render(template: str, view: View) -> str:
    views = [view, *(view.sweep.others if view.sweep else [])]
    panes = [_pane(each, _MOST_VALUES // len(views)) for each in views]
    parts: dict[str, Any] = {"panes": panes}
    if view.sweep:
        parts["curves"] = charts.curves(view.sweep)
        parts["listed"] = range(0, len(view.sweep.ks), -(-len(view.sweep.ks) // _MOST_KS))
        labels = view.sweep.splits
        parts["tree"] = splits.splits(
            labels[:, 1:], labels[:, :1].ravel().tolist(), view.k, panes[0]["colours"]
        )
    return _environment().get_template(template).render(view=view, **parts)


def _pane(view: View, most_values: int) -> dict[str, Any]:
    most_features = min(_MOST_FEATURES, most_values // min(view.k, _MOST_CLUSTERS))
    colours, portrait = scatter.colours(view), view.portrait
    return {
        "view": view,
        "colours": colours,
        "profiles": profiles(view, _MOST_CLUSTERS, 0 if view.schema.is_embedding else most_features),
        "projection": portrait.projection and scatter.scatter(view, portrait.projection, colours),
        "map": portrait.map is not None and scatter.map_png(portrait.map, colours),
        "columns": described.columns(view, most_features),
        "examples": described.examples(view),
    }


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
        splits=splits,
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

"""A `Projection` laid out for SVG: a dot for each cell of the grid, coloured by its main cluster."""

from base64 import b64encode
from dataclasses import dataclass
from io import BytesIO
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkselect.report import charts, words
from dkselect.report.view import COLUMNS, LINES, Projection, View

# Each is dark enough to carry a white label.
PALETTE = (
    *("#3470cf", "#e07b1a", "#1f9a74", "#d1455b", "#8659c9", "#1b9bb5"),
    *("#b58f0b", "#d160a8", "#6b9a2b", "#96603f", "#2c3f8c", "#6f7b8a"),
)
CELL = 5
WIDTH, HEIGHT = COLUMNS * CELL, LINES * CELL
_DOT_WIDTHS = (2.4, 3.2, 4.0, 4.8, 5.6)
_MOST_LABELS = 50


class Stroke(NamedTuple):
    colour: str
    width: float
    path: str


class Label(NamedTuple):
    """A centre. One beyond the frame is held at its edge."""

    id: int
    colour: str
    x: float
    y: float
    outside: bool


@dataclass(frozen=True)
class Scatter:
    """Coordinates run from the top left, to `WIDTH` and `HEIGHT`. `bars` is true of a histogram."""

    x: charts.Axis
    y: charts.Axis
    titles: list[str]
    strokes: list[Stroke]
    labels: list[Label]
    bars: bool


def colours(view: View) -> list[str]:
    """One per centre. Once the palette is used up, each takes the colour whose nearest use is farthest."""
    choice = np.arange(view.k) % len(PALETTE)
    if projection := view.portrait.projection:
        places = projection.centers / (projection.frame[1] - projection.frame[0])
        nearest = np.full((len(PALETTE), view.k), np.inf)
        for i, place in enumerate(places):
            choice[i] = nearest[:, i].argmax()
            nearest[choice[i]] = np.minimum(nearest[choice[i]], np.hypot(*(places - place).T))
    return [PALETTE[i] for i in choice]


def scatter(view: View, projection: Projection, colours: list[str]) -> Scatter:
    x, y = (charts.linear_axis(low, high, 7) for low, high in projection.frame.T)
    places = np.column_stack([x.place(projection.centers[:, 0]), 1 - y.place(projection.centers[:, 1])])
    bars = view.n_features == 1
    if bars:
        y, places[:, 1] = charts.Axis(0, 1, {}), 0.04
        titles = [_title(view, 0), words.size_unit(view)]
    elif view.n_features == 2:
        titles = [_title(view, 0), _title(view, 1)]
    else:
        # A mixture of features has no units worth reading.
        x, y = charts.Axis(0, 1, {}), charts.Axis(0, 1, {})
        titles = [f"{share:.0%} of the variance" for share in projection.explained]

    if view.n_features <= 2 and (steps := view.space.preparation):
        x, y = (
            charts.Axis(0, 1, {}) if knee else axis
            for axis, knee in zip((x, y), [*steps.knee, 0], strict=False)
        )

    outside = np.abs(places - 0.5).max(axis=1) > 0.5
    held = np.clip(places * (WIDTH, HEIGHT), 10, (WIDTH - 10, HEIGHT - 10))
    # The largest clusters come first among the centres, so their labels are drawn last, on top.
    labelled = range(view.k)[::-1] if view.k <= _MOST_LABELS else ()
    labels = [Label(view.cluster_ids[i], colours[i], held[i, 0], held[i, 1], outside[i]) for i in labelled]
    return Scatter(x, y, titles, _strokes(projection, np.array(colours), bars), labels, bars)


def map_png(labels: NDArray[np.int32], colours: list[str]) -> str:
    """A data URL. Pixels without a label are clear."""
    from PIL import Image, ImageColor

    palette = np.array([ImageColor.getcolor(colour, "RGBA") for colour in [*colours, "#0000"]], np.uint8)
    Image.fromarray(palette[labels]).quantize(len(PALETTE) + 1).save(buffer := BytesIO(), "png")
    return f"data:image/png;base64,{b64encode(buffer.getvalue()).decode()}"


def _title(view: View, feature: int) -> str:
    steps = view.space.preparation
    return words.feature(view, feature) + (" (log scale)" if steps and steps.knee[feature] else "")


def _strokes(projection: Projection, colours: NDArray[np.str_], bars: bool) -> list[Stroke]:
    """Dots of one colour and width share a path, which keeps the page small."""
    if not len(projection.counts):
        return []
    by_count = np.argsort(-projection.counts, kind="stable")
    cells, first, cell_of = np.unique(
        projection.cells[by_count, :2], axis=0, return_index=True, return_inverse=True
    )
    totals = np.bincount(cell_of.ravel(), projection.counts[by_count])
    owners = colours[projection.cells[by_count[first], 2]]

    if bars:
        widths = np.full(len(cells), CELL - 1.0)
        heights = np.maximum(0.9 * HEIGHT * totals / totals.max(), 1)
        moves = [f"M{c * CELL + 2} {HEIGHT}v-{h:.0f}" for c, h in zip(cells[:, 0], heights, strict=True)]
    else:
        # A small sample is a plain scatter plot, whose lone dots must be easy to see.
        choices = np.array(_DOT_WIDTHS[2:] if projection.rows[0] < 1500 else _DOT_WIDTHS)
        density = np.log(totals / totals.min())
        top = max(np.quantile(density, 0.97), np.log(4))
        widths = choices[np.minimum(density / top * len(choices), len(choices) - 1).astype(int)]
        moves = [f"M{c * CELL + 2} {HEIGHT - line * CELL - 2}h0" for c, line in cells]

    paths: dict[tuple[str, float], list[str]] = {}
    for colour, width, move in zip(owners.tolist(), widths.tolist(), moves, strict=True):
        paths.setdefault((colour, width), []).append(move)
    return [Stroke(colour, width, "".join(path)) for (colour, width), path in paths.items()]

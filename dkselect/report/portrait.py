"""The clusters seen in two dimensions, as counts on a grid. No row is kept."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dkselect.stats import Floats, Space

COLUMNS, LINES = 112, 72

# More rows than this change the picture little, and on wide rows or at large K they cost much.
_MOST_ROWS, _LEAST_ROWS, _MOST_VALUES, _MOST_PRODUCTS = 16_384, 2_048, 2**21, 2**31
_ROWS_FOR_AXES = 512


@dataclass(frozen=True, eq=False)
class Portrait:
    """A sample, binned. Every field is a plain array, so the record can be stored field by field.

    With one or two features the axes are the features, in the data's units; one feature fills line 0 only.
    With more, they are the two directions of the scaled space in which the clusters differ most.

    cells: (n, 3) the column, line and cluster (an index into the centres) of each count.
    counts: (n,) sampled rows, or their weight.
    centers: (k, 2) on the axes.
    frame: (2, 2) the lower and the upper corner of the grid.
    rows: (2,) sampled rows inside and outside the frame.
    explained: (2,) the share of the variance within the frame that lies along each axis.
    """

    cells: NDArray[np.int32]
    counts: Floats
    centers: Floats
    frame: Floats
    rows: NDArray[np.int64]
    explained: Floats


def portray(sample: Floats, sample_weights: Floats | None, centers: Floats, space: Space) -> Portrait:
    """Bin `sample` (m, d), which is in random order, by place and nearest of `centers` (k, d).

    Both are in the data's own units.
    """
    from dkselect.kernels import Codebook

    k, n_features = centers.shape
    affordable = min(_MOST_ROWS, _MOST_VALUES // n_features, _MOST_PRODUCTS // centers.size)
    kept = slice(max(_LEAST_ROWS, affordable))
    rows = sample[kept]
    weights = np.ones(len(rows)) if sample_weights is None else sample_weights[kept]
    labels, _ = Codebook(centers, space.factor, space.spherical).assign(rows)

    few = slice(_ROWS_FOR_AXES)
    if n_features <= 2:
        axes = basis = np.eye(n_features, 2)
    else:
        axes = _main_axes(rows[few] * space.factor, centers[labels[few]] * space.factor)
        basis = axes * space.factor[:, None]
    points = rows @ basis
    frame = _frame(points)
    if n_features > 2:
        frame = _square_cells(frame, np.ones(2), np.inf)
    elif n_features == 2:
        frame = _square_cells(frame, space.factor, 3)
    inside = ((frame[0] <= points) & (points <= frame[1])).all(axis=1)

    shape = (COLUMNS, LINES, k)
    place = (points[inside] - frame[0]) / (frame[1] - frame[0]) * shape[:2]
    column, line = np.minimum(place.astype(np.intp), (COLUMNS - 1, LINES - 1 if n_features > 1 else 0)).T
    cells, cell_of_row = np.unique(
        np.ravel_multi_index((column, line, labels[inside]), shape), return_inverse=True
    )
    counts = np.bincount(cell_of_row, weights[inside])

    seen = rows[few][inside[few]] * space.factor
    total = seen.var(axis=0).sum()
    return Portrait(
        cells=np.column_stack(np.unravel_index(cells[counts > 0], shape)).astype(np.int32),
        counts=counts[counts > 0].astype(np.float64),
        centers=centers @ basis,
        frame=frame,
        rows=np.array([inside.sum(), len(rows) - inside.sum()], np.int64),
        explained=(seen @ axes).var(axis=0) / (total or 1.0),
    )


def _main_axes(rows: Floats, own_centers: Floats) -> Floats:
    """(d, 2) the principal axes of the rows after each is drawn towards its centre.

    The centres then decide wherever they span a plane, and the rows where they don't, as at K = 1 or 2.
    """
    points = own_centers + 0.25 * (rows - own_centers)
    points -= points.mean(axis=0)
    # A few far rows would claim both axes, and they have moved the mean too.
    lengths = np.linalg.norm(points, axis=1)
    points -= points[lengths <= np.quantile(lengths, 0.9)].mean(axis=0)
    lengths = np.linalg.norm(points, axis=1)
    reach = np.quantile(lengths, 0.9) or lengths.max() or 1.0
    points /= np.maximum(lengths, reach)[:, None]

    # Subspace iteration costs rows x features, where a covariance matrix would cost features squared.
    span = np.random.default_rng(0).standard_normal((points.shape[1], 6))
    for _ in range(3):
        span = np.linalg.qr(points.T @ (points @ span)).Q
    shadow = points @ span
    axes = span @ np.linalg.eigh(shadow.T @ shadow).eigenvectors[:, :-3:-1]
    return axes * np.sign(axes[np.abs(axes).argmax(axis=0), (0, 1)])


def _frame(points: Floats) -> Floats:
    """(2, 2) the corners of a box around all of `points` (m, 2) but those far from the bulk."""
    ordered = np.sort(points.T, axis=1)
    corners = []
    for values in ordered:
        tail = len(values) // 50
        low, high = values[tail], values[-1 - tail]
        reach = (high - low) or np.inf
        near = values[(low - reach <= values) & (values <= high + reach)]
        margin = max(0.04 * (near[-1] - near[0]), 1e-12 * abs(near[0])) or 1.0
        corners.append((near[0] - margin, near[-1] + margin))
    return np.array(corners).T


def _square_cells(frame: Floats, factor: Floats, most_growth: float) -> Floats:
    """`frame` grown along one axis so that round clusters look round, unless that would waste most of it."""
    half = (frame[1] - frame[0]) / 2
    cell = half * factor / (COLUMNS, LINES)
    growth = cell.max() / cell
    return frame if growth.max() > most_growth else frame.mean(axis=0) + np.outer((-1, 1), half * growth)

"""The clusters seen in two dimensions, as counts on a grid. No row is kept."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkselect.core.stats import leading_subspace
from dkselect.features.space import Space
from dkselect.kernels.types import Floats
from dkselect.report.view import COLUMNS, LINES, Projection

# More rows than this change the picture little, and on wide rows or at large K they cost much.
_MOST_ROWS, _LEAST_ROWS, _MOST_VALUES, _MOST_PRODUCTS = 16_384, 2_048, 2**21, 2**30
_ROWS_FOR_AXES = 512
_MOST_TO_SEPARATE = 50


def project(sample: NDArray[Any], sample_weights: Floats | None, centers: Floats, space: Space) -> Projection:
    """Bin `sample` (m, d), which is in random order, by place and nearest of `centers` (k, d).

    Both are in the data's own units.
    """
    k, n_features = centers.shape
    affordable = min(_MOST_ROWS, _MOST_VALUES // n_features, _MOST_PRODUCTS // centers.size)
    kept = slice(max(_LEAST_ROWS, affordable))
    rows = space.as_centers(sample[kept])
    weights = np.ones(len(rows)) if sample_weights is None else sample_weights[kept]
    labels = space.codebook(centers).label(rows)
    if space.spherical:
        # A unit centre lies outside its rows: draw it in to where they are.
        cosines = np.bincount(labels, np.einsum("ij,ij->i", rows, centers[labels]), k)
        members = np.bincount(labels, minlength=k)
        centers = centers * np.divide(cosines, members, out=np.ones(k), where=members > 0)[:, None]

    if n_features <= 2:
        axes = basis = np.eye(n_features, 2)
    else:
        few = slice(_ROWS_FOR_AXES)
        axes = _axes(space.scale(rows[few]), labels[few], space.scale(centers))
        basis = space.scale(axes.T).T
    points = rows @ basis
    frame = _frame(points)
    if n_features > 2:
        frame = _square_cells(frame, np.ones(2), np.inf)
    elif n_features == 2:
        frame = _square_cells(frame, space.scale(np.ones(2)), 3)
    inside = ((frame[0] <= points) & (points <= frame[1])).all(axis=1)

    shape = (COLUMNS, LINES, k)
    place = (points[inside] - frame[0]) / (frame[1] - frame[0]) * shape[:2]
    column, line = np.minimum(place.astype(np.intp), (COLUMNS - 1, LINES - 1 if n_features > 1 else 0)).T
    cells, cell_of_row = np.unique(
        np.ravel_multi_index((column, line, labels[inside]), shape), return_inverse=True
    )
    counts = np.bincount(cell_of_row, weights[inside])

    # Measured on the rows that chose the axes, the shares would be flattered.
    seen = space.scale(rows[np.flatnonzero(inside)[-_ROWS_FOR_AXES:]])
    total = seen.var(axis=0).sum()
    return Projection(
        cells=np.column_stack(np.unravel_index(cells[counts > 0], shape)).astype(np.int32),
        counts=counts[counts > 0].astype(np.float64),
        centers=centers @ basis,
        frame=frame,
        rows=np.array([inside.sum(), len(rows) - inside.sum()], np.int64),
        explained=(seen @ axes).var(axis=0) / (total or 1.0),
    )


def _axes(rows: Floats, labels: NDArray[np.int32], centers: Floats) -> Floats:
    """(d, 2) orthonormal axes on which the clusters show well. Coordinates are in the scaled space."""
    offsets = rows - centers[labels]
    # With each row drawn towards its centre, the centres decide wherever they span a plane, and the rows
    # where they don't, as at K = 1 or 2.
    span = _principal_axes(centers[labels] + 0.25 * offsets)
    plane = np.eye(span.shape[1], 2)
    if 3 < len(centers) <= _MOST_TO_SEPARATE:
        plane = _separate(centers @ span, plane, np.median((offsets @ span) ** 2))
    axes = span @ plane
    return axes * np.sign(axes[np.abs(axes).argmax(axis=0), (0, 1)])


def _principal_axes(points: Floats) -> Floats:
    """(d, at most 8) the leading ones, roughly."""
    points = points - points.mean(axis=0)
    # A few far rows would claim the axes, and they have moved the mean too.
    tenth = len(points) // 10 + 1
    points -= points[np.argsort(np.linalg.norm(points, axis=1))[: len(points) + 1 - tenth]].mean(axis=0)
    lengths = np.linalg.norm(points, axis=1)
    points /= np.maximum(lengths, np.sort(lengths)[-tenth] or lengths.max() or 1.0)[:, None]

    span = leading_subspace(points, 8, np.random.default_rng(0))
    shadow = points @ span
    return span @ np.linalg.eigh(shadow.T @ shadow).eigenvectors[:, ::-1]


def _separate(centers: Floats, plane: Floats, spread: float) -> Floats:
    """Tilt `plane` (d, 2) as if the centres' shadows repelled each other; `spread` is a squared radius.

    Principal axes favour the pairs that are far apart already, and let the others land on one another.
    """
    first, second = np.triu_indices(len(centers), 1)
    gaps = centers[first] - centers[second]
    unit = np.abs(gaps).mean() or 1.0
    gaps, softening = gaps / unit, 4 * spread / unit**2 + 1e-18
    for step in np.linspace(0.4, 0.03, 20):
        shadows = gaps @ plane
        push = gaps.T @ (shadows / ((shadows**2).sum(axis=1, keepdims=True) + softening) ** 2)
        push -= plane @ (plane.T @ push)
        left, _, right = np.linalg.svd(plane + step * push / (np.linalg.norm(push) or 1), full_matrices=False)
        plane = left @ right
    # The frame is wider than high, so the longer side goes across.
    shadows = gaps @ plane
    return plane @ np.linalg.eigh(shadows.T @ shadows).eigenvectors[:, ::-1]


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


def _square_cells(frame: Floats, units: Floats, most_growth: float) -> Floats:
    """`frame` grown along one axis so that round clusters look round, unless that would waste most of it."""
    half = (frame[1] - frame[0]) / 2
    cell = half * units / (COLUMNS, LINES)
    growth = cell.max() / cell
    return frame if growth.max() > most_growth else frame.mean(axis=0) + np.outer((-1, 1), half * growth)

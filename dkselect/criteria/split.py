"""The sample, made fit for counting: rounding opens no gaps, and copies of a row add no certainty."""

import numpy as np
from numpy.typing import NDArray

from dkselect.kernels.tiles import padded
from dkselect.kernels.types import Floats
from dkselect.kernels.valleys import SplitSample

# Enough rows to tell whether a feature keeps repeating its values.
_HEAD = 256


def prepare(
    rows: Floats, weights: Floats | None, rng: np.random.Generator
) -> tuple[SplitSample, bool, NDArray[np.intp] | None]:
    """Split (m, n_features) rows in halves, with weights that add up to the number of independent rows.

    Also says whether any value was moved; and if some rows are copies, which are the originals.
    """
    fingerprints = np.einsum("ij,j->i", rows - rows[0], rng.standard_normal(rows.shape[1]))
    _, firsts, originals, copies = np.unique_all(fingerprints)
    smooth = padded(rows)
    log_cells = _unround(smooth[:, : rows.shape[1]], rng)
    # On a grid with few cells, rows coincide by chance. Elsewhere they are copies, and share a half.
    copied = len(firsts) < len(rows) and log_cells > 1.5 * np.log(len(firsts))
    if copied:
        # The mean is clipped, so that one much-repeated row, such as a background, devalues no others.
        origins, independent = (
            firsts[originals],
            1 / float(np.minimum(copies, np.quantile(copies, 0.9)).mean()),
        )
    else:
        origins, independent = np.arange(len(rows)), 1.0

    weights = np.ones(len(rows)) if weights is None else weights / weights.max()
    # Unequal weights count for fewer rows (Kish's effective sample size).
    weights = weights * (independent * weights.sum() / (weights @ weights))
    moved = not np.array_equal(smooth[:_HEAD, : rows.shape[1]], rows[:_HEAD])
    return (
        SplitSample(smooth, weights, (origins % 2).astype(np.int32)),
        moved,
        np.sort(firsts) if copied else None,
    )


def _unround(rows: Floats, rng: np.random.Generator) -> float:
    """Spread each value of a discrete feature halfway to its neighbours, in place.

    Returns the log of the number of cells in the grid that the features span; infinity if there is no grid.
    """
    head = np.sort(rows[:_HEAD].T)
    discrete = np.count_nonzero(np.diff(head), axis=1) < head.shape[1] / 2
    ranges = np.sort(head[:, -1] - head[:, 0])
    # A step far wider than every other feature's whole range is a gap between groups, not rounding.
    widest = 2 * ranges[-2] if np.count_nonzero(ranges) > 1 else np.inf
    log_cells = 0.0 if discrete.all() else np.inf
    for feature in np.flatnonzero(discrete):
        values, codes = np.unique(rows[:, feature], return_inverse=True)
        if len(values) == 1:
            continue
        gaps = np.diff(values)
        if log_cells < np.inf:
            log_cells += np.log(len(values) * np.median(gaps) / gaps.min())
        # So is a step much wider than the one on the value's other side.
        gaps[gaps > widest] = 0
        # Reflected at both ends, without the overhead of np.pad for each feature.
        gaps = np.concatenate([gaps[:2][-1:], gaps, gaps[-2:][:1]])
        below, above = np.minimum(gaps[:-1], 2 * gaps[1:]), np.minimum(gaps[1:], 2 * gaps[:-1])
        rows[:, feature] += (rng.random(len(rows)) * (below + above)[codes] - below[codes]) / 2
    return log_cells

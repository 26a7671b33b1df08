"""Cluster ids that mean the same thing from one run to the next."""

import numpy as np
from numpy.typing import NDArray

from dkselect.features.space import Space
from dkselect.kernels.types import Floats
from dkselect.kmeans.lloyd import Fit
from dkselect.results.model import IdMapping, Model


def inherit(fit: Fit, space: Space, earlier: Model) -> tuple[Fit, NDArray[np.int32], IdMapping]:
    """`fit` sorted by its ids: those of `earlier` for the clusters that carry on, else unused ones."""
    old, new, moved = _match(earlier, fit, space)
    first_unused = earlier.mapping.next_id if earlier.mapping else int(earlier.cluster_ids.max()) + 1
    fresh = list(range(first_unused, first_unused + fit.k - len(new)))
    ids = np.full(fit.k, -1, np.int32)
    ids[new] = earlier.cluster_ids[old]
    ids[ids < 0] = fresh
    mapping = IdMapping(
        kept=earlier.cluster_ids[old].tolist(),
        moved=moved.tolist(),
        new=fresh,
        retired=np.delete(earlier.cluster_ids, old).tolist(),
        next_id=first_unused + len(fresh),
    )
    order = np.argsort(ids)
    return fit.reordered(order), ids[order], mapping


def _match(earlier: Model, fit: Fit, space: Space) -> tuple[NDArray[np.intp], NDArray[np.intp], Floats]:
    """Pairs of an old and a new centre that are the same cluster, and how far apart they lie.

    A pair must be close: within half the way from the old centre to its nearest old neighbour, or within
    the sum of the two clusters' radii. Otherwise a cluster that vanished would pass its id to a stranger.
    """
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    before, after = space.project(space.prepare(earlier.centers)), space.project(fit.centers)
    distances, gaps = cdist(before, after), cdist(before, before)
    np.fill_diagonal(gaps, np.inf)
    rescale = np.median(earlier.space.restore(space.scale(np.ones(before.shape[1]))))
    reach = np.maximum(gaps.min(axis=1, keepdims=True) / 2, rescale * _radii(earlier)[:, None] + _radii(fit))
    close = distances <= reach
    # Plain distances, not squares: under squares, a chain of short moves is cheaper than one long one, and
    # clusters that never moved would each hand their id to a neighbour.
    unmatched = distances[close].max(initial=0.0) or 1.0
    old, new = linear_sum_assignment(np.where(close, distances, unmatched * 1.001))
    old, new = old[close[old, new]], new[close[old, new]]
    return old, new, distances[old, new]


def _radii(model: Model | Fit) -> Floats:
    """(k,) the root mean squared distance of each cluster's rows from its centre."""
    return np.sqrt(model.cluster_sse / np.where(model.sizes > 0, model.sizes, 1))

"""Cluster ids that mean the same thing from one run to the next."""

from dataclasses import replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from dkselect.model import IdMapping, Model
from dkselect.selection import Selection
from dkselect.stats import Floats

R = TypeVar("R", Model, Selection)


def inherit(result: R, earlier: Model) -> R:
    """`result` with the ids of `earlier` on the clusters that carry on, and unused ids on the others."""
    if isinstance(result, Model):
        return _inherit(result, earlier)[0]
    heirs = {k: _inherit(model, earlier) for k, model in result.models.items()}
    order = heirs[result.k][1]
    cells = result.portrait.cells.copy()
    cells[:, 2] = np.argsort(order)[cells[:, 2]]
    portrait = replace(result.portrait, cells=cells, centers=result.portrait.centers[order])
    return replace(result, models={k: model for k, (model, _) in heirs.items()}, portrait=portrait)


def _inherit(model: Model, earlier: Model) -> tuple[Model, NDArray[np.intp]]:
    """The model with its centres sorted by their new ids, and the order that sorts them."""
    old, new, moved = _match(earlier, model)
    first_unused = earlier.mapping.next_id if earlier.mapping else int(earlier.cluster_ids.max()) + 1
    fresh = list(range(first_unused, first_unused + model.k - len(new)))
    ids = np.full(model.k, -1, np.int32)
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
    heir = replace(
        model,
        centers=model.centers[order],
        sizes=model.sizes[order],
        cluster_sse=model.cluster_sse[order],
        cluster_ids=ids[order],
        mapping=mapping,
    )
    return heir, order


def _match(earlier: Model, model: Model) -> tuple[NDArray[np.intp], NDArray[np.intp], Floats]:
    """Pairs of an old and a new centre that are the same cluster, and how far apart they lie.

    A pair must be close: within half the way from the old centre to its nearest old neighbour, or within
    the sum of the two clusters' radii. Otherwise a cluster that vanished would pass its id to a stranger.
    """
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    before, after = model.space.project(earlier.centers), model.space.project(model.centers)
    distances, gaps = cdist(before, after), cdist(before, before)
    np.fill_diagonal(gaps, np.inf)
    rescale = np.median(model.space.factor / earlier.space.factor)
    reach = np.maximum(
        gaps.min(axis=1, keepdims=True) / 2, rescale * _radii(earlier)[:, None] + _radii(model)
    )
    close = distances <= reach
    # Plain distances, not squares: under squares, a chain of short moves is cheaper than one long one, and
    # clusters that never moved would each hand their id to a neighbour.
    unmatched = distances[close].max(initial=0.0) or 1.0
    old, new = linear_sum_assignment(np.where(close, distances, unmatched * 1.001))
    old, new = old[close[old, new]], new[close[old, new]]
    return old, new, distances[old, new]


def _radii(model: Model) -> Floats:
    """(k,) the root mean squared distance of each cluster's rows from its centre."""
    return np.sqrt(model.cluster_sse / np.where(model.sizes > 0, model.sizes, 1))

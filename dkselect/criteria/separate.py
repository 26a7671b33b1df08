"""The first step of `auto`: are there separate groups, and a model that follows them?"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from dkselect.criteria.study import Look
from dkselect.criteria.valleys import CERTAIN, FAINT, SIGNIFICANT, ValleyTest

# The curve bends where the SSE falls this many times faster into K than after it.
BEND = 1.7
# The fall past the last K is that of a single split, so a bend there looks sharper than it is.
_BEND_AT_END = 2.5
# Below this factor the curve does not bend at all.
SLIGHT_BEND = 1.2
# At a bend, faint valleys are enough if their mean score times that factor reaches this.
_SUPPORT = 4.0


def standing(tests: Sequence[ValleyTest], sharpness: Mapping[int, float]) -> list[ValleyTest]:
    """The models whose clusters are all parted by valleys.

    `sharpness` says for each K how many times faster the SSE falls into it than after it.
    """

    def stands(model: ValleyTest) -> bool:
        if model.groups(SIGNIFICANT) == model.clusters:
            return model.clusters > 1
        # With few rows to a cluster, k-means finds bends and faint valleys in any data.
        enough, bend = _SUPPORT * (1 + 5 * model.clusters / model.n_rows), sharpness[model.k]
        faint = model.doubtful >= FAINT and model.peaked and model.k - 1 in sharpness
        return faint and bend >= BEND and model.doubtful * bend >= enough

    return list(filter(stands, tests))


def finest(tests: Sequence[ValleyTest]) -> ValleyTest | None:
    """Of the models with most clusters that count, the first spends the fewest centres on stray rows."""
    return max(tests, key=lambda model: model.clusters, default=None)


def lasting(tests: Sequence[ValleyTest], count: Callable[[ValleyTest], int]) -> int:
    """The most groups that `count` finds in three models, or in half of those with clusters enough."""
    groups, clusters = np.array([[count(model), model.clusters] for model in tests]).T
    return max(n for n in {1, *groups.tolist()} if np.sum(groups >= n) >= min(3, np.sum(clusters >= n) / 2))


def certain(model: ValleyTest) -> int:
    return model.groups(CERTAIN)


def settled(looks: Sequence[Look], beyond: Look | None, sharpness: Mapping[int, float]) -> ValleyTest | None:
    """The finest model that stands, unless finer ones show more groups. `beyond` has twice the last K."""
    tests, finer = [look.valleys for look in looks], [beyond.valleys] if beyond else []
    best = finest(standing(tests, sharpness))
    # Real groups have parts with valleys between them too, but the SSE goes on falling past those.
    if best is None or sharpness[best.k] < (_BEND_AT_END if best is tests[-1] else BEND):
        return None
    if finer and finer[0].groups(SIGNIFICANT) > max(model.clusters for model in tests):
        return None
    return best if lasting(tests + finer, certain) <= best.clusters else None

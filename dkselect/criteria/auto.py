"""The default rule: the finest K whose clusters are all parted by valleys. See docs/choosing-k.md."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dkselect.criteria.curve import ELBOW_FACTOR
from dkselect.criteria.valleys import CERTAIN, FAINT, SIGNIFICANT, ValleyTest

# The curve bends where the SSE falls this many times faster into K than after it.
_BEND = 1.7
# At a bend, faint valleys are enough if their mean score times that factor reaches this.
_SUPPORT = 4.0
# Below this factor the curve does not bend at all.
_SLIGHT_BEND = 1.2
# Clusters overlap where a valley keeps more than this share of the density.
_OVERLAP = 0.5


class Choice(NamedTuple):
    """`candidates` starts with the K chosen."""

    candidates: tuple[int, ...]
    status: str
    reason: str


def choice(candidates: Iterable[int], status: str, reason: str) -> Choice:
    return Choice(tuple(dict.fromkeys(candidates)), status, reason)


def choose(
    tests: Sequence[ValleyTest], sharpness: Mapping[int, float], beyond: Iterable[ValleyTest]
) -> Choice:
    """`tests` are of the K asked for, in order, and `beyond` of ever finer fits past the last of them.

    `sharpness` says for each K how many times faster the SSE falls into it than after it.
    """
    standing = [model for model in tests if _stands(model, sharpness[model.k])]
    # Of the models with equally many clusters that count, the first spends the fewest centres on strays.
    best = max(standing, key=lambda model: model.clusters, default=None)
    found, fallback = (best.clusters, [best.k]) if best else (1, [])
    top, room = tests[-1], max(model.clusters for model in tests)

    finer: list[ValleyTest] = []
    for model in beyond:
        # Each further fit has more valleys that could be chance, so it must show certain ones.
        if (seen := model.groups(CERTAIN if finer else SIGNIFICANT)) > room:
            strays = f", as stray rows take {top.k - room} of its centres" if room < top.k else ""
            reason = f"The data has at least {seen} groups, too many for K = {top.k}{strays}; try larger K."
            return choice([top.k, *fallback], "range_too_small", reason)
        finer.append(model)
        if best and model.groups(CERTAIN) <= found:
            break
    if best is top and sharpness[top.k] < _SLIGHT_BEND:
        reason = f"The clusters of K = {top.k} lie apart, but the SSE is still falling fast; try larger K."
        return choice(fallback, "range_too_small", reason)

    if (lasting := _lasting_groups([*tests, *finer], room)) > found:
        k = next(model.k for model in tests if model.clusters >= lasting)
        nearest = sorted((model.k for model in tests), key=lambda other: abs(other - k))[:2]
        reason = f"The data has about {lasting} groups, but the clusters of K = {k} do not follow them."
        return choice([k, *(fallback or nearest)], "ambiguous", reason)

    close = _close_calls(tests, sharpness, best)
    if best is None:
        reason = (
            f"No K up to {top.k} gives clusters with sparse regions between them, so there is one group; "
            "`fit` or another criterion can still partition it."
        )
        return choice([1, *close], "no_structure", reason)

    coarser = [model.k for model in standing if model.clusters < found]
    nests = sorted((k for k in coarser if sharpness[k] >= ELBOW_FACTOR), key=lambda k: -sharpness[k])
    hinted = [model.k for model in tests if model.groups(CERTAIN) > found][:1]
    doubt = _doubt(best, sharpness[best.k], nests, close + hinted)
    if doubt is None:
        reason = f"Sparse regions separate all {found} clusters, and no larger K finds another."
        return choice(fallback, "clear", reason)
    strayless = [model.k for model in tests if model.k == found < best.k]
    runners_up = strayless + nests + close + hinted or coarser[-1:] or [1]
    return choice([best.k, *runners_up], "ambiguous", f"The data has {found} groups, but {doubt}.")


def _stands(model: ValleyTest, sharpness: float) -> bool:
    if model.groups(SIGNIFICANT) == model.clusters:
        return model.clusters > 1
    return sharpness >= _BEND and model.doubtful >= FAINT and _support(model, sharpness) >= 1


def _support(model: ValleyTest, sharpness: float) -> float:
    """The joint evidence of the bend and the valleys that are not certain, as a share of what is enough."""
    # With few rows to a cluster, k-means finds bends and faint valleys in any data.
    enough = _SUPPORT * (1 + 5 * model.clusters / model.n_rows)
    return model.doubtful * sharpness / enough if model.peaked else 0.0


def _close_calls(
    tests: Sequence[ValleyTest], sharpness: Mapping[int, float], best: ValleyTest | None
) -> list[int]:
    """The K just above `best` that have half the support to stand, and a bend not dwarfed by its own."""
    found = best.clusters if best else 1
    least_bend = max(_SLIGHT_BEND, sharpness[best.k] / 3 if best else 0)
    support = {
        model.k: _support(model, sharpness[model.k])
        for model in tests
        if found < model.clusters <= found + 2 and sharpness[model.k] >= least_bend
    }
    return sorted((k for k in support if support[k] >= 0.5), key=lambda k: -support[k])


def _lasting_groups(tests: Sequence[ValleyTest], most: int) -> int:
    """The most groups seen in three models, or in half of those that have enough clusters to show them."""
    groups = np.array([min(model.groups(CERTAIN), most) for model in tests])
    clusters = np.array([model.clusters for model in tests])
    return max(n for n in {1, *groups.tolist()} if np.sum(groups >= n) >= min(3, np.sum(clusters >= n) / 2))


def _doubt(best: ValleyTest, sharpness: float, nests: Sequence[int], finer: Sequence[int]) -> str | None:
    """What keeps the finest model that stands from being clear."""
    if best.k > best.clusters:
        return f"it takes K = {best.k} to separate them, as stray rows take the other centres"
    if nests:
        return f"they gather in the larger ones of K = {nests[0]}"
    if best.levels.max(initial=0) > _OVERLAP:
        return "some of them overlap"
    if best.groups(SIGNIFICANT) < best.clusters:
        return "there are too few rows to be sure of them all"
    if finer:
        return f"K = {finer[0]} shows signs of more"
    return "the SSE does not level off there" if sharpness < _BEND else None

"""The default rule: the finest K whose clusters are all parted by valleys. See docs/choosing-k.md."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dkselect.criteria.curve import ELBOW_FACTOR
from dkselect.criteria.valleys import CERTAIN, FAINT, SIGNIFICANT, Survey, survey
from dkselect.kernels import Points, Solution
from dkselect.kernels.criteria import Halves

# Faint valleys count where the SSE falls this many times faster into K than after it.
_BEND = 1.6
# With fewer rows to a cluster, k-means finds bends and faint valleys in any data.
_ROWS_FOR_FAINT = 25
# Clusters overlap where a valley keeps more than this share of the density.
_OVERLAP = 0.5


class Choice(NamedTuple):
    """`candidates` starts with the K chosen."""

    candidates: tuple[int, ...]
    status: str
    reason: str


def choose(
    surveys: Sequence[Survey], sharpness: Mapping[int, float], beyond: Iterator[Survey], n_rows: float
) -> Choice:
    """`surveys` are of the K asked for, in order, and `beyond` of ever finer fits past the last of them.

    sharpness: for each K, how many times faster the SSE falls into it than after it.
    n_rows: independent rows in the sample.
    """

    def stands(model: Survey) -> bool:
        if model.groups(SIGNIFICANT) == model.clusters:
            return True
        bent = sharpness[model.k] >= _BEND and n_rows >= _ROWS_FOR_FAINT * model.clusters
        return bent and model.doubtful >= FAINT and model.peaked

    standing = [model for model in surveys if model.clusters > 1 and stands(model)]
    # Of the models with equally many clusters that count, the first spends the fewest centres on strays.
    best = max(standing, key=lambda model: model.clusters, default=None)
    found, top = best.clusters if best else 1, surveys[-1]
    finer = _look_beyond(beyond, surveys, found)
    room = max(model.clusters for model in surveys)

    if (seen := max((model.groups(SIGNIFICANT) for model in finer), default=1)) > room:
        reason = f"The data has at least {seen} groups, more than K = {top.k} can part; search larger K."
        return Choice(_distinct(top.k, best.k if best else top.k), "range_too_small", reason)

    if (lasting := _lasting_groups([*surveys, *finer])) > found:
        k = next(model.k for model in surveys if model.clusters >= lasting)
        reason = f"The data has about {lasting} groups, but no K that was tried gives each its own cluster."
        return Choice(_distinct(k, best.k if best else 1), "ambiguous", reason)

    # Finer models that just failed to stand, the nearest miss first.
    close = [
        model
        for model in surveys
        if found < model.clusters <= found + 2 and model.doubtful * sharpness[model.k] >= 2.5
    ]
    close.sort(key=lambda model: -model.doubtful * sharpness[model.k])
    if best is None:
        reason = (
            f"No K up to {top.k} has valleys between its clusters, so the data looks like one group; "
            "`fit` or another criterion can still partition it."
        )
        return Choice((1, *(model.k for model in close if model.peaked)), "no_structure", reason)

    levels = [model for model in standing if model.clusters < found and sharpness[model.k] >= ELBOW_FACTOR]
    levels.sort(key=lambda model: -sharpness[model.k])
    candidates = _distinct(best.k, *(model.k for model in (*levels, *close)))
    if best.k > found:
        doubt = f"; the other {best.k - found} of K = {best.k} hold only a few stray rows"
        candidates += tuple(model.k for model in surveys if model.k == found not in candidates)
    elif levels:
        doubt = f", which nest in {levels[0].clusters} larger ones"
    elif best.groups(SIGNIFICANT) < found or best.levels.max(initial=0) > _OVERLAP:
        doubt = ", but some of them overlap"
    elif close or any(model.groups(CERTAIN) > found for model in (*surveys, *finer)):
        doubt = ", and there are signs of more"
    elif best is top and not finer:
        doubt = ", but no larger K was tried"
    else:
        return Choice(candidates, "clear", f"Deep valleys part all {found} clusters, and no finer model's.")
    return Choice(candidates, "ambiguous", f"Valleys part {found} groups{doubt}.")


def doublings(sample: Halves, points: Points, fit: Solution, most: int) -> Iterator[Survey]:
    """Surveys of quick fits to the sample, each splitting every cluster of the one before, up to `most`."""
    while 2 * len(fit.centers) <= min(most, sample.weights.sum() / 8):
        members = np.zeros(len(fit.centers), np.intp)
        members[fit.labels] = np.arange(len(fit.labels))
        halves, gains = points.bisect(fit, points.rows[members], 0.0, 4)
        if not gains.any():
            return
        fit = points.lloyd(np.vstack([halves[0], halves[1, gains > 0]]), 1e-2, 5)
        yield survey(sample, fit)


def _look_beyond(beyond: Iterator[Survey], surveys: Sequence[Survey], found: int) -> list[Survey]:
    """One finer fit, and more only while the range has settled nothing."""
    finer = []
    for model in beyond:
        finer.append(model)
        if found > 1 and model.groups(CERTAIN) <= found:
            break
    return finer


def _lasting_groups(surveys: Sequence[Survey]) -> int:
    """The most groups seen in three models, or in half of those that have enough clusters to show them."""
    groups = np.array([model.groups(CERTAIN) for model in surveys])
    clusters = np.array([model.clusters for model in surveys])
    return max(n for n in {1, *groups.tolist()} if np.sum(groups >= n) >= min(3, np.sum(clusters >= n) / 2))


def _distinct(*ks: int) -> tuple[int, ...]:
    return tuple(dict.fromkeys(ks))

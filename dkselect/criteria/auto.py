"""The default rule: separate groups if there are any, else the most useful K. See docs/choosing-k.md."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dkselect.criteria import separate, useful
from dkselect.criteria.curve import ELBOW_FACTOR
from dkselect.criteria.study import Look, Study
from dkselect.criteria.valleys import SIGNIFICANT, ValleyTest

# Clusters overlap where a valley keeps more than this share of the density.
_OVERLAP = 0.5
# By how many standard errors of a share the silhouette must beat a single blob's. Blobs of eight shapes stay
# under 0.5, and all but the smallest real sets reach 1.
_ONE_BLOB = 0.7
# Where no K is more stable than this, the clusters are accidents. Every real set has a K above 0.6.
_UNREPEATABLE = 0.4
# On few rows that test misses plain groups. These show as a silhouette this far above a Gaussian's, with a
# stability that must be the nearer to 1, the more the rows exceed this number.
_PLAIN_GAP, _FEW_ROWS = 0.1, 50

Probes = Callable[[int], Look | None]
"""Quick fits so many steps past the range, of which two double K."""


class Choice(NamedTuple):
    """`candidates` starts with the K chosen."""

    candidates: tuple[int, ...]
    status: str
    reason: str


def choice(candidates: Iterable[int], status: str, reason: str) -> Choice:
    return Choice(tuple(dict.fromkeys(candidates)), status, reason)


def choose(
    study: Study,
    looks: Sequence[Look],
    sharpness: Mapping[int, float],
    beyond: Look | None,
    further: Callable[[], Sequence[Look]],
    *,
    closed: bool,
) -> Choice:
    """Among `looks`, the models that were fitted to all rows, by rising K.

    beyond, further: quick fits with other K; one with twice the largest, and if need be several.
    closed: the range may end too soon.
    """
    tests = [look.valleys for look in looks]
    standing = separate.standing(tests, sharpness)
    if best := separate.settled(looks, beyond, sharpness):
        return _separate_groups(best, standing, sharpness)

    fitted, top, room = {look.k for look in looks}, looks[-1].k, max(test.clusters for test in tests)
    every = sorted(
        {look.k: look for look in [*further(), *looks] if look.k > 1}.values(), key=lambda look: look.k
    )
    if not every:
        return Choice(
            (1,), "no_structure", "There are too few rows to tell groups apart; add rows or a larger K."
        )
    all_tests = [look.valleys for look in every]
    seen, apart = (
        separate.lasting(all_tests, count) for count in (separate.certain, lambda test: test.apart)
    )
    likely = useful.weights(study, every)
    merit = dict(zip((look.k for look in every), useful.agreements(every, likely), strict=True))
    ranked = sorted((test for test in tests if test.k > 1), key=lambda test: -merit[test.k])
    # Where the most useful clusters are mostly arbitrary cuts, they must at least not mix the true groups.
    mixes = apart == seen > 1 and bool(ranked) and 2 * ranked[0].groups(SIGNIFICANT) <= ranked[0].clusters
    ks = [test.k for test in ranked]

    if not standing and seen == 1 and is_one_blob(study, every):
        advice = f"; if you need segments anyway, take K = {ks[0]}" if ks else ""
        return choice(
            [1, *ks[:1]], "no_structure", f"One blob explains the data as well as any groups would{advice}."
        )
    coarser = [test.k for test in filter(None, [separate.finest(standing)])]
    if not ks or (closed and (apart > room or max(merit, key=merit.__getitem__) > top)):
        strays = f", as stray rows take {top - room} of its centres" if room < top and apart > room else ""
        found = (
            f"at least {seen} groups, too many for" if seen > room else "more groups than it takes to fill"
        )
        return choice(
            [top, *coarser],
            "range_too_small",
            f'The data has {found} K = {top}{strays}; try larger K, or k="auto".',
        )

    k, levels = ks[0], [other for other in useful.other_levels(every, likely, ks[0]) if other in fitted]
    if mixes and apart in fitted and (parting := [test.k for test in tests if test.apart >= apart]):
        k = parting[0]
        advice = f"use K = {k}" + " and merge those that belong together, as fewer would mix them" * (
            k > apart
        )
        return choice([k, *ks[:2]], "ambiguous", f"The data has {apart} separate groups; {advice}.")
    views = "".join(f", or K = {other} for a {'coarser' if other < k else 'finer'} view" for other in levels)
    skipped = apart == seen > 1 and apart not in fitted
    found = f"The data has about {apart} groups, a K not fitted" if skipped else "No count of groups is exact"
    reason = f"{found}; use K = {k}, whose clusters are the most distinct and repeatable{views}."
    return choice(
        [k, *(levels + coarser if set(levels + coarser) - {k} else ks[1:2] or [1])], "ambiguous", reason
    )


def is_one_blob(study: Study, looks: Sequence[Look]) -> bool:
    firm = 1 - (_FEW_ROWS / study.n_independent) ** 2
    if any(study.silhouette_gap(look) > _PLAIN_GAP and study.stability(look) > firm for look in looks[:3]):
        return False
    if max(map(study.stability, looks)) < _UNREPEATABLE:
        return True
    excesses = [study.excess_over_one_blob(0)]
    # One trial is good to about a third. More are drawn while the mean is within three times its own error.
    while len(excesses) < 6 and abs(np.mean(excesses) - _ONE_BLOB) < 1 / np.sqrt(len(excesses)):
        excesses.append(study.excess_over_one_blob(len(excesses)))
    return bool(np.mean(excesses) <= _ONE_BLOB)


def _separate_groups(
    best: ValleyTest, standing: Sequence[ValleyTest], sharpness: Mapping[int, float]
) -> Choice:
    k, found = best.k, best.clusters
    coarser = [model.k for model in standing if model.clusters < found]
    nests = sorted(
        (other for other in coarser if sharpness[other] >= ELBOW_FACTOR), key=lambda other: -sharpness[other]
    )
    if k > found:
        doubt = f"stray rows take centres of their own; use K = {k}, and look into its smallest clusters"
    elif nests:
        doubt = f"they gather in larger ones; use K = {k}, or K = {nests[0]} for a coarser view"
    elif best.levels.max(initial=0) > _OVERLAP:
        doubt = f"some overlap; use K = {k}, and expect rows near a border to go either way"
    elif best.groups(SIGNIFICANT) < found:
        doubt = f"too few rows to be sure of them all; use K = {k}, and check again with more"
    else:
        reason = f"Sparse regions separate all {found} clusters, and no larger K finds another; use them."
        return Choice((k,), "clear", reason)
    return choice(
        [k, *(nests or coarser[-1:] or [1])], "ambiguous", f"The data has {found} groups, but {doubt}."
    )

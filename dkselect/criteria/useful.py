"""The second step of `auto`: where groups touch, which K is most useful?"""

from collections.abc import Sequence

import numpy as np

from dkselect.criteria import curve
from dkselect.criteria.study import Look, Study
from dkselect.criteria.valleys import SIGNIFICANT
from dkselect.kernels.agreement import adjusted_rand
from dkselect.kernels.types import Floats

# How strongly each sign counts. They were fitted together on real sets with known classes, and rounded: see
# docs/choosing-k.md. Changing any one by a third moves the mean score by about 0.01.
_GAP_POWER, _GROUPS_POWER, _BEND_POWER, _STABILITY, _SMALLNESS = 2.3, 1.8, 1.2, 12.0, 8.0
# A gap under this share of the largest is noise, and must not rule a K out on its own.
_LEAST_GAP = 0.05
# A model with less than this share of the greatest weight has no say.
_NEGLIGIBLE = 1e-3
# Rows enough to know an agreement to a hundredth.
_ROWS = 4096


def weights(study: Study, looks: Sequence[Look]) -> Floats:
    """How likely each of `looks`, by rising K from 2 on, is to be the true grouping; the likeliest has 1."""
    study.refit(looks)
    ks, gaps = np.array([look.k for look in looks]), np.array([study.silhouette_gap(look) for look in looks])
    bends = curve.sharpness([1, *ks], [study.look(study.mean).sse, *(look.sse for look in looks)])[1:]
    # Between quick fits far apart, the curve shows only how well each was fitted.
    bends[np.diff(ks, append=0) != 1] = 1
    logs = (
        _GAP_POWER * np.log(np.maximum(gaps, _LEAST_GAP * max(gaps.max(), 0) + 1e-4))
        + _GROUPS_POWER * np.log([look.valleys.groups(SIGNIFICANT) for look in looks])
        + _BEND_POWER * np.log(bends.clip(0.5, 3))
        + _STABILITY * np.array([study.stability(look) for look in looks])
        - _SMALLNESS * np.sqrt(ks / study.n_independent)
    )
    return np.exp(logs - logs.max())


def agreements(looks: Sequence[Look], likely: Floats) -> Floats:
    """How well each model agrees with the truth, on average over all that it may be."""
    labels = np.array([look.labels[:_ROWS] for look in looks])
    # A model stands for all K around it, on a log scale.
    shares = likely * (np.gradient(np.log([look.k for look in looks])) if len(looks) > 1 else 1)
    counted = np.flatnonzero(likely > _NEGLIGIBLE)
    return shares[counted] @ adjusted_rand(labels[counted], labels) / shares.sum()


def other_levels(looks: Sequence[Look], likely: Floats, k: int) -> list[int]:
    """The likeliest coarser and finer K that is a peak of its own, likeliest first."""
    padded = np.pad(likely, 1)
    peaks = np.flatnonzero((likely >= padded[:-2]) & (likely >= padded[2:]) & (likely > 0.02))
    ranked = [looks[index].k for index in peaks[np.argsort(-likely[peaks], kind="stable")]]
    sides = [other for other in ranked if 1.4 * other <= k][:1] + [
        other for other in ranked if other >= 1.4 * k
    ][:1]
    return sorted(sides, key=ranked.index)

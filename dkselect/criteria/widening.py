"""How far past the first K the data calls for, judged on the sample before any model meets all the rows."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from dkselect.criteria import auto, curve, separate, useful
from dkselect.criteria.study import Look, Study
from dkselect.criteria.valleys import CERTAIN, FAINT, SIGNIFICANT, ValleyTest
from dkselect.kernels.types import Floats

# A K with a twentieth of the greatest weight may still lie on the way up to a greater one.
_PROMISING = 0.05
# The search for a count of separate groups moves its window at most this often.
_MOST_WINDOWS = 3


def widen(
    study: Study, first: Sequence[Floats], most: int, search: Callable[[list[int]], list[Floats]]
) -> tuple[list[Floats], list[Floats]]:
    """The centres of the few further models to fit, if any; and those of the quick fits that chose them.

    first: centres for K = 1, 2 and so on. search: gives centres for other K, up to `most`.
    """
    looks, probe = study.looks(first, refit=True), study.probes(first[-1], most)
    top, beyond = looks[-1].k, probe(2)
    if _settled(study, looks, beyond):
        return [], [look.centers for look in filter(None, [beyond])]

    probes = further(study, looks, probe)
    every, kept = [*looks[1:], *probes], [look.centers for look in probes]
    ks, sse = np.array([look.k for look in [looks[0], *every]]), [look.sse for look in [looks[0], *every]]
    count = max(look.valleys.groups(SIGNIFICANT) for look in every)
    # Separate groups are all found before K is twice their number, and the curve then levels off.
    around = curve.sharpness(ks, sse)[(count / 1.5 <= ks) & (ks <= 2 * count)]
    if count >= top - 1 and (around >= separate.SLIGHT_BEND).any():
        for _ in range(_MOST_WINDOWS):
            reach = max(2, count // 32)
            window = [k for k in range(max(count - reach, top + 1), count + reach + 1) if k <= most]
            found = study.looks(search(window))
            seen = max((look.valleys.groups(SIGNIFICANT) for look in found), default=0)
            # Well past the last group the curve is flat, and its bends are noise.
            near = [look for look in found if look.k <= seen + 2]
            if near and (best := _settled(study, [*looks, *near], None)) and top < best.k < window[-1]:
                return [look.centers for look in found if abs(look.k - best.k) <= 1], kept
            # A window that ends too soon has no cluster to spare.
            if not found or max(look.valleys.groups(FAINT) for look in found) < window[-1]:
                break
            count = window[-1] + reach - 1

    k = _peak(ks[1:], useful.agreements(every, useful.weights(study, every)))
    k = max(k, separate.lasting([look.valleys for look in every], lambda test: test.apart))
    if k <= top or (
        separate.lasting([look.valleys for look in every], separate.certain) == 1
        and auto.is_one_blob(study, every)
    ):
        return [], kept
    return search(sorted({k, curve.knee(ks, sse) or k} - set(range(top + 1)))), kept


def further(study: Study, looks: Sequence[Look], probe: auto.Probes, most_steps: int = 64) -> list[Look]:
    """Ever finer quick fits, for as long as they show more groups or might be the most useful."""
    probes: list[Look] = []
    while len(probes) < most_steps and (look := probe(len(probes) + 1)):
        probes.append(look)
        every = [look for look in [*looks, *probes] if look.k > 1]
        groups = [look.valleys.groups(CERTAIN) for look in every]
        # Many groups may look like one until K comes near their number.
        unseen = max(groups) == 1 and len(probes) < 4
        unfinished = max(look.valleys.apart for look in probes[-2:]) > look.k / 2
        if len(probes) > 1 and not (
            unseen or unfinished or useful.weights(study, every)[-2:].max() > _PROMISING
        ):
            break
    return probes


def _settled(study: Study, looks: Sequence[Look], beyond: Look | None) -> ValleyTest | None:
    sharpness = study.sharpness([look.k for look in looks], [look.sse for look in looks], looks[-1].centers)
    return separate.settled(looks, beyond, sharpness)


def _peak(ks: NDArray[np.int64], merit: Floats) -> int:
    """The K at the top of a parabola, in log K, through the greatest merit and its neighbours."""
    best = int(merit.argmax())
    if not 0 < best < len(ks) - 1 or ks[best] - ks[best - 1] == 1:
        return int(ks[best])
    bend, slope, _ = np.polyfit(np.log(ks[best - 1 : best + 2]), merit[best - 1 : best + 2], 2)
    return round(np.exp(-slope / (2 * bend))) if bend < 0 else int(ks[best])

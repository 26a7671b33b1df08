"""From the evidence to every criterion's scores, and from those to one K, a status and a reason."""

from functools import partial

import numpy as np

from dkselect.criteria import auto, curve, sampled, widening
from dkselect.criteria.auto import Choice
from dkselect.criteria.evidence import Evidence, Verdict
from dkselect.criteria.study import Look, Study
from dkselect.features.space import Space
from dkselect.kernels.types import Floats

_LOWEST_WINS = ("pham", "davies_bouldin", "bic")
# Past a range that ends above this K, a second doubling would cost a good part of the sweep itself.
_TWO_DOUBLINGS = 128


def judge(study: Study, evidence: Evidence, criterion: str) -> Verdict:
    """Score every K by every criterion ("gap" only if it is `criterion`), and choose by `criterion`."""
    ks, looks = evidence.ks, study.looks(evidence.centers, refit=True)
    probes = study.looks(evidence.probes or ())
    by_auto = _auto(study, evidence, looks, probes)
    scores = {**_exact_scores(evidence), "silhouette": np.array([look.silhouette for look in looks])}
    rankings = {name: _ranking(evidence, name, values) for name, values in scores.items()}
    rankings["elbow"] = rankings["elbow"] or _soft_elbow(evidence, looks, probes)
    if criterion == "gap":
        rng = np.random.default_rng(study.seed)
        scores["gap"], errors = sampled.gap(study.rows, study.weights, ks, study.space, rng)
        rankings["gap"] = list(filter(None, [sampled.gap_pick(ks, scores["gap"], errors)]))
    scores["stability"] = np.array(list(map(study.stability, looks)))
    pham_ks = tuple(sorted(rankings["pham"]))
    rankings = {"auto": list(by_auto.candidates), **rankings}

    picks = {name: ranking[0] if ranking else None for name, ranking in rankings.items()}
    if (exact := _distinct_groups(evidence, study.space)) is not None:
        choice = _exact_fit(exact, evidence.n_rows, by_auto)
        picks = dict.fromkeys(picks, choice.candidates[0])
    else:
        choice = (
            by_auto
            if criterion == "auto"
            else _checked(criterion, rankings[criterion], scores, evidence, by_auto)
        )
    candidates, status, reason = choice
    return Verdict(
        criterion, candidates[0], status, reason, candidates, picks, scores, pham_ks, len(study.rows)
    )


def _exact_scores(evidence: Evidence) -> dict[str, Floats]:
    ks, sse, n_rows, n_features = evidence.ks, evidence.sse, evidence.n_rows, evidence.centers[0].shape[1]
    known_ks, known_sse = _known_curve(evidence)
    clusters = zip(evidence.centers, evidence.sizes, evidence.cluster_sse, strict=True)
    totals = zip(evidence.sizes, sse, strict=True)
    return {
        "pham": curve.pham(ks, sse, evidence.previous_sse, n_features),
        "elbow": curve.bends(known_ks, known_sse)[np.searchsorted(known_ks, ks)],
        "calinski_harabasz": curve.calinski_harabasz(ks, sse, evidence.total_sse, n_rows),
        "davies_bouldin": np.array([curve.davies_bouldin(*model) for model in clusters]),
        "bic": np.array([curve.bic(*model, n_rows, n_features) for model in totals]),
    }


def _known_curve(evidence: Evidence) -> tuple[Floats, Floats]:
    """K and SSE of the models asked for, of K = 1, and of those fitted only for f(K)."""
    ks = np.concatenate([evidence.ks, [1], evidence.ks - 1])
    sse = np.concatenate([evidence.sse, [evidence.total_sse], evidence.previous_sse])
    ks, firsts = np.unique(ks[~np.isnan(sse)], return_index=True)
    return ks, sse[~np.isnan(sse)][firsts]


def _auto(study: Study, evidence: Evidence, looks: list[Look], probes: list[Look]) -> Choice:
    ks, sse = _known_curve(evidence)
    top, sharpness = looks[-1], study.sharpness(ks.tolist(), sse.tolist(), looks[-1].centers)
    if evidence.probes is not None:
        beyond = next((look for look in probes if look.k >= 2 * top.k), None)
        return auto.choose(study, looks, sharpness, beyond, lambda: probes, closed=top.k >= evidence.most)
    probe, most_steps = study.probes(top.centers, 4 * top.k + 4), 4 if top.k <= _TWO_DOUBLINGS else 2
    further = partial(widening.further, study, looks, probe, most_steps)
    return auto.choose(study, looks, sharpness, probe(2), further, closed=True)


def _soft_elbow(evidence: Evidence, looks: list[Look], probes: list[Look]) -> list[int]:
    """Where the range was widened, the quick fits beyond it carry the curve on."""
    ks, sse = _known_curve(evidence)
    if len(looks) < (top := looks[-1]).k and top.sse:
        beyond = [look for look in probes if look.k > top.k]
        ks = np.append(ks, [look.k for look in beyond]).astype(np.int64)
        sse = np.append(sse, [look.sse * sse[-1] / top.sse for look in beyond])
    return list(filter(None, [curve.knee(ks, sse, evidence.ks)]))


def _distinct_groups(evidence: Evidence, space: Space) -> int | None:
    """The number of distinct rows, if a model fits them exactly and they are not the steps of a grid.

    Counts, ratings and flags have few values too, but those lie side by side, and fill most of their range.
    """
    rounding = 1e-24 if space.metric == "cosine" else 1e-28
    for centers, sizes, sse in zip(evidence.centers, evidence.sizes, evidence.cluster_sse, strict=True):
        if (sse <= rounding * sizes * np.einsum("ij,ij->i", centers, centers)).all():
            points = centers[sizes > 0]
            steps = [np.diff(values) for values in map(np.unique, points.T) if len(values) > 1]
            log_cells = sum(np.log(step.sum() / step.min() + 1) for step in steps)
            few = len(points) <= 3 or 2 * len(points) > evidence.n_rows
            return len(centers) if few or log_cells > np.log(3 * len(points)) else None
    return None


def _ranking(evidence: Evidence, name: str, scores: Floats) -> list[int]:
    """The K that a criterion accepts, best first."""
    accepted = ~np.isnan(scores)
    if name == "elbow":
        accepted = scores > curve.ELBOW_MARGIN
    elif name == "pham":
        accepted = scores < curve.PHAM_THRESHOLD
    order = np.argsort(scores if name in _LOWEST_WINS else -scores, kind="stable")
    return evidence.ks[order[accepted[order]]].tolist() or ([1] if name == "pham" else [])


def _exact_fit(k: int, n_rows: int, by_auto: Choice) -> Choice:
    if k == 1:
        return Choice((1,), "no_structure", "All rows are the same, so there is nothing to partition.")
    if 2 * k <= n_rows:
        reason = f"The rows take only {k} distinct values; use K = {k}, which fits them exactly."
        return Choice((k,), "clear", reason)
    reason = (
        f"K = {k} fits the {n_rows} rows exactly, but only by giving rows clusters of their own; add rows."
    )
    return auto.choice([k, *by_auto.candidates], "ambiguous", reason)


def _checked(
    criterion: str, ranking: list[int], scores: dict[str, Floats], evidence: Evidence, by_auto: Choice
) -> Choice:
    """A classical criterion's K, with the status of `auto`, as none of them has one of its own."""
    k = ranking[0] if ranking else 1
    pick = f'The "{criterion}" criterion ' + (f"picks K = {k}" if ranking else "has no answer, so K = 1")
    if criterion == "elbow" and curve.is_soft(evidence.ks, scores["elbow"], k):
        pick += ", at a soft bend"
    finding = by_auto.reason[0].lower() + by_auto.reason[1:]
    if k == by_auto.candidates[0]:
        return by_auto._replace(reason=f'{pick}, and "auto" agrees: {finding}')
    status = "range_too_small" if by_auto.status == "range_too_small" else "ambiguous"
    return auto.choice(
        [k, *by_auto.candidates, *ranking[:3]], status, f'{pick}, but "auto" disagrees: {finding}'
    )

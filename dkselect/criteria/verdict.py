"""From the evidence to every criterion's scores, and from those to one K, a status and a reason."""

import numpy as np

from dkselect.criteria import auto, curve, sampled, valleys
from dkselect.criteria.auto import Choice
from dkselect.criteria.evidence import Evidence, Verdict
from dkselect.criteria.split import prepare
from dkselect.kernels.local import Points
from dkselect.kernels.types import Floats

_LOWEST_WINS = ("pham", "davies_bouldin", "bic")
# Past a range that ends above this K, a second look would cost a good part of the sweep itself.
_TWO_DOUBLINGS = 128


def judge(evidence: Evidence, criterion: str) -> Verdict:
    """Score every K by every criterion ("gap" only if it is `criterion`), and choose by `criterion`."""
    ks, rng = evidence.ks, np.random.default_rng(evidence.seed)
    rows, weights = evidence.sample, evidence.sample_weights
    if weights is not None:
        rows, weights = (rows[weights > 0], weights[weights > 0]) if weights.any() else (rows, None)

    silhouettes, by_valleys = _study_sample(evidence, rows, weights, rng)
    scores = {**_exact_scores(evidence), "silhouette": silhouettes}
    rankings = {name: _ranking(evidence, name, values) for name, values in scores.items()}
    if criterion == "gap":
        scores["gap"], errors = sampled.gap(rows, weights, ks, evidence.space, rng)
        rankings["gap"] = list(filter(None, [sampled.gap_pick(ks, scores["gap"], errors)]))
    pham_ks = tuple(sorted(rankings["pham"]))
    rankings = {"auto": list(by_valleys.candidates), **rankings}

    picks = {name: ranking[0] if ranking else None for name, ranking in rankings.items()}
    if (exact := ks[evidence.sse <= evidence.total_sse * curve.ZERO]).size:
        choice = _exact_fit(int(exact[0]), evidence.n_rows, by_valleys)
        picks = dict.fromkeys(picks, choice.candidates[0])
    else:
        choice = by_valleys if criterion == "auto" else _checked(criterion, rankings[criterion], by_valleys)
    candidates, status, reason = choice
    return Verdict(criterion, candidates[0], status, reason, candidates, picks, scores, pham_ks, len(rows))


def _exact_scores(evidence: Evidence) -> dict[str, Floats]:
    ks, sse, n_rows, n_features = evidence.ks, evidence.sse, evidence.n_rows, evidence.sample.shape[1]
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


def _study_sample(
    evidence: Evidence, rows: Floats, weights: Floats | None, rng: np.random.Generator
) -> tuple[Floats, Choice]:
    """The silhouettes along `ks` and the choice of "auto", which share the distances to the centres."""
    top = int(evidence.ks[-1])
    most = 4 * top if top <= _TWO_DOUBLINGS else 2 * top
    sample, unrounded = prepare(rows, weights, rng)
    points = Points(sample.rows[:, : rows.shape[1]], sample.weights, most)
    given = Points(rows, weights, top) if unrounded else None
    silhouettes, tests = [], []
    for centers in evidence.centers:
        fit = points.lloyd(centers, tol=0.0, max_steps=0)
        distances = given.lloyd(centers, tol=0.0, max_steps=0).distances if given else fit.distances
        silhouettes.append(sampled.silhouette(distances, weights) if len(centers) > 1 else np.nan)
        tests.append(valleys.valley_test(sample, fit))

    ks, sse = _known_curve(evidence)
    sharpness = dict(zip(ks.tolist(), curve.sharpness(ks, sse), strict=True))
    # The best split of the last model carries the curve one step past the range.
    doubled, saving = valleys.bisected(points, evidence.centers[-1])
    sharpness[top] = curve.sharpness([*ks, top + 1], [*sse, sse[-1] * (1 - saving)])[-2]
    beyond = valleys.doublings(sample, points, doubled, most)
    return np.array(silhouettes), auto.choose(tests, sharpness, beyond)


def _ranking(evidence: Evidence, name: str, scores: Floats) -> list[int]:
    """The K that a criterion accepts, best first."""
    accepted = ~np.isnan(scores)
    if name == "elbow":
        accepted = scores > curve.ELBOW_MARGIN
    elif name == "pham":
        accepted = scores < curve.PHAM_THRESHOLD
    order = np.argsort(scores if name in _LOWEST_WINS else -scores, kind="stable")
    return evidence.ks[order[accepted[order]]].tolist() or ([1] if name == "pham" else [])


def _exact_fit(k: int, n_rows: int, by_valleys: Choice) -> Choice:
    if k == 1:
        return Choice((1,), "no_structure", "All rows are the same, so there is nothing to partition.")
    if 2 * k <= n_rows:
        return Choice((k,), "clear", f"The rows take only {k} distinct values, which K = {k} fits exactly.")
    reason = f"K = {k} fits the {n_rows} rows exactly, but only by giving rows clusters of their own."
    return auto.choice([k, *by_valleys.candidates], "ambiguous", reason)


def _checked(criterion: str, ranking: list[int], by_valleys: Choice) -> Choice:
    """A classical criterion's K, with a status from the valley test, as none of them has one of its own."""
    k = ranking[0] if ranking else 1
    pick = f'The "{criterion}" criterion ' + (f"picks K = {k}" if ranking else "has no answer, so K = 1")
    finding = by_valleys.reason[0].lower() + by_valleys.reason[1:]
    if k == by_valleys.candidates[0]:
        return by_valleys._replace(reason=f"{pick}, and the valley test agrees: {finding}")
    status = "range_too_small" if by_valleys.status == "range_too_small" else "ambiguous"
    candidates = [k, *by_valleys.candidates, *ranking[:3]]
    return auto.choice(candidates, status, f"{pick}, but the valley test disagrees: {finding}")

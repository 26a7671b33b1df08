"""From every criterion's scores to one K, a status and a reason."""

import numpy as np

from dkselect.criteria import curve
from dkselect.criteria.evidence import Evidence, Verdict


def judge(evidence: Evidence, criterion: str) -> Verdict:
    ks, sse, n_features = evidence.ks, evidence.sse, evidence.sample.shape[1]
    fits = list(zip(evidence.centers, evidence.sizes, evidence.cluster_sse, strict=True))
    scores = {
        "pham": curve.pham(ks, sse, evidence.previous_sse, n_features),
        "elbow": curve.bends(ks, sse),
        "calinski_harabasz": curve.calinski_harabasz(ks, sse, evidence.total_sse, evidence.n_rows),
        "davies_bouldin": np.array([curve.davies_bouldin(*fit) for fit in fits]),
        "bic": np.array([curve.bic(s, e.sum(), evidence.n_rows, n_features) for _, s, e in fits]),
    }
    picks: dict[str, int | None] = {}
    for name, values in scores.items():
        sign = -1 if name in ("elbow", "calinski_harabasz") else 1
        picks[name] = None if np.isnan(values).all() else int(ks[np.nanargmin(sign * values)])
    pham_ks = tuple(int(k) for k in ks[scores["pham"] < curve.PHAM_THRESHOLD]) or (1,)
    picks["pham"] = 1 if pham_ks == (1,) else picks["pham"]
    picks["auto"] = picks["elbow"] = curve.elbow(ks, sse)
    k = int(ks[sse == 0][0]) if (sse == 0).any() else picks.get(criterion) or 1
    status = "no_structure" if k == 1 else "ambiguous"
    reason = f"The {criterion} criterion favours K = {k}."
    return Verdict(criterion, k, status, reason, (k,), picks, scores, pham_ks, len(evidence.sample))

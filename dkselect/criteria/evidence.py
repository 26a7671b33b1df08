"""What the criteria are given, and what they answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkselect.kernels.types import Floats


@dataclass(frozen=True)
class Evidence:
    """What the passes gathered. Coordinates are in the scaled space.

    ks: the K asked for, increasing, perhaps with gaps.
    sse: along `ks`, exact on all rows.
    previous_sse: along `ks`, the SSE at K - 1; NaN at K = 1 and where K - 1 was not fitted.
    centers, sizes, cluster_sse: along `ks`, of shape (K, n_features), (K,) and (K,). Sizes sum weights.
    total_sse: the SSE at K = 1, whether or not 1 is in `ks`.
    n_rows: valid rows in the data.
    probes: the centres of the quick fits that widened the range, if it was open; None if it was given.
    most: the largest K that an open range could have reached.
    """

    ks: NDArray[np.int64]
    sse: Floats
    previous_sse: Floats
    centers: tuple[Floats, ...]
    sizes: tuple[Floats, ...]
    cluster_sse: tuple[Floats, ...]
    total_sse: float
    n_rows: int
    probes: Sequence[Floats] | None = None
    most: int = 0


@dataclass(frozen=True)
class Verdict:
    """The chosen K and the grounds for it.

    k: one of the K asked for, or 1, which is always fitted.
    status: "clear", "ambiguous", "no_structure" or "range_too_small".
    reason: one sentence.
    candidates: best first, starting with `k`.
    picks: each computed criterion's K, or None where it has no answer.
    scores: each computed criterion's values along `ks`, NaN where undefined; f(K) is under "pham".
        "stability" is among them, though it picks no K.
    pham_ks: every K with f(K) < 0.85, increasing, else [1].
    sample_size: rows behind the criteria that use the sample.
    """

    criterion: str
    k: int
    status: str
    reason: str
    candidates: tuple[int, ...]
    picks: dict[str, int | None]
    scores: dict[str, NDArray[Any]]
    pham_ks: tuple[int, ...]
    sample_size: int

    def stability_at(self, ks: NDArray[np.int64], k: int) -> float:
        known = dict(zip(ks.tolist(), self.scores.get("stability", ()), strict=False))
        return 1.0 if k == 1 else float(known.get(k, np.nan))

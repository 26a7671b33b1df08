"""What the criteria are given, and what they answer."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkselect.features.space import Space
from dkselect.kernels.types import Floats


@dataclass(frozen=True)
class Evidence:
    """What the passes gathered. Coordinates are in `space`.

    ks: the K asked for, increasing, perhaps with gaps.
    sse: along `ks`, exact on all rows.
    previous_sse: along `ks`, the SSE at K - 1; NaN at K = 1 and where K - 1 was not fitted.
    centers, sizes, cluster_sse: along `ks`, of shape (K, n_features), (K,) and (K,). Sizes sum weights.
    total_sse: the SSE at K = 1, whether or not 1 is in `ks`.
    n_rows: valid rows in the data.
    sample: (m, n_features) float64, a uniform sample in random order; every valid row if m == n_rows.
    sample_weights: (m,) the user's weights of those rows, or None.
    """

    ks: NDArray[np.int64]
    sse: Floats
    previous_sse: Floats
    centers: tuple[Floats, ...]
    sizes: tuple[Floats, ...]
    cluster_sse: tuple[Floats, ...]
    total_sse: float
    n_rows: int
    sample: Floats
    sample_weights: Floats | None
    space: Space
    seed: int


@dataclass(frozen=True)
class Verdict:
    """The chosen K and the grounds for it.

    k: one of the K asked for, or 1, which is always fitted.
    status: "clear", "ambiguous", "no_structure" or "range_too_small".
    reason: one sentence.
    candidates: best first, starting with `k`.
    picks: each computed criterion's K, or None where it has no answer.
    scores: each computed criterion's values along `ks`, NaN where undefined; f(K) is under "pham".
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

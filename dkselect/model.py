"""One fitted set of centres."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from dkselect.sources.base import Schema
from dkselect.stats import Space


@dataclass(frozen=True)
class Training:
    """How a run went; shared by all its models.

    n_rows, n_skipped: rows used, and rows left out as invalid.
    passes: times the rows were gone through, those before a resume included.
    mean, std: (n_features,) of the rows used, in the data's own units (of unit vectors under cosine).
    notes: sentences for the user on what was read, left out or cut short.
    settings: the options that decide the result, as plain JSON values.
    identity: a digest of the input, or None if it has none.
    """

    n_rows: int
    n_skipped: int
    passes: int
    mean: NDArray[np.float64]
    std: NDArray[np.float64]
    resumed: bool = False
    notes: tuple[str, ...] = ()
    settings: dict[str, object] = field(default_factory=dict)
    identity: str | None = None


@dataclass(frozen=True, eq=False)
class Model:
    """K centres and how well they fit.

    centers: (k, n_features) float64, in the data's own units.
    sizes: (k,) rows per cluster (int64), or their total weight (float64) if weights were given.
    cluster_sse: (k,) in the scaled space.
    cluster_ids: (k,) the label of each centre: 0..k-1 unless kept from an earlier model.
    """

    centers: NDArray[np.float64]
    sizes: NDArray[np.int64] | NDArray[np.float64]
    cluster_sse: NDArray[np.float64]
    cluster_ids: NDArray[np.int32]
    n_iter: int
    converged: bool
    space: Space
    schema: Schema
    training: Training

    @property
    def k(self) -> int:
        return len(self.centers)

    @property
    def sse(self) -> float:
        return float(self.cluster_sse.sum())

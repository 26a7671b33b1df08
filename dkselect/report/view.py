"""All that a report shows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from dkselect.report.portrait import Portrait
from dkselect.stats import Floats, Space

if TYPE_CHECKING:
    from dkselect.criteria import Verdict


@dataclass(frozen=True, eq=False)
class Sweep:
    """What a sweep adds to the view of its chosen model. `sse` and the verdict's scores lie along `ks`."""

    ks: NDArray[np.int64]
    sse: Floats
    verdict: "Verdict"
    portrait: Portrait


@dataclass(frozen=True, eq=False)
class View:
    """One model and how its run went, under the names that `Model` and `Training` use.

    sizes: (k,) integers if they count rows, floats if they sum weights.
    n_rows: 0 for a model made of bare centres, whose sizes are all 0.
    sweep: None for a model fitted alone.
    """

    centers: Floats
    sizes: NDArray[np.int64] | Floats
    cluster_sse: Floats
    cluster_ids: NDArray[np.int32]
    n_iter: int
    converged: bool
    space: Space
    feature_names: tuple[str, ...] | None
    n_rows: int
    n_skipped: int
    passes: int
    mean: Floats
    std: Floats
    notes: tuple[str, ...] = ()
    settings: Mapping[str, object] = field(default_factory=dict)
    sweep: Sweep | None = None

    @property
    def k(self) -> int:
        return len(self.centers)

    @property
    def n_features(self) -> int:
        return self.centers.shape[1]

    @property
    def shares(self) -> Floats:
        return self.sizes / self.sizes.sum() if self.n_rows else np.full(self.k, 1 / self.k)

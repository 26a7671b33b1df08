"""All that a report shows. `results` works it out."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkselect.core.blocks import Schema
from dkselect.core.training import Training
from dkselect.criteria.evidence import Verdict
from dkselect.describing.description import Description
from dkselect.features.space import Space
from dkselect.kernels.types import Floats

COLUMNS, LINES = 112, 72


@dataclass(frozen=True, eq=False)
class Projection:
    """A sample, binned. Every field is a plain array, so the record can be stored field by field.

    With one or two features the axes are the features, in the data's units; one feature fills line 0 only.
    With more, they are two directions of the scaled space that keep the clusters apart.

    cells: (n, 3) the column, line and cluster (an index into the centres) of each count.
    counts: (n,) sampled rows, or their weight.
    centers: (k, 2) on the axes.
    frame: (2, 2) the lower and the upper corner of the grid.
    rows: (2,) sampled rows inside and outside the frame.
    explained: (2,) the share of the variance within the frame that lies along each axis.
    """

    cells: NDArray[np.int32]
    counts: Floats
    centers: Floats
    frame: Floats
    rows: NDArray[np.int64]
    explained: Floats


@dataclass(frozen=True, eq=False)
class Portrait:
    """What a report shows of a model besides its centres. Of a sweep's models, the candidates have one.

    map: of a raster, each pixel's index into the centres, or -1.
    """

    projection: Projection | None = None
    map: NDArray[np.int32] | None = None
    description: Description | None = None


@dataclass(frozen=True, eq=False)
class Sweep:
    """What a sweep adds to the view of its chosen model. `sse` and the verdict's scores lie along `ks`.

    splits: (n_models, 1 + m) each one's K, and then the index of the nearest centre to each of some sampled
        rows.
    others: the other candidates.
    """

    ks: NDArray[np.int64]
    sse: Floats
    verdict: Verdict
    splits: NDArray[np.int32]
    others: list["View"]


class Baseline(NamedTuple):
    """The (n_features,) prepared mean and deviation to compare centres with, less `n_strays` small, far
    clusters.
    """

    mean: Floats
    std: Floats
    n_strays: int


@dataclass(frozen=True, eq=False)
class View:
    """One model, and how its run went.

    sizes: (k,) integers if they count rows, floats if they sum weights; all 0 for a model of bare centres.
    single: (k,) whether a cluster is one row, which its centre would give away.
    sweep: None for a model fitted alone.
    """

    centers: Floats
    cluster_ids: NDArray[np.int32]
    sizes: NDArray[np.int64] | Floats
    shares: Floats
    single: NDArray[np.bool_]
    sse: float
    n_iter: int
    converged: bool
    space: Space
    schema: Schema
    portrait: Portrait
    training: Training
    baseline: Baseline
    sweep: Sweep | None

    @property
    def k(self) -> int:
        return len(self.centers)

    @property
    def n_features(self) -> int:
        return self.centers.shape[1]

    @property
    def n_rows(self) -> int:
        return self.training.n_rows

"""The space in which distances are measured."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dkselect.core.blocks import Block, Schema
from dkselect.core.stats import Moments, Sample, freeze, rounded
from dkselect.features.preparation import Preparation
from dkselect.features.scaling import spreads
from dkselect.kernels import scan
from dkselect.kernels.codebook import Codebook
from dkselect.kernels.local import Points
from dkselect.kernels.types import Floats


@dataclass(frozen=True, eq=False)
class Space:
    """Each feature times its `factor`, then at unit length if `spherical`.

    Rows come here prepared: `prepare` and `unprepare` lead from and to the data's own units, which the other
    methods take for the same. Standard and min-max scaling also shift the features, but no shift changes a
    distance.
    """

    factor: Floats
    spherical: bool = False
    preparation: Preparation | None = None

    def __post_init__(self) -> None:
        freeze(self.factor)

    @classmethod
    def plain(cls, n_features: int, metric: str = "euclidean") -> Self:
        """With no scaling."""
        return cls(np.ones(n_features), metric == "cosine")

    @classmethod
    def fitted(
        cls,
        moments: Moments,
        sample: Sample,
        scale: str,
        metric: str,
        schema: Schema,
        preparation: Preparation | None,
    ) -> tuple[Self, list[str]]:
        """For rows with these `moments`, of which `sample` has some; and notes on what it does to them."""
        if metric == "cosine":
            return cls.plain(schema.n_features, metric), []
        spread, notes = spreads(scale, moments, sample, schema)
        return cls(rounded(1 / spread, 36), False, preparation), notes

    @classmethod
    def load(cls, values: Mapping[str, Any], arrays: Mapping[str, Any]) -> Self:
        """The reverse of `stored`."""
        return cls(arrays["factor"], values["spherical"], Preparation.load(arrays))

    def stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """JSON values and arrays for a run folder."""
        return {"spherical": self.spherical}, {
            "factor": self.factor,
            **(self.preparation.stored() if self.preparation else {}),
        }

    @property
    def metric(self) -> str:
        return "cosine" if self.spherical else "euclidean"

    @property
    def is_scaled(self) -> bool:
        return bool((self.factor != 1).any())

    def prepare(self, rows: NDArray[Any]) -> NDArray[Any]:
        return self.preparation(rows) if self.preparation else rows

    def unprepare(self, points: Floats) -> Floats:
        return self.preparation.undo(points) if self.preparation else points

    def moments(self, block: Block) -> Moments:
        """Of the block's rows before any scaling."""
        return Moments(*scan.moments(block.rows, block.weights, self.spherical))

    def valid(self, rows: NDArray[Any]) -> NDArray[np.bool_]:
        """(n,) whether each row has a place here: it is finite, and under cosine has a direction."""
        return self.codebook(np.zeros((1, rows.shape[1]))).label(rows) >= 0

    def codebook(self, centers: Floats, ks: Sequence[int] | None = None) -> Codebook:
        """What labels blocks by `centers`, which are in the data's own units."""
        return Codebook(centers, self.factor, self.spherical, ks)

    def points(self, projected: Floats, weights: Floats | None) -> Points:
        """Rows of this space, ready to have centres fitted to them."""
        return Points(projected, weights, self.spherical)

    def scale(self, points: NDArray[Any]) -> Floats:
        """Centres, or steps between them, in this space."""
        return points * self.factor

    def project(self, rows: NDArray[Any]) -> Floats:
        """Rows in this space."""
        scaled = self.scale(rows)
        return scaled / np.linalg.norm(scaled, axis=-1, keepdims=True) if self.spherical else scaled

    def restore(self, scaled: Floats) -> Floats:
        """Points of this space, in the data's own units."""
        return scaled / self.factor

    def as_centers(self, rows: NDArray[Any]) -> Floats:
        """Centres that lie on `rows`, in the data's own units."""
        return self.project(rows) if self.spherical else rows.astype(np.float64)

    def centers_of(self, means: Floats, fallback: Floats) -> Floats:
        """The centres of clusters with these `means`. Under cosine, rows that cancel out have none."""
        if not self.spherical:
            return means
        return self.project(np.where(means.any(axis=1, keepdims=True), means, fallback))

"""Filling gaps, clipping far values and taking logs: the steps that come before scaling."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dkselect.core.blocks import Block
from dkselect.core.stats import freeze
from dkselect.kernels.types import Floats

# Columns are worked on in stretches of rows that stay in the cache.
_TILE_VALUES = 2**17


@dataclass(frozen=True, eq=False)
class Preparation:
    """Each array is (n_features,), in the data's own units.

    fill: what a gap takes; NaN if gaps stay.
    low, high: the clip's bounds; infinite if there is none.
    knee: x becomes sign(x) log(1 + |x| / knee); 0 if it stays linear.
    fills_empty: a row with no value at all is filled too. A map's is nodata.
    """

    fill: Floats
    low: Floats
    high: Floats
    knee: Floats
    fills_empty: NDArray[np.bool_]

    def __post_init__(self) -> None:
        freeze(*vars(self).values())

    @classmethod
    def none(cls, n_features: int) -> Self:
        ones = np.ones(n_features)
        return cls(np.nan * ones, -np.inf * ones, np.inf * ones, 0 * ones, np.array(True))

    @classmethod
    def load(cls, arrays: Mapping[str, Any]) -> Self | None:
        """The reverse of `stored`."""
        found = {name[8:]: array for name, array in arrays.items() if name.startswith("prepare_")}
        return cls(**found) if found else None

    def stored(self) -> dict[str, Any]:
        return {f"prepare_{name}": array for name, array in vars(self).items()}

    @property
    def imputes(self) -> bool:
        return not np.isnan(self.fill).all()

    @property
    def reshaped(self) -> NDArray[np.bool_]:
        """(n_features,) whether each is clipped or logged."""
        return np.isfinite(self.low) | np.isfinite(self.high) | (self.knee > 0)

    def filling(self, fill: Sequence[float] | Floats, *, empty: bool = True) -> Self:
        return replace(self, fill=np.array(fill, float), fills_empty=np.array(empty))

    def __call__(self, rows: NDArray[Any]) -> NDArray[Any]:
        """A prepared copy of (n, n_features) `rows`, of their dtype."""
        out, step = np.array(rows, order="C"), max(2048, _TILE_VALUES // rows.shape[1])
        imputes, reshaped = self.imputes, np.flatnonzero(self.reshaped)
        for start in range(0, len(out), step):
            tile = out[start : start + step]
            if not (known := np.isfinite(tile)).all():
                # No clip may make a number of an infinity.
                tile[~known] = np.nan
                if imputes:
                    filled = known.any(axis=1, keepdims=True) | self.fills_empty
                    np.copyto(tile, self.fill, "same_kind", ~known & filled)
            for feature in reshaped:
                column = tile[:, feature].astype(np.float64).clip(self.low[feature], self.high[feature])
                if knee := self.knee[feature]:
                    np.copysign(np.log1p(np.abs(column) / knee), column, out=column)
                tile[:, feature] = column
        return out

    def block(self, block: Block) -> Block:
        return block._replace(rows=self(block.rows))

    def undo(self, points: Floats) -> Floats:
        """Prepared `points` in the data's own units."""
        points, logged = points.copy(), self.knee > 0
        logs = points[..., logged]
        points[..., logged] = np.copysign(np.expm1(np.abs(logs)), logs) * self.knee[logged]
        return points

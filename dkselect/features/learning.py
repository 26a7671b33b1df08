"""Deciding, from the scan, how each feature is prepared."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkselect.core.blocks import Block, Schema
from dkselect.core.stats import Moments, Sample
from dkselect.core.text import called
from dkselect.errors import DataError, OptionError
from dkselect.features.preparation import Preparation
from dkselect.features.space import Space
from dkselect.kernels.types import Floats

# A tail is long from this skewness on. An exponential has 2, and a Gaussian 0.
_SKEWED = 1.5
# Ratings and flags have no tail to shorten.
_FEW_VALUES = 5
# The log is straight below this share of the median, so that zeros lie near the small values.
_KNEE = 0.25
# A clip spares all but this share at each end, and whatever lies within so many deviations of the mean.
_TAIL, _SPARED = 0.005, 3
# "auto" clips a feature only if a value lies this many deviations out.
_FAR = 5
# The hundredth of the rows that lie farthest out decide a feature if they hold this share of its variance.
_DECIDING = 0.4


@dataclass(frozen=True, eq=False)
class GappedSpace(Space):
    """For the scan of rows whose gaps are yet to be filled. A gapped feature's mean is of no use."""

    fills_empty: bool = True

    def moments(self, block: Block) -> Moments:
        if (plain := super().moments(block)).n_valid == len(block.rows):
            return plain
        known = np.isfinite(block.rows)
        kept = self.valid(block.rows)[:, None]
        rows = np.where(known | ~kept, block.rows, 0)
        return replace(
            super().moments(block._replace(rows=rows)),
            low=block.rows.min(axis=0, where=known, initial=np.inf).astype(float),
            high=block.rows.max(axis=0, where=known, initial=-np.inf).astype(float),
            missing=(~known).sum(axis=0, dtype=float),
        )

    def valid(self, rows: NDArray[Any]) -> NDArray[np.bool_]:
        return np.isfinite(rows).any(axis=1) | self.fills_empty


def check_names(transform: str | Mapping[str, str], schema: Schema) -> None:
    """Refuse a mapping that names what is no feature, before any row is read."""
    numeric = set(schema.feature_names or map(str, range(schema.n_features)))
    for name, step in () if isinstance(transform, str) else transform.items():
        if step == "category" and name not in schema.categories:
            raise OptionError(f'transform makes "{name}" a category, but it is no feature of a table.')
        if step != "category" and name not in numeric:
            raise OptionError(
                f'transform names "{name}", which is no numeric feature. Those are '
                f"{called(schema.feature_names, range(schema.n_features))}; --features chooses others."
            )


def learn(
    moments: Moments, sample: Sample, schema: Schema, transform: str | Mapping[str, str], scanned: Space
) -> tuple[Preparation | None, list[str]]:
    """The preparation, or None if there is nothing to do; and notes on it."""
    n_features, names, rows = schema.n_features, schema.feature_names, sample.rows.astype(np.float64)
    preparation, notes = Preparation.none(n_features), []
    if isinstance(scanned, GappedSpace):
        preparation = preparation.filling(_fills(rows, schema), empty=scanned.fills_empty)
        if len(gapped := np.flatnonzero(moments.missing)):
            notes.append(f"Gaps in {called(names, gapped)} take the median, or a category's shares.")

    low, high, knee = preparation.low.copy(), preparation.high.copy(), preparation.knee.copy()
    numeric = np.delete(np.arange(n_features), np.r_[(*schema.categories.values(), slice(0))].astype(int))
    for feature in numeric if transform != "none" else ():
        name = names[feature] if names else str(feature)
        step = transform if isinstance(transform, str) else transform.get(name)
        values, ends = rows[:, feature], np.array([moments.low[feature], moments.high[feature]])
        if step == "log" and ends[0] < 0:
            raise DataError(
                f'"{name}" has negative values, down to {ends[0]:g}, so it has no log. Clip it instead '
                f"(--transform {name}=clip), or mend those values."
            )
        values = np.sort(values[np.isfinite(values)])
        if step is None or (step == "auto" and np.count_nonzero(np.diff(values)) < _FEW_VALUES):
            continue
        if step == "log" or (step == "auto" and ends[0] >= 0 and _is_long_tailed(values)):
            knee[feature] = _KNEE * np.median(values[values > 0]) if values[-1] > 0 else 1
            values, ends = np.log1p(values / knee[feature]), np.log1p(ends / knee[feature])
        bounds, far = _bounds(values)
        if step == "clip" or (step == "auto" and (ends[0] < far[0] or ends[1] > far[1])):
            bounds = np.sign(bounds) * np.expm1(np.abs(bounds)) * knee[feature] if knee[feature] else bounds
            low[feature], high[feature] = bounds
    preparation = replace(preparation, low=low, high=high, knee=knee)

    if knee.any():
        notes.append(f"Logs are taken of {called(names, np.flatnonzero(knee))}, to shorten long tails.")
    if np.isfinite(high).any():
        notes.append(f"Far values are clipped in {called(names, np.flatnonzero(np.isfinite(high)))}.")
    return preparation if preparation.imputes or preparation.reshaped.any() else None, notes


def prepared(preparation: Preparation, moments: Moments, sample: Sample) -> tuple[Moments, Sample]:
    """As a scan of prepared rows would give them, but that the sample stands in for changed features."""
    sample = replace(sample, rows=preparation(sample.rows))
    changed = preparation.reshaped | (preparation.imputes & (moments.missing > 0))
    mean = np.average(sample.rows, axis=0, weights=sample.weights)
    variance = np.average((sample.rows - mean) ** 2, axis=0, weights=sample.weights)
    low, high = preparation(np.array([moments.low, moments.high]))
    mean, scatter = np.where(changed, [mean, variance * moments.weight], [moments.mean, moments.scatter])
    return replace(moments, mean=mean, scatter=scatter, low=low, high=high), sample


def skew_notes(sample: Sample, names: tuple[str, ...] | None) -> list[str]:
    """On the columns whose few largest values will claim clusters of their own."""
    if len(rows := sample.rows[:4096]) < 200:
        return []
    squares = np.sort((rows - rows.mean(axis=0, dtype=float)) ** 2, axis=0)
    deciding = squares[-(len(rows) // 100) :].sum(axis=0) > _DECIDING * squares.sum(axis=0)
    skewed = [j for j in np.flatnonzero(deciding).tolist() if len(np.unique(rows[:, j])) > _FEW_VALUES]
    return [
        f"A few far values decide the clusters in {called(names, skewed)}, which are skewed; "
        'transform="auto" (--transform auto) evens them out.'
    ] * bool(skewed)


def _fills(rows: Floats, schema: Schema) -> Floats:
    rows = np.where(np.isfinite(rows), rows, np.nan)
    if len(empty := np.flatnonzero(np.isnan(rows).all(axis=0))):
        raise DataError(
            f"{called(schema.feature_names, empty)} has too few values to fill its gaps from. Leave it out "
            "with --features."
        )
    fills = np.nanmedian(rows, axis=0)
    for span in schema.categories.values():
        fills[span] = np.nanmean(rows[:, span], axis=0)
    return fills


def _is_long_tailed(values: Floats) -> bool:
    """Of sorted values. A few wild cells make no tail, so they are left out."""
    bulk = values[: len(values) - len(values) // 500]
    bulk = bulk - bulk.mean()
    return bool(np.mean(bulk**3) > _SKEWED * np.mean(bulk**2) ** 1.5)


def _bounds(values: Floats) -> tuple[Floats, Floats]:
    """Of sorted values, the two bounds of a clip, and the two beyond which a value is far."""
    tails = values[[int(_TAIL * len(values)), -1 - int(_TAIL * len(values))]]
    bulk = values.clip(*tails)
    # Where nearly all values are equal, the others are all that the feature has to say.
    mean, reach = bulk.mean(), np.array([-1, 1]) * (bulk.std() or values.std() * len(values))
    near = mean + _SPARED * reach
    return np.array([min(tails[0], near[0]), max(tails[1], near[1])]), mean + _FAR * reach

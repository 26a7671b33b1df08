"""Labels for rows, in memory or written by the workers, and how those rows compare with the training."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkselect.core.stats import freeze
from dkselect.core.training import Training
from dkselect.errors import InvalidRowsError
from dkselect.features.space import Space
from dkselect.kernels.codebook import Codebook
from dkselect.kernels.types import Floats
from dkselect.passes.threads import local_threads
from dkselect.sources.base import Labelled, working_dtype
from dkselect.storage.files import each
from dkselect.storage.records import plain

# The kernel's time per row goes as (features + 8) * (K + 8). This much of it is about a millisecond:
# long beside handing a slice to a thread, and short enough for the threads to finish together.
_SLICE_WORK = 2**26
# Slices are multiples of this many rows, which fills the kernel's tiles and repays its set-up.
_SLICE_ROWS = 1024


@dataclass(frozen=True)
class Tally:
    """sizes: (k,) rows per centre. totals: (n_features,) the sum of the valid rows, once prepared."""

    sizes: NDArray[np.int64]
    n_skipped: int
    sse: float
    totals: Floats

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.sizes + other.sizes,
            self.n_skipped + other.n_skipped,
            self.sse + other.sse,
            self.totals + other.totals,
        )


@dataclass(frozen=True, eq=False)
class Labeller:
    """Labels the rows of one block, on any worker.

    ids: (k,) the label of each centre.
    strict: an invalid row is an error, not -1.
    measured, counted: also give distances, and a tally.
    """

    space: Space
    codebook: Codebook
    ids: NDArray[np.int32]
    strict: bool = False
    measured: bool = False
    counted: bool = False

    def __call__(self, rows: NDArray[Any]) -> Labelled:
        gapped = self.strict and self.space.preparation and not np.isfinite(rows).all()
        rows = self.space.prepare(rows)
        nearest, squares, totals = self.codebook.search(
            rows, labels=True, distances=self.measured, totals=self.counted
        )
        if gapped or (self.strict and (nearest < 0).any()):
            raise InvalidRowsError(
                "The data has rows with NaN, infinity or nodata (or of zero length, under cosine). "
                'Pass missing="skip" (--missing skip) to label them -1.'
            )
        positional = np.array_equal(self.ids, np.arange(len(self.ids)))
        labels = nearest if positional else np.append(self.ids, np.int32(-1))[nearest]
        tally = None
        if self.counted:
            sizes, sse = totals[:, -1].astype(np.int64), float(totals[:, -2].sum())
            tally = Tally(sizes, len(rows) - int(sizes.sum()), sse, self.codebook.sum_of_rows(totals))
        return Labelled(labels, np.sqrt(squares, out=squares), tally)

    def label_matrix(self, rows: NDArray[Any]) -> NDArray[np.int32]:
        """(n,) the labels of (n, n_features) numbers in memory, of any type and layout.

        Threads fill in their own slices. A Dask graph would cost as much again, to join the pieces up.
        """
        labels, dtype = np.empty(len(rows), np.int32), working_dtype(rows.dtype)
        step = _SLICE_ROWS * max(1, _SLICE_WORK // (_SLICE_ROWS * (rows.shape[1] + 8) * (len(self.ids) + 8)))

        def fill(start: int) -> None:
            part = slice(start, start + step)
            labels[part] = self(np.ascontiguousarray(rows[part], dtype)).labels

        starts = range(0, len(rows), step)
        each(fill, starts, local_threads())
        return labels


@dataclass(frozen=True, eq=False)
class Labelling:
    """What `write_labels` met, beside what the model was trained on. Arrays lie along `cluster_ids`.

    A figure is NaN where it has no meaning: with no valid rows, or for a model made of bare centres.
    """

    model_id: str
    """That of the model that made the labels."""
    ids: tuple[str, ...]
    """The columns that the labels carry as their key."""
    cluster_ids: NDArray[np.int32]
    """The label of each cluster."""
    sizes: NDArray[np.int64]
    """Rows per cluster."""
    n_skipped: int
    """Invalid rows, which were labelled -1."""
    sse: float
    """The sum of squared distances to the nearest centre, in the scaled space."""
    training_shares: Floats
    """Each cluster's share of the rows that the model was fitted on."""
    training_mean_squared_distance: float
    """The same figure as `mean_squared_distance`, for those rows."""
    feature_shifts: dict[str, float]
    """By feature, the change in its mean, in the training's standard deviations."""

    def __post_init__(self) -> None:
        freeze(*vars(self).values())

    @property
    def n_rows(self) -> int:
        """Rows that were given a cluster."""
        return int(self.sizes.sum())

    @property
    def skipped_share(self) -> float:
        """Invalid rows, as a share of all."""
        return ratio(self.n_skipped, self.n_rows + self.n_skipped)

    @property
    def shares(self) -> Floats:
        """Each cluster's share of the rows."""
        return self.sizes / (self.n_rows or np.nan)

    @property
    def share_shift(self) -> float:
        """The share of rows that would have to change cluster to restore the training's shares."""
        return float(np.abs(self.shares - self.training_shares).sum() / 2)

    @property
    def mean_squared_distance(self) -> float:
        """From a row to its centre, in the scaled space."""
        return ratio(self.sse, self.n_rows)

    @property
    def distance_ratio(self) -> float:
        """The mean squared distance to the centres, as a multiple of the training's."""
        now, then = self.mean_squared_distance, self.training_mean_squared_distance
        return 1.0 if now == then else ratio(now, then)

    @property
    def shifted_feature(self) -> str | None:
        """The feature whose mean has moved most."""
        known = {name: abs(shift) for name, shift in self.feature_shifts.items() if not np.isnan(shift)}
        return max(known, key=known.__getitem__, default=None)

    @property
    def feature_shift(self) -> float:
        """The size of that feature's shift; infinite if it was constant in the training."""
        return np.nan if (name := self.shifted_feature) is None else abs(self.feature_shifts[name])

    def to_dict(self) -> dict[str, Any]:
        """Every figure, as strict JSON values."""
        return {name: plain(getattr(self, name)) for name in _FIGURES}


_FIGURES = (
    *("model_id", "ids", "n_rows", "n_skipped", "skipped_share", "sse"),
    *("cluster_ids", "sizes", "shares", "training_shares", "share_shift"),
    *("mean_squared_distance", "training_mean_squared_distance", "distance_ratio"),
    *("feature_shifts", "feature_shift", "shifted_feature"),
)


@np.errstate(divide="ignore", invalid="ignore")
def shifts(tally: Tally, training: Training, names: Sequence[str]) -> dict[str, float]:
    change = tally.totals / tally.sizes.sum() - (training.mean if training.n_rows else np.nan)
    rounding = np.abs(change) <= 1e-12 * np.abs(training.mean)
    return dict(zip(names, np.where(rounding, 0, change / training.std).tolist(), strict=True))


def ratio(above: float, below: float) -> float:
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.float64(above) / below)

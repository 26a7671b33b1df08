"""One fitted set of centres."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dkselect import report
from dkselect.errors import DataError
from dkselect.inputs import PARSING, RUNNING, Input, checked, opened, output_for, path_of, source_of
from dkselect.kernels import Codebook
from dkselect.labelling import Labeller, Labelling, ratio
from dkselect.options import Options
from dkselect.passes import Runner
from dkselect.result import Result, Training
from dkselect.sources.base import Schema
from dkselect.stats import Space
from dkselect.storage.files import explained
from dkselect.storage.output import DATASET, Manifest, Output, claim
from dkselect.storage.records import Record

_PER_CLUSTER = ("centers", "sizes", "cluster_sse", "cluster_ids")


@dataclass(frozen=True)
class IdMapping:
    """How a model's cluster ids follow from those of the earlier model it started from.

    kept, new, retired: ids that carry on, that are given for the first time, and that have no successor.
    moved: along `kept`, how far each centre moved, in the scaled space.
    next_id: no model of this line has used it, or any above it.
    """

    kept: list[int]
    moved: list[float]
    new: list[int]
    retired: list[int]
    next_id: int


@dataclass(frozen=True, eq=False, repr=False)
class Model(Result):
    """K centres and how well they fit.

    centers: (k, n_features) float64, in the data's own units.
    sizes: (k,) rows per cluster (int64), or their total weight (float64) if weights were given.
    cluster_sse: (k,) in the scaled space.
    cluster_ids: (k,) the label of each centre: 0..k-1 unless kept from an earlier model.
    mapping: None unless `init` was an earlier model.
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
    mapping: IdMapping | None = None

    @classmethod
    def from_centers(
        cls, centers: ArrayLike, *, feature_names: Sequence[str] | None = None, metric: str = "euclidean"
    ) -> Self:
        """A model that labels by the given (k, n_features) centres, unscaled. It has seen no rows."""
        spherical = Options(metric=metric).metric == "cosine"
        points = checked_centers(centers, spherical)
        k, n_features = points.shape
        names = None if feature_names is None else tuple(feature_names)
        if names is not None and len(names) != n_features:
            raise DataError(f"There are {len(names)} feature names for centres of {n_features} features.")
        space = Space(np.ones(n_features), spherical)
        points = space.project(points)
        training = Training(0, 0, 0, points.mean(axis=0), points.std(axis=0), settings={"metric": metric})
        counts = np.zeros(k, np.int64), np.zeros(k), np.arange(k, dtype=np.int32)
        return cls(points, *counts, 0, False, space, Schema(n_features, names, names), training)

    @property
    def k(self) -> int:
        return len(self.centers)

    @property
    def sse(self) -> float:
        return float(self.cluster_sse.sum())

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return self.schema.feature_names

    def predict(self, data: Any, **options: Any) -> Any:
        """Each row's cluster id as int32, or -1 for an invalid row, in the shape of `data` less its features.

        In memory for data in memory, and lazy otherwise. `options` say how to read it and where to run.
        """
        if not options and self._is_matrix(data):
            return self._labeller.label_matrix(data)
        settings = labelling_options(self, data, "predict", options)
        label = replace(self._labeller, strict=settings.missing == "error")
        with Runner(settings) as runner:
            source = source_of(data, settings, runner, self.schema)
            return source.predict(label, lambda parts: runner.collect("Labelling", parts, source.task_bytes))

    def write_labels(
        self,
        data: Any,
        out: str | os.PathLike[str],
        *,
        keep: Sequence[str] = (),
        distance: bool = False,
        overwrite: bool = False,
        **options: Any,
    ) -> Labelling:
        """Have the workers write labels to the folder `out`: zarr for an array, Parquet for a table.

        keep: table columns to carry beside the label; id columns always are.
        distance: also write each row's distance to its centre, in the scaled space.
        overwrite: replace labels that dkselect wrote there. Nothing else is ever replaced.
        """
        settings = labelling_options(self, data, "write_labels", options)
        place = output_for(data, out, settings.storage_options)
        with opened(data, settings, self.schema, [place]) as found, claim(place, DATASET) as output:
            output.check_free(overwrite=overwrite)
            labelling = draft_labels(
                self, found, output, (keep,) if isinstance(keep, str) else keep, distance
            )
            output.publish(labelling.to_dict())
        return labelling

    def __repr__(self) -> str:
        return f"Model(k={self.k}, n_rows={self.n_rows}, sse={self.sse:.6g})"

    def __getstate__(self) -> dict[str, Any]:
        """Less the cached codebook, whose layout is no promise."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _labeller(self) -> Labeller:
        return Labeller(Codebook(self.centers, self.space.factor, self.space.spherical), self.cluster_ids)

    def _is_matrix(self, data: Any) -> bool:
        return (
            type(data) is np.ndarray
            and data.shape[1:] == (self.schema.n_features,)
            and data.dtype.kind in "biuf"
            and self.schema.feature_dim in (None, 1, -1)
        )

    @property
    def _training(self) -> Training:
        return self.training

    def _view(self) -> report.View:
        shown = {field.name for field in fields(report.View)}
        values = {**vars(self), **vars(self.training), "feature_names": self.feature_names}
        return report.View(**{name: value for name, value in values.items() if name in shown})

    def _summary(self) -> dict[str, Any]:
        names = (
            *("k", "sse", "n_rows", "n_skipped", "passes", "resumed", "seed", "n_iter", "converged"),
            *("feature_names", "cluster_ids", "sizes", "cluster_sse", "notes"),
        )
        return {name: getattr(self, name) for name in names} | {
            "mapping": self.mapping and asdict(self.mapping)
        }

    def _stored(self) -> tuple[dict[str, Any], Record]:
        return store_models([self])


def checked_centers(centers: ArrayLike, spherical: bool) -> NDArray[np.float64]:
    """A float64 copy of centres that a user gave."""
    try:
        points = np.array(centers, np.float64, order="C")
    except (TypeError, ValueError):
        raise DataError(
            f"The centres must be numbers of shape (k, n_features), not {type(centers)}."
        ) from None
    if points.ndim != 2 or not points.size:
        raise DataError(f"The centres must have the shape (k, n_features), not {points.shape}.")
    valid = np.isfinite(points).all(axis=1) & (points.any(axis=1) | (not spherical))
    if not valid.all():
        raise DataError(f"Centre {valid.argmin()} has NaN or infinity{', or no direction' * spherical}.")
    return points


def labelling_options(model: Model, data: Any, function: str, given: Mapping[str, Any]) -> Options:
    """The data that `model` was fitted on is read as it was then, unless `given` says otherwise."""
    training = model.training
    if training.input is not None and training.input == path_of(data):
        given = {name: training.settings[name] for name in PARSING if name in training.settings} | dict(given)
    return checked(function, given, (*PARSING, *RUNNING, "features", "missing"))


def draft_labels(
    model: Model, found: Input, output: Output, keep: Sequence[str], distance: bool
) -> Labelling:
    """Write the labels of `found` into the draft of `output`."""
    label = replace(model._labeller, strict=found.options.missing == "error", counted=True)
    with explained(output.place, "written"):
        tally = found.source.write_labels(
            label, output.draft, found.writing("Writing labels", output), keep=tuple(keep), distance=distance
        )
    found.check_unchanged()
    total = float(model.sizes.sum())
    return Labelling(
        cluster_ids=model.cluster_ids,
        sizes=tally.sizes,
        n_skipped=tally.n_skipped,
        sse=tally.sse,
        training_shares=model.sizes / (total or np.nan),
        training_mean_squared_distance=ratio(model.sse, total),
    )


def store_models(models: Iterable[Model]) -> tuple[dict[str, Any], Record]:
    """The models of one run, as values for result.json and arrays."""
    entries = {}
    arrays: Record = {}
    for model in models:
        mapping = model.mapping and asdict(model.mapping)
        entries[model.k] = {"n_iter": model.n_iter, "converged": model.converged, "mapping": mapping}
        arrays |= {f"{name}_{model.k}": getattr(model, name) for name in _PER_CLUSTER}
    training = model.training
    values = {
        "options": training.settings,
        "input": {"path": training.input, "identity": training.identity},
        "schema": asdict(model.schema),
        "spherical": model.space.spherical,
        "models": entries,
    }
    return values, {"factor": model.space.factor, "mean": training.mean, "std": training.std, **arrays}


def restore_models(values: Manifest, arrays: Record) -> dict[int, Model]:
    """The reverse of `store_models`."""
    training = Training(
        **{name: values[name] for name in ("n_rows", "n_skipped", "passes", "resumed")},
        mean=arrays["mean"],
        std=arrays["std"],
        notes=tuple(values["notes"]),
        settings=values["options"],
        identity=values["input"]["identity"],
        input=values["input"]["path"],
    )
    parts: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in values["schema"].items()
    }
    space, schema = Space(arrays["factor"], values["spherical"]), Schema(**parts)
    return {
        int(k): Model(
            **{name: arrays[f"{name}_{k}"] for name in _PER_CLUSTER},
            n_iter=entry["n_iter"],
            converged=entry["converged"],
            space=space,
            schema=schema,
            training=training,
            mapping=entry["mapping"] and IdMapping(**entry["mapping"]),
        )
        for k, entry in values["models"].items()
    }

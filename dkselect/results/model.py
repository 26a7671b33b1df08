"""One fitted set of centres."""

import io
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dkselect import report
from dkselect.core.blocks import Schema
from dkselect.core.keywords import Metric, PredictOptions, StrPath
from dkselect.core.options import CSV, Options
from dkselect.core.training import Training
from dkselect.describing.description import Description
from dkselect.errors import DataError, OptionError
from dkselect.features.preparation import Preparation
from dkselect.features.space import Space
from dkselect.kernels.types import Floats
from dkselect.passes.inputs import Input, opened, output_for, path_of, source_of
from dkselect.passes.runner import Runner
from dkselect.report.view import Portrait, Sweep, View
from dkselect.results import portraits
from dkselect.results.baseline import baseline
from dkselect.results.labelling import Labeller, Labelling, ratio, shifts
from dkselect.results.result import Result
from dkselect.sources.base import Source
from dkselect.sources.formats import SINGLE_FILES, format_of
from dkselect.storage.files import explained
from dkselect.storage.identity import digest
from dkselect.storage.location import Location
from dkselect.storage.manifest import Kind
from dkselect.storage.output import Output, claim, publish
from dkselect.storage.records import Record, plain

if TYPE_CHECKING:
    import pandas as pd

PER_CLUSTER = ("centers", "sizes", "cluster_sse", "cluster_ids")
BESIDE_SCHEMA = ("units", "levels")
_REMEMBERED = ("feature_dim", "absent_chunks", *CSV)


@dataclass(frozen=True)
class IdMapping:
    """How a model's cluster ids follow from those of the earlier model it started from."""

    kept: list[int]
    """The ids that carry on."""
    moved: list[float]
    """Along `kept`, how far each centre moved, in the scaled space."""
    new: list[int]
    """The ids given for the first time."""
    retired: list[int]
    """The earlier ids that have no successor."""
    next_id: int
    """No model of this line has used it, or any above it."""


@dataclass(frozen=True, eq=False, repr=False)
class Model(Result):
    """K centres, and how well they fit. To label by other centres, use `from_centers`."""

    centers: Floats
    """(k, n_features) in the data's own units. Largest cluster first, unless `init` gave centres or ids."""
    sizes: NDArray[np.int64] | Floats
    """(k,) rows per cluster, or their total weight if weights were given."""
    cluster_sse: Floats
    """(k,) each cluster's share of `sse`."""
    cluster_ids: NDArray[np.int32]
    """(k,) the label of each centre: 0 to k - 1, unless kept from an earlier model."""
    n_iter: int
    """Lloyd steps taken on all rows."""
    converged: bool
    """Whether `tol`, and not `max_iter`, ended the steps."""
    space: Space
    """Where distances are measured."""
    schema: Schema
    """How to find the same features in other data."""
    training: Training
    """How the run went."""
    mapping: IdMapping | None = None
    """How the ids follow from those of an earlier model, if `init` was one."""
    portrait: Portrait = field(default_factory=Portrait)
    """What the report shows besides the centres."""

    @classmethod
    def from_centers(
        cls, centers: ArrayLike, *, feature_names: Sequence[str] | None = None, metric: Metric = "euclidean"
    ) -> Self:
        """A model that labels by the given (k, n_features) centres, unscaled. It has seen no rows."""
        points = checked_centers(centers, Options(metric=metric).metric)
        k, n_features = points.shape
        names = None if feature_names is None else tuple(feature_names)
        if names is not None and len(names) != n_features:
            raise DataError(f"There are {len(names)} feature names for centres of {n_features} features.")
        space = Space.plain(n_features, metric)
        points = space.project(points)
        training = Training(0, 0, 0, points.mean(axis=0), points.std(axis=0), settings={"metric": metric})
        counts = np.zeros(k, np.int64), np.zeros(k), np.arange(k, dtype=np.int32)
        return cls(points, *counts, 0, False, space, Schema(n_features, names, names), training)

    @property
    def k(self) -> int:
        """The number of clusters."""
        return len(self.centers)

    @property
    def sse(self) -> float:
        """The sum of squared distances from all rows to exactly these centres, in the scaled space."""
        return float(self.cluster_sse.sum())

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """One for each column of `centers`, or None if the input names none."""
        return self.schema.feature_names

    @property
    def description(self) -> Description | None:
        """That of the rows fitted, if `describe` or `examples` asked for one."""
        return self.portrait.description

    @cached_property
    def model_id(self) -> str:
        """A digest of all that decides the labels and the ids of later models. Labels record it."""
        values, arrays = self.space.stored()
        every = self.centers, self.cluster_ids, *arrays.values(), self.sizes, self.cluster_sse
        facts = [values, vars(self.schema), self.mapping and self.mapping.next_id]
        return digest([digest(b"".join(array.tobytes() for array in every)), plain(facts)])[:16]

    def predict(self, data: Any, **options: Unpack[PredictOptions]) -> Any:
        """Each row's cluster id as int32, or -1 for an invalid row, in the shape of `data` less its features.

        In memory for data in memory, and lazy otherwise. `options` say how to read it and where to run.
        """
        if not options and self._is_matrix(data):
            return self._labeller.label_matrix(data)
        settings = labelling_options(self, data, "predict", options)
        with Runner(settings) as runner:
            source = source_of(data, settings, runner, self.schema)
            label = self._labeller_for(settings.missing, source)
            return source.predict(label, lambda parts: runner.collect("Labelling", parts, source.task_bytes))

    def write_labels(
        self,
        data: Any,
        out: StrPath,
        *,
        keep: Sequence[str] = (),
        distance: bool = False,
        overwrite: bool = False,
        **options: Unpack[PredictOptions],
    ) -> Labelling:
        """Write each row's label to `out`, and return how the rows compare with those of the fit.

        out: a .csv, .tif or .nc file; otherwise a folder, of zarr for an array and of Parquet for a table.
        keep: table columns to carry beside the ids and the label.
        distance: also write each row's distance to its centre, in the scaled space.
        overwrite: replace labels that dkselect wrote there. Nothing else is ever replaced.
        """
        settings = labelling_options(self, data, "write_labels", options)
        place = output_for(data, out, settings.storage_options)
        with opened(data, settings, self.schema, [place]) as found, claim_labels(place) as output:
            output.check_free(overwrite=overwrite)
            labelling = draft_labels(self, found, output, keep, distance)
            publish(output.seal(labelling.to_dict()))
        return labelling

    def describe(
        self, data: Any, *, columns: Sequence[str] = (), examples: int = 0, **options: Unpack[PredictOptions]
    ) -> Description:
        """What the rows of `data` are like in each cluster, from one pass.

        columns: of a table, those to describe besides the features: numbers, categories or free text.
        examples: how many of the distinct rows nearest each centre to give.
        """
        settings = labelling_options(self, data, "describe", options)
        with opened(data, replace(settings, describe=columns, examples=examples), self.schema) as found:
            return descriptions([self], found)[0]

    def to_frame(self) -> "pd.DataFrame":
        """A row for each cluster: its id, size and share, and its centre in the data's own units."""
        import pandas as pd

        return pd.DataFrame(self._columns())

    def _columns(self) -> dict[str, Any]:
        columns = {
            "id": self.cluster_ids,
            "size": self.sizes,
            "share": self.sizes / (self.sizes.sum() or np.nan),
        }
        for name, values in zip(self.schema.names, self.centers.T, strict=True):
            while name in columns:
                name = f"input_{name}"
            columns[name] = values
        return columns

    def __repr__(self) -> str:
        return f"Model(k={self.k}, n_rows={self.n_rows}, sse={self.sse:.6g})"

    def __getstate__(self) -> dict[str, Any]:
        """Less the cached codebook, whose layout is no promise."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def _labeller(self) -> Labeller:
        return Labeller(self.space, self.space.codebook(self.space.prepare(self.centers)), self.cluster_ids)

    def _labeller_for(self, missing: str, source: Source, *, measured: bool = False) -> Labeller:
        """A model that was fitted without imputing fills gaps with the training's means."""
        space = self.space
        if missing == "impute" and not (space.preparation and space.preparation.imputes):
            if space.spherical:
                raise OptionError('missing="impute" would change the directions that this model compares.')
            means, steps = space.unprepare(self.training.mean), space.preparation
            steps = (steps or Preparation.none(len(means))).filling(means, empty=not source.is_map)
            space = replace(space, preparation=steps)
        return replace(self._labeller, space=space, strict=missing == "error", measured=measured)

    def _is_matrix(self, data: Any) -> bool:
        return (
            type(data) is np.ndarray
            and data.shape[1:] == (self.schema.n_features,)
            and data.dtype.kind in "biuf"
            and self.schema.feature_dim in (None, 1, -1)
        )

    def _view(self, sweep: Sweep | None = None) -> View:
        shares = self.sizes / self.sizes.sum() if self.n_rows else np.full(self.k, 1 / self.k)
        return View(
            centers=self.centers,
            cluster_ids=self.cluster_ids,
            sizes=self.sizes,
            shares=shares,
            single=self.sizes == 1
            if self.sizes.dtype.kind == "i"
            else (self.cluster_sse == 0) & (self.sizes > 0),
            sse=self.sse,
            n_iter=self.n_iter,
            converged=self.converged,
            space=self.space,
            schema=self.schema,
            portrait=self.portrait,
            training=self.training,
            baseline=baseline(self, shares),
            sweep=sweep,
        )

    def _summary(self) -> dict[str, Any]:
        names = (
            *("k", "sse", "n_rows", "n_skipped", "passes", "resumed", "seed", "n_iter", "converged"),
            *("feature_names", "cluster_ids", "sizes", "cluster_sse", "model_id", "notes"),
        )
        return {name: getattr(self, name) for name in names} | {
            "mapping": self.mapping and asdict(self.mapping)
        }

    def _clusters_csv(self) -> bytes:
        """A cluster of one row would give that row away, so its centre is left blank."""
        import pyarrow as pa

        from dkselect.sources.tables.labels import write_csv

        view, sink = self._view(), io.BytesIO()
        columns = list(self._columns().items())
        columns[3:] = (
            []
            if self.schema.is_embedding
            else [(name, np.where(view.single, np.nan, values)) for name, values in columns[3:]]
        )
        columns.insert(1, ("cluster_name", report.names(view)))
        write_csv(pa.table([values for _, values in columns], [name for name, _ in columns]), sink)
        return sink.getvalue()

    def _pages(self) -> dict[str, bytes]:
        return {"clusters.csv": self._clusters_csv(), **super()._pages()}

    def _stored(self) -> tuple[dict[str, Any], Record]:
        return store_models([self], self.k)


def checked_centers(centers: ArrayLike, metric: str) -> NDArray[np.float64]:
    """A float64 copy of centres that a user gave."""
    try:
        points = np.array(centers, np.float64, order="C")
    except (TypeError, ValueError):
        raise DataError(
            f"The centres must be numbers of shape (k, n_features), not {type(centers)}."
        ) from None
    if points.ndim != 2 or not points.size:
        raise DataError(f"The centres must have the shape (k, n_features), not {points.shape}.")
    cosine = metric == "cosine"
    valid = np.isfinite(points).all(axis=1) & (points.any(axis=1) | (not cosine))
    if not valid.all():
        raise DataError(f"Centre {valid.argmin()} has NaN or infinity{', or no direction' * cosine}.")
    return points


def labelling_options(model: Model, data: Any, function: str, given: Mapping[str, Any]) -> Options:
    """The data that `model` was fitted on is read as it was then, unless `given` says otherwise."""
    training = model.training
    given = {"ids": training.settings.get("ids"), **given}
    if training.input is not None and training.input == path_of(data):
        given = {name: value for name, value in training.settings.items() if name in _REMEMBERED} | {**given}
    return Options.of(function, given, PredictOptions)


def descriptions(models: Sequence[Model], found: Input) -> list[Description]:
    """As the options of `found` ask for them."""
    from dkselect.describing.gathering import Subject, describe

    options, subjects = found.options, []
    for model in models:
        label = model._labeller_for(options.missing, found.source, measured=options.examples > 0)
        imputes = bool(label.space.preparation and label.space.preparation.imputes)
        by_place = replace(label, ids=np.arange(model.k, dtype=np.int32))
        subjects.append(Subject(by_place, model.cluster_ids, imputes))
    return describe(found, subjects, options.describe or (), options.examples)


def claim_labels(place: Location) -> AbstractContextManager[Output]:
    return claim(place, Kind.LABELS, single=format_of(place.name) in SINGLE_FILES)


def draft_labels(
    model: Model, found: Input, output: Output, keep: Sequence[str], distance: bool
) -> Labelling:
    """Write the labels of `found` into the draft of `output`."""
    source, missing, keep = found.source, found.options.missing, (keep,) if isinstance(keep, str) else keep
    source.check_labels(output.place, keep)
    label, run = (
        replace(model._labeller_for(missing, source, measured=distance), counted=True),
        found.writing("Writing labels", output),
    )
    with explained(output.place, "written"):
        tally = source.write_labels(label, output.draft, output.place.name, run, keep=keep, distance=distance)
    found.check_unchanged()
    n_rows, total = int(tally.sizes.sum()) + tally.n_skipped, float(model.sizes.sum())
    skipped = f"{tally.n_skipped:,} of the {n_rows:,} rows of {source.name} lack a value or hold nodata"
    source.check_losses(tally.n_skipped, n_rows, missing, skipped)
    return Labelling(
        model_id=model.model_id,
        ids=source.label_ids(),
        cluster_ids=model.cluster_ids,
        sizes=tally.sizes,
        n_skipped=tally.n_skipped,
        sse=tally.sse,
        training_shares=model.sizes / (total or np.nan),
        training_mean_squared_distance=ratio(model.sse, total),
        feature_shifts=shifts(tally, model.training, model.schema.names),
    )


def store_models(models: Iterable[Model], chosen: int) -> tuple[dict[str, Any], Record]:
    """The models of one run, as values for result.json and arrays."""
    entries: dict[int, dict[str, Any]] = {}
    arrays: Record = {}
    for model in models:
        mapping = model.mapping and asdict(model.mapping)
        entries[model.k] = {"n_iter": model.n_iter, "converged": model.converged, "mapping": mapping}
        arrays |= {f"{name}_{model.k}": getattr(model, name) for name in PER_CLUSTER}
        arrays |= portraits.stored(model.portrait, model.k, chosen=model.k == chosen)
        if model.description:
            entries[model.k]["description"] = model.description.values
    training, (space_values, space_arrays) = model.training, model.space.stored()
    values = {
        "options": training.settings,
        "input": {"path": training.input, "identity": training.identity},
        # Releases that read only version 1 would take raw rows for prepared ones.
        "format_version": 2 if model.space.preparation or model.schema.levels else 1,
        "schema": {name: value for name, value in vars(model.schema).items() if name not in BESIDE_SCHEMA},
        **{name: getattr(model.schema, name) for name in BESIDE_SCHEMA},
        **space_values,
        "models": entries,
    }
    return values, {**space_arrays, "mean": training.mean, "std": training.std, **arrays}

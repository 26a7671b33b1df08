"""Jobs for schedulers, as the command line runs them.

A job publishes all of its outputs or none. Run again, it resumes; once it has finished, it returns the stored
result and computes nothing.
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Unpack

from dkselect.core.keywords import ConvertOptions, Criterion, FitOptions, Ks, PredictOptions, StrPath
from dkselect.core.options import Options
from dkselect.errors import OptionError
from dkselect.jobs import stages
from dkselect.jobs.gates import Gates
from dkselect.jobs.outcome import Outcome, Outputs
from dkselect.results.loading import load, model_of
from dkselect.results.model import Model, labelling_options
from dkselect.results.selection import Selection
from dkselect.sweep.request import Request


def select(
    data: Any,
    out: StrPath,
    k: Ks = "auto",
    *,
    criterion: Criterion = "auto",
    require: Literal["clear"] | None = None,
    min_stability: float | None = None,
    labels: StrPath | None = None,
    keep: Sequence[str] = (),
    distance: bool = False,
    overwrite: bool = False,
    max_skipped_share: float | None = None,
    **options: Unpack[FitOptions],
) -> Outcome:
    """Choose K as `select_k` does, and write the run to `out`.

    require: raise a GateError, and write no labels, unless the status is this one.
    min_stability: fail in the same way if the stability is lower.
    labels: where to write the labels of `data`, with `keep` and `distance` as in `Model.write_labels`.
    overwrite: replace what another job of dkselect's wrote there.
    max_skipped_share: fail in the same way if a larger share of the rows is invalid.
    """
    gates = Gates(require, max_skipped_share, min_stability=min_stability)
    request = Request.for_sweep(k, criterion, gates.relax(options))
    return stages.train(data, request, Outputs(out, labels, keep, distance, overwrite), gates)


def fit(
    data: Any,
    out: StrPath,
    k: int | None = None,
    *,
    labels: StrPath | None = None,
    keep: Sequence[str] = (),
    distance: bool = False,
    overwrite: bool = False,
    max_skipped_share: float | None = None,
    **options: Unpack[FitOptions],
) -> Outcome:
    """Fit `k` centres, and write the run to `out`. The other arguments are those of `select`."""
    gates = Gates(None, max_skipped_share)
    request = Request.for_fit(k, gates.relax(options))
    return stages.train(data, request, Outputs(out, labels, keep, distance, overwrite), gates)


def predict(
    run: StrPath | Selection | Model,
    data: Any,
    out: StrPath,
    k: int | None = None,
    *,
    keep: Sequence[str] = (),
    distance: bool = False,
    overwrite: bool = False,
    max_skipped_share: float | None = None,
    max_share_shift: float | None = None,
    max_distance_ratio: float | None = None,
    max_feature_shift: float | None = None,
    min_rows: int | None = None,
    **options: Unpack[PredictOptions],
) -> Outcome:
    """Write the labels of `data` to `out`, by the chosen model of `run` or the one with `k` clusters.

    If a drift figure is past its limit, no labels are published, and a GateError is raised.
    """
    result = _result(run, options)
    if k is None and isinstance(result, Selection) and result.status == "range_too_small":
        warnings.warn(f"The run's range of K was too small; labelling with K = {result.k}.", stacklevel=2)
    model, gates = (
        model_of(result, k),
        Gates(None, max_skipped_share, max_share_shift, max_distance_ratio, max_feature_shift, min_rows),
    )
    settings = labelling_options(model, data, "predict", gates.relax(options))
    return stages.label(data, model, settings, Outputs(None, out, keep, distance, overwrite), gates)


def describe(
    run: StrPath | Selection | Model,
    data: Any,
    out: StrPath | None = None,
    k: int | None = None,
    *,
    columns: Sequence[str] = (),
    examples: int = 0,
    overwrite: bool = False,
    **options: Unpack[PredictOptions],
) -> Outcome:
    """Describe `data` as `Model.describe` does, and write a report with that description to `out`."""
    if overwrite and out is None:
        raise OptionError("overwrite has no effect without --out (in Python, out=).")
    model = model_of(_result(run, options), k)
    settings = replace(
        labelling_options(model, data, "describe", options), describe=columns, examples=examples
    )
    return stages.describe(data, model, settings, out, overwrite)


def convert(
    data: Any, out: StrPath, *, overwrite: bool = False, **options: Unpack[ConvertOptions]
) -> Outcome:
    """Copy any input to a zarr matrix, as `dkselect.convert` does."""
    return stages.convert(data, out, Options.of("convert", options, ConvertOptions), overwrite, reuse=True)


def _result(run: StrPath | Selection | Model, options: Mapping[str, Any]) -> Selection | Model:
    return (
        run
        if isinstance(run, Selection | Model)
        else load(run, storage_options=options.get("storage_options"))
    )

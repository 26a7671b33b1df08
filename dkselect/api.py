"""The functions that users call. docs/reference.md describes their options."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from dkselect.errors import DataError
from dkselect.inputs import PARSING, RUNNING, Input, checked, opened, output_for
from dkselect.jobs import Job
from dkselect.model import Model
from dkselect.result import read_run
from dkselect.selection import Selection, restore
from dkselect.storage import Location
from dkselect.storage.files import explained
from dkselect.storage.output import DATASET, RUN, Manifest, Output, claim

DEFAULT_KS = range(1, 21)
_CONVERTING = ("features", "weights", *PARSING, *RUNNING)


def select_k(
    data: Any, k: Iterable[int] = DEFAULT_KS, *, criterion: str = "auto", **options: Any
) -> Selection:
    """Fit k-means for every K in `k`, and choose one.

    data: a path or URL (zarr, .npy, Parquet, CSV), or a NumPy, Dask, zarr, xarray or pandas object.
    k: a range or an increasing list.
    criterion: "auto", "pham", "elbow", "silhouette", "calinski_harabasz", "davies_bouldin", "bic" or "gap".
    options: what is fitted (init, n_init, max_iter, tol, seed, scale, metric, missing); how the data is
        read (features, feature_dim, weights, absent_chunks, sep, decimal, encoding, skip_rows); and where
        it runs (memory_limit, checkpoint, client, storage_options, progress).

    Raises DataError for unusable data and OptionError for an impossible option; both are ValueErrors.
    """
    return _run(data, Job.for_sweep(k, {**options, "criterion": criterion}))


def fit(data: Any, k: int, **options: Any) -> Model:
    """Fit k-means with `k` centres. Takes the options of `select_k`; `init` may also be (k, d) centres."""
    return _run(data, Job.for_fit(k, options))


def load(
    path: str | os.PathLike[str], *, storage_options: Mapping[str, Any] | None = None
) -> Selection | Model:
    """Read a run folder that `save` or the command line wrote. This runs no code from the folder."""
    folder = Location.of(path, storage_options)
    manifest, arrays = read_run(folder)
    try:
        return restore(manifest, arrays)
    except (AttributeError, KeyError, TypeError) as error:
        raise DataError(
            f"{folder / RUN} is damaged ({error!r}). Restore the run, or make it again."
        ) from None


def convert(data: Any, out: str | os.PathLike[str], *, overwrite: bool = False, **options: Any) -> None:
    """Copy any input to a well-chunked, checksummed zarr matrix with its feature names and ids.

    Takes the options of `select_k` that say how the data is read and where it runs.
    """
    settings = checked("convert", options, _CONVERTING)
    place = output_for(data, out, settings.storage_options)
    with opened(data, settings, outputs=[place]) as found, claim(place, DATASET) as output:
        output.check_free(overwrite=overwrite)
        output.publish(draft_matrix(found, output))


def draft_matrix(found: Input, output: Output) -> Manifest:
    """Write the rows of `found` into the draft of `output`; return what its manifest must say."""
    from dkselect.sources.convert import write_matrix

    source = found.source
    with explained(output.place, "written"):
        write_matrix(source, output.draft, found.writing("Converting", output))
    found.check_unchanged()
    return {
        "n_rows": int(source.n_rows),
        "n_features": source.schema.n_features,
        "feature_names": source.schema.feature_names,
        "notes": source.notes,
    }


def _run(data: Any, job: Job) -> Any:
    options = job.options
    folders = [] if options.checkpoint is None else [output_for(data, options.checkpoint, None)]
    with opened(data, options, job.expected, folders) as found:
        checkpoint = job.checkpoint(found)
        result = job.run(found, checkpoint)
    if checkpoint is not None:
        checkpoint.clear()
    return result

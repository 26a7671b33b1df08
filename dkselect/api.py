"""The functions that users call. docs/reference.md describes their options."""

from typing import Any, Unpack

from dkselect import sweep
from dkselect.core.keywords import ConvertOptions, Criterion, FitOptions, Ks, StrPath
from dkselect.core.options import Options
from dkselect.jobs import stages
from dkselect.passes.inputs import opened, output_for
from dkselect.results.model import Model
from dkselect.results.selection import Selection
from dkselect.sweep.request import Request


def select_k(
    data: Any, k: Ks = "auto", *, criterion: Criterion = "auto", **options: Unpack[FitOptions]
) -> Selection:
    """Fit k-means for a range of K, and choose one.

    data: paths, URLs or a glob; a NumPy, Dask, zarr, xarray or pandas object; or any Arrow stream.
    k: "auto", for 1 to 20 and as far beyond as the data calls for; or a range or an increasing list.
    criterion: the rule that chooses.
    options: what is fitted (init, n_init, max_iter, tol, seed, scale, metric, missing); how the data is
        read (features, feature_dim, ids, weights, absent_chunks, sep, decimal, encoding, skip_rows); and
        where it runs (memory_limit, checkpoint, client, storage_options, progress).

    Raises DataError for unusable data and OptionError for an impossible option; both are ValueErrors.
    """
    return solve(data, Request.for_sweep(k, criterion, options))


def fit(data: Any, k: int | None = None, **options: Unpack[FitOptions]) -> Model:
    """Fit k-means with `k` centres. Takes the options of `select_k`; `init` may also be (k, d) centres."""
    return solve(data, Request.for_fit(k, options))


def convert(data: Any, out: StrPath, *, overwrite: bool = False, **options: Unpack[ConvertOptions]) -> None:
    """Copy any input to a well-chunked, checksummed zarr matrix with its feature names and ids.

    Takes the options of `select_k` that say how the data is read and where it runs.
    """
    stages.convert(data, out, Options.of("convert", options, ConvertOptions), overwrite, reuse=False)


def solve(data: Any, request: Request) -> Any:
    folder = request.options.checkpoint
    folders = [] if folder is None or folder is False else [output_for(data, folder, None)]
    with opened(data, request.options, request.expected, folders) as found:
        checkpoint = request.checkpoint(found)
        result = sweep.solve(request, found, checkpoint)
    if checkpoint is not None:
        checkpoint.clear()
    return result

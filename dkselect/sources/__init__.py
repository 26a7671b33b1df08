"""Every kind of input, opened as numbered blocks of rows.

A table comes in as Arrow columns, and an array as chunks. Openers are imported when they are needed, since
each brings a library that is slow to load.
"""

import pkgutil
from functools import partial
from typing import Any

from dkselect.core.blocks import Schema
from dkselect.core.options import CSV, Options
from dkselect.core.text import listed
from dkselect.errors import DataError
from dkselect.sources.arrays import open_array
from dkselect.sources.arrays.bundle import Bundle
from dkselect.sources.base import Context, Source
from dkselect.sources.finding import find_files, paths_of
from dkselect.storage import files
from dkselect.storage.location import Location

_OPENERS = {
    "zarr": "arrays.zarrs:open_files",
    "npy": "arrays.npy:open_files",
    "tif": "arrays.rasters:open_files",
    "netcdf": "arrays.scientific:open_netcdf",
    "hdf5": "arrays.scientific:open_hdf5",
    "parquet": "tables.parquet:ParquetTable",
    "arrow": "tables.streams:open_files",
    "csv": "tables.text:CsvTable",
    "pandas": "tables.frames:PandasTable",
    "dask.dataframe": "tables.frames:DaskTable",
    "columns": "tables.frames:ArrowTable",
    "stream": "tables.streams:open_object",
    "zarr object": "arrays.zarrs:open_object",
    "xarray": "arrays.xarrays:open_object",
    "array": "arrays.bundle:open_object",
}
# By the library and the name of a class.
_CLASSES = {
    ("pandas", "DataFrame"): "pandas",
    ("pandas", "Series"): "pandas",
    ("dask", "DataFrame"): "dask.dataframe",
    ("dask", "Series"): "dask.dataframe",
    ("pyarrow", "Table"): "columns",
    ("pyarrow", "RecordBatch"): "columns",
    ("pyarrow", "ChunkedArray"): "array",
    ("polars", "DataFrame"): "columns",
    ("polars", "Series"): "array",
    ("datasets", "Dataset"): "stream",
}
_STREAM_METHODS = ("to_pyarrow_dataset", "to_reader", "scanner", "__arrow_c_stream__", "collect_batches")


def open_source(data: Any, options: Options, context: Context, expected: Schema | None = None) -> Source:
    """`expected` is a model's schema, whose features are to be found in `data`."""
    opened = _open(data, options, context)
    if isinstance(opened, Bundle):
        return open_array(
            opened,
            options,
            context,
            expected,
            partial(_open, options=Options(storage_options=options.storage_options), context=context),
        )
    from dkselect.sources.tables.source import TableSource

    options.refuse(["feature_dim", "absent_chunks"], "arrays", f"{opened.name} is a table")
    return TableSource(opened, options, context, expected)


def _open(data: Any, options: Options, context: Context) -> Any:
    """A Bundle of arrays, or a Table."""
    if not (paths := paths_of(data)):
        kind = _kind_of(data)
        options.refuse(CSV, "CSV files", f"this is a {type(data).__name__}")
        return pkgutil.resolve_name(f"{__name__}.{_OPENERS[kind]}")(data, options, context)
    roots = [Location.of(path, options.storage_options) for path in paths]
    found = find_files(roots)
    if found.format != "csv":
        options.refuse(CSV, "CSV files", f"{found.name} is {found.format}")
    with files.explained(roots[0], "read"):
        return pkgutil.resolve_name(f"{__name__}.{_OPENERS[found.format]}")(found, options, context)


def _kind_of(data: Any) -> str:
    """Told without importing any library, as one that was never imported can't have made `data`."""
    for ancestor in type(data).__mro__:
        library = ancestor.__module__.partition(".")[0]
        if library == "anndata":
            raise DataError(
                'An AnnData holds several matrices. Pass the one to cluster, such as adata.obsm["X_pca"]. '
                f"Its obsm has: {listed(data.obsm)}."
            )
        if kind := _CLASSES.get(
            (library, ancestor.__name__), {"zarr": "zarr object", "xarray": "xarray"}.get(library)
        ):
            return kind
    return "stream" if any(hasattr(type(data), name) for name in _STREAM_METHODS) else "array"

"""Tables as sources: Parquet, CSV, and pandas, Dask and Arrow frames.

Each kind is a `Table`, which lists its columns and cuts them into pieces. `TableSource` does the rest.
"""

import os
import sys
from typing import TYPE_CHECKING, Any

from dkselect.errors import OptionError
from dkselect.options import Options
from dkselect.sources.base import Context, Schema
from dkselect.sources.tables.files import find_files, holds_table
from dkselect.storage import Location

if TYPE_CHECKING:
    from dkselect.sources.tables.source import TableSource
    from dkselect.sources.tables.table import Table

_CSV_OPTIONS = ("sep", "decimal", "encoding", "skip_rows")
_FRAMES = {
    "pandas": ("DataFrame", "Series"),
    "dask.dataframe": ("DataFrame", "Series"),
    "pyarrow": ("Table", "RecordBatch"),
}


def is_table(data: Any, options: Options) -> bool:
    if isinstance(data, str | os.PathLike):
        return holds_table(Location.of(data, options.storage_options), separated=options.sep is not None)
    return _library(data) is not None


def open_table(
    data: Any, options: Options, context: Context, expected: Schema | None = None
) -> "TableSource":
    from dkselect.sources.tables.source import TableSource

    if options.feature_dim is not None:
        raise OptionError(
            "feature_dim applies to arrays, but this is a table. Name its columns with features."
        )
    if options.absent_chunks != "error":
        raise OptionError("absent_chunks applies to zarr stores, but this is a table. Leave it out.")
    return TableSource(_open(data, options, context), options, context, expected)


def _open(data: Any, options: Options, context: Context) -> "Table":
    library = _library(data)
    if library is None:
        files = find_files(Location.of(data, options.storage_options))
        if files.format == "csv":
            from dkselect.sources.tables.text import CsvTable

            return CsvTable(files, options, context)
        from dkselect.sources.tables.parquet import ParquetTable

        _refuse_csv_options(options, f"{files.root} is Parquet")
        return ParquetTable(files, context)

    from dkselect.sources.tables import frames

    _refuse_csv_options(options, "this table is already parsed")
    if library == "pyarrow":
        return frames.ArrowTable(data, context)
    frame = data.to_frame() if data.ndim == 1 else data
    return frames.PandasTable(frame, context) if library == "pandas" else frames.DaskTable(frame, context)


def _library(data: Any) -> str | None:
    """Whose frame `data` is. A library that was never imported can't have made it."""
    for library, classes in _FRAMES.items():
        if any(isinstance(data, getattr(sys.modules.get(library), name, ())) for name in classes):
            return library
    return None


def _refuse_csv_options(options: Options, reason: str) -> None:
    for name in _CSV_OPTIONS:
        if getattr(options, name) is not None:
            raise OptionError(f"{name} applies to CSV files, but {reason}. Leave it out.")

"""Tables as sources: Parquet, CSV, and pandas, Dask and Arrow frames.

Each kind is a `Table`, which lists its columns and cuts them into pieces. `TableSource` does the rest.
"""

import os
import sys
from typing import TYPE_CHECKING, Any

from dkselect.core.blocks import Schema
from dkselect.core.options import CSV, Options
from dkselect.errors import OptionError as OptionError
from dkselect.sources.base import Context
from dkselect.sources.tables.files import find_files, holds_table
from dkselect.storage.location import Location

if TYPE_CHECKING:
    from dkselect.sources.tables.source import TableSource
    from dkselect.sources.tables.table import Table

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

    options.refuse(["feature_dim", "absent_chunks"], "arrays", "this is a table")
    return TableSource(_open(data, options, context), options, context, expected)


def _open(data: Any, options: Options, context: Context) -> "Table":
    library = _library(data)
    if library is None:
        files = find_files(Location.of(data, options.storage_options))
        if files.format == "csv":
            from dkselect.sources.tables.text import CsvTable

            return CsvTable(files, options, context)
        from dkselect.sources.tables.parquet import ParquetTable

        options.refuse(CSV, "CSV files", f"{files.root} is Parquet")
        return ParquetTable(files, context)

    from dkselect.sources.tables import frames

    options.refuse(CSV, "CSV files", "this table is already parsed")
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

"""A table's labels as a CSV file, or as Parquet files that every reader sorts alike."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dkselect.sources.base import Labeller
from dkselect.sources.formats import format_of
from dkselect.sources.tables.numbers import plain_array
from dkselect.sources.tables.rows import Features
from dkselect.sources.tables.table import TEXT, Piece, describe, gather
from dkselect.storage import files
from dkselect.storage.location import Location
from dkselect.storage.retry import retrying

_FORMULA = r"^(?:\s*[=+@-]|[\t\r])"


class PartFiles:
    """Labels in `count` parts, for the empty `folder`: Parquet files, or if `name` says so one CSV file."""

    def __init__(self, folder: Location, name: str, count: int) -> None:
        self.folder, self.digits = folder, max(5, len(str(count)))
        self.csv = name if format_of(name) == "csv" else None

    def write(self, index: int, table: pa.Table) -> None:
        """On any worker. The first part is written even if it is empty, as it gives the columns."""
        if index and not len(table):
            return
        sink, name = pa.BufferOutputStream(), f"part-{index:0{self.digits}}"
        if self.csv:
            write_csv(table, sink, header=not index)
        else:
            import pyarrow.parquet as pq

            # Trying a dictionary on ids and distances only costs time.
            pq.write_table(table, sink, use_dictionary=["label"], write_page_checksum=True)
        files.write(
            self.folder / (name if self.csv else f"{name}.parquet"),
            sink.getvalue().to_pybytes(),
            durable=False,
        )

    def finish(self) -> None:
        if self.csv:
            parts = [self.folder / name for name in files.names(self.folder) if name.startswith("part-")]
            with files.staged(self.folder / self.csv) as path, open(path, "wb") as whole:
                for part in parts:
                    whole.write(retrying(part.fs.cat_file, part.path))
                    files.remove(part)


def write_csv(table: pa.Table, sink: Any, *, header: bool = True) -> None:
    """Text that a spreadsheet would take for a formula gets an apostrophe in front. NaN is left empty."""
    import pyarrow.compute as pc
    import pyarrow.csv

    columns = []
    for column in map(plain_array, table.columns):
        if describe("", column.type).kind == TEXT:
            column = pc.replace_substring_regex(column, _FORMULA, r"'\0")
        elif pa.types.is_floating(column.type):
            column = pc.if_else(pc.is_nan(column), pa.nulls(len(column), column.type), column)
        columns.append(column)
    names = [re.sub(_FORMULA, r"'\g<0>", name) for name in table.column_names]
    pyarrow.csv.write_csv(pa.table(columns, names), sink, pyarrow.csv.WriteOptions(include_header=header))


class Writer:
    """Labels a part's rows and writes them beside its carried columns, so the two can't drift apart."""

    def __init__(
        self,
        parts: PartFiles,
        features: Features,
        label: Labeller,
        carried: Sequence[pa.Field],
        distance: bool,
    ) -> None:
        self.parts, self.features, self.label, self.carried, self.distance = (
            parts,
            features,
            label,
            carried,
            distance,
        )
        own = {"label": pa.int32()} | ({"distance": pa.float64()} if distance else {})
        names = output_names([field.name for field in carried], list(own))
        self.schema = pa.schema([*zip(names, (field.type for field in carried), strict=True), *own.items()])

    def write(self, index: int, pieces: list[Piece]) -> Any:
        result = self.label(self.features.rows(pieces))
        arrays = [*(gather(pieces, field) for field in self.carried), _arrow(result.labels, pa.int32())]
        if self.distance:
            arrays.append(_arrow(result.distances, pa.float64()))
        self.parts.write(index, pa.Table.from_arrays(arrays, schema=self.schema))
        return result.tally


def output_names(carried: Sequence[str], own: Sequence[str] = ()) -> list[str]:
    """Readers hide or choke on the names that writers give an unnamed index, and some ignore case."""
    taken, names = set(own), []
    for name in carried:
        if not name or (name.startswith("__") and "index" in name):
            name = "index"
        while name.lower() in taken:
            name = f"input_{name}"
        taken.add(name.lower())
        names.append(name)
    return names


def _arrow(values: NDArray[Any], kind: pa.DataType) -> pa.Array:
    """A view; `pa.array` would import pandas."""
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(np.ascontiguousarray(values))])

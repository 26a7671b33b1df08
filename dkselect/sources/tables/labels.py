"""A table's labels as Parquet files, named so that every reader sorts them alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dkselect.errors import DataError
from dkselect.sources.base import Labeller
from dkselect.sources.tables.rows import Features
from dkselect.sources.tables.table import Piece
from dkselect.storage import files
from dkselect.storage.location import Location


class Writer:
    """Labels a part's rows and writes them beside its carried columns, so the two can't drift apart."""

    def __init__(
        self,
        folder: Location,
        features: Features,
        label: Labeller,
        carried: Sequence[pa.Field],
        distance: bool,
        count: int,
    ) -> None:
        self.folder, self.features, self.label, self.distance = folder, features, label, distance
        self.carried, self.digits = carried, max(5, len(str(count)))
        own = {"label": pa.int32()} | ({"distance": pa.float64()} if distance else {})
        names = output_names([field.name for field in carried], list(own))
        self.schema = pa.schema([*zip(names, (field.type for field in carried), strict=True), *own.items()])

    def write(self, index: int, pieces: list[Piece]) -> Any:
        import pyarrow.parquet as pq

        result = self.label(self.features.rows(pieces))
        # The first file is written even if it is empty, as it gives an empty output its schema.
        if index and not len(result.labels):
            return result.tally
        arrays = [_gather(pieces, field) for field in self.carried]
        arrays.append(_arrow(result.labels, pa.int32()))
        if self.distance:
            arrays.append(_arrow(result.distances, pa.float64()))
        sink = pa.BufferOutputStream()
        # Trying a dictionary on ids and distances only costs time.
        table = pa.Table.from_arrays(arrays, schema=self.schema)
        pq.write_table(table, sink, use_dictionary=["label"], write_page_checksum=True)
        files.write(
            self.folder / f"part-{index:0{self.digits}}.parquet", sink.getvalue().to_pybytes(), durable=False
        )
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


def _gather(pieces: list[Piece], field: pa.Field) -> pa.ChunkedArray:
    chunks: list[pa.Array] = []
    for piece in filter(lambda piece: piece.n_rows, pieces):
        array = piece.carried[field.name]
        try:
            array = array if array.type == field.type else array.cast(field.type)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            raise DataError(
                f'{piece.place}, column "{field.name}" holds {array.type}, where {field.type} is expected. '
                "Give the column one type."
            ) from None
        chunks += array.chunks if isinstance(array, pa.ChunkedArray) else [array]
    return pa.chunked_array(chunks, field.type)


def _arrow(values: NDArray[Any], kind: pa.DataType) -> pa.Array:
    """A view; `pa.array` would import pandas."""
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(np.ascontiguousarray(values))])

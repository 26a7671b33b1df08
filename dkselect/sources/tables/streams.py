"""Arrow streams and files as one table. A stream is read once, as it may not give the same rows twice."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from dkselect.core.options import Options
from dkselect.core.text import listed
from dkselect.errors import DataError
from dkselect.sources.base import Context
from dkselect.sources.finding import File, Files
from dkselect.sources.formats import reading_as
from dkselect.sources.tables.spool import Spool, Spooled
from dkselect.sources.tables.table import (
    SAVED_INDEX,
    Column,
    Cut,
    Piece,
    Table,
    describe,
    rows_per_part,
    unique_names,
    without_views,
)

_BATCH_ROWS = 2**14


def open_object(data: Any, options: Options, context: Context) -> Table:
    """From polars, DuckDB, Hugging Face, Delta, Lance, `pyarrow.dataset`, or whatever else has a stream."""
    name = f"the {type(data).__name__}"
    with reading_as(name, "an Arrow stream", pa.ArrowException):
        if hasattr(data, "to_pyarrow_dataset"):
            data = data.to_pyarrow_dataset()
        if hasattr(type(data), "scanner"):
            data = data.scanner(batch_size=_BATCH_ROWS, batch_readahead=1, fragment_readahead=1)
        if hasattr(type(data), "to_reader"):
            data = data.to_reader()
        if hasattr(type(data), "with_format"):
            schema, batches = data.features.arrow_schema, data.with_format("arrow").iter(_BATCH_ROWS)
        elif hasattr(type(data), "collect_batches"):
            schema, batches = (
                data.clear().collect().to_arrow().schema,
                (each.to_arrow() for each in data.collect_batches()),
            )
        else:
            batches = pa.RecordBatchReader.from_stream(data)
            schema = batches.schema
        table = StreamTable(name, schema, batches, context)
    if not table.count() and name == "the RecordBatchReader":
        raise DataError("The Arrow stream is empty, or has been read already. Open a new one for each call.")
    return table


def open_files(found: Files, options: Options, context: Context) -> Table:
    batches = (item for file in found.members for item in _read(file))
    table = StreamTable(found.name, schema := next(batches), _alike(batches, schema, found.name), context)
    table.locations = found.locations
    return table


def _read(file: File) -> Iterator[Any]:
    """The file's schema, and then its batches, each with the file's Hive keys as further columns."""
    with (
        reading_as(file.name, "Arrow", (pa.ArrowException, OSError)),
        pa.OSFile(file.place.path) if file.place.is_local else file.open() as raw,
    ):
        random_access = raw.read(6) == b"ARROW1"
        raw.seek(0)
        reader = (pa.ipc.open_file if random_access else pa.ipc.open_stream)(raw)
        keys = {key: value for key, value in file.keys.items() if key not in reader.schema.names}
        yield pa.schema([*reader.schema, *((key, pa.string()) for key in keys)], reader.schema.metadata)
        for batch in map(reader.get_batch, range(reader.num_record_batches)) if random_access else reader:
            for key, value in keys.items():
                batch = batch.append_column(key, pa.repeat(pa.scalar(value, pa.string()), len(batch)))
            yield batch


def _alike(items: Iterator[Any], schema: pa.Schema, name: str) -> Iterator[Any]:
    for item in items:
        if not isinstance(item, pa.Schema):
            yield item if item.schema.names == schema.names else item.select(schema.names)
        elif differing := {*zip(item.names, item.types, strict=True)} ^ {
            *zip(schema.names, schema.types, strict=True)
        }:
            columns = listed(sorted({column for column, _ in differing}))
            raise DataError(
                f"The files of {name} differ in {columns}. Make them alike, or choose with a glob."
            )


class StreamTable(Table):
    def __init__(self, name: str, schema: pa.Schema, batches: Iterable[Any], context: Context) -> None:
        self.name, self.names, self._remote = name, unique_names(schema.names), context.remote
        self._types = dict(zip(self.names, schema.types, strict=True))
        self._indexes = (schema.pandas_metadata or {}).get("index_columns", ())
        self._spool, self._nullable = Spool(), set[str]()
        self._extents: list[dict[str, tuple[int, int]]] = []
        self._starts = [0]
        for part in _recut(batches):
            columns = dict(zip(self.names, part.columns, strict=True))
            self._extents.append({name: self._spool.put(_packed(column)) for name, column in columns.items()})
            self._nullable.update(name for name, column in columns.items() if column.null_count)
            self._starts.append(self._starts[-1] + len(part))
        pa.default_memory_pool().release_unused()

    def count(self) -> int:
        return self._starts[-1]

    def column(self, name: str) -> Column:
        return describe(name, self._types[name], SAVED_INDEX if name in self._indexes else None)

    def field(self, name: str) -> pa.Field:
        kind = without_views(self._types[name])
        return pa.field(name, kind, name in self._nullable or pa.types.is_null(kind))

    def scan(self, names: Sequence[str]) -> Iterator[Piece]:
        return (self._piece(index, names, ()) for index in range(len(self._extents)))

    def cut(self, values: Sequence[str], carried: Sequence[str], row_bytes: int) -> Cut:
        handles = [
            Spooled(
                partial(self._piece, index, values, carried),
                sum(extents[name][1] for name in (*values, *carried)),
            )
            for index, extents in enumerate(self._extents)
        ]
        return Cut.of(
            handles or [Piece(self.name, 0, 0, {}, {})],
            np.diff(self._starts) if handles else [0],
            ship=self._remote,
        )

    def _piece(self, index: int, values: Sequence[str], carried: Sequence[str]) -> Piece:
        def column(name: str) -> Any:
            return pa.ipc.open_stream(self._spool.get(*self._extents[index][name])).read_all().column(0)

        first, stop = self._starts[index : index + 2]
        return Piece(
            self.name,
            first,
            stop - first,
            *({name: column(name) for name in names} for names in (values, carried)),
        )


def _recut(batches: Iterable[Any]) -> Iterator[pa.Table]:
    """In parts of one length, whatever the stream's own, so that sums add up alike on every run."""
    held: list[pa.Table] = []
    step = n_held = 0
    for batch in filter(len, batches):
        held.append(pa.table(batch))
        if not step:
            row_bytes = max(
                8, sum(each.cast(without_views(each.type)).nbytes for each in batch.columns) // len(batch)
            )
            step = 1 << (rows_per_part(2**40, row_bytes, batch.num_columns).bit_length() - 1)
        if (n_held := n_held + len(batch)) >= step:
            whole, n_held = pa.concat_tables(held), n_held % step
            yield from (whole.slice(start, step) for start in range(0, len(whole) - n_held, step))
            held = [whole.slice(len(whole) - n_held)]
    if n_held:
        yield pa.concat_tables(held)


def _packed(column: pa.ChunkedArray) -> pa.Buffer:
    sink, table = (
        pa.BufferOutputStream(),
        pa.table([column.cast(without_views(column.type)).combine_chunks()], [""]),
    )
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write(table)
    return sink.getvalue()

"""Parquet files as one table."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from typing import Any
from uuid import uuid4

import numpy as np
import pyarrow as pa

from dkselect.core.options import Options
from dkselect.errors import DataError
from dkselect.sources.base import Context, check_limits
from dkselect.sources.finding import File, Files
from dkselect.sources.tables import readers
from dkselect.sources.tables.table import (
    NUMBERS,
    PARTITION_KEY,
    SAVED_INDEX,
    SCAN_ROWS,
    TEXT,
    VECTORS,
    Column,
    Cut,
    Handle,
    Piece,
    Table,
    describe,
    even_spans,
    rows_per_part,
)
from dkselect.storage.files import each
from dkselect.storage.retry import retrying

# What Arrow holds per column while it decodes: a dictionary, and a page before and after decompression,
# each of 1 MiB by default, and the allocator's slack.
_COLUMN_BYTES = 4 * 2**20
_SCANNED_VECTORS = 256


@dataclass(frozen=True)
class _Member:
    """One file's footer, boiled down.

    implied: columns that aren't stored: a Hive key's value, or the range that pandas saved as an index.
    sizes: each column's decompressed bytes in the first row group.
    complete: the integer columns known to hold no null.
    """

    file: File
    schema: pa.Schema
    groups: list[int]
    implied: dict[str, Any]
    sizes: dict[str, int]
    complete: set[str]


@dataclass(frozen=True)
class _Span:
    """Rows `start` to `stop` of some row groups, before which the file has `offset` rows."""

    request: readers.Request
    implied: dict[str, Any]
    offset: int
    start: int
    stop: int


@dataclass(frozen=True, eq=False)
class _Part(Handle):
    spans: list[_Span]
    values: Sequence[str]
    carried: Sequence[str]

    def load(self) -> list[Piece]:
        pieces = []
        for span in self.spans:
            first = span.offset + span.start
            for batch in readers.read(span.request, span.start, span.stop):
                pieces.append(
                    _piece(span.request.file, span.implied, first, batch, self.values, self.carried)
                )
                first += len(batch)
        return pieces


class ParquetTable(Table):
    def __init__(self, files: Files, options: Options, context: Context) -> None:
        self.name, self.locations, self._run = files.name, files.locations, uuid4().hex
        # A worker's memory isn't known here, so assume a small one.
        self._decoding_room = min(context.memory_limit // 4, 2**29 if context.remote else 2**40)
        context.cleanup.callback(readers.release, self._run)
        self._members = each(partial(retrying, _read_footer), files.members)
        _type_partition_keys(self._members)

        # For each column, its types and the first file of each. Files without rows can't disagree.
        self._types: dict[str, dict[pa.DataType, File]] = {}
        self._lacking: dict[str, File] = {}
        self._members = [member for member in self._members if sum(member.groups)] or self._members[:1]
        for member in self._members:
            for name, kind in _types(member).items():
                self._types.setdefault(name, {}).setdefault(kind, member.file)
        for member in self._members:
            for name in self._types.keys() - member.schema.names - member.implied.keys():
                self._lacking.setdefault(name, member.file)

        first = self._members[0]
        described = (first.schema.pandas_metadata or {}).get("columns", [])
        self._asides = {
            one.get("field_name"): "categories" for one in described if one["pandas_type"] == "categorical"
        }
        self._asides |= {name: SAVED_INDEX for name in _indexes(first.schema) if isinstance(name, str)}
        for name, value in first.implied.items():
            self._asides[name] = SAVED_INDEX if isinstance(value, range) else PARTITION_KEY
        # pandas stores an unnamed index or not, file by file, as its values happen to fall.
        self.names = [name for name in self._types if not (name in self._lacking and name.startswith("__"))]
        check_limits(self.name, self.count(), len(self.names) // 2)
        # A wide table's columns are asked after again and again, and its footer is long.
        self._column, self._opened = cache(self._describe), lru_cache(1)(readers.open_parquet)

    def count(self) -> int:
        return sum(sum(member.groups) for member in self._members)

    def column(self, name: str) -> Column:
        return self._column(name)

    def _describe(self, name: str) -> Column:
        found = [describe(name, kind, self._asides.get(name)) for kind in self._kinds(name)]
        column = found[0]
        if name in self._lacking or len({(one.kind, one.width) for one in found}) > 1:
            return replace(column, problem=self._difference(name))
        if column.kind in (NUMBERS, VECTORS):
            return replace(column, dtype=np.result_type(*(np.dtype(one.dtype) for one in found)))
        return column

    def field(self, name: str) -> pa.Field:
        kinds = self._kinds(name)
        if len(kinds) > 1:
            kinds = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in kinds]
        try:
            schemas = [pa.schema([(name, kind)]) for kind in kinds]
            kind = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
        except pa.ArrowException:
            kind = None
        if (
            kind is None
            or name in self._lacking
            or (pa.types.is_floating(kind) and any(map(pa.types.is_integer, kinds)))
        ):
            raise DataError(self._difference(name))
        return pa.field(
            name,
            pa.string() if pa.types.is_null(kind) else kind,
            nullable=any(name not in member.complete for member in self._members),
        )

    def _kinds(self, name: str) -> list[pa.DataType]:
        return [kind for kind in self._types[name] if not pa.types.is_null(kind)] or [pa.null()]

    def _difference(self, name: str) -> str:
        (kind, file), *others = self._types[name].items()
        other = (
            f"is absent from {self._lacking[name].name}"
            if name in self._lacking
            else f"{others[-1][0]} in {others[-1][1].name}"
        )
        return (
            f'The files\' schemas differ: column "{name}" is {kind} in {file.name} but {other}. '
            "Rewrite them alike, or name columns they share with --features."
        )

    def scan(self, names: Sequence[str]) -> Iterator[Piece]:
        step = _SCANNED_VECTORS if any(self.column(name).kind != NUMBERS for name in names) else SCAN_ROWS
        for member in self._members:
            stored = [name for name in names if name not in member.implied]
            with readers.naming(member.file):
                parquet, first = self._opened(member.file), 0
                for batch in parquet.iter_batches(step, columns=stored, use_threads=False):
                    yield _piece(member.file, member.implied, first, batch, names, ())
                    first += len(batch)

    def cut(self, values: Sequence[str], carried: Sequence[str], row_bytes: int) -> Cut:
        sample = self._members[0]
        for name in carried:
            row_bytes += 16 + sample.sizes.get(name, 0) // max([1, *sample.groups[:1]])
        step = rows_per_part(self.count(), row_bytes, len(values))
        names = list(dict.fromkeys([*values, *carried]))
        buffer = readers.buffer_bytes(sample.file, len(names))
        held = sorted(min(4 * sample.sizes.get(name, 0), _COLUMN_BYTES) + buffer for name in names)
        staged = sum(held) > self._decoding_room and len(names) > 2 * readers.STAGED_COLUMNS
        # Text that takes under two bytes a row has few levels, and its codes are all that is needed.
        short = [name for name in values if sample.sizes.get(name, 0) < 2 * sum(sample.groups[:1])]
        coded = {name for name in short if self.column(name).kind == TEXT} - {*carried}
        parts: list[list[_Span]] = []
        room = 0
        for member in self._members:
            for span in self._spans(member, names, coded, step, staged):
                length = span.stop - span.start
                if length > room or span.request.batch_rows:
                    parts.append([])
                    room = 0 if span.request.batch_rows else step
                parts[-1].append(span)
                room -= length
        parts = parts or [[]]

        sliced = any(span.request.batch_rows for spans in parts for span in spans)
        return Cut.of(
            [_Part(spans, values, carried) for spans in parts],
            (sum(span.stop - span.start for span in spans) for spans in parts),
            ship=False,
            overhead=sum(held[-2 * readers.STAGED_COLUMNS :] if staged else held)
            if sliced
            else step * row_bytes,
        )

    def _spans(
        self, member: _Member, names: Sequence[str], coded: set[str], step: int, staged: bool
    ) -> Iterator[_Span]:
        """Small row groups merged and large ones sliced, to about `step` rows."""
        stored = tuple(name for name in names if name not in member.implied)
        codes = tuple(name for name in stored if name in coded)
        request = partial(readers.Request, self._run, member.file, sum(member.groups), stored, codes)
        offset = index = 0
        while index < len(member.groups):
            first, length = index, member.groups[index]
            index += 1
            while index < len(member.groups) and length + member.groups[index] <= step:
                length += member.groups[index]
                index += 1
            slices = even_spans(length, step)
            shared = request(tuple(range(first, index)), slices[0][1] if len(slices) > 1 else 0, staged)
            yield from (_Span(shared, member.implied, offset, *rows) for rows in slices if length)
            offset += length


def _read_footer(file: File) -> _Member:
    with readers.naming(file):
        parquet = readers.open_parquet(file)
        metadata, schema = parquet.metadata, parquet.schema_arrow
    if len(set(schema.names)) < len(schema.names):
        repeated = next(name for name in schema.names if schema.names.count(name) > 1)
        raise DataError(f'{file.name} has several columns named "{repeated}". Rename them.')
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    implied: dict[str, Any] = dict(file.keys)
    for index in _indexes(schema):
        if isinstance(index, dict) and index["name"] is not None:
            saved = range(index["start"], index["stop"], index["step"])
            # A tool that filters rows may copy this metadata unchanged.
            implied |= {str(index["name"]): saved} if len(saved) == metadata.num_rows else {}
    implied = {name: value for name, value in implied.items() if schema.get_field_index(name) < 0}

    sizes: dict[str, int] = {}
    complete = {name for name, value in implied.items() if value is not None}
    for leaf, (name, *_) in enumerate(parquet.reader.column_paths if groups else ()):
        sizes[name] = sizes.get(name, 0) + groups[0].column(leaf).total_uncompressed_size
        if pa.types.is_integer(schema.field(name).type):
            statistics = (group.column(leaf).statistics for group in groups)
            if not schema.field(name).nullable or all(one and one.null_count == 0 for one in statistics):
                complete.add(name)
    return _Member(file, schema, [group.num_rows for group in groups], implied, sizes, complete)


def _indexes(schema: pa.Schema) -> list[Any]:
    return (schema.pandas_metadata or {}).get("index_columns", [])


def _type_partition_keys(members: list[_Member]) -> None:
    """A key whose values are all written as plain integers holds integers."""
    for name in {name for member in members for name in member.implied}:
        keyed = [member.implied for member in members if isinstance(member.implied.get(name), str)]
        if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", implied[name]) for implied in keyed):
            for implied in keyed:
                implied[name] = int(implied[name])


def _types(member: _Member) -> dict[str, pa.DataType]:
    implied = {
        name: pa.null() if value is None else pa.string() if isinstance(value, str) else pa.int64()
        for name, value in member.implied.items()
    }
    return dict(zip(member.schema.names, member.schema.types, strict=True)) | implied


def _piece(
    file: File, implied: dict[str, Any], first: int, batch: Any, values: Sequence[str], carried: Sequence[str]
) -> Piece:
    def column(name: str) -> Any:
        if name not in implied:
            return batch.column(name)
        if isinstance(value := implied[name], range):
            return pa.array(value.start + value.step * np.arange(first, first + len(batch)))
        return pa.repeat(value, len(batch))

    return Piece(
        file.name, first, len(batch), *({name: column(name) for name in names} for names in (values, carried))
    )

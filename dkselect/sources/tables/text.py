"""CSV files as one table: parsed once, into a temporary file from which any column can be read back."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkselect.core.options import Options
from dkselect.core.text import listed
from dkselect.errors import DataError, OptionError
from dkselect.sources.base import Context
from dkselect.sources.finding import File, Files
from dkselect.sources.tables import records
from dkselect.sources.tables.cells import CellCounts, convert, would_merge
from dkselect.sources.tables.dialect import UNDECODED, sniff
from dkselect.sources.tables.spool import Spool, Spooled
from dkselect.sources.tables.table import Column, Cut, Piece, Table, unique_names
from dkselect.storage.retry import retrying


@dataclass(frozen=True)
class _Chunk:
    """extents: (n_columns, 3, 2), offset and size in the spool of a column's values, cell ends and text."""

    place: str
    first: int
    n_rows: int
    extents: np.ndarray[Any, Any]


_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|summe|gesamt):?")


class _DecimalCommas(Exception):
    """The file turns out to have them, and must be parsed again."""


class CsvTable(Table):
    def __init__(self, files: Files, options: Options, context: Context) -> None:
        self._remote = context.remote
        self.name, self.locations = files.name, files.locations
        self._options, self._decimal = options, "." if options.decimal is None else options.decimal
        self._sep = "\t" if options.sep in ("\\t", "tab") else options.sep
        if self._decimal not in (".", ","):
            raise OptionError(f'decimal must be "." or ",", not {options.decimal!r}.')
        if self._sep is not None and (len(self._sep) != 1 or not self._sep.isascii() or self._sep in '"\r\n'):
            raise OptionError(f'sep must be one character, such as ";" or "\\t", not {options.sep!r}.')
        self._fields: dict[str, pa.Field] = {}
        try:
            retrying(self._parse_all, files.members)
        except _DecimalCommas:
            self._decimal = ","
            retrying(self._parse_all, files.members)

    def _parse_all(self, files: list[File]) -> None:
        self._spool = Spool()
        self._chunks: list[_Chunk] = []
        self._counts: dict[str, CellCounts] = {}
        self._unnamed: set[str] = set()
        self._doubts_points = "none"
        notes = [note for file in files for note in self._parse(file, files[0])]
        self.notes = tuple(
            notes if len(notes) < 5 else [*notes[:3], f"Also {len(notes) - 3:,} such remarks."]
        )
        # A separator at the end of each line makes no column.
        self.names = [
            name
            for name, counts in self._counts.items()
            if name not in self._unnamed or counts.numbers + counts.booleans + counts.others
        ]

    def _parse(self, file: File, first_file: File) -> tuple[str, ...]:
        skip_rows, n_rows = self._options.skip_rows, 0
        n_hollow = first_hollow = 0
        with records.open_text(file, self._options.encoding) as text:
            head = records.read_head(text, skip_rows or 0, file.name)
            dialect = sniff(head, file.name, self._sep, self._decimal, skip_rows)
            names = unique_names(name or f"Unnamed: {j}" for j, name in enumerate(dialect.names))
            if not self._counts:
                self._counts = {name: CellCounts(name, self._decimal) for name in names}
                self._unnamed = {name for name, given in zip(names, dialect.names, strict=True) if not given}
                self._positions = {name: j for j, name in enumerate(names)}
            if differing := sorted(self._counts.keys() ^ names):
                raise DataError(
                    f"The files' columns differ: only one of {first_file.name} and {file.name} has "
                    f"{listed(differing)}. Make them alike, or choose files with a glob."
                )
            for chunk in records.read_chunks(head, text, dialect, file.name):
                n_hollow, first_hollow = (
                    n_hollow + len(chunk.hollow),
                    first_hollow or min(chunk.hollow, default=0),
                )
                if chunk.lines:
                    self._store(dict(zip(names, chunk.cells, strict=True)), chunk.lines, file.name, n_rows)
                    n_rows += len(chunk.lines)
                    self._judge_marks(dialect.sep)
        if n_rows > 2:
            self._refuse_totals([chunk for chunk in self._chunks if chunk.place == file.name])
        if not n_hollow:
            return dialect.notes
        where = f"{n_hollow:,} in {file.name}, from line {first_hollow:,}"
        return *dialect.notes, f"Lines of bare separators count as blank and get no label ({where})."

    def _refuse_totals(self, chunks: list[_Chunk]) -> None:
        """A file's last row that sums the others: in one column if it says so, in two if it has a blank."""
        last = [self._cells(chunks[-1], name)[-1].as_py().strip() for name in self._counts]
        needed = 1 if any(map(_TOTAL.fullmatch, last)) else 2 if "" in last else 0
        for position in range(len(last)) if needed else ():
            parts = [np.frombuffer(self._spool.get(*chunk.extents[position, 0])) for chunk in chunks]
            values = np.concatenate(parts) if len(parts[-1]) else np.zeros(1)
            summed = (
                values[-1]
                and np.count_nonzero(values) > 2
                and np.isclose(np.nansum(values[:-1]), values[-1], 1e-4, 0)
            )
            if summed and not (needed := needed - 1):
                raise DataError(
                    f"The last row of {chunks[-1].place} holds totals, as in "
                    f'"{list(self._counts)[position]}". '
                    "Remove that line."
                )

    def _judge_marks(self, sep: str) -> None:
        """Unless the user named the decimal mark, go by the cells that can be read in only one way."""
        if self._options.decimal is None and self._decimal == ".":
            points = any(counts.points for counts in self._counts.values())
            if sep != "," and not points and any(counts.has_commas for counts in self._counts.values()):
                raise _DecimalCommas
            self._doubts_points = "all" if sep == ";" and not points else "mixed"

    def _store(self, cells: dict[str, pa.Array], lines: Sequence[int], place: str, first: int) -> None:
        """Keeps the text too: a later chunk may show a column to be text, and any column may be carried."""
        extents = []
        for name, counts in self._counts.items():
            values = counts.add(cells[name], place, lines)
            buffers = [None if values is None else values.data, *cells[name].buffers()[1:]]
            extents.append([self._spool.put(b"" if buffer is None else buffer) for buffer in buffers])
        self._chunks.append(_Chunk(place, first, len(lines), np.array(extents)))

    def count(self) -> int:
        return sum(chunk.n_rows for chunk in self._chunks)

    def check_names(self, names: Iterable[str]) -> None:
        for name in names:
            if UNDECODED in name:
                self._ask_encoding(f"the name of column {self._positions[name] + 1}")

    def _ask_encoding(self, where: str) -> NoReturn:
        raise DataError(
            f"{self.name} is not UTF-8 in {where}, which would reach an output. {records.ASK_ENCODING}"
        )

    def column(self, name: str) -> Column:
        return self._counts[name].column(self._doubts_points)

    def field(self, name: str) -> pa.Field:
        if name not in self._fields:
            self.check_names([name])
            field = self._counts[name].field()
            texts = (self._cells(chunk, name) for chunk in self._chunks)
            if field.type == pa.float64() and would_merge(texts, self._decimal):
                field = field.with_type(pa.string())
            elif field.type == pa.string() and any(
                pc.match_substring(cells, UNDECODED).true_count for cells in texts
            ):
                self._ask_encoding(f'column "{name}"')
            self._fields[name] = field
        return self._fields[name]

    def scan(self, names: Sequence[str]) -> Iterator[Piece]:
        return (self._piece(chunk, names, {}) for chunk in self._chunks)

    def cut(self, values: Sequence[str], carried: Sequence[str], row_bytes: int) -> Cut:
        if not self._chunks:
            return Cut.of([Piece(self.name, 0, 0, dict.fromkeys(values, np.empty(0)), {})], [0], ship=False)
        types, used = (
            {name: self.field(name).type for name in carried},
            [self._positions[name] for name in (*values, *carried)],
        )
        handles = [
            Spooled(
                partial(self._piece, chunk, values, types), int(chunk.extents[used, :, 1].max(axis=1).sum())
            )
            for chunk in self._chunks
        ]
        return Cut.of(handles, (chunk.n_rows for chunk in self._chunks), ship=self._remote)

    def _piece(self, chunk: _Chunk, values: Sequence[str], carried: Mapping[str, pa.DataType]) -> Piece:
        def typed(name: str, kind: pa.DataType) -> pa.Array:
            return convert(self._cells(chunk, name), kind, self._decimal)

        def read(name: str) -> Any:
            if self._counts[name].stray:
                return typed(name, pa.string())
            data = self._spool.get(*chunk.extents[self._positions[name], 0])
            return np.frombuffer(data) if data else np.full(chunk.n_rows, np.nan)

        columns = (
            {name: read(name) for name in values},
            {name: typed(name, kind) for name, kind in carried.items()},
        )
        return Piece(chunk.place, chunk.first, chunk.n_rows, *columns)

    def _cells(self, chunk: _Chunk, name: str) -> pa.Array:
        buffers = (
            pa.py_buffer(self._spool.get(*extent)) for extent in chunk.extents[self._positions[name], 1:]
        )
        return pa.Array.from_buffers(pa.string(), chunk.n_rows, [None, *buffers])

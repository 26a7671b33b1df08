"""CSV files as one table: parsed once, into a temporary file from which any column can be read back."""

import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from dkselect.core.options import Options
from dkselect.core.text import listed
from dkselect.errors import DataError, OptionError, StorageError
from dkselect.sources.base import Context
from dkselect.sources.tables import records
from dkselect.sources.tables.cells import CellCounts, convert
from dkselect.sources.tables.dialect import sniff
from dkselect.sources.tables.files import File, Files
from dkselect.sources.tables.table import Column, Cut, Handle, Piece, Table, unique_names
from dkselect.storage.retry import retrying

_MEMORY_BYTES = 2**24


class _Spool:
    """Bytes in memory while they are few, then in a nameless file, which not even a kill leaves behind."""

    def __init__(self) -> None:
        self._file, self._lock = tempfile.SpooledTemporaryFile(_MEMORY_BYTES), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def put(self, data: Any) -> tuple[int, int]:
        try:
            return self._file.tell(), self._file.write(data)
        except OSError as error:
            raise StorageError(
                f"The parsed CSV can't be kept in {tempfile.gettempdir()} ({error.strerror}). "
                "Set TMPDIR to a folder with room for twice the uncompressed file."
            ) from None

    def get(self, offset: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)


@dataclass(frozen=True)
class _Chunk:
    """extents: (n_columns, 3, 2), offset and size in the spool of a column's values, cell ends and text."""

    place: str
    first: int
    n_rows: int
    extents: np.ndarray[Any, Any]


@dataclass(frozen=True, eq=False)
class _Stored(Handle):
    """Some columns of a chunk. Workers can't see the spool, so it is pickled as the data itself."""

    spool: _Spool
    chunk: _Chunk
    values: dict[str, int]
    carried: dict[str, tuple[int, pa.DataType]]
    decimal: str

    def load(self) -> list[Piece]:
        chunk, get = self.chunk, self.spool.get
        values, carried = {}, {}
        for name, j in self.values.items():
            data = get(*chunk.extents[j, 0])
            values[name] = np.frombuffer(data) if data else np.full(chunk.n_rows, np.nan)
        for name, (j, kind) in self.carried.items():
            buffers = [None, *(pa.py_buffer(get(*extent)) for extent in chunk.extents[j, 1:])]
            carried[name] = convert(
                pa.Array.from_buffers(pa.string(), chunk.n_rows, buffers), kind, self.decimal
            )
        return [Piece(chunk.place, chunk.first, chunk.n_rows, values, carried)]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.load()[0].__reduce__()

    def __sizeof__(self) -> int:
        texts = sum(int(self.chunk.extents[j, 1:, 1].sum()) for j, _ in self.carried.values())
        return 8 * self.chunk.n_rows * len(self.values) + texts


class CsvTable(Table):
    def __init__(self, files: Files, options: Options, context: Context) -> None:
        self._remote = context.remote
        self.name, self.locations = str(files.root), files.locations
        self._options, self._decimal = options, "." if options.decimal is None else options.decimal
        self._sep = "\t" if options.sep in ("\\t", "tab") else options.sep
        if self._decimal not in (".", ","):
            raise OptionError(f'decimal must be "." or ",", not {options.decimal!r}.')
        if self._sep is not None and (len(self._sep) != 1 or not self._sep.isascii() or self._sep in '"\r\n'):
            raise OptionError(f'sep must be one character, such as ";" or "\\t", not {options.sep!r}.')
        retrying(self._parse_all, files.members)

    def _parse_all(self, files: list[File]) -> None:
        self._spool = _Spool()
        self._chunks: list[_Chunk] = []
        self._counts: dict[str, CellCounts] = {}
        self._unnamed: set[str] = set()
        notes = [note for file in files for note in self._parse(file, files[0])]
        self.notes = tuple(
            notes if len(notes) < 5 else [*notes[:3], f"Also {len(notes) - 3:,} such remarks."]
        )
        self._positions = {name: j for j, name in enumerate(self._counts)}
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
            head = records.read_head(text, skip_rows or 0)
            dialect = sniff(head, file.name, self._sep, self._decimal, skip_rows)
            names = unique_names(name or f"Unnamed: {j}" for j, name in enumerate(dialect.names))
            if not self._counts:
                self._counts = {name: CellCounts(name, self._decimal) for name in names}
                self._unnamed = {name for name, given in zip(names, dialect.names, strict=True) if not given}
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
        if not n_hollow:
            return dialect.notes
        where = f"{n_hollow:,} in {file.name}, from line {first_hollow:,}"
        return *dialect.notes, f"Lines of bare separators count as blank and get no label ({where})."

    def _store(self, cells: dict[str, pa.Array], lines: Sequence[int], place: str, first: int) -> None:
        """Keeps the text too: a later chunk may show a column to be text, and any column may be carried."""
        extents = []
        for name, counts in self._counts.items():
            values = counts.add(cells[name], place, lines)
            buffers = [None if values is None else values.data, *cells[name].buffers()[1:]]
            extents.append([self._spool.put(b"" if buffer is None else buffer) for buffer in buffers])
        self._chunks.append(_Chunk(place, first, len(lines), np.array(extents)))

    def column(self, name: str) -> Column:
        return self._counts[name].column()

    def field(self, name: str) -> pa.Field:
        return self._counts[name].field()

    def scan(self, names: Sequence[str]) -> Iterator[Piece]:
        for stored in self._stored(names, ()):
            yield from stored.load()

    def cut(self, values: Sequence[str], carried: Sequence[str], row_bytes: int) -> Cut:
        if not self._chunks:
            return Cut.of([Piece(self.name, 0, 0, dict.fromkeys(values, np.empty(0)), {})], [0], ship=False)
        return Cut.of(
            self._stored(values, carried), (chunk.n_rows for chunk in self._chunks), ship=self._remote
        )

    def _stored(self, values: Sequence[str], carried: Sequence[str]) -> list[_Stored]:
        numeric = {name: self._positions[name] for name in values}
        typed = {name: (self._positions[name], self.field(name).type) for name in carried}
        return [_Stored(self._spool, chunk, numeric, typed, self._decimal) for chunk in self._chunks]

"""A CSV file as chunks of text cells. Every line becomes a row, is blank, or stops the run."""

import codecs
import csv
import io
import json
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from itertools import chain, takewhile
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv

from dkselect.core.text import quoted
from dkselect.errors import DataError, DkselectError, OptionError
from dkselect.sources.base import check_limits
from dkselect.sources.finding import File
from dkselect.sources.formats import COMPRESSIONS
from dkselect.sources.tables.dialect import UNDECODED, Dialect
from dkselect.storage.location import redact
from dkselect.storage.retry import is_transient

_HEAD_LINES, _HEAD_CHARS = 400, 2**20
# The most features, at 32 characters each, with as much again to spare.
_LONGEST_LINE = 2**23
ASK_ENCODING = "Pass its encoding, such as --encoding cp1252 for a file from Excel on Windows."
codecs.register_error("dkselect", lambda error: (UNDECODED, error.end))  # type: ignore[attr-defined]


class Chunk(NamedTuple):
    """cells: an array of strings per field.

    lines, hollow: the line numbers of the rows, and of the lines of bare separators among them.
    """

    cells: list[pa.Array]
    lines: Sequence[int]
    hollow: Sequence[int] = ()


@contextmanager
def open_text(file: File, encoding: str | None) -> Generator[IO[str], None, None]:
    """Decompressed and decoded, with every kind of line end as "\\n"."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_LINE))
    try:
        with ExitStack() as stack:
            raw = io.BufferedReader(
                stack.enter_context(_decompressed(stack.enter_context(file.open()), file))
            )
            # Code pages differ only in text, which is not clustered, so its bytes can be left undecoded.
            found = encoding or json.detect_encoding(raw.peek(4)[:4])
            try:
                text = io.TextIOWrapper(raw, found, "strict" if encoding else "dkselect")
            except LookupError:
                raise OptionError(
                    f'encoding must be a name such as "cp1252" or "utf-16", not {encoding!r}.'
                ) from None
            yield text
    except UnicodeError:
        raise DataError(f"{file.name} is not {encoding} text. {ASK_ENCODING}") from None
    except Exception as error:
        damaged = type(error).__module__ in ("zlib", "_lzma", "zipfile", "_csv") or isinstance(
            error, OSError | EOFError
        )
        if not damaged or is_transient(error) or isinstance(error, DkselectError):
            raise
        raise DataError(f"{file.name} can't be read ({redact(str(error))}). Check the file.") from None


def _decompressed(raw: IO[bytes], file: File) -> Any:
    codec = file.place.suffix
    if codec not in COMPRESSIONS:
        return raw
    if codec in (".zst", ".lz4"):
        return pa.CompressedInputStream(raw, "zstd" if codec == ".zst" else "lz4")
    if codec != ".zip":
        return import_module({".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}[codec]).open(raw)
    from zipfile import ZipFile

    archive = ZipFile(raw)
    members = [
        name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")
    ]
    if len(members) != 1:
        raise DataError(f"{file.name} holds {len(members)} files, not one. Unpack it first.")
    return archive.open(members[0])


def _read_line(text: IO[str], place: str) -> str:
    if len(line := text.readline(_LONGEST_LINE + 1)) > _LONGEST_LINE:
        raise DataError(
            f"{place} has a line of over {_LONGEST_LINE:,} characters, which is the limit. Check its line "
            "ends."
        )
    return line


def read_head(text: IO[str], skip_rows: int, place: str) -> list[str]:
    """Enough lines to judge the layout by. Those to be skipped are left empty."""
    lines = ["\n" for _ in takewhile(bool, (_read_line(text, place) for _ in range(skip_rows)))]
    size = 0
    while len(lines) < skip_rows + _HEAD_LINES and (line := _read_line(text, place)):
        if "\0" in line:
            raise DataError(
                f"{place} is not text, nor in any other format that dkselect reads. Check the file."
            )
        lines.append(line)
        check_limits(place, n_features=max(map(line.count, ",;\t|")) // 2)
        if (size := size + len(line)) >= _HEAD_CHARS and len(lines) >= skip_rows + (
            10 if size < _LONGEST_LINE else 2
        ):
            break
    return [lines[0].removeprefix("\ufeff"), *lines[1:]] if lines else []


def read_chunks(head: list[str], text: IO[str], dialect: Dialect, place: str) -> Iterator[Chunk]:
    size = _chunk_chars(len(dialect.names))
    pending, line = "".join(head[dialect.skip :]), dialect.skip
    while block := pending + text.read(size) + _read_line(text, place):
        n_lines = block.count("\n") + (not block.endswith("\n"))
        if cells := _split_plain(block, n_lines, dialect):
            yield Chunk(cells, range(line + 1, line + n_lines + 1))
        else:
            chunk, n_lines = _split_any(block, n_lines, text, dialect, line, place)
            yield chunk
        pending, line = "", line + n_lines


def _chunk_chars(width: int) -> int:
    """Wide files get longer chunks, since each column of a chunk has a fixed cost."""
    return min(2**24, max(2**22, 2**14 * width))


def _split_plain(block: str, n_lines: int, dialect: Dialect) -> list[pa.Array] | None:
    """The fast way, for a block in which each line is one full row."""
    last_line = block[block.rfind("\n", 0, -1) + 1 :]
    spaced = dialect.sep != " " and ' "' in block if '"' in block else dialect.sep == " " and "  " in block
    if spaced or last_line.count('"') % 2:
        return None
    try:
        cells = _parse(block, dialect.sep, len(dialect.names))
    except pa.ArrowInvalid:
        return None
    if len(cells[0]) != n_lines:
        return None
    blank = None
    for column in cells:
        here = pc.match_substring_regex(column, r"^\s*$")
        blank = here if blank is None else pc.and_(blank, here)
        if not blank.true_count:
            return cells
    return None


def _split_any(
    block: str, n_lines: int, text: IO[str], dialect: Dialect, before: int, place: str
) -> tuple[Chunk, int]:
    """Row by row, reading on in `text` if the last one does. Also returns the lines consumed."""
    raw: list[str] = []

    def feed() -> Iterator[str]:
        for line in chain(io.StringIO(block), iter(partial(_read_line, text, place), "")):
            raw.append(line)
            yield line

    width = len(dialect.names)
    least = max((j + 1 for j, name in enumerate(dialect.names) if name), default=width)
    reader = csv.reader(feed(), delimiter=dialect.sep, skipinitialspace=True)
    clean = io.StringIO()
    writer = csv.writer(clean, quoting=csv.QUOTE_ALL)
    lines, hollow = [], []
    while reader.line_num < n_lines:
        line = before + reader.line_num + 1
        raw.clear()
        try:
            cells = next(reader)
            if len(raw) > 1:  # a quote left open would swallow the rows below it
                next(csv.reader(raw, delimiter=dialect.sep, skipinitialspace=True, strict=True))
        except csv.Error:
            raise DataError(
                f"{place}, line {line:,}: a quote is opened and not closed. Close or remove it."
            ) from None
        if not any(map(str.strip, cells)):
            hollow += [line] if raw[0].strip() else []
        elif len(cells) < least or any(map(str.strip, cells[width:])):
            raise DataError(
                f"{place}, line {line:,} should have {width:,} fields but has {len(cells):,}: "
                f"{quoted(raw[0])}. Fix or remove the line, or pass --sep or --skip-rows."
            )
        else:
            writer.writerow(cells[:width] + [""] * (width - len(cells)))
            lines.append(line)
    return Chunk(_parse(clean.getvalue(), ",", width) if lines else [], lines, hollow), reader.line_num


def _parse(block: str, sep: str, width: int) -> list[pa.Array]:
    data, names = block.encode(), [str(j) for j in range(width)]
    table = pacsv.read_csv(
        pa.BufferReader(data),
        pacsv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        pacsv.ParseOptions(delimiter=sep, newlines_in_values=True),
        pacsv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    return [
        column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns
    ]

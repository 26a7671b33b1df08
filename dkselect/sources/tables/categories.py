"""Columns of a few levels: which they are, and their levels."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dkselect.core.text import is_secret
from dkselect.errors import DataError
from dkselect.sources.base import Context
from dkselect.sources.tables.columns import examined
from dkselect.sources.tables.levels import as_text, encoded, spelling
from dkselect.sources.tables.table import NUMBERS, TEXT, Piece, Table

# Each level is a feature, so the limit for a column that is named; and for one that "auto" takes in.
MOST_LEVELS, FEW_LEVELS = 256, 20
# Cells are free text from these mean numbers of words on: if they seldom repeat, and even if they do.
_PHRASE, _SENTENCE = 1.5, 5


@dataclass(frozen=True)
class _Levels:
    """Of each column, all; or if they are too many, enough to show that."""

    found: dict[str, set[str]]

    def __add__(self, other: "_Levels") -> "_Levels":
        pairs = ((name, own, other.found[name]) for name, own in self.found.items())
        return _Levels({name: own if len(own) > MOST_LEVELS else own | more for name, own, more in pairs})


def is_category(table: Table, name: str) -> bool:
    column = examined(table, name)
    return not column.problem and (column.kind == TEXT or column.aside == "categories")


def likely(table: Table, taken: Collection[str]) -> list[str]:
    """The columns whose first rows repeat a few levels."""
    names = [name for name in table.names if name not in taken and not is_secret(name)]
    names = [n for n in names if table.column(n).aside in (None, "categories") and is_category(table, n)]
    if not names or (head := next(table.scan(names), None)) is None:
        return []
    return [name for name in names if len(_distinct([head], name)) <= min(FEW_LEVELS, head.n_rows / 2)]


def find_levels(
    table: Table, names: Sequence[str], optional: Collection[str], context: Context
) -> dict[str, tuple[str, ...]]:
    """Reads only these columns. An `optional` one is left out unless it has a few levels."""
    if not names:
        return {}
    parts = table.parts(names, (), 8 * len(names)).then(partial(_levels, names))
    levels = {}
    for name, spelt in context.reduce("Finding levels", parts).found.items():
        found = {spelling(level): level for level in sorted(spelt, reverse=True)}.values()
        if name in optional and not (1 < len(found) <= FEW_LEVELS and len(spelt) <= MOST_LEVELS):
            continue
        if not 0 < len(spelt) <= MOST_LEVELS:
            raise DataError(
                f'{table.name}, column "{name}" has {f"more than {MOST_LEVELS}" if found else "no"} levels, '
                "so it can't be a category. Merge its rare levels, or leave it out and pass it to --describe."
            )
        table.field(name)  # Refuses text that was not decoded.
        levels[name] = tuple(sorted(found))
    return levels


def kind_of(table: Table, name: str) -> str:
    """How a column is described: as "numbers", as "levels", or as free "text"."""
    column = examined(table, name)
    if column.problem:
        raise DataError(column.problem)
    if column.kind not in (NUMBERS, TEXT):
        raise DataError(f'{table.name}, column "{name}" holds {column.kind}. Describe numbers or text.')
    if column.kind == NUMBERS:
        return "levels" if column.aside == "categories" or column.dtype == bool else "numbers"
    table.field(name)  # Refuses text that was not decoded.
    heads = (as_text(piece.values[name]).drop_null()[:4096].to_pylist() for piece in table.scan([name]))
    cells = next(filter(None, heads), [""])
    distinct = set(cells)
    n_words = np.mean([len(cell.split()) for cell in distinct])
    varied = len(distinct) > min(MOST_LEVELS, max(FEW_LEVELS, len(cells) / 4))
    return "text" if n_words >= (_PHRASE if varied else _SENTENCE) else "levels"


def _distinct(pieces: Iterable[Piece], name: str) -> set[str]:
    coded = (encoded(piece.values[name]) for piece in pieces if piece.n_rows)
    used = (cells.take(np.flatnonzero(np.bincount(codes + 1)[1:])) for cells, codes in coded)
    arrays = (as_text(cells).unique().drop_null() for cells in used)
    return {level for array in arrays for level in array[: MOST_LEVELS + 1].to_pylist()}


def _levels(names: Sequence[str], pieces: list[Piece]) -> _Levels:
    return _Levels({name: _distinct(pieces, name) for name in names})

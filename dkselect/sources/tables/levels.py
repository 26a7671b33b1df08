"""A column's cells as text, and as one flag for each of its levels."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dkselect.sources.tables.numbers import plain_array


def flags(array: Any, levels: Sequence[str]) -> NDArray[np.float32]:
    """(n, n_levels): all 0 for another level, and all NaN for a null."""
    cells, codes = encoded(array)
    places = {spelling(level): place for place, level in enumerate(levels)}
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        # A CSV file that has only the code 01 is read as numbers.
        places = {_as_number(level): place for level, place in places.items()} | places
    values = [*as_text(cells).to_pylist(), None]
    choices = np.vstack([np.eye(len(levels) + 1, len(levels)), np.full(len(levels), np.nan)])
    chosen = [-1 if value is None else places.get(spelling(value), len(levels)) for value in values]
    return choices.astype(np.float32)[np.array(chosen, np.intp)].take(codes, axis=0)


def encoded(array: Any) -> tuple[pa.Array, NDArray[np.int32]]:
    """Cells, not all of which need occur; and each row's place among them, or -1 for a null."""
    if isinstance(array, pa.ChunkedArray) and pa.types.is_dictionary(array.type):
        array = array.combine_chunks()
    if not (isinstance(array, pa.DictionaryArray) and len(array.dictionary) <= len(array)):
        array = _arrow(array).dictionary_encode(null_encoding="encode")
    return array.dictionary, np.asarray(array.indices.cast(pa.int32()).fill_null(-1))


def spelling(level: str) -> str:
    """What is the same in "Yes", "yes" and "YES.". A single letter keeps its case, as it may be a code."""
    level = unicodedata.normalize("NFKC", level)
    return level.casefold().removesuffix(".") if sum(map(str.isalpha, level)) > 1 else level


def as_text(array: Any) -> pa.Array:
    """With nulls for blanks and NaN. Whole numbers look alike whatever their type."""
    import pyarrow.compute as pc

    array = _arrow(array)
    blanks = ["", "nan"] if pa.types.is_floating(array.type) else [""]
    text = pc.utf8_trim_whitespace(array.cast(pa.large_string()))
    return pc.if_else(pc.is_in(text, pa.array(blanks, text.type)), pa.scalar(None, text.type), text)


def joined(arrays: Sequence[Any]) -> pa.Array:
    """The pieces of a column as one array. Files may hold it in types of different widths."""
    tables = [pa.table([_arrow(array)], [""]) for array in arrays] or [pa.table([pa.nulls(0)], [""])]
    return plain_array(pa.concat_tables(tables, promote_options="permissive")[0])


def _arrow(array: Any) -> pa.Array:
    return pa.array(array) if isinstance(array, np.ndarray) else plain_array(array)


def _as_number(level: str) -> str:
    try:
        return f"{float(level):.15g}"
    except ValueError:
        return level

"""Columns of vectors: as lists, as Spark's structs, or as text such as "[0.1, 0.2]"."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dkselect.errors import DataError
from dkselect.sources.tables.dialect import MISSING
from dkselect.sources.tables.numbers import numbers, plain_array
from dkselect.sources.tables.table import TEXT, Piece, describe, is_list

_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_TEXT = re.compile(
    rf"\s*(?:array\(|tensor\()?[\[({{]\s*{_NUMBER}(?:(?:\s*[,;]\s*|\s+)(?:{_NUMBER}|nan|\.\.\.))+,?\s*[\])}}].*",
    re.DOTALL,
)
# Without brackets, only a long run of fractions is a vector.
_BARE = re.compile(rf"\s*{_NUMBER}(?:(?:\s*[,;|]\s*|\s+){_NUMBER}){{7,}}\s*")


def text_dtype(cells: Sequence[str | None]) -> np.dtype[Any] | None:
    """The type of the numbers, if most of `cells` spell vectors."""
    given = [cell for cell in cells if cell]
    spelled = [cell for cell in given if _TEXT.fullmatch(cell) or ("." in cell and _BARE.fullmatch(cell))]
    if 2 * len(spelled) <= len(given):
        return None
    return np.dtype(np.float64 if any(re.search(r"[.eE]", cell) for cell in spelled) else np.int64)


def lengths(piece: Piece, name: str) -> NDArray[Any]:
    """(n,) of each vector, NaN for a null."""
    return _flat(piece, name)[0]


def vectors(piece: Piece, name: str, width: int) -> NDArray[Any]:
    """(n, width), with NaN for a null."""
    found, values = _flat(piece, name)
    present = ~np.isnan(found)
    if (wrong := np.flatnonzero(present & (found != width))).size:
        raise DataError(
            f'{piece.place}, column "{name}", row {piece.first + wrong[0]:,} (counting from 0): '
            f"a vector of length {int(found[wrong[0]]):,}, not {width:,}. Make them all one length."
        )
    if present.all():
        return values().reshape(-1, width)
    padded = np.full((len(found), width), np.nan, np.result_type(given := values(), np.float32))
    padded[present] = given.reshape(-1, width)
    return padded


def _flat(piece: Piece, name: str) -> tuple[NDArray[Any], Callable[[], NDArray[Any]]]:
    """Each vector's length; and their values end to end, to be asked for once the lengths are known good."""
    import pyarrow.compute as pc

    array = plain_array(piece.values[name])
    if pa.types.is_struct(array.type):
        return _from_spark(array)
    if describe(name, array.type).kind == TEXT:
        array = _from_text(array, f'{piece.place}, column "{name}"')
    if not is_list(array.type):
        return np.full(len(array), np.nan), lambda: np.empty(0, np.float32)
    return numbers(pc.list_value_length(array)), lambda: numbers(array.flatten())


def _from_text(cells: pa.Array, place: str) -> pa.Array:
    import pyarrow.compute as pc

    inner = pc.replace_substring_regex(cells, r"(?s)^[^\[({]*[\[({]+|[\])}].*$", "")
    for mark in ",;|":
        inner = pc.replace_substring(inner, mark, " ")
    inner = pc.ascii_trim_whitespace(inner)
    absent = pc.match_substring_regex(inner, f"^{MISSING}$")
    words = pc.ascii_split_whitespace(pc.if_else(absent, pa.nulls(len(inner), inner.type), inner))
    try:
        return words.cast(pa.list_(pa.float64()))
    except pa.ArrowInvalid as error:
        cut = pc.match_substring(cells, "...").true_count
        problem = (
            'were cut short with "..." when they were saved' if cut else f"hold more than numbers ({error})"
        )
        raise DataError(f"{place}: its vectors {problem}. Save them again, best as Parquet.") from None


def _from_spark(array: pa.StructArray) -> tuple[NDArray[Any], Callable[[], NDArray[Any]]]:
    """Of type 1 a vector is its `values`. Of type 0 it is sparse: `size` zeros, but at `indices`."""
    import pyarrow.compute as pc

    parts = dict(zip((field.name for field in array.type), array.flatten(), strict=True))
    sparse, given = numbers(parts["type"]) == 0, numbers(pc.list_value_length(parts["values"]))
    sizes = np.where(sparse, numbers(parts["size"]), given)

    def values() -> NDArray[Any]:
        stored = numbers(parts["values"].flatten())
        counts, spans = (np.nan_to_num(each).astype(np.int64) for each in (given, sizes))
        if not sparse.any():
            return stored
        places = np.arange(len(stored)) - np.repeat(np.cumsum(counts) - counts, counts)
        places[np.repeat(sparse, counts)] = numbers(parts["indices"].flatten())
        dense = np.zeros(spans.sum())
        dense[places + np.repeat(np.cumsum(spans) - spans, counts)] = stored
        return dense

    return sizes, values

"""From columns to a matrix of rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dkselect.errors import DataError
from dkselect.sources.tables.table import Piece, is_list, numpy_dtype
from dkselect.sources.transposing import by_feature

# Columns are transposed a tile at a time, which stays in the cache.
TILE_BYTES = 2 * 2**20


@dataclass(frozen=True)
class Features:
    """The columns that make a row. A width of None is a plain number; any other, a vector."""

    names: tuple[str, ...]
    widths: tuple[int | None, ...]
    dtype: np.dtype[Any]

    @property
    def count(self) -> int:
        return sum(width or 1 for width in self.widths)

    @property
    def row_bytes(self) -> int:
        return self.count * self.dtype.itemsize

    def feature_names(self) -> tuple[str, ...]:
        return tuple(
            name if width is None else f"{name}[{i}]"
            for name, width in zip(self.names, self.widths, strict=True)
            for i in range(width or 1)
        )

    def rows(self, pieces: Sequence[Piece]) -> NDArray[Any]:
        """(n, count), C-contiguous, with NaN for nulls."""
        pieces = [piece for piece in pieces if piece.n_rows]
        if len(pieces) == len(self.names) == 1:
            return np.ascontiguousarray(self._columns(pieces[0])[0].reshape(-1, self.count), self.dtype)
        rows = np.empty((sum(piece.n_rows for piece in pieces), self.count), self.dtype)
        start = 0
        for piece in pieces:
            out, columns = rows[start : start + piece.n_rows], self._columns(piece)
            if any(self.widths):
                np.concatenate([column.reshape(len(out), -1) for column in columns], axis=1, out=out)
            else:
                _transpose(columns, out)
            start += piece.n_rows
        return rows

    def _columns(self, piece: Piece) -> list[NDArray[Any]]:
        return [
            numbers(piece.values[name]) if width is None else _vectors(piece, name, width)
            for name, width in zip(self.names, self.widths, strict=True)
        ]


def numbers(array: Any) -> NDArray[Any]:
    """(n,) with NaN for nulls; a view where it can be. Arrow's own `to_numpy` would import pandas."""
    if isinstance(array, np.ndarray):
        return array
    array = _plain(array)
    if array.null_count == len(array):
        return np.full(len(array), np.nan, np.float32)
    if pa.types.is_boolean(array.type):
        array = array.cast(pa.uint8())
    elif pa.types.is_decimal(array.type):
        array = array.cast(pa.float64())
    validity, data = array.buffers()
    span = slice(array.offset, array.offset + len(array))
    values = np.frombuffer(data, numpy_dtype(array.type), span.stop)[span]
    if not array.null_count:
        return values
    first = span.start // 8
    bits = np.unpackbits(np.frombuffer(validity, np.uint8)[first : span.stop // 8 + 1], bitorder="little")
    return np.where(bits[span.start % 8 :][: len(array)], values, np.float32(np.nan))


def lengths(array: Any) -> NDArray[Any]:
    """(n,) of each vector, NaN for a null."""
    array = _plain(array)
    if not is_list(array.type):
        return np.full(len(array), np.nan)
    import pyarrow.compute as pc

    return numbers(pc.list_value_length(array))


def _vectors(piece: Piece, name: str, width: int) -> NDArray[Any]:
    array = _plain(piece.values[name])
    found = lengths(array)
    present = ~np.isnan(found)
    if (wrong := np.flatnonzero(present & (found != width))).size:
        raise DataError(
            f'{piece.place}, column "{name}", row {piece.first + wrong[0]:,} (counting from 0): '
            f"a vector of length {int(found[wrong[0]]):,}, not {width:,}. Make them all one length."
        )
    values = numbers(array.flatten()) if present.any() else np.empty(0, np.float32)
    if present.all():
        return values.reshape(-1, width)
    padded = np.full((len(array), width), np.nan, np.result_type(values, np.float32))
    padded[present] = values.reshape(-1, width)
    return padded


def _plain(array: Any) -> Any:
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if isinstance(array, pa.DictionaryArray):
        return array.dictionary_decode()
    return array.storage if isinstance(array, pa.ExtensionArray) else array


def _transpose(columns: Sequence[NDArray[Any]], out: NDArray[Any]) -> None:
    step = max(2048, TILE_BYTES // out[0].nbytes)
    tiles = [(slice(start, start + step), slice(None)) for start in range(0, len(out), step)]
    for planes, (span, _) in zip(by_feature(out, tiles), tiles, strict=True):
        for plane, column in zip(planes, columns, strict=True):
            plane[:] = column[span]

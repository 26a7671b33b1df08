"""From columns to a matrix of rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkselect.sources.tables.levels import flags
from dkselect.sources.tables.numbers import numbers
from dkselect.sources.tables.table import Piece
from dkselect.sources.tables.vectors import vectors
from dkselect.sources.transposing import by_feature

# Columns are transposed a tile at a time, which stays in the cache.
TILE_BYTES = 2 * 2**20


@dataclass(frozen=True)
class Features:
    """The columns that make a row. A width of None is a plain number; any other, a vector or a category."""

    names: tuple[str, ...]
    widths: tuple[int | None, ...]
    dtype: np.dtype[Any]
    levels: Mapping[str, tuple[str, ...]]

    @property
    def count(self) -> int:
        return sum(width or 1 for width in self.widths)

    @property
    def row_bytes(self) -> int:
        return self.count * self.dtype.itemsize

    def feature_names(self) -> tuple[str, ...]:
        return tuple(
            f"{name}={self.levels[name][i]}"
            if name in self.levels
            else name
            if width is None
            else f"{name}[{i}]"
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
            flags(piece.values[name], self.levels[name])
            if name in self.levels
            else numbers(piece.values[name])
            if width is None
            else vectors(piece, name, width)
            for name, width in zip(self.names, self.widths, strict=True)
        ]


def _transpose(columns: Sequence[NDArray[Any]], out: NDArray[Any]) -> None:
    step = max(2048, TILE_BYTES // out[0].nbytes)
    tiles = [(slice(start, start + step), slice(None)) for start in range(0, len(out), step)]
    for planes, (span, _) in zip(by_feature(out, tiles), tiles, strict=True):
        for plane, column in zip(planes, columns, strict=True):
            plane[:] = column[span]

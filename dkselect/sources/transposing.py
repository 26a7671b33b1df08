"""From values that lie feature by feature to rows."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def by_feature(rows: NDArray[Any], tiles: Sequence[tuple[slice, slice]]) -> Iterator[NDArray[Any]]:
    """For each tile of `rows`, yield a (features, rows) array to fill, and then copy that into the tile.

    One transposing copy of a tile is twice as fast as writing each of its features into the rows.
    """
    n_rows, n_features = np.max([rows[tile].shape for tile in tiles], axis=0)
    # Features a power of two apart would compete for the same cache sets: up to five times slower.
    line = 64 // rows.itemsize
    scratch = np.empty((n_features, (-(-n_rows // line) | 1) * line), rows.dtype)
    for tile in tiles:
        part = rows[tile].T
        yield scratch[: part.shape[0], : part.shape[1]]
        rows[tile] = scratch[: part.shape[0], : part.shape[1]].T

"""A coarse grid of a map's cells, for a picture of its labels."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkselect.core.blocks import Block

_MOST_CELLS, _MOST_VALUES = 400 * 400, 2**22


@dataclass(frozen=True)
class Raster:
    """shape: of the last two dimensions of the rows. upward: y grows with its index. turned: x is first."""

    shape: tuple[int, int]
    n_features: int
    upward: bool
    turned: bool

    def numbers(self) -> NDArray[np.int64]:
        """The row of each pixel, in rising order."""
        most = min(_MOST_CELLS, _MOST_VALUES // self.n_features)
        step = math.ceil(max(math.sqrt(math.prod(self.shape) / most), max(self.shape) / most, 1))
        lines, columns = (np.arange(0, size, step) for size in self.shape)
        return np.add.outer(lines * self.shape[1], columns)

    def pick(self, block: Block) -> tuple[NDArray[Any], NDArray[Any]]:
        """The pixels in `block`, by their flat index; and their rows."""
        wanted, own = self.numbers().ravel(), block.numbers
        own = np.arange(own, own + len(block.rows)) if isinstance(own, int) else own
        pixels = np.arange(*wanted.searchsorted([own[0], own[-1] + 1])) if len(own) else own
        places = own.searchsorted(wanted[pixels])
        present = own[places] == wanted[pixels]
        return pixels[present], block.rows[places[present]]

    def image(self, pixels: NDArray[Any], labels: NDArray[np.int32]) -> NDArray[np.int32]:
        """North up, with -1 where there is no label."""
        image = np.full(self.numbers().shape, -1, np.int32)
        image.flat[pixels] = labels
        return np.ascontiguousarray((image.T if self.turned else image)[:: -1 if self.upward else 1])

"""Labels in the shape of their input: in memory, as a lazy Dask array, or written to a zarr group."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkselect.sources.arrays.grid import Grid, extent
from dkselect.sources.arrays.reader import Reader
from dkselect.sources.base import Labeller

NO_LABEL = -1


def label_box(reader: Reader, label: Labeller, index: int, *inputs: Any) -> NDArray[np.int32]:
    shape = extent(reader.grid.box(index))
    rows = reader(index, *inputs).rows
    return label(rows).labels.reshape(shape)


def joined(grid: Grid, boxes: list[NDArray[np.int32]]) -> NDArray[np.int32]:
    if len(boxes) == 1:
        return boxes[0]
    labels = np.empty(grid.shape, np.int32)
    for index, box in enumerate(boxes):
        labels[grid.box(index)] = box
    return labels


def write_box(reader: Reader, label: Labeller, arrays: Sequence[Any], index: int, *inputs: Any) -> Any:
    """Write one chunk of labels, and of distances if `arrays` has a second. Returns the tally."""
    box = reader.grid.box(index)
    labels, distances, tally = label(reader(index, *inputs).rows)
    values: list[NDArray[Any]] = [labels, distances]
    for array, flat in zip(arrays, values, strict=False):
        if len(flat):
            array[box] = flat.reshape(extent(box))
    return tally

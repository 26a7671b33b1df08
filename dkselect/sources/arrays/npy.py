"""A .npy file, read a box at a time."""

import math
from collections.abc import Iterable
from itertools import product

import numpy as np
from numpy.lib import format as npy

from dkselect.core.options import Options
from dkselect.errors import DataError
from dkselect.sources.arrays.bundle import Bundle, Variable
from dkselect.sources.arrays.grid import Box, extent
from dkselect.sources.arrays.stored import Piece, Stacked, Stored, Supply, check_dtype
from dkselect.sources.base import Context
from dkselect.sources.finding import File, Files
from dkselect.storage import files
from dkselect.storage.location import Location
from dkselect.storage.retry import retrying


def open_files(found: Files, options: Options, context: Context) -> Bundle:
    """Several are shards of one array, end to end."""
    first, *others = parts = files.each(lambda file: retrying(NpyFile, file.place), found.members)
    for part in others:
        if not part.shape or part.shape[1:] != first.shape[1:]:
            raise DataError(
                f"{part.location} has the shape {part.shape}, but {first.location} has {first.shape}. Shards "
                "must differ only in their first dimension; choose them with a glob."
            )
    bundle = Bundle(found.name, Variable(None, found.name, Stacked(parts) if others else first))
    bundle.locations = found.locations
    return bundle


class NpyFile(Stored):
    """Read by byte range: a memory map's pages would stay resident, and a URL can't be mapped."""

    def __init__(self, location: Location) -> None:
        self.location = location
        with File(location).open(cache_type="none") as file:
            try:
                version = npy.read_magic(file)
                read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
                self.shape, self.fortran, self.dtype = read_header(file)
            except ValueError as error:
                raise DataError(f"{location} is not a valid .npy file ({error}).") from None
            self.offset, size = file.tell(), file.seek(0, 2)
        check_dtype(self.dtype, str(location))
        if size < self.offset + math.prod(self.shape) * self.dtype.itemsize:
            raise self._cut_short()

    def pieces(self, box: Box, supply: Supply) -> Iterable[Piece]:
        shape, box = (self.shape[::-1], box[::-1]) if self.fortran else (self.shape, box)
        values = np.empty(extent(box), self.dtype)
        # From the last axis that the box doesn't span, its values are consecutive in the file.
        axis = max((axis for axis, length in enumerate(shape) if values.shape[axis] < length), default=0)
        spans = [range(span.start, span.stop) for span in box[:axis]] + [[span.start] for span in box[axis:]]
        runs = values.reshape(math.prod(values.shape[:axis]), -1).view(np.uint8)
        with self.location.fs.open(self.location.path, cache_type="none") as file:
            for first, run in zip(product(*spans), runs, strict=True):
                file.seek(self.offset + int(np.ravel_multi_index(first, shape)) * self.dtype.itemsize)
                if file.readinto(run) != len(run):
                    raise self._cut_short()
        return [(..., values.T if self.fortran else values)]

    def scratch_bytes(self, n_values: int) -> int:
        return super().scratch_bytes(n_values) * (1 if self.location.is_local else 2)

    def _cut_short(self) -> DataError:
        return DataError(f"{self.location} is too short for its shape {self.shape}. Copy or write it again.")

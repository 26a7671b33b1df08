"""Every kind of input, opened as numbered blocks of rows."""

import os
from functools import partial
from typing import Any

import numpy as np

from dkselect.options import Options
from dkselect.sources.base import Block, Context, Parts, Schema, Source, rows_per_block, working_dtype
from dkselect.storage import Location


def _read(array: Any, step: int, dtype: Any, index: int) -> Block:
    return Block(np.ascontiguousarray(array[index * step : (index + 1) * step], dtype), index * step)


def _label(read: Any, label: Any, index: int) -> Any:
    return label(read(index).rows).labels


class _Matrix(Source):
    def __init__(self, array: Any) -> None:
        self.name, self.array = "the array", array
        self.schema, self.n_rows = Schema(array.shape[1]), array.shape[0]
        self.dtype = working_dtype(array.dtype)
        self.in_memory = isinstance(array, np.ndarray)
        self.step = rows_per_block(self.n_rows, array.shape[1] * self.dtype.itemsize)
        self.task_bytes = 2 * self.step * array.shape[1] * self.dtype.itemsize

    def blocks(self) -> Parts[Block]:
        return Parts(max(1, -(-self.n_rows // self.step)), partial(_read, self.array, self.step, self.dtype))

    def predict(self, label: Any, collect: Any) -> Any:
        parts = self.blocks()
        return np.concatenate(collect(Parts(parts.count, partial(_label, parts.read, label))))

    def write_labels(self, *arguments: Any, **options: Any) -> Any:
        raise NotImplementedError


def open_source(data: Any, options: Options, context: Context, expected: Schema | None = None) -> Source:
    if isinstance(data, Source):
        return data
    if type(data) is not np.ndarray:
        try:
            from dkselect.sources import tables

            if tables.is_table(data, options):
                return tables.open_table(data, options, context, expected)
        except (ImportError, AttributeError):
            pass
    if isinstance(data, str | os.PathLike):
        import zarr

        source = _Matrix(zarr.open_array(data, mode="r"))
        source.name, source.locations = str(data), (Location.of(data),)
        return source
    return _Matrix(data if hasattr(data, "shape") else np.asarray(data))

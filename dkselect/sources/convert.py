"""Any source, written as a zarr matrix that later runs read at full speed.

The source is read once, in its own blocks, which needn't line up with the chunks written. A block writes
the chunks that it covers whole, and leaves its share of any other as a fragment, to be joined afterwards.
"""

import io
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkselect.core.blocks import Block, Parts
from dkselect.errors import DataError
from dkselect.sources.arrays.bundle import CONVERTED
from dkselect.sources.arrays.grid import Cuts, Grid
from dkselect.sources.arrays.writing import new_array, new_group, write_coords
from dkselect.sources.base import Run, Source, rows_per_block
from dkselect.storage import files
from dkselect.storage.location import Location
from dkselect.storage.retry import retrying

Columns = Mapping[str, NDArray[Any]]


def write_matrix(source: Source, folder: Location, run: Run) -> None:
    """Write into the empty `folder` a group of one matrix, whose coordinates are the ids and the weights."""
    id_dtypes, parts, weights = source.id_dtypes(), source.blocks_with_ids(), source.weights_name
    row_dim, coords = source.row_coords() or (_unused("row", id_dtypes), None)
    coords = None if coords is None else coords.drop_vars([weights], errors="ignore")
    weights = weights and _unused(weights.replace("/", "_"), id_dtypes)
    beside = {**id_dtypes, **({weights: np.dtype(float)} if weights else {})}
    for name in beside:
        if "/" in name or not name.strip(".") or name.startswith("__") or name == "zarr.json":
            raise DataError(
                f'A zarr array can\'t be named "{name}", as a column of {source.name} is. Rename it.'
            )
    taken = {row_dim, *beside, *(() if coords is None else coords.variables)}
    matrix, n_features = _unused("features", taken), source.schema.n_features

    rows = Cuts.every(rows_per_block(source.n_rows, n_features * source.dtype.itemsize), source.n_rows)
    with new_group(folder, {}) as group:
        carried = [] if coords is None else write_coords(coords, group, source.context.compute)
        arrays = {
            name: new_array(group, name, [row_dim], Grid((rows,)), dtype, None)
            for name, dtype in beside.items()
        }
        record = {
            "features": source.schema.features,
            "default_scale": source.default_scale,
            "ids": [*id_dtypes, *carried],
            "weights": weights,
            "units": source.schema.units,
            "is_map": source.is_map,
        }
        attrs = {
            CONVERTED: record,
            "coordinates": " ".join(name for name in [*beside, *carried] if " " not in name),
        }
        grid = Grid((rows, Cuts.every(n_features, n_features)))
        dims = [row_dim, _unused("feature", taken)]
        if (names := source.schema.feature_names) is not None:
            text = np.dtypes.StringDType()
            ticks = new_array(group, dims[1], dims[1:], Grid(grid.axes[1:]), text, None)
            retrying(ticks.__setitem__, ..., np.array(names, text))
        arrays[matrix] = new_array(group, matrix, dims, grid, source.dtype, np.nan, **attrs)

        writer = _Writer(arrays, rows, folder / _unused("fragments", arrays.keys() | taken), matrix, weights)
        fragments, scatter = defaultdict(list), partial(writer.scatter, parts.read)
        for chunk, block in run(Parts(parts.count, scatter, parts.graph, parts.inputs)):
            fragments[chunk].append(block)
        if fragments:
            run(Parts(len(fragments), partial(writer.join, list(fragments.items()))))
            files.remove_tree(writer.scratch)


@dataclass(frozen=True)
class _Writer:
    """arrays: all cut alike, by `rows`. matrix, weights: the names of two of them."""

    arrays: Mapping[str, Any]
    rows: Cuts
    scratch: Location
    matrix: str
    weights: str | None

    def scatter(
        self, read: Callable[..., tuple[Block, Columns]], index: int, *inputs: Any
    ) -> list[tuple[int, int]]:
        """Write one block; return (chunk, `index`) for each fragment left."""
        block, ids = read(index, *inputs)
        columns: dict[str, Any] = {
            self.matrix: block.rows,
            **ids,
            **({self.weights: block.weights} if self.weights else {}),
        }
        numbers = block.numbers
        numbers = numbers if isinstance(numbers, np.ndarray) else numbers + np.arange(len(block.rows))
        chunks = numbers // max(1, self.rows.longest())
        # Row numbers rise within a block, so those of a chunk are together.
        edges = [*np.flatnonzero(np.diff(chunks, prepend=-1)), len(chunks)]
        left = []
        for low, high in pairwise(edges):
            chunk = int(chunks[low])
            span, share = self.rows.span(chunk), [columns[name][low:high] for name in self.arrays]
            if high - low == span.stop - span.start:
                self._write(span, share)
            else:
                content = io.BytesIO()
                for values in (numbers[low:high] - span.start, *share):
                    np.save(content, _as_fixed_width(values), allow_pickle=False)
                files.write(self.scratch / f"{chunk}-{index}", content.getvalue(), durable=False)
                left.append((chunk, index))
        return left

    def join(self, fragments: list[tuple[int, list[int]]], index: int) -> int:
        chunk, blocks = fragments[index]
        span = self.rows.span(chunk)
        whole = [
            np.empty((span.stop - span.start, *array.shape[1:]), array.dtype)
            for array in self.arrays.values()
        ]
        for block in blocks:
            fragment = self.scratch / f"{chunk}-{block}"
            content = io.BytesIO(fragment.fs.cat_file(fragment.path))
            places = np.load(content)
            for values in whole:
                values[places] = np.load(content)
        self._write(span, whole)
        return 1

    def _write(self, span: slice, columns: list[NDArray[Any]]) -> None:
        for array, values in zip(self.arrays.values(), columns, strict=True):
            array[span] = values


def _as_fixed_width(values: NDArray[Any]) -> NDArray[Any]:
    """NumPy would pickle strings of varying length."""
    if values.dtype.kind != "T":
        return values
    return values.astype(f"U{np.strings.str_len(values).max(initial=1)}")


def _unused(name: str, taken: Any) -> str:
    while name in taken:
        name += "_"
    return name

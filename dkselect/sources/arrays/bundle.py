"""An array input as named variables, whatever it came from."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
from dask.task_spec import DataNode, TaskRef
from numpy.typing import NDArray

from dkselect.core.options import Options
from dkselect.sources.arrays.checked import with_checked_chunks
from dkselect.sources.arrays.grid import Cuts, Grid
from dkselect.sources.arrays.packing import PLAIN, Packing
from dkselect.sources.arrays.stored import (
    Locked,
    Memory,
    Sliced,
    Stored,
    Supplied,
    check_dtype,
    numeric,
    refuse_sparse,
)
from dkselect.sources.base import Context
from dkselect.storage.location import Location

if TYPE_CHECKING:
    from dkselect.sources.arrays.chunks import ZarrChunks

Graph = dict[Any, Any]

CONVERTED = "dkselect"
"""The attribute under which a converted store describes its source."""


@dataclass(frozen=True)
class Variable:
    """One array of an input.

    name: in its group or dataset, unless it was pointed at by itself.
    title: for messages.
    graph: computes the keys that `stored` needs.
    encoding: the attributes by which xarray has unpacked it already.
    zarrs: the zarr arrays that it is read from, by us or by its graph.
    """

    name: str | None
    title: str
    stored: Stored
    dims: tuple[str, ...] | None = None
    attrs: Mapping[Any, Any] = field(default_factory=dict)
    packing: Packing = PLAIN
    graph: Graph = field(default_factory=dict)
    location: Location | None = None
    zarrs: Sequence["ZarrChunks"] = ()
    encoding: Mapping[str, Any] = field(default_factory=dict)

    def without_nodata(self, in_cube: bool) -> "Variable":
        """With the nodata that only the zarr array beneath it tells of."""
        if len(self.zarrs) != 1:
            return self
        found = self.zarrs[0].nodata(in_cube)
        # Zeros may be the user's own, put in the place of nodata.
        found = found._replace(nodata=tuple(span for span in found.nodata if span != (0, 0)))
        if self.encoding:
            scale, offset = self.encoding.get("scale_factor", 1), self.encoding.get("add_offset", 0)
            found = found._replace(scale=scale, offset=offset).applied(self.zarrs[0].dtype.kind in "iu")
        nodata = tuple(sorted({*self.packing.nodata, *found.nodata}))
        return replace(self, packing=self.packing._replace(nodata=nodata))


class Bundle:
    """An array with no neighbours; subclasses have some.

    lone: the array that was pointed at, or None if the input is a whole group or dataset.
    """

    attrs: Mapping[Any, Any] = {}
    locations: tuple[Location, ...] = ()
    is_xarray = False

    def __init__(self, title: str, lone: Variable | None) -> None:
        self.title, self.lone = title, lone

    def listing(self) -> dict[str, tuple[tuple[str, ...] | None, tuple[int, ...]]]:
        """The dimensions and shape of each numeric variable that is neither a coordinate nor a scalar."""
        return {}

    def get(self, name: str) -> Variable | None:
        return None

    def ticks(self, dim: str) -> NDArray[Any] | None:
        """The coordinate along `dim`, if there is one and it isn't a time."""
        return None

    def places(self, variables: Sequence[Variable]) -> tuple[Location, ...]:
        """The files and folders from which `variables` and their coordinates are read."""
        return self.locations

    def coords(self, variables: Sequence[Variable], sizes: Mapping[str, int], *, decoded: bool) -> Any:
        """The coordinates and CRS of `variables` that lie along the dimensions `sizes`.

        An xarray Dataset, or None if there are none. Unless `decoded`, they may be left as they are stored.
        """
        return None


def open_object(data: Any, options: Options, context: Context) -> Bundle:
    return Bundle("the array", variable_of(data, "the array", context))


def variable_of(data: Any, title: str, context: Context) -> Variable:
    """For a NumPy or Dask array, nested lists, or whatever else acts as an array."""
    if hasattr(data, "__dask_graph__") and hasattr(data, "numblocks"):
        return _from_dask(data, title, context)
    if hasattr(data, "chunking"):  # A netCDF variable, which unpacks and masks its own values.
        check_dtype(dtype := data[(slice(0),) * data.ndim].dtype, title)
        chunks = data.chunking() if isinstance(data.chunking(), list) else None
        return Variable(None, title, Sliced(Locked(data, dtype), chunks), data.dimensions)
    if hasattr(data, "chunks") and hasattr(data, "dtype"):
        check_dtype(data.dtype, title)
        attrs = dict(getattr(data, "attrs", {}))
        return Variable(
            None, title, Sliced(data, data.chunks), None, attrs, Packing.of(attrs, data.dtype, title)
        )
    return Variable(None, title, Memory(numeric(data, title)))


def _from_dask(array: Any, title: str, context: Context) -> Variable:
    import dask
    from dask.array import Array
    from dask.array.utils import meta_from_array
    from dask.highlevelgraph import HighLevelGraph

    refuse_sparse(meta := meta_from_array(array), title)
    whole = array.__dask_graph__()
    zarrs: list[ZarrChunks] = []
    checked = {name: with_checked_chunks(layer, zarrs) for name, layer in whole.layers.items()}
    if zarrs:
        array = Array(HighLevelGraph(checked, whole.dependencies), array.name, array.chunks, meta=meta)
    if array.dtype != object:  # Those are looked at block by block.
        check_dtype(array.dtype, title)
    # Optimising drops the futures of a persisted array from its graph, so they are put back.
    layers = (layer for layer in array.__dask_graph__().layers.values() if layer.is_materialized())
    graph = {key: task for layer in layers for key, task in layer.items() if isinstance(task, TaskRef)}
    (array,) = dask.optimize(array)
    graph.update(array.__dask_graph__())
    sizes = list(array.chunks)
    for axis in np.flatnonzero(np.isnan(array.shape)):
        edge = array.to_delayed(optimize_graph=False)[
            (0,) * axis + (slice(None),) + (0,) * (array.ndim - axis - 1)
        ]
        sizes[axis] = [shape[axis] for shape in context.compute(*map(dask.delayed(np.shape), edge))]
    chunks = Grid(tuple(Cuts.of([int(size) for size in axis]) for axis in sizes))
    return Variable(None, title, Supplied(array.name, chunks, array.dtype), graph=graph, zarrs=zarrs)


def shipped(memory: Memory, chunks: Grid) -> tuple[Supplied, Graph]:
    """An array of this process as a graph, so that each worker is sent only the chunks it reads."""
    key = f"dkselect-rows-{secrets.token_hex(16)}"
    places = product(*(range(len(cuts.starts)) for cuts in chunks.axes))
    keys = [(key, *place) for place in places]
    graph = {key: DataNode(key, memory.array[chunks.box(index)]) for index, key in enumerate(keys)}
    stored = Supplied(key, chunks, memory.dtype)
    stored.fortran = memory.fortran
    return stored, graph


def grid_mappings(attrs: Mapping[Any, Any]) -> list[str]:
    """The variables that hold the CRS: CF allows "crs" as well as "crs: x y other_crs: lat lon"."""
    words = str(attrs.get("grid_mapping") or "").split()
    return [word.removesuffix(":") for word in words if word.endswith(":") or len(words) == 1]

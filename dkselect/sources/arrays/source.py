"""Any array as a Source: its rows lie on a grid, which is cut into boxes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np

from dkselect.core.blocks import Block, Parts
from dkselect.core.raster import Raster
from dkselect.core.text import is_secret
from dkselect.errors import DataError
from dkselect.sources.arrays import geo, labelmap
from dkselect.sources.arrays.bundle import CONVERTED, Bundle, Graph, shipped
from dkselect.sources.arrays.grid import Cuts, Grid
from dkselect.sources.arrays.layout import Layout, describe
from dkselect.sources.arrays.reader import Field, Reader
from dkselect.sources.arrays.stored import Memory, Supplied
from dkselect.sources.base import Context, Labeller, Run, Source, rows_per_block, working_dtype
from dkselect.sources.formats import check_format, format_of, require_library
from dkselect.sources.lazy import lazy_array
from dkselect.storage import files
from dkselect.storage.location import Location

T = TypeVar("T")

# Chunks that are long and narrow make huge blocks. Past this size a block is divided, though every part then
# decodes the same chunks again; up to it, a task still fits in a gigabyte.
MOST_BLOCK_BYTES = 256 * 2**20
_MOST_BLOCK_ROWS = 2**22  # With few features, the labels and random keys of a pass outweigh the rows.
_FEWEST_TILES = 16


class ArraySource(Source):
    def __init__(
        self,
        bundle: Bundle,
        layout: Layout,
        weights: Field | None,
        graph: Graph,
        context: Context,
        ids: Sequence[str] | None,
    ) -> None:
        self.bundle, self.layout, self.graph, self.context = bundle, layout, graph, context
        self.name, self.schema = bundle.title, layout.schema
        fields, self._ids, self.is_map = layout.fields, ids, len(layout.sizes) > 1
        self.n_rows = math.prod(layout.sizes.values())
        # Unpacked as xarray does it, so that a path and an opened Dataset give the same bits.
        self.dtype = working_dtype(*(np.dtype(float) if f.packing.scaled else f.stored.dtype for f in fields))
        self.in_memory = all(field.stored.in_memory for field in fields)
        if recorded := layout.variables[0].attrs.get(CONVERTED):
            self.default_scale, self.is_map = recorded["default_scale"], recorded.get("is_map", False)
        elif len(fields) > 1:
            self.default_scale = "standard"

        self.chunks = Grid(
            tuple(_coarsest(fields, axis, size) for axis, size in enumerate(layout.sizes.values()))
        )
        self.reader = Reader(self._plan(self.chunks), fields, self.dtype, layout.take, weights)
        self.task_bytes = self.reader.task_bytes()
        repeats = math.ceil(math.prod(self.chunks.longest()) / max(1, math.prod(self.reader.grid.longest())))
        if repeats > 1:
            self.notes = (
                f"The chunks of {self.name} hold too many rows to read at once, so each pass decodes them "
                f"{repeats} times. `dkselect convert` makes a copy that reads faster.",
            )

    def _plan(self, chunks: Grid) -> Grid:
        fields = self.layout.fields
        row_bytes = sum(field.width for field in fields) * self.dtype.itemsize
        target = rows_per_block(self.n_rows, row_bytes)
        if len(chunks.axes) > 1 and fields[0].stored.chunks is not None:
            # A small cube keeps the tiles that its owner chose.
            target = min(target, self.n_rows // _FEWEST_TILES)
        grid = chunks.merged(target, fields[0].stored.fortran and fields[0].stored.chunks is None)
        if any(isinstance(field.stored, Supplied) for field in fields):
            return grid  # Dask computes whole chunks, whatever part of them is asked for.
        most = min(MOST_BLOCK_BYTES // row_bytes, _MOST_BLOCK_ROWS)
        # Blocks smaller than one chunk would save little, since that is decoded whole.
        return grid.split(max(1, most, *(field.stored.chunk_bytes() // row_bytes for field in fields)))

    def blocks(self) -> Parts[Block]:
        return self._parts(self.reader, lambda reader: reader)

    def predict(self, label: Labeller, collect: Callable[[Parts[Any]], list[Any]]) -> Any:
        grid, parts = self._own_parts(lambda reader: partial(labelmap.label_box, reader, label))
        chunks = tuple(cuts.sizes() for cuts in grid.axes)
        labels = labelmap.joined(grid, collect(parts)) if self.in_memory else lazy_array(parts, chunks)
        if len(grid.axes) == 1 and not self.bundle.is_xarray:
            return labels

        import xarray as xr

        coords = self.coords(decoded=True)
        return xr.DataArray(
            labels,
            None if coords is None else coords.coords,
            list(self.layout.sizes),
            "label",
            self._label_attrs(),
        )

    def matrix(self) -> Any:
        """The rows of a matrix as they are clustered, in a Dask array."""
        grid, parts = self._own_parts(lambda reader: reader)
        chunks = grid.axes[0].sizes(), (self.schema.n_features,)
        return lazy_array(parts.then(attrgetter("rows")), chunks, dtype=self.dtype)

    def _own_parts(self, work: Callable[[Reader], Callable[..., T]]) -> tuple[Grid, Parts[T]]:
        """Cut as the input is, if it is a Dask array."""
        supplied = any(isinstance(field.stored, Supplied) for field in self.layout.fields)
        grid = self.chunks if supplied else self.reader.grid
        return grid, self._parts(replace(self.reader, grid=grid, weights=None), work)

    def raster(self) -> Raster | None:
        if len(self.layout.sizes) < 2:
            return None
        (first, height), (last, width) = list(self.layout.sizes.items())[-2:]
        turned = str(first).lower() in ("x", "lon", "longitude")
        y, coords = last if turned else first, self.coords(decoded=False)
        upward = coords is not None and y in coords.indexes and coords.indexes[y].is_monotonic_increasing
        return Raster((height, width), self.schema.n_features, bool(upward), turned)

    def row_coords(self) -> tuple[str, Any] | None:
        dim, *others = self.layout.sizes
        return None if others else (dim, self._carried(()))

    def label_ids(self) -> tuple[str, ...]:
        coords = None if len(self.layout.sizes) > 1 else self._carried(())
        return () if coords is None else tuple(str(name) for name in coords.variables if coords[name].ndim)

    def check_labels(self, place: Location, keep: Sequence[str]) -> None:
        coords, dims = self.coords(decoded=False), list(self.layout.sizes)
        for option, names in {"keep": keep, "ids": self._ids or ()}.items():
            if others := [name for name in names if coords is None or name not in coords.variables]:
                raise DataError(
                    f"{option} names columns of a table, but {self.name} is an array with no id or "
                    f'coordinate "{others[0]}". Its labels line up with its rows and carry its coordinates; '
                    f"leave {option} out."
                )
        formats = {1: ["csv", "parquet"], 2: ["tif"]}.get(len(dims), [])
        check_format(
            place, f"Labels along {describe(dims, self.layout.sizes.values())}", ["zarr", "netcdf", *formats]
        )
        if format_of(place.name) == "tif":
            require_library("rasterio", "geo", f"Writing {place}")
            geo.raster_place(coords, dims, self._label_attrs())
        elif format_of(place.name) == "netcdf":
            require_library("netCDF4", "netcdf", f"Writing {place}")

    def write_labels(
        self, label: Labeller, folder: Location, name: str, run: Run, *, keep: Sequence[str], distance: bool
    ) -> Any:
        from dkselect.sources.arrays import exports, writing

        # zarr's chunks are all of one size, and each must be one task's alone.
        grid = Grid.every(self.reader.grid.longest(), self.reader.grid.shape)
        outputs = {
            "label": (np.int32, labelmap.NO_LABEL),
            **({"distance": (np.float64, np.nan)} if distance else {}),
        }
        renamed = {name: f"input_{name}" for name in outputs}
        dims, attrs = [renamed.get(dim, dim) for dim in self.layout.sizes], self._label_attrs()
        if (coords := self._carried(keep)) is not None:
            coords = coords.rename(
                {old: new for old, new in renamed.items() if old in {*coords.variables, *coords.dims}}
            )

        # Workers can't share one file, so they write zarr, which this process then copies into it.
        export = exports.WRITERS.get(format_of(name) or "")
        home = folder / "scratch" if export else folder
        with writing.new_group(home, geo.geo_attrs(self.bundle.attrs)) as group:
            stored = attrs | geo.for_gdal(coords, dims, attrs)
            if (
                not export
                and coords is not None
                and (others := writing.write_coords(coords, group, self.context.compute))
            ):
                stored["coordinates"] = " ".join(name for name in others if " " not in name)
            arrays = {}
            for output, (dtype, fill) in outputs.items():
                arrays[output] = writing.new_array(group, output, dims, grid, dtype, fill, **stored)
                stored.pop("nodata", None)
            reader = replace(self.reader, grid=grid, weights=None)
            tally = run(
                self._parts(
                    reader, lambda reader: partial(labelmap.write_box, reader, label, [*arrays.values()])
                )
            )
        if export:
            export(exports.Labels(arrays, dims, coords, attrs), folder, name)
            files.remove_tree(home)
        return tally

    def coords(self, *, decoded: bool) -> Any:
        return self.bundle.coords(self.layout.variables, self.layout.sizes, decoded=decoded)

    def _carried(self, keep: Sequence[str]) -> Any:
        """The coordinates that outputs get. Those along the rows of a matrix are ids, which `ids` chooses."""
        coords = self.coords(decoded=False)
        if coords is None or (len(self.layout.sizes) > 1 and self._ids is None):
            return coords
        along = [str(name) for name in coords.variables if coords[name].ndim and name not in keep]
        if len(self.layout.sizes) > 1:
            along = [name for name in along if name not in coords.dims]
        return coords.drop_vars(
            [n for n in along if (is_secret(n) if self._ids is None else n not in self._ids)]
        )

    def _label_attrs(self) -> dict[str, Any]:
        # As `_FillValue`, the -1 would make xarray turn the labels into floats.
        found = geo.geo_attrs(self.bundle.attrs) | geo.geo_attrs(self.layout.variables[0].attrs)
        return {**found, "nodata": labelmap.NO_LABEL}

    def _parts(self, reader: Reader, work: Callable[[Reader], Callable[..., T]]) -> Parts[T]:
        graph = dict(self.graph)
        if self.context.remote:
            fields = tuple(_ship(field, reader.grid, graph) for field in reader.fields)
            reader = replace(
                reader, fields=fields, weights=reader.weights and _ship(reader.weights, reader.grid, graph)
            )
        inputs = [reader.needs(index) for index in range(reader.grid.size)] if graph else None
        return Parts(reader.grid.size, work(reader), graph, inputs)


def _coarsest(fields: Sequence[Field], axis: int, size: int) -> Cuts:
    """The longest chunks that any field has along `axis`; single cells if none is chunked."""
    found = [cuts for field in fields if (cuts := field.cuts(axis)) is not None]
    return max(found, key=Cuts.longest) if found else Cuts.every(1, size)


def _ship(field: Field, grid: Grid, graph: Graph) -> Field:
    """`field`, with values that are in this process moved to `graph`."""
    if not isinstance(field.stored, Memory):
        return field
    axes = (*grid.axes, *(Cuts.every(size, size) for size in field.feature_shape))
    stored, chunks = shipped(field.stored, Grid(tuple(axes[axis] for axis in field.axes)))
    graph.update(chunks)
    return replace(field, stored=stored)

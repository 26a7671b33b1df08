"""Labels that the workers wrote as zarr, copied a slice at a time into the format that the user named."""

import json
from typing import Any, NamedTuple

import numpy as np

from dkselect.sources.arrays import geo
from dkselect.sources.arrays.grid import Cuts, Grid
from dkselect.sources.arrays.labelmap import NO_LABEL
from dkselect.sources.arrays.writing import portable
from dkselect.storage import files
from dkselect.storage.location import Location

# Cells copied at a time: 16 MB of labels.
_CELLS = 2**22
_TILE = 256


class Labels(NamedTuple):
    """arrays: the zarr arrays "label", and perhaps "distance". coords: an xarray Dataset, or None."""

    arrays: dict[str, Any]
    dims: list[str]
    coords: Any
    attrs: dict[str, Any]


def _geotiff(labels: Labels, folder: Location, name: str) -> None:
    """A GeoTIFF's bands share a type and a nodata value, so beside distances the labels are floats too."""
    import rasterio

    turned, crs, transform = geo.raster_place(labels.coords, labels.dims, labels.attrs)
    height, width = labels.arrays["label"].shape[:: -1 if turned else 1]
    dtype = "float64" if len(labels.arrays) > 1 else "int32"
    profile = {
        "driver": "GTiff",
        "tiled": True,
        "compress": "deflate",
        "zlevel": 1,
        "interleave": "band",
        "bigtiff": "if_safer",
    }
    profile |= {"crs": crs, "transform": None if transform is None else rasterio.Affine.from_gdal(*transform)}
    windows = Grid.every((_TILE, _TILE), (height, width)).merged(_CELLS)
    with (
        files.staged(folder / name) as path,
        rasterio.Env(GDAL_CACHEMAX=64 * 2**20),
        rasterio.open(
            path,
            "w",
            width=width,
            height=height,
            count=len(labels.arrays),
            dtype=dtype,
            nodata=NO_LABEL,
            **profile,
        ) as raster,
    ):
        raster.descriptions = tuple(labels.arrays)
        for band, array in enumerate(labels.arrays.values(), 1):
            for box in map(windows.box, range(windows.size)):
                values = array[box[::-1]].T if turned else array[box]
                window = tuple((span.start, span.stop) for span in box)
                raster.write(np.nan_to_num(values, copy=False, nan=NO_LABEL), band, window=window)


def _netcdf(labels: Labels, folder: Location, name: str) -> None:
    import dask
    import dask.array as da
    import xarray as xr

    attrs = {
        key: json.dumps(value) if isinstance(value, dict) else value for key, value in labels.attrs.items()
    }
    del attrs["nodata"]
    variables = {}
    for output, array in labels.arrays.items():
        encoding = {"_FillValue": array.fill_value, "zlib": True, "complevel": 1}
        encoding |= {"chunksizes": array.chunks} if array.size else {}
        variables[output] = xr.Variable(
            labels.dims, da.from_array(array, array.chunks, name=False), attrs, encoding
        )
    coords = {} if labels.coords is None else portable(labels.coords)
    for dim, axis in zip(labels.dims[::-1], "XY", strict=False):
        if dim == axis.lower() and dim in coords:  # GDAL takes no unmarked coordinate for a map's axis.
            coords[dim].attrs.setdefault("axis", axis)
    dataset = xr.Dataset(variables, xr.Coordinates(coords, indexes={}), {"Conventions": "CF-1.8"})
    with files.staged(folder / name) as path, dask.config.set(scheduler="synchronous"):
        dataset.to_netcdf(path, engine="netcdf4")


def _table(labels: Labels, folder: Location, name: str) -> None:
    import pyarrow as pa
    import xarray as xr

    from dkselect.sources.tables.labels import PartFiles

    coords = {} if labels.coords is None else portable(xr.decode_cf(labels.coords, decode_timedelta=False))
    columns = {str(key): variable for key, variable in coords.items() if variable.ndim} | labels.arrays
    rows = Cuts.every(_CELLS // 8, labels.arrays["label"].shape[0])
    parts = PartFiles(folder, name, len(rows.starts))
    for index in range(len(rows.starts)):
        values = (np.asarray(column[rows.span(index)]) for column in columns.values())
        arrays = [pa.array(each.tolist() if each.dtype.kind == "T" else each) for each in values]
        parts.write(index, pa.table(arrays, list(columns)))
    parts.finish()


WRITERS = {"tif": _geotiff, "netcdf": _netcdf, "csv": _table, "parquet": _table}

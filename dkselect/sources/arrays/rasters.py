"""GeoTIFF files, through rasterio."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from dkselect.core.options import Options
from dkselect.errors import DataError
from dkselect.sources.arrays.bundle import Bundle, Variable
from dkselect.sources.arrays.grid import Box, Cuts, Grid
from dkselect.sources.arrays.packing import PLAIN, Packing
from dkselect.sources.arrays.stored import Piece, Stored, Supply, check_dtype
from dkselect.sources.arrays.xarrays import XarrayBundle
from dkselect.sources.base import Context, working_dtype
from dkselect.sources.finding import File, Files
from dkselect.sources.formats import reading_as, require_library


def open_files(found: Files, options: Options, context: Context) -> Bundle:
    """Several files are bands of one scene, as Landsat and Sentinel deliver them."""
    require_library("rasterio", "geo", f"Reading {found.name}")
    stored = _Bands(found.members)
    height, width = stored.shape[1:]
    coords: dict[str, Any] = {"band": np.arange(1, len(stored.bands) + 1)}
    attrs: dict[str, Any] = {"long_name": [band.name for band in stored.bands]}
    crs, transform = stored.crs, stored.transform
    if not transform.is_identity and transform.b == transform.d == 0:
        coords["x"] = transform.c + transform.a * (np.arange(width) + 0.5)
        coords["y"] = transform.f + transform.e * (np.arange(height) + 0.5)
    if crs or not transform.is_identity:
        mapping = {"GeoTransform": " ".join(map(repr, transform.to_gdal()))}
        coords["spatial_ref"] = ((), 0, mapping | ({"crs_wkt": crs, "spatial_ref": crs} if crs else {}))
        attrs["grid_mapping"] = "spatial_ref"
    if len(units := {band.units for band in stored.bands}) == 1:
        attrs["units"] = units.pop()
    bundle = XarrayBundle(found.name, xr.Dataset(coords=coords), context)
    bundle.lone, bundle.locations = (
        Variable(None, found.name, stored, ("band", "y", "x"), attrs),
        found.locations,
    )
    return bundle


class _Band(NamedTuple):
    """masked: its file has an alpha band or a mask."""

    file: File
    number: int
    name: str | None
    units: str | None
    packing: Packing
    masked: bool


class _Bands(Stored):
    """(band, y, x). Files are opened for each read, so that any thread or worker can read."""

    def __init__(self, files: Sequence[File]) -> None:
        self.bands: list[_Band] = []
        grids, dtypes, together = [], [], list[int]()
        for file in files:
            with _opened(file) as raster:
                grids.append((raster.shape, raster.crs and raster.crs.to_wkt(), raster.transform))
                bands = _bands_of(file, raster)
                dtypes += [float if band.packing.scaled else raster.dtypes[band.number - 1] for band in bands]
                # Where a pixel's bands lie together, reading any of them decodes them all.
                interleaved = raster.profile.get("interleave") == "pixel"
                tile, together = (
                    raster.block_shapes[0],
                    together + ([len(bands)] if interleaved else [1] * len(bands)),
                )
            self.bands += bands
            if grids[-1] != grids[0]:
                raise DataError(
                    f"{file.name} and {files[0].name} lie on different grids, so they are not bands of one "
                    "scene. Join tiles first, such as with gdal_merge."
                )
        shape, self.crs, self.transform = grids[0]
        for dtype in set(dtypes):
            check_dtype(np.dtype(complex if "complex" in str(dtype) else dtype), files[0].name)
        self.shape, self.dtype = (len(self.bands), *shape), working_dtype(*map(np.dtype, dtypes))
        self.chunks = Grid((Cuts.of(together), *Grid.every(tile, shape).axes))

    def pieces(self, box: Box, supply: Supply) -> Iterator[Piece]:
        window, first = tuple((span.start, span.stop) for span in box[1:]), 0
        for file, group in groupby(self.bands[box[0]], lambda band: band.file):
            bands = list(group)
            with _opened(file) as raster:
                stored = raster.read([band.number for band in bands], window=window, masked=bands[0].masked)
            for band, values in zip(bands, stored, strict=True):
                if band.packing != PLAIN:
                    band.packing.unpack(values, values := np.empty(values.shape, self.dtype))
                yield (slice(first, first + 1), slice(None), slice(None)), values[None]
                first += 1


def _bands_of(file: File, raster: Any) -> list[_Band]:
    bands = []
    masked = any(flag.name == "per_dataset" for flag in raster.mask_flag_enums[0])
    for index, number in enumerate(raster.indexes):
        attrs = {
            key: value for key, value in raster.tags(number).items() if key in ("valid_min", "valid_max")
        }
        attrs |= {"scale_factor": raster.scales[index], "add_offset": raster.offsets[index]}
        packing = Packing.of({**attrs, "nodata": raster.nodatavals[index]}, np.dtype(float), file.name)
        # GDAL calls the fourth of any four bytes alpha, so near infrared is too unless it is told otherwise.
        if raster.colorinterp[index].name != "alpha" or not _is_mask(raster, number):
            bands.append(
                _Band(file, number, raster.descriptions[index], raster.units[index], packing, masked)
            )
    alpha = any(flag.name == "alpha" for flag in raster.mask_flag_enums[0])
    return [band._replace(masked=False) for band in bands] if alpha and len(bands) == raster.count else bands


def _is_mask(raster: Any, number: int) -> bool:
    """Whether a coarse look at the band finds little but fully clear and fully opaque pixels."""
    values = raster.read(number, out_shape=(min(raster.height, 64), min(raster.width, 64)))
    return bool(np.mean((values == 0) | (values == values.max())) > 0.9)


@contextmanager
def _opened(file: File) -> Generator[Any, None, None]:
    import rasterio

    place, errors = file.place, (rasterio.errors.RasterioError, OSError)
    with (
        reading_as(file.name, "GeoTIFF", errors),
        rasterio.open(place.path, opener=None if place.is_local else place.fs) as raster,
    ):
        yield raster

"""Where a map lies on the ground."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dkselect.errors import DataError
from dkselect.kernels.types import Floats
from dkselect.sources.arrays.bundle import grid_mappings

# Attributes in which one tool or another keeps a raster's CRS and its place on the ground.
_GEO_ATTRS = {"AREA_OR_POINT", "GeoTransform", "_CRS", "crs", "crs_wkt", "epsg", "grid_mapping", "res"}
_GEO_ATTRS |= {"spatial_ref", "transform", "zarr_conventions"}
_GEO_PREFIXES = ("proj:", "spatial:")
_WEST_EAST = ("x", "lon", "longitude", "rlon", "easting")


def geo_attrs(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    kept = (key for key in attrs if key in _GEO_ATTRS or str(key).startswith(_GEO_PREFIXES))
    return {key: attrs[key] for key in kept if attrs[key] is not None}


def for_gdal(coords: Any, dims: Sequence[str], attrs: Mapping[str, Any]) -> dict[str, Any]:
    """The attribute in which GDAL looks for the CRS of a zarr array."""
    crs = _crs(coords, dims, attrs) if len(dims) > 1 and "_CRS" not in attrs else None
    if crs and (code := re.fullmatch(r"(?i)(?:\+init=)?epsg:(\d+)", crs)):
        return {"_CRS": {"url": f"http://www.opengis.net/def/crs/EPSG/0/{code[1]}"}}
    return {"_CRS": {"wkt": crs}} if crs else {}


def raster_place(coords: Any, dims: Sequence[str], attrs: Mapping[str, Any]) -> tuple[bool, str | None, Any]:
    """For a GeoTIFF: whether x is the first of the two `dims`, the CRS, and GDAL's six numbers or None."""
    turned = dims[0].lower() in _WEST_EAST
    crs, described = _crs(coords, dims, attrs), _described(coords, attrs)
    if crs is None and "grid_mapping_name" in described:
        raise DataError("The input's grid mapping has no crs_wkt, which a GeoTIFF needs. Write .nc or .zarr.")
    declared = (
        np.array(str(described["GeoTransform"]).split(), float) if "GeoTransform" in described else None
    )
    if (
        declared is None
        and (affine := described.get("spatial:transform", described.get("transform"))) is not None
    ):
        declared = np.array(list(affine)[:6], float)[[2, 0, 1, 5, 3, 4]]
    if coords is None or not all(dim in coords.variables and coords[dim].dtype.kind in "iuf" for dim in dims):
        return turned, crs, declared

    # The coordinates decide, since a slice of a raster keeps the attributes of the whole.
    (y, dy), (x, dx) = (
        _edge_and_step(dim, coords[dim].values.astype(float), 1.0 if declared is None else declared[index])
        for dim, index in zip(dims[::-1] if turned else dims, (5, 1), strict=True)
    )
    found = np.array([x, dx, 0, y, 0, dy])
    agree = declared is not None and np.allclose(declared, found, rtol=0, atol=1e-6 * abs(dx))
    return turned, crs, declared if agree else found


def _edge_and_step(dim: str, centers: Floats, step: float) -> tuple[float, float]:
    step = (centers[-1] - centers[0]) / (len(centers) - 1) if len(centers) > 1 else step
    if not np.allclose(centers, centers[0] + step * np.arange(len(centers)), rtol=0, atol=abs(step) / 50):
        raise DataError(
            f'The coordinate "{dim}" is not evenly spaced, as a GeoTIFF needs. Write .nc or .zarr.'
        )
    return centers[0] - step / 2, step


def _described(coords: Any, attrs: Mapping[str, Any]) -> dict[str, Any]:
    """`attrs`, and those of the grid mapping."""
    names = [
        name
        for name in [*grid_mappings(attrs), "spatial_ref", "crs"]
        if coords is not None and name in coords.variables
    ]
    return {**attrs, **(coords[names[0]].attrs if names else {})}


def _crs(coords: Any, dims: Sequence[str], attrs: Mapping[str, Any]) -> str | None:
    """As WKT, a PROJ string or an EPSG code. Plain latitudes and longitudes are taken to be on WGS 84."""
    found = _described(coords, attrs)
    found |= found.get("_CRS") or {}
    for key in (
        "crs_wkt",
        "spatial_ref",
        "wkt",
        "proj:wkt2",
        "proj:code",
        "crs",
        "proj:epsg",
        "epsg",
        "epsg_code",
        "url",
    ):
        if text := str(found.get(key) or ""):
            return f"EPSG:{text}" if text.isdigit() else text
    plain = found.get("grid_mapping_name", "latitude_longitude") == "latitude_longitude"
    return "EPSG:4326" if plain and {dim.lower()[:3] for dim in dims} >= {"lat", "lon"} else None

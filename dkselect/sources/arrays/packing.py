"""The CF conventions for packed values and nodata."""

import base64
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dkselect.errors import DataError

# "nodata" is not CF, but GDAL-minded tools write it.
_NODATA = ("_FillValue", "missing_value", "nodata")


class Packing(NamedTuple):
    """value = stored * scale + offset, unless `stored` is in `nodata`.

    unsigned: the stored signed integers stand for unsigned ones.
    """

    scale: float = 1.0
    offset: float = 0.0
    nodata: tuple[Any, ...] = ()
    unsigned: bool = False

    @classmethod
    def of(cls, attrs: Mapping[Any, Any], dtype: np.dtype[Any], name: str) -> Self:
        try:
            nodata = {number(value) for key in _NODATA for value in np.ravel(attrs.get(key, ())).tolist()}
            scale = float(np.asarray(attrs.get("scale_factor", 1)).item())
            offset = float(np.asarray(attrs.get("add_offset", 0)).item())
        except (TypeError, ValueError, struct.error):
            found = {key: attrs[key] for key in ("scale_factor", "add_offset", *_NODATA) if key in attrs}
            raise DataError(f"{name}: the attributes {found} must be numbers. Correct them.") from None
        unsigned = dtype.kind == "i" and str(attrs.get("_Unsigned")).lower() == "true"
        if unsigned:
            half = 2 ** (8 * dtype.itemsize - 1)
            nodata = {(value + half) % (2 * half) - half for value in nodata}
        return cls(scale, offset, tuple(sorted(value for value in nodata if value == value)), unsigned)

    @property
    def scaled(self) -> bool:
        return self.scale != 1 or self.offset != 0

    def unpack(self, stored: NDArray[Any], into: NDArray[Any]) -> None:
        """Write the values of `stored` into the float array `into`, with NaN for those that are missing."""
        values, mask = np.ma.getdata(stored), np.ma.getmask(stored)
        if self.unsigned and values.dtype.kind == "i":
            into[...] = values.view(values.dtype.str.replace("i", "u"))
        else:
            into[...] = values
        if self.scale != 1:
            into *= self.scale
        if self.offset != 0:
            into += self.offset
        with np.errstate(over="ignore"):
            masks = [mask, *(values == value for value in self.nodata)]
        for missing in masks:
            if missing.any():
                np.copyto(into, np.nan, where=missing)


PLAIN = Packing()


def number(value: Any) -> Any:
    """A nodata attribute as a Python number. In zarr format 3, xarray writes a float's bytes in base64."""
    if not isinstance(value, str):
        return np.nan if value is None else value + 0
    try:
        return float(value)
    except ValueError:
        return struct.unpack("<d", base64.b64decode(value, validate=True))[0]

"""The CF conventions for packed values and nodata."""

import base64
import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dkselect.errors import DataError
from dkselect.kernels.types import FILLS

# The last two are not CF, but GDAL-minded tools write them.
_NODATA = ("_FillValue", "missing_value", "nodata", "nodatavals")
_PACKING = ("scale_factor", "add_offset", "valid_range", "valid_min", "valid_max")


# A nodata value is often declared to six digits, or in another precision than it is stored in.
_ROUNDING = 1e-5


class Packing(NamedTuple):
    """value = stored * scale + offset, unless `stored` lies in one of the `nodata` ranges or outside `valid`.

    unsigned: the stored signed integers stand for unsigned ones.
    """

    scale: float = 1.0
    offset: float = 0.0
    nodata: tuple[tuple[float, float], ...] = ()
    valid: tuple[float, float] = (-math.inf, math.inf)
    unsigned: bool = False

    @classmethod
    def of(cls, attrs: Mapping[Any, Any], dtype: np.dtype[Any], name: str) -> Self:
        def numbers(*keys: str) -> list[Any]:
            found = (value for key in keys if key in attrs for value in np.ravel(attrs[key]).tolist())
            return [value for value in map(number, found) if value == value]

        try:
            nodata, (scale,), (offset,) = (
                numbers(*_NODATA),
                numbers("scale_factor") or [1],
                numbers("add_offset") or [0],
            )
            low, high = numbers("valid_range") or [
                *(numbers("valid_min") or [-math.inf]),
                *(numbers("valid_max") or [math.inf]),
            ]
        except (TypeError, ValueError, struct.error):
            found = {key: attrs[key] for key in (*_PACKING, *_NODATA) if key in attrs}
            raise DataError(f"{name}: the attributes {found} must be numbers. Correct them.") from None
        unsigned = dtype.kind == "i" and str(attrs.get("_Unsigned")).lower() == "true"
        if unsigned:
            low, high, *nodata = (
                value + 2 ** (8 * dtype.itemsize) if -math.inf < value < 0 else value
                for value in (low, high, *nodata)
            )
        if dtype.kind in "iu" and scale and (scale, offset) != (1, 0):
            low, high = _packed((low, high), scale, offset, dtype)
        return cls(float(scale), float(offset), (), (min(low, high), max(low, high)), unsigned).without(
            nodata
        )

    def without(self, values: Iterable[Any]) -> Self:
        """With these values as nodata too. Only small whole numbers are sure to be exact."""
        exact = ((value, math.isinf(value) or (abs(value) < 1e6 and value == int(value))) for value in values)
        ranges = [(v, v) if sure else (v - abs(v) * _ROUNDING, v + abs(v) * _ROUNDING) for v, sure in exact]
        return self._replace(nodata=tuple(sorted({*self.nodata, *ranges})))

    def applied(self, whole: bool) -> Self:
        """For values that are unpacked already. If they were `whole` numbers, half a step hides rounding."""

        def unpacked(low: float, high: float) -> tuple[float, float]:
            ends = sorted(
                ((low - whole / 2) * self.scale + self.offset, (high + whole / 2) * self.scale + self.offset)
            )
            slack = 0 if whole or not self.scaled else 1e-6
            return ends[0] - slack * abs(ends[0]), ends[1] + slack * abs(ends[1])

        return type(self)(nodata=tuple(unpacked(*span) for span in self.nodata), valid=unpacked(*self.valid))

    @property
    def scaled(self) -> bool:
        return self.scale != 1 or self.offset != 0

    @np.errstate(over="ignore")
    def unpack(self, stored: NDArray[Any], into: NDArray[Any]) -> None:
        """Write the values of `stored` into the float array `into`, with NaN for those that are missing."""
        values, masks = np.ma.getdata(stored), [np.ma.getmask(stored)]
        if self.unsigned and values.dtype.kind == "i":
            values = values.view(values.dtype.str.replace("i", "u"))
        into[...] = values
        if self.scale != 1:
            into *= self.scale
        if self.offset != 0:
            into += self.offset
        masks += [
            values == low if low == high else (low <= values) & (values <= high) for low, high in self.nodata
        ]
        if self.valid != PLAIN.valid:
            masks += [values < self.valid[0], values > self.valid[1]]
        if (
            self.scaled and values.dtype.kind == "f"
        ):  # The kernels know the usual fills only as they are stored.
            masks.append(np.abs(values) >= FILLS[0][0])
        for missing in masks:
            if missing.any():
                np.copyto(into, np.nan, where=missing)

    def hides(self, value: NDArray[Any]) -> bool:
        """Whether this stored value is missing."""
        self.unpack(value, meaning := np.empty(()))
        return bool(np.isnan(meaning) or abs(meaning) >= FILLS[0][0])


def _packed(
    limits: tuple[float, float], scale: float, offset: float, dtype: np.dtype[Any]
) -> Sequence[float]:
    """CF gives a valid range in stored units. But floats that packing can reach are in unpacked ones."""
    stored, reach = [(limit - offset) / scale for limit in limits], np.iinfo(dtype)
    slack = (reach.max - reach.min) / 2
    unpacked = all(
        math.isinf(limit) or (isinstance(limit, float) and reach.min - slack <= value <= reach.max + slack)
        for limit, value in zip(limits, stored, strict=True)
    )
    return np.rint(stored).tolist() if unpacked else limits


PLAIN = Packing()


def number(value: Any) -> Any:
    """A nodata attribute as a Python number. In zarr format 3, xarray writes a float's bytes in base64."""
    if not isinstance(value, str | bytes):
        return np.nan if value is None else value + 0
    try:
        return float(value)
    except ValueError:
        return struct.unpack("<d", base64.b64decode(value, validate=True))[0]

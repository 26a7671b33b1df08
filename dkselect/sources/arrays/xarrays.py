"""xarray's DataArray and Dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from dkselect.core.options import Options
from dkselect.sources.arrays.bundle import Bundle, Variable, grid_mappings, variable_of
from dkselect.sources.arrays.checked import with_checked_chunks
from dkselect.sources.arrays.packing import Packing
from dkselect.sources.arrays.stored import Sliced, check_dtype, is_numeric
from dkselect.sources.base import Context


def open_object(data: Any, options: Options, context: Context) -> "XarrayBundle":
    data = data.to_dataset() if isinstance(data, xr.DataTree) else data
    if isinstance(data, xr.Dataset):
        return XarrayBundle("the Dataset", data, context)
    data = data if isinstance(data, xr.DataArray) else xr.DataArray(data)
    bundle = XarrayBundle("the DataArray", data.coords.to_dataset(), context)
    bundle.lone = bundle.variable(None, bundle.title, data.variable)
    return bundle


class XarrayBundle(Bundle):
    is_xarray = True

    def __init__(self, title: str, dataset: Any, context: Context) -> None:
        super().__init__(title, None)
        self.dataset, self.attrs, self.context = dataset, dataset.attrs, context

    def listing(self) -> dict[str, tuple[tuple[str, ...] | None, tuple[int, ...]]]:
        bounds = {variable.attrs.get("bounds") for variable in self.dataset.variables.values()}
        return {
            str(name): (tuple(map(str, array.dims)), array.shape)
            for name, array in self.dataset.data_vars.items()
            if array.ndim and name not in bounds and is_numeric(array.dtype)
        }

    def get(self, name: str) -> Variable | None:
        for key, variable in self.dataset.variables.items():
            if str(key) == name:
                return self.variable(name, f'variable "{name}" of {self.title}', variable)
        return None

    def ticks(self, dim: str) -> NDArray[Any] | None:
        found = self.dataset.variables.get(dim)
        if (
            found is None
            or found.dtype.kind in "mM"
            or "since" in str({**found.encoding, **found.attrs}.get("units"))
        ):
            return None
        return found.values

    def coords(self, variables: Sequence[Variable], sizes: Mapping[str, int], *, decoded: bool) -> Any:
        crs = [name for name in grid_mappings(variables[0].attrs) if name in self.dataset.data_vars]
        found = self.dataset.set_coords(crs).coords.to_dataset()
        found = found.drop_dims([dim for dim in found.dims if dim not in sizes])
        return found if found.coords else None

    def variable(self, name: str | None, title: str, variable: Any) -> Variable:
        zarrs: list[Any] = []
        checked = variable if variable.chunks is not None else with_checked_chunks(variable, zarrs)
        if variable.chunks is not None or (not zarrs and _in_memory(variable)):
            found = variable_of(variable.data, title, self.context)
        else:  # Opened from a file without Dask: asking for its data would load all of it.
            check_dtype(variable.dtype, title)
            preferred = variable.encoding.get("preferred_chunks", {})
            chunks = [preferred.get(dim, 1) for dim in variable.dims]
            regular = preferred and all(isinstance(chunk, int) for chunk in chunks)
            found = Variable(None, title, Sliced(checked, chunks if regular else None), zarrs=zarrs)
        encoding = variable.encoding
        attrs = {"grid_mapping": encoding.get("grid_mapping"), **variable.attrs}
        # xarray masks only exact matches, and a declared value may have been rounded.
        declared = (
            value for key in ("_FillValue", "missing_value") for value in np.ravel(encoding.get(key, ()))
        )
        rounded = {"nodatavals": [value for value in declared if value and isinstance(value, np.floating)]}
        # xarray moves what it has applied from attrs to encoding. What it leaves behind is in packed units.
        if applied := {
            key: encoding[key] for key in ("scale_factor", "add_offset", "_Unsigned") if key in encoding
        }:
            stored = np.dtype(encoding.get("dtype", variable.dtype))
            packing = Packing.of({**rounded, **attrs, **applied}, stored, title).applied(stored.kind in "iu")
        else:
            packing = Packing.of({**rounded, **attrs}, found.stored.dtype, title)
        return replace(
            found,
            name=name,
            dims=tuple(map(str, variable.dims)),
            attrs=attrs,
            packing=packing,
            encoding=applied,
        )


def _in_memory(variable: Any) -> bool:
    """Two looks at values in memory see the same bytes, where a file gives a copy each time."""
    corner = (slice(1),) * variable.ndim
    return not variable.size or np.may_share_memory(variable[corner].values, variable[corner].values)

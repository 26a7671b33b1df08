"""xarray's DataArray and Dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from dkselect.sources.arrays.bundle import Bundle, Variable, grid_mappings, variable_of
from dkselect.sources.arrays.packing import Packing
from dkselect.sources.arrays.stored import Sliced, check_dtype, is_numeric
from dkselect.sources.base import Context


class XarrayBundle(Bundle):
    is_xarray = True

    def __init__(self, data: Any, context: Context) -> None:
        self.context = context
        data = data.to_dataset() if isinstance(data, xr.DataTree) else data
        if isinstance(data, xr.Dataset):
            self.dataset, self.attrs = data, data.attrs
            super().__init__("the Dataset", None)
        else:
            data = xr.DataArray(data)
            self.dataset = data.coords.to_dataset()
            super().__init__("the DataArray", self._variable(None, "the DataArray", data.variable))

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
                return self._variable(name, f'variable "{name}" of {self.title}', variable)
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

    def _variable(self, name: str | None, title: str, variable: Any) -> Variable:
        if variable.chunks is not None or _in_memory(variable):
            found = variable_of(variable.data, title, self.context)
        else:  # Opened from a file without Dask: asking for its data would load all of it.
            check_dtype(variable.dtype, title)
            preferred = variable.encoding.get("preferred_chunks", {})
            chunks = [preferred.get(dim, 1) for dim in variable.dims]
            regular = preferred and all(isinstance(chunk, int) for chunk in chunks)
            found = Variable(None, title, Sliced(variable, chunks if regular else None))
        # xarray moves what it has applied from attrs to encoding; a "nodata" left behind is in packed units.
        attrs = {"grid_mapping": variable.encoding.get("grid_mapping"), **variable.attrs}
        packing = Packing.of(attrs, found.stored.dtype, title)
        scale, offset = variable.encoding.get("scale_factor", 1), variable.encoding.get("add_offset", 0)
        if "nodata" in attrs and (scale, offset) != (1, 0):
            kind = variable.dtype.type
            packing = packing._replace(nodata=tuple(kind(value) * scale + offset for value in packing.nodata))
        return replace(found, name=name, dims=tuple(map(str, variable.dims)), attrs=attrs, packing=packing)


def _in_memory(variable: Any) -> bool:
    """Two looks at values in memory see the same bytes, where a file gives a copy each time."""
    corner = (slice(1),) * variable.ndim
    return not variable.size or np.may_share_memory(variable[corner].values, variable[corner].values)

"""netCDF and HDF5 files."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import xarray as xr

from dkselect.core.options import Options
from dkselect.core.text import listed
from dkselect.errors import DataError
from dkselect.sources.arrays.bundle import Bundle, Variable
from dkselect.sources.arrays.grid import Box
from dkselect.sources.arrays.packing import Packing
from dkselect.sources.arrays.stored import Sliced, Stacked, is_numeric
from dkselect.sources.arrays.xarrays import XarrayBundle
from dkselect.sources.base import Context
from dkselect.sources.finding import File, Files
from dkselect.sources.formats import reading_as, require_library


def open_netcdf(found: Files, options: Options, context: Context) -> Bundle:
    """Several files are joined by their coordinates."""
    local = found.members[0].place.is_local
    netcdf = require_library("netCDF4", "netcdf", f"Reading {found.name}")
    # Files may each be packed in a way of their own, so several are unpacked before they are joined.
    how: dict[str, Any] = {"decode_timedelta": False, "decode_times": len(found.members) > 1, "cache": False}
    how |= {"mask_and_scale": len(found.members) > 1, "engine": "netcdf4" if local else None}
    opened: list[Any] = [file.place.path if local else file.open() for file in found.members]
    with reading_as(found.name, "netCDF"):
        if len(opened) == 1:
            dataset = xr.open_dataset(opened[0], **how)
        else:
            dataset = xr.open_mfdataset(
                opened, data_vars="minimal", coords="minimal", compat="no_conflicts", join="exact", **how
            )
    context.cleanup.callback(dataset.close)
    if not dataset.data_vars:  # Its variables lie in groups.
        return open_hdf5(found, options, context)
    for variable in dataset.data_vars.values():
        # What was never written holds the default fill. netCDF advises against that reading for bytes.
        if variable.dtype.kind in "iu" and variable.dtype.itemsize > 1:
            variable.attrs.setdefault("_FillValue", netcdf.default_fillvals[variable.dtype.str[1:]])
    bundle = _NetcdfBundle(found.name, dataset, context)
    bundle.locations = found.locations
    return bundle


class _NetcdfBundle(XarrayBundle):
    def coords(self, variables: Sequence[Variable], sizes: Mapping[str, int], *, decoded: bool) -> Any:
        found = super().coords(variables, sizes, decoded=decoded)
        return xr.decode_cf(found, decode_timedelta=False) if decoded and found is not None else found


def open_hdf5(found: Files, options: Options, context: Context) -> Bundle:
    require_library("h5py", "netcdf", f"Reading {found.name}")
    return _Hdf5Bundle(found)


class _Hdf5Bundle(Bundle):
    """Several files are shards, whose datasets lie end to end."""

    def __init__(self, found: Files) -> None:
        super().__init__(found.name, None)
        self.files, self.locations = found.members, found.locations
        self._shapes: dict[str, tuple[int, ...]] = {}
        with _hdf5(self.files[0]) as root:
            root.visititems(self._note)
            self._anndata = root.attrs.get("encoding-type") == "anndata"

    def _note(self, name: str, node: Any) -> None:
        if getattr(node, "shape", None) and is_numeric(node.dtype) and not node.is_scale:
            self._shapes[name] = node.shape

    def listing(self) -> dict[str, tuple[tuple[str, ...] | None, tuple[int, ...]]]:
        if self._anndata:
            raise DataError(
                f"{self.title} is an AnnData, which holds several matrices. Name one from its obsm with "
                f"--features: {listed(name for name in self._shapes if name.startswith('obsm/'))}."
            )
        return {name: (None, shape) for name, shape in self._shapes.items()}

    def get(self, name: str) -> Variable | None:
        if name.strip("/") not in self._shapes:
            return None
        parts, title = [_Dataset(file, name) for file in self.files], f"{self.title}: {name}"
        packings = {Packing.of(part.attrs, part.dtype, title) for part in parts}
        if len(packings) > 1 or len({part.shape[1:] for part in parts}) > 1:
            raise DataError(
                f"{title} differs in shape or packing from file to file. Choose files with a glob."
            )
        stored = [Sliced(part, part.chunks) for part in parts]
        return Variable(
            name,
            title,
            Stacked(stored) if len(parts) > 1 else stored[0],
            parts[0].dims,
            parts[0].attrs,
            packings.pop(),
        )


class _Dataset:
    """A dataset that is opened for each read, so that it can go to any worker."""

    def __init__(self, file: File, name: str) -> None:
        self.file, self.name = file, name
        with _hdf5(file) as root:
            node = root[name]
            self.shape, self.dtype, self.chunks = node.shape, node.dtype, node.chunks
            self.attrs = {key: value for key, value in node.attrs.items() if key != "DIMENSION_LIST"}
            self.attrs |= {
                key: value.decode() for key, value in self.attrs.items() if isinstance(value, bytes)
            }
            dims = tuple(dim.label or (len(dim) and dim[0].name.rpartition("/")[2]) for dim in node.dims)
            self.dims: Any = dims if all(dims) else None

    def __getitem__(self, box: Box) -> Any:
        with _hdf5(self.file) as root:
            return root[self.name][box]


@contextmanager
def _hdf5(file: File) -> Generator[Any, None, None]:
    import h5py

    with reading_as(file.name, "HDF5"), ExitStack() as stack:
        raw = file.place.path if file.place.is_local else stack.enter_context(file.open())
        yield stack.enter_context(h5py.File(raw, "r"))

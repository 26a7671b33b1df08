"""Opening zarr arrays and groups: read-only, and never through consolidated metadata, which goes stale."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.abc.store import Store
from zarr.errors import BaseZarrError, NodeNotFoundError, NodeTypeValidationError
from zarr.storage import FsspecStore, LocalStore, StorePath

from dkselect.core.options import Options
from dkselect.errors import DataError, StorageError
from dkselect.sources.arrays.bundle import CONVERTED, Bundle, Variable, grid_mappings
from dkselect.sources.arrays.chunks import ZarrChunks
from dkselect.sources.arrays.packing import Packing, number
from dkselect.sources.arrays.stored import check_dtype, is_numeric
from dkselect.sources.arrays.stores import location_of, store_at, sync
from dkselect.sources.base import BLOCK_BYTES, Context
from dkselect.sources.finding import Files
from dkselect.storage import files
from dkselect.storage.location import Location, redact
from dkselect.storage.retry import retrying

_DIMS_V2 = "_ARRAY_DIMENSIONS"


def open_files(found: Files, options: Options, context: Context) -> "ZarrBundle":
    if len(found.members) > 1:
        raise DataError(
            f"{found.name} are several zarr stores. Join them with Dask or xarray, and pass that."
        )
    location = found.members[0].place
    if (node := _open(StorePath(store_at(location, read_only=True)), str(location))) is None:
        problem = "does not exist" if files.stat(location) is None else "is not a zarr store"
        raise DataError(f"{location} {problem}. Check the path.")
    return ZarrBundle(node, location)


def open_object(node: Any, options: Options, context: Context) -> "ZarrBundle":
    """For an array, a group, or a store that holds one at its root."""
    store, path = (node, "") if isinstance(node, Store) else (node.store, node.path)
    location = location_of(store, path)
    if type(store) is LocalStore:  # Its root may be relative, and workers have other working directories.
        store = store_at(Location.of(store.root), read_only=True)
    elif isinstance(store, FsspecStore):
        store.fs.invalidate_cache()
    # A fresh look, in case the object came from consolidated metadata or the array has grown.
    title = str(location or "the zarr store")
    if (fresh := _open(StorePath(store, path), title)) is None:
        raise DataError(f"{title} holds no zarr array or group.")
    bundle = ZarrBundle(fresh, location)
    if location is not None and bundle.lone is None:
        bundle.locations = (location,)  # So that no output is put inside it.
    return bundle


def _open(path: StorePath, title: str) -> Any:
    """The array or group at `path`, or None."""
    try:
        with suppress(NodeNotFoundError, NodeTypeValidationError, FileNotFoundError, NotADirectoryError):
            return retrying(lambda: zarr.open_array(path, mode="r"))
        with suppress(NodeNotFoundError, FileNotFoundError, NotADirectoryError):
            return retrying(lambda: zarr.open_group(path, mode="r", use_consolidated=False))
    except (BaseZarrError, KeyError, TypeError, ValueError) as error:
        cause = redact(" ".join(str(error).split()))
        raise DataError(f"{title} has zarr metadata that can't be read ({cause}).") from None
    return None


class ZarrBundle(Bundle):
    def __init__(self, node: Any, location: Location | None) -> None:
        self.node, self.location = node, location
        is_array = isinstance(node, zarr.Array)
        title = str(location or f"the zarr {'array' if is_array else 'group'}")
        if not is_array:
            _refuse_sparse(node, title)
        super().__init__(title, _variable(None, title, node, location) if is_array else None)

    @cached_property
    def group(self) -> Any:
        """The group itself; for an array, the one it lies in, if there is one and we may read it."""
        if self.lone is None:
            return self.node
        if self.node.path:
            path = StorePath(self.node.store, self.node.path.rpartition("/")[0])
        elif self.location is not None and "/" in self.location.url.rpartition("://")[2]:
            path = StorePath(store_at(self.location.parent, read_only=True))
        else:
            return None
        try:
            parent = _open(path, self.title)
        except Exception as error:  # Each store has its own way to deny us what lies above the input.
            if isinstance(error, StorageError):
                raise
            return None
        return parent if isinstance(parent, zarr.Group) else None

    @property
    def attrs(self) -> Mapping[Any, Any]:  # type: ignore[override]
        unrelated = self.lone is not None and self.lone.dims is None
        return {} if unrelated or self.group is None else self.group.attrs

    def listing(self) -> dict[str, tuple[tuple[str, ...] | None, tuple[int, ...]]]:
        arrays = {} if self.group is None else retrying(_arrays_in, self.group)
        described = {*str(self.attrs.get("coordinates", "")).split()}
        for array in arrays.values():
            described.update(_dims(array) or (), _named_by(array.attrs), [array.attrs.get("bounds", "")])
        return {
            name: (_dims(array), array.shape)
            for name, array in sorted(arrays.items())
            if array.ndim and name not in described and is_numeric(array.dtype)
        }

    def get(self, name: str) -> Variable | None:
        node = self._member(name)
        if node is None:
            return None
        title = f"{self.title if self.lone is None else self.title.rpartition('/')[0]}/{name}"
        if isinstance(node, zarr.Group):
            _refuse_sparse(node, title)
            return None
        home = self.location and (self.location if self.lone is None else self.location.parent)
        return _variable(name, title, node, home and home / name)

    def ticks(self, dim: str) -> NDArray[Any] | None:
        array = self._member(dim)
        if not isinstance(array, zarr.Array) or "since" in str(array.attrs.get("units")):
            return None
        return None if array.dtype.kind in "mM" else np.asarray(retrying(array.__getitem__, ...))

    def coords(self, variables: Sequence[Variable], sizes: Mapping[str, int], *, decoded: bool) -> Any:
        arrays = {
            name: array
            for name, array in self._beside(variables).items()
            if [*map(sizes.get, _dims(array) or ())] == [*array.shape]
        }
        return _dataset(arrays, decoded) if arrays else None

    def places(self, variables: Sequence[Variable]) -> tuple[Location, ...]:
        if self.location is None:
            return ()
        home, beside = self.location if self.lone is None else self.location.parent, self._beside(variables)
        described = [
            home / name for name in ("zarr.json", ".zattrs") if self.attrs and files.is_file(home / name)
        ]
        own = [variable.location for variable in variables if variable.location]
        return (*self.locations, *own, *(home / name for name in beside), *described)

    def _beside(self, variables: Sequence[Variable]) -> dict[str, Any]:
        """The coordinates and grid mappings of `variables`."""
        if variables[0].dims is None:
            return {}
        names = [*_named_by(self.attrs), *(name for one in variables for name in _named_by(one.attrs))]
        found = {
            name: self._member(name)
            for name in [*(dim for one in variables for dim in one.dims or ()), *names]
        }
        return {name: array for name, array in found.items() if isinstance(array, zarr.Array)}

    def _member(self, name: str) -> Any:
        if self.group is None or not name.strip("/") or {".", ".."} & {*name.split("/")}:
            return None
        return _open(self.group.store_path / name, f"{self.title}: {name}")


def _arrays_in(group: Any) -> dict[str, Any]:
    """By relative path. Those of subgroups count only if the group has none of its own."""
    # Group.members would warn of every file that is no array, such as a manifest.
    members = {name: _open(group.store_path / name, name) for name in _names_in(group)}
    arrays = {name: node for name, node in members.items() if isinstance(node, zarr.Array)}
    if arrays:
        return arrays
    groups = {name: node for name, node in members.items() if node is not None and not _is_sparse(node)}
    return {
        f"{name}/{inner}": array for name, node in groups.items() for inner, array in _arrays_in(node).items()
    }


def _names_in(group: Any) -> list[str]:
    async def listed() -> list[str]:
        return [name async for name in group.store.list_dir(group.path)]

    names: list[str] = []
    with suppress(FileNotFoundError):
        names = sync(listed())
    if not names:  # A web server may list nothing. Then consolidated metadata gives the names, but no more.
        with suppress(ValueError):
            names = list(zarr.open_group(group.store_path, mode="r", use_consolidated=True).keys())
    return [name for name in names if name != "zarr.json" and name[:1] not in "."]


def _is_sparse(group: Any) -> bool:
    """As AnnData stores a sparse matrix."""
    return group.attrs.get("encoding-type") in ("csr_matrix", "csc_matrix")


def _refuse_sparse(group: Any, title: str) -> None:
    if _is_sparse(group):
        raise DataError(
            f"{title} is a sparse matrix, and only dense rows can be clustered. Name a dense array, "
            "such as its principal components."
        )


def _variable(name: str | None, title: str, array: Any, location: Location | None) -> Variable:
    check_dtype(array.dtype, title)
    attrs, stored = _attrs(array), chunks_of(array, title)
    packing = Packing.of(attrs, array.dtype, title)
    return Variable(name, title, stored, _dims(array), attrs, packing, location=location, zarrs=(stored,))


def chunks_of(array: Any, title: str) -> ZarrChunks:
    return ZarrChunks(array, title, Packing.of(_attrs(array), array.dtype, title))


def _dims(array: Any) -> tuple[str, ...] | None:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get(_DIMS_V2)
    return tuple(map(str, names)) if names and all(names) and len({*names}) == array.ndim else None


def _attrs(array: Any) -> dict[str, Any]:
    """With `_FillValue` where xarray would see one: in format 2, it keeps that as the fill value."""
    attrs = dict(array.attrs)
    if (
        attrs.pop(_DIMS_V2, None) is not None
        and array.metadata.zarr_format == 2
        and array.fill_value is not None
    ):
        attrs.setdefault("_FillValue", array.fill_value)
    return attrs


def _named_by(attrs: Mapping[Any, Any]) -> list[str]:
    # A name with a space can't be listed under "coordinates", so a converted store has a list of its own.
    record = attrs.get(CONVERTED, {})
    converted = [*record.get("ids", ()), record.get("weights") or ""]
    return [*str(attrs.get("coordinates", "")).split(), *grid_mappings(attrs), *converted]


def _dataset(arrays: Mapping[str, Any], decoded: bool) -> Any:
    import xarray as xr

    variables = {}
    for name, array in arrays.items():
        attrs = _attrs(array)
        if "_FillValue" in attrs:
            fill = attrs.pop("_FillValue")
            attrs.update({"_FillValue": number(fill)} if is_numeric(array.dtype) else {})
        if array.size * array.dtype.itemsize <= BLOCK_BYTES:
            values = retrying(array.__getitem__, ...)
        else:
            import dask.array as da

            values = da.from_array(array, chunks=array.shards or array.chunks, name=False)
        variables[name] = xr.Variable(_dims(array) or (), values, attrs)
    # Indexes would load the coordinates, which along the rows of a matrix can be huge.
    dataset = xr.Dataset(coords=xr.Coordinates(variables, indexes={}))
    return xr.decode_cf(dataset, decode_timedelta=False) if decoded else dataset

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

from dkselect.errors import DataError, StorageError
from dkselect.sources.arrays.bundle import CONVERTED, Bundle, Variable, grid_mappings
from dkselect.sources.arrays.chunks import ZarrChunks
from dkselect.sources.arrays.packing import Packing, number
from dkselect.sources.arrays.stored import check_dtype, is_numeric
from dkselect.sources.arrays.stores import store_at, sync
from dkselect.sources.base import BLOCK_BYTES
from dkselect.storage.location import Location, redact
from dkselect.storage.retry import retrying

_DIMS_V2 = "_ARRAY_DIMENSIONS"


def open_path(location: Location) -> "ZarrBundle":
    node = _open(StorePath(store_at(location, read_only=True)), str(location))
    if node is None:
        if not retrying(location.fs.exists, location.path):
            raise DataError(f"{location} does not exist. Check the path.")
        raise DataError(
            f"{location} is not a zarr store, a .npy file, Parquet or CSV. "
            "Open other formats with xarray or Dask, and pass that object."
        )
    return ZarrBundle(node, location)


def open_object(node: Any) -> "ZarrBundle":
    """For an array, a group, or a store that holds one at its root."""
    store, path = (node, "") if isinstance(node, Store) else (node.store, node.path)
    location = None
    if isinstance(store, LocalStore):
        location = Location.of(store.root / path)
        if type(store) is LocalStore:  # Its root may be relative, and workers have other working directories.
            store = store_at(Location.of(store.root), read_only=True)
    elif isinstance(store, FsspecStore):
        store.fs.invalidate_cache()
        options = {key: value for key, value in store.fs.storage_options.items() if key != "asynchronous"}
        if not hasattr(store.fs, "sync_fs") and not hasattr(
            store.fs, "fo"
        ):  # Those have no URL of their own.
            location = Location.of(store.fs.unstrip_protocol(f"{store.path}/{path}"), options)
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
        if variables[0].dims is None:
            return None
        names = [
            *sizes,
            *_named_by(self.attrs),
            *(name for one in variables for name in _named_by(one.attrs)),
        ]
        arrays = {}
        for name in dict.fromkeys(names):
            array = self._member(name)
            if isinstance(array, zarr.Array) and [*map(sizes.get, _dims(array) or ())] == [*array.shape]:
                arrays[name] = array
        return _dataset(arrays, decoded) if arrays else None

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
    attrs = _attrs(array)
    packing = Packing.of(attrs, array.dtype, title)
    return Variable(name, title, ZarrChunks(array, title), _dims(array), attrs, packing, location=location)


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

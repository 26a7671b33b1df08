"""The files and stores behind a Dask or xarray object, as far as they can be found."""

import gc
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from dkselect.sources.finding import paths_of
from dkselect.sources.formats import format_of
from dkselect.storage.location import Location

# Only what these libraries made is looked into: the rest may be huge, or reach a whole cluster.
_WRAPPERS = ("dask", "xarray", "rioxarray", "functools", "fsspec.core", "collections")
_MARKERS = ("zarr.json", ".zarray", ".zgroup", "_dkselect.json")


def is_wrapper(item: Any) -> bool:
    return isinstance(item, dict | list | tuple | set) or type(item).__module__.startswith(_WRAPPERS)


def leaves(root: Any) -> Iterator[Any]:
    """What `root` holds, through any containers and wrappers."""
    seen, stack = {id(root)}, [root]
    while stack:
        item = stack.pop()
        if is_wrapper(item):
            fresh = {id(part): part for part in gc.get_referents(item) if id(part) not in seen}
            seen.update(fresh)
            stack += fresh.values()
        yield item


def stores_behind(data: Any) -> list[Location]:
    library = type(data).__module__.partition(".")[0]
    if library == "xarray":
        variables = [*getattr(data, "data_vars", {}).values()] or [data]
        # Attributes are left out, since one may name any path at all.
        bare = [getattr(each, "variable", each).copy(deep=False) for each in variables]
        for variable in bare:
            variable.attrs = {}
        found = leaves([data.encoding.get("source"), bare])
    else:
        found = leaves(data) if library == "dask" else iter([] if isinstance(data, str) else [data])
    return list(dict.fromkeys(place for item in found for place in _places(item, library)))


def _places(item: Any, holder: str) -> Iterator[Location]:
    library, name = type(item).__module__.partition(".")[0], type(item).__name__
    if isinstance(item, str | os.PathLike):
        if holder in ("dask", "xarray") and _names_data(os.fspath(item)):
            yield Location.of(item)
    elif library == "zarr" and holder != "zarr" and name == "Array":
        from dkselect.sources.arrays.stores import location_of

        yield from filter(None, [location_of(item.store, "")])
    elif name.startswith("ReadParquet") and library == "dask":
        yield from map(Location.of, paths_of(item.path))
    elif isinstance(item, np.ndarray):
        while isinstance(item.base, np.ndarray):
            item = item.base
        if isinstance(item, np.memmap) and item.filename:
            yield Location.of(item.filename)
    elif library == "h5py" and name == "Dataset":
        yield Location.of(item.file.filename)
    elif library == "netCDF4" and name == "Variable":
        yield Location.of(item.group().filepath())
    elif library in ("pyarrow", "deltalake", "lance"):
        found = getattr(item, "table_uri", None) or getattr(item, "uri", None) or getattr(item, "files", ())
        yield from map(Location.of, paths_of(found))


def _names_data(text: str) -> bool:
    """A plain folder doesn't count: a loader may be given one that holds much else, outputs too."""
    if "://" in text:
        return format_of(text.partition("?")[0].rstrip("/")) is not None
    if "." not in text and "/" not in text:
        return False
    return os.path.isfile(text) or any(os.path.isfile(f"{text}/{marker}") for marker in _MARKERS)

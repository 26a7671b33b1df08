"""Making the zarr groups that dkselect writes: format 3, checksummed, and as xarray expects them."""

import json
import warnings
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec, ZstdCodec

from dkselect.sources.arrays.grid import Grid
from dkselect.sources.arrays.stores import store_at
from dkselect.storage.location import Location
from dkselect.storage.retry import retrying

# The part of xarray's encoding that says what values mean; the rest is about another store's layout.
_MEANING = ("_FillValue", "add_offset", "calendar", "dtype", "scale_factor", "units")


@contextmanager
def new_group(folder: Location, attrs: Mapping[str, Any]) -> Generator[Any, None, None]:
    """A zarr group to fill. Its metadata is consolidated at the end, as `xarray.open_zarr` expects."""
    store = store_at(folder, read_only=False)
    yield retrying(lambda: zarr.open_group(store, mode="a", zarr_format=3, attributes=_plain(attrs)))
    with _unspecified_allowed():
        retrying(zarr.consolidate_metadata, store)


def new_array(
    group: Any, name: str, dims: Sequence[str], grid: Grid, dtype: Any, fill: Any, **more: Any
) -> Any:
    """A checksummed array with one chunk per box of the regular `grid`.

    Chunks of nothing but `fill` are written too, so that an absent one is known to be lost.
    """
    # Labels are small numbers, whose bits shuffle to almost nothing. Measurements hardly compress, and
    # at this level zstd stores what it can't shrink as it is, to be read back at the speed of a copy.
    integers = np.dtype(dtype).kind in "iu"
    compressor = BloscCodec(cname="lz4", shuffle="bitshuffle") if integers else ZstdCodec(level=-3)
    create = partial(
        group.create_array,
        name,
        shape=grid.shape,
        chunks=tuple(max(1, length) for length in grid.longest()),
        dtype=dtype,
        fill_value=fill,
        compressors=[compressor, Crc32cCodec()],
        dimension_names=dims,
        attributes=_plain(more),
        config={"write_empty_chunks": True},
        overwrite=True,
    )
    return retrying(create)


def portable(coords: Any) -> dict[Any, Any]:
    """The variables of the Dataset `coords`, less what ties them to the store that they came from."""
    variables = {}
    for name, found in coords.variables.items():
        if name in coords.dims and name in coords.xindexes and coords.xindexes.is_multi(name):
            continue  # A MultiIndex has no values but those of its levels.
        variable = found.to_base_variable()
        if variable.chunks is not None:
            variable = variable.chunk(dict(zip(variable.dims, map(max, variable.chunks), strict=True)))
        variable.attrs = _plain({key: value for key, value in found.attrs.items() if key != "bounds"})
        variable.encoding = {key: found.encoding[key] for key in _MEANING if key in found.encoding}
        variables[name] = variable
    return variables


def write_coords(coords: Any, group: Any, compute: Callable[..., Any]) -> list[str]:
    """Add the coordinates of the Dataset `coords` to `group`; return those that are not a dimension's own."""
    import xarray as xr

    variables = portable(coords)
    for variable in variables.values():
        variable.encoding.update(compressors=[ZstdCodec(), Crc32cCodec()])
    dataset = xr.Dataset(coords=xr.Coordinates(variables, indexes={}), attrs=dict(group.attrs))
    lazy = any(variable.chunks is not None for variable in variables.values())
    with _unspecified_allowed():
        writes = dataset.to_zarr(group.store, mode="a", compute=not lazy, consolidated=False)  # type: ignore[call-overload]
    if lazy:
        compute(writes)
    return [str(name) for name in variables if name not in coords.dims]


@contextmanager
def _unspecified_allowed() -> Generator[None, None, None]:
    """zarr and CF have no word yet on consolidated metadata, fixed-length text or names with spaces."""
    with warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", message=".*(Zarr (format |V)3 specification|has a space in its name)"
        )
        yield


def _plain(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """As JSON values. A CRS object becomes its text."""
    return json.loads(
        json.dumps(dict(attrs), default=lambda value: getattr(value, "tolist", value.__str__)())
    )

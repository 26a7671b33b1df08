"""Deciding which variables are clustered, and which of their dimensions holds the features."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from dkselect.core.blocks import Schema
from dkselect.core.options import Options
from dkselect.core.text import listed, unknown
from dkselect.errors import DataError
from dkselect.sources.arrays.bundle import CONVERTED, Bundle, Variable
from dkselect.sources.arrays.naming import check_units, feature_names
from dkselect.sources.arrays.reader import Field
from dkselect.sources.base import check_limits

_FEATURE_DIMS = {"band", "channel", "component", "embedding", "feature", "variable", "wavelength"}
_SPATIAL_DIMS = {"x", "y", "z", "lat", "lon", "latitude", "longitude", "rlat", "rlon", "easting", "northing"}


@dataclass(frozen=True)
class Layout:
    """sizes: the dimensions along which rows lie. take: see `Reader`."""

    variables: list[Variable]
    fields: tuple[Field, ...]
    sizes: dict[str, int]
    schema: Schema
    take: NDArray[np.intp] | None


def arrange(bundle: Bundle, options: Options, expected: Schema | None) -> Layout:
    variables, wanted = _choose(bundle, options, expected)
    for variable in variables:
        if not variable.stored.shape:
            raise DataError(f"{variable.title} is a single number, not an array of rows.")
    widest = max(variables, key=lambda variable: len(variable.stored.shape))
    axes = _feature_axes(widest, len(variables), options.feature_dim, expected)

    dims = list(widest.dims or (f"dim_{number}" for number in range(len(widest.stored.shape))))
    feature_dims = {dims[axis]: widest.stored.shape[axis] for axis in axes}
    sizes = {
        dim: size for dim, size in zip(dims, widest.stored.shape, strict=True) if dim not in feature_dims
    }
    if not sizes:
        raise DataError(
            f"{widest.title} has no dimension left for rows if {listed(feature_dims)} holds the features."
        )
    # With absent_chunks="fill", the user has said that the fill value is data.
    variables = [one.without_nodata(len(sizes) > 1 and options.absent_chunks != "fill") for one in variables]
    fields = tuple(field_of(variable, sizes, list(feature_dims), dims) for variable in variables)
    if widest.dims is None and len(sizes) == 1:
        sizes = dict(zip(["row"], sizes.values(), strict=True))

    width = sum(field.width for field in fields)
    if width == 0:
        raise DataError(f"{widest.title} has no features: its shape is {widest.stored.shape}.")
    # Most cells of a map may turn out to be always missing, or not to be wanted.
    n_chunks = max(field.stored.chunks.size if field.stored.chunks else 1 for field in fields)
    check_limits(
        widest.title, math.prod(sizes.values()), width // 16 if wanted or len(axes) > 1 else width, n_chunks
    )
    wanted_names = wanted or (expected.feature_names if expected else None)
    names = feature_names(
        bundle, variables, fields, feature_dims if widest.dims or len(axes) > 1 else {}, wanted_names
    )
    take = _take(bundle, names, width, wanted, expected)
    if take is not None and names is not None:
        names, width = tuple(names[index] for index in take), len(take)

    # Counted from the end, the first axis of a cube is not mistaken for that of a matrix.
    remembered: Any = tuple(dims[axis] if widest.dims else axis - len(dims) for axis in axes)
    remembered = (
        remembered
        if len(axes) > 1
        else None
        if not axes or (remembered, len(dims)) == ((-1,), 2)
        else remembered[0]
    )
    chosen = tuple(variable.name for variable in variables if variable.name is not None)
    units = tuple(str(variable.attrs.get("units") or "") for variable in variables)
    if recorded := widest.attrs.get(CONVERTED):  # So that a model of the copy applies to the original.
        untouched = take is None and not bundle.is_xarray
        chosen, units = (
            tuple((recorded["features"] if untouched else names) or ()),
            tuple(recorded.get("units") or ()),
        )
    schema = Schema(width, names, chosen or None, remembered, units if any(units) else None)
    if expected is not None:
        check_units(bundle.title, schema, expected)
    return Layout(variables, fields, sizes, schema, take)


def field_of(
    variable: Variable, sizes: dict[str, int], feature_dims: Sequence[str], unnamed: Sequence[str]
) -> Field:
    """`variable` on the grid `sizes`. If it doesn't name its dimensions, they are taken to be `unnamed`."""
    shape, grid = variable.stored.shape, list(sizes)
    dims = variable.dims or (unnamed if len(shape) == len(unnamed) else grid)
    if (
        len(dims) != len(shape)
        or 0 < len({*dims} & {*feature_dims}) < len(feature_dims)
        or any(
            dim not in feature_dims and sizes.get(dim) != size for dim, size in zip(dims, shape, strict=True)
        )
    ):
        raise DataError(
            f"{variable.title} is {describe(variable.dims, shape)}, but the rows lie along "
            f"{describe(grid, sizes.values())}. Name arrays that agree, or pass --feature-dim."
        )
    axes = tuple(
        feature_dims.index(dim) - len(feature_dims) if dim in feature_dims else grid.index(dim)
        for dim in dims
    )
    return Field(variable.stored, axes, variable.packing)


def _choose(
    bundle: Bundle, options: Options, expected: Schema | None
) -> tuple[list[Variable], Sequence[str] | None]:
    """The variables to read, and the features to pick from them by name, if not all."""
    if bundle.lone is not None:
        return [bundle.lone], options.features
    named = options.features or (expected and (expected.features or expected.feature_names)) or ()
    found = [bundle.get(name) for name in map(str, named)]
    if named and None not in found:
        return [variable for variable in found if variable is not None], None

    listing = bundle.listing()
    if isinstance(options.weights, str):
        listing.pop(options.weights, None)
    if len(listing) > 1 and "label" in listing:  # Our own labels, put back beside the data.
        listing = {
            name: form for name, form in listing.items() if name not in ("label", "distance")
        } or listing
    if named and (len(listing) != 1 or any(found)):
        _refuse_unknown(
            bundle.title, "variable", [n for n, v in zip(named, found, strict=True) if not v], listing
        )
    if not listing:
        raise DataError(f"{bundle.title} holds no numeric array.")
    alike = len({frozenset(dims or ()) for dims, _ in listing.values()}) == 1
    if len(listing) > 1 and not (alike and bundle.is_xarray):
        arrays = listed(f"{name} {describe(*form)}" for name, form in listing.items())
        raise DataError(
            f"{bundle.title} holds {len(listing)} arrays: {arrays}. Name the one to cluster, or several that "
            f"are each a feature, with --features {next(iter(listing))},... (in Python, features=)."
        )
    variables = [variable for variable in map(bundle.get, listing) if variable is not None]
    if named and not options.features and len(variables[0].stored.shape) == 1:
        _refuse_unknown(bundle.title, "variable", named, listing)
    return variables, options.features


def _feature_axes(variable: Variable, count: int, asked: Any, expected: Schema | None) -> list[int]:
    """The axes of `variable`, one of `count`, that hold features; none if each variable is one feature."""
    shape, dims = variable.stored.shape, variable.dims or ()
    if asked is None and expected is not None and isinstance(expected.feature_dim, tuple) and len(shape) > 2:
        asked = expected.feature_dim
    if asked is None:
        axis = _evident_axis(variable, count, expected)
        return [] if axis is None else [axis]
    axes = []
    for dim in asked if isinstance(asked, tuple) else [asked]:
        if (axis := _axis_of(dim, dims, len(shape))) is None or axis in axes:
            raise DataError(
                f"{variable.title} has no {'further ' * (axis is not None)}dimension {dim!r}: it is "
                f"{describe(dims, shape)}. Pass the name of one, or its number from 0."
            )
        axes.append(axis)
    return axes


def _evident_axis(variable: Variable, count: int, expected: Schema | None) -> int | None:
    shape, dims = variable.stored.shape, variable.dims or ()
    if expected is not None:
        axis = None if expected.feature_dim is None else _axis_of(expected.feature_dim, dims, len(shape))
        if axis is not None and (isinstance(expected.feature_dim, str) or shape[axis] == expected.n_features):
            return axis
    plain = [dim.lower().removesuffix("s") for dim in dims]
    telling = [axis for axis, dim in enumerate(plain) if dim in _FEATURE_DIMS]
    if len(telling) == 1 and (1 < len(dims) <= 3 or len({*plain} & _SPATIAL_DIMS) == len(dims) - 1 > 0):
        return telling[0]
    if count > 1 or len(shape) == 1 or (dims and _SPATIAL_DIMS.issuperset(plain)):
        return None
    if len(shape) == 2:
        return 1
    if expected is not None and shape.count(expected.n_features) == 1:
        return shape.index(expected.n_features)
    choices = ", ".join(dims or map(str, range(len(shape))))
    raise DataError(
        f"{variable.title} is {describe(dims, shape)}, and it isn't evident which dimension holds the "
        f"features. Pass --feature-dim with one or several of {choices} (in Python, feature_dim=)."
    )


def _axis_of(dim: Any, dims: Sequence[str], n_dims: int) -> int | None:
    if dim in dims:
        return dims.index(dim)
    if str(dim).removeprefix("-").isdecimal() and -n_dims <= int(dim) < n_dims:
        return int(dim) % n_dims
    return None


def _take(
    bundle: Bundle,
    names: tuple[str, ...] | None,
    width: int,
    wanted: Sequence[str] | None,
    expected: Schema | None,
) -> NDArray[np.intp] | None:
    """Where the features that the user or the model names are; None for all, as they lie."""
    if wanted is not None and names is None:
        if bundle.lone is None:
            _refuse_unknown(bundle.title, "variable", wanted, bundle.listing())
        raise DataError(
            f"features picks by name, but {bundle.title} doesn't name its features. Leave it out."
        )
    if wanted is None and expected is not None and names is not None:
        wanted = expected.feature_names
    take = None
    if wanted is not None and names is not None and tuple(wanted) != names:
        places = {name: index for index, name in enumerate(names)}
        if missing := [name for name in map(str, wanted) if name not in places]:
            _refuse_unknown(bundle.title, "feature", missing, names)
        if len(places) < len(names):
            raise DataError(
                f"{bundle.title} gives several features one name, so they can't be picked by name."
            )
        take = np.array([places[str(name)] for name in wanted])
    found = width if take is None else len(take)
    if expected is not None and found != expected.n_features:
        hint = "Give one row the shape (1, n)." if found == 1 else "Pass the features it was fitted on."
        raise DataError(
            f"{bundle.title} has {found} features, but the model expects {expected.n_features}. {hint}"
        )
    return take


def _refuse_unknown(title: str, kind: str, missing: Sequence[str], known: Iterable[str]) -> NoReturn:
    raise DataError(unknown(title, kind, missing, known))


def describe(dims: Sequence[str] | None, shape: Iterable[int]) -> str:
    if not dims:
        return str(tuple(shape))
    return f"({', '.join(f'{dim}: {size}' for dim, size in zip(dims, shape, strict=True))})"

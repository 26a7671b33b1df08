"""Matrices and cubes: zarr, .npy, NumPy, Dask and xarray.

An input is opened as a `Bundle` of variables; `layout` says which hold the features and along which
dimensions the rows lie; `source` cuts that grid into boxes; and `reader` turns a box into a block of rows.
A matrix is the cube whose grid has one dimension.
"""

import math
import os
from dataclasses import replace
from typing import Any

import numpy as np

from dkselect.core.blocks import Schema
from dkselect.core.options import CSV, Options
from dkselect.core.text import unknown
from dkselect.errors import DataError
from dkselect.errors import OptionError as OptionError
from dkselect.sources.arrays.bundle import CONVERTED, Bundle, Variable, variable_of
from dkselect.sources.arrays.layout import Layout, arrange, describe, field_of
from dkselect.sources.arrays.npy import NpyFile
from dkselect.sources.arrays.reader import Field
from dkselect.sources.arrays.source import ArraySource
from dkselect.sources.arrays.stored import Memory
from dkselect.sources.base import Context
from dkselect.storage import files
from dkselect.storage.location import Location
from dkselect.storage.retry import retrying


def open_array(data: Any, options: Options, context: Context, expected: Schema | None) -> ArraySource:
    bundle = _bundle(data, "the array", options, context)
    options.refuse(CSV, "CSV files", f"{bundle.title} is an array")
    layout = arrange(bundle, options, expected)
    variables, weights = list(layout.variables), None
    notes = [] if expected is not None else _guesses(bundle, layout, options)

    asked = options.weights
    if asked is None and expected is None and not bundle.is_xarray:
        asked = variables[0].attrs.get(CONVERTED, {}).get("weights")
        notes += [f'Rows are weighted by "{asked}", which the store was converted with.'] if asked else []
    if asked is not None:
        variables.append(_weights(asked, bundle, layout, options, context))
        weights = _weights_field(variables[-1], layout)
    _settle_absent_chunks(variables, len(layout.sizes) > 1, options)

    graph = {key: task for variable in variables for key, task in variable.graph.items()}
    source = ArraySource(bundle, layout, weights, graph, context)
    source.notes += tuple(notes)
    source.weights_name = None if weights is None else variables[-1].name or "weights"
    if variables[0].location is not None:  # A file of weights alone must not pass for the input's identity.
        source.locations = (*bundle.locations, *(one.location for one in variables if one.location))
    return source


def _guesses(bundle: Bundle, layout: Layout, options: Options) -> list[str]:
    """What was decided without the user's word, and might surprise them."""
    notes, first = [], layout.variables[0]
    if bundle.lone is None and options.features is None and CONVERTED not in first.attrs:
        notes.append(f"Variables used: {', '.join(layout.schema.features or ())}.")
    if len(layout.variables) == 1 and len(first.stored.shape) == len(layout.sizes) > 1:
        notes.append(
            f"{first.title} is read as a map with one feature in each cell. If one of its dimensions holds "
            "features, pass --feature-dim."
        )
    if nodata := sorted({value for variable in layout.variables for value in variable.packing.nodata}):
        notes.append(f"Declared as nodata, and so left out: {', '.join(map(str, nodata))}.")
    return notes


def _bundle(data: Any, title: str, options: Options, context: Context) -> Bundle:
    if isinstance(data, str | os.PathLike):
        location = Location.of(data, options.storage_options)
        with files.explained(location, "read"):
            return _bundle_at(location)
    libraries = {kind.__module__.partition(".")[0] for kind in type(data).__mro__}
    if "xarray" in libraries:
        from dkselect.sources.arrays.xarrays import XarrayBundle

        return XarrayBundle(data, context)
    if "zarr" in libraries:
        from dkselect.sources.arrays import zarrs

        return zarrs.open_object(data)
    return Bundle(title, variable_of(data, title, context))


def _bundle_at(location: Location) -> Bundle:
    if not str(location).lower().endswith(".npy"):
        from dkselect.sources.arrays import zarrs

        return zarrs.open_path(location)
    try:
        return Bundle(
            str(location), Variable(None, str(location), retrying(NpyFile, location), location=location)
        )
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        raise DataError(f"{location} does not exist, or is not a file. Check the path.") from None


def _weights(asked: Any, bundle: Bundle, layout: Layout, options: Options, context: Context) -> Variable:
    """By the name of a variable beside the data, else as an array or the path of one."""
    if isinstance(asked, str):
        if (variable := bundle.get(asked)) is not None:
            return variable
        if "://" not in asked and not os.path.exists(asked):
            raise DataError(f"For weights, {unknown(bundle.title, 'variable', [asked], bundle.listing())}")
    found = _bundle(asked, "weights", options, context)
    if found.lone is None:
        raise DataError(f"weights must be one array, but {found.title} is a group of them. Name one.")
    for dim in layout.sizes.keys() & (found.lone.dims or ()):
        theirs, ours = found.ticks(dim), bundle.ticks(dim)
        if theirs is not None and ours is not None and not np.array_equal(theirs, ours):
            raise DataError(
                f'weights and {bundle.title} differ in their coordinate "{dim}". Align them first.'
            )
    return replace(found.lone, title="weights")


def _weights_field(variable: Variable, layout: Layout) -> Field:
    shape, stored = tuple(layout.sizes.values()), variable.stored
    if variable.dims is not None and layout.sizes.keys() >= set(variable.dims):
        return field_of(variable, layout.sizes, None, ())
    if isinstance(stored, Memory) and stored.shape == (math.prod(shape),):
        stored = Memory(stored.array.reshape(shape))
    if stored.shape != shape or (variable.dims is not None and layout.variables[0].dims is not None):
        raise DataError(
            f"{variable.title} is {describe(variable.dims, stored.shape)}, but the rows lie along "
            f"{describe(list(layout.sizes), shape)}. Give one weight per row."
        )
    return Field(stored, tuple(range(len(shape))), variable.packing)


def _settle_absent_chunks(variables: list[Variable], is_cube: bool, options: Options) -> None:
    """Tell each zarr array what its absent chunks hold."""
    zarrs = [variable for variable in variables if variable.stored.fill is not None]
    if not zarrs:
        options.refuse(["absent_chunks"], "zarr stores", f"{variables[0].title} is not one")
    for variable in zarrs:
        fill = variable.stored.fill
        assert fill is not None
        meaning = np.empty(())
        variable.packing.unpack(fill, meaning)
        if options.absent_chunks == "fill" or (is_cube and np.isnan(meaning)):
            variable.stored.absent = fill
        elif options.absent_chunks == "skip":
            variable.stored.absent = np.array(np.nan)

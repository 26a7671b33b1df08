"""Matrices and cubes: zarr, .npy, NumPy, Dask and xarray.

An input is opened as a `Bundle` of variables; `layout` says which hold the features and along which
dimensions the rows lie; `source` cuts that grid into boxes; and `reader` turns a box into a block of rows.
A matrix is the cube whose grid has one dimension.
"""

import math
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from dkselect.core.blocks import Block, Schema
from dkselect.core.options import Options
from dkselect.core.text import unknown
from dkselect.errors import DataError
from dkselect.kernels import scan
from dkselect.kernels.types import Floats
from dkselect.sources.arrays.bundle import CONVERTED, Bundle, Variable
from dkselect.sources.arrays.layout import Layout, arrange, describe, field_of
from dkselect.sources.arrays.reader import Field
from dkselect.sources.arrays.source import ArraySource
from dkselect.sources.arrays.stored import Memory
from dkselect.sources.base import Context, aligned_weights, check_limits


def open_array(
    bundle: Bundle,
    options: Options,
    context: Context,
    expected: Schema | None,
    open_other: Callable[[Any], Any],
) -> ArraySource:
    """`open_other` opens weights that lie apart from `bundle`."""
    layout = arrange(bundle, options, expected)
    variables, weights = list(layout.variables), None
    places, notes = (
        bundle.places(variables),
        [] if expected is not None else _guesses(bundle, layout, options),
    )

    asked = options.weights
    if asked is None and expected is None and not bundle.is_xarray:
        asked = variables[0].attrs.get(CONVERTED, {}).get("weights")
        notes += [f'Rows are weighted by "{asked}", which the store was converted with.'] if asked else []
    if asked is not None:
        holder, variable = _weights(asked, bundle, layout, open_other)
        variables.append(variable)
        weights = _weights_field(variable, layout)
        # A file of weights alone must not pass for the input's identity.
        places = places and tuple(dict.fromkeys([*places, *holder.places([variable])]))
    _settle_absent_chunks(variables, len(layout.sizes) > 1, options)

    graph = {key: task for variable in variables for key, task in variable.graph.items()}
    source = ArraySource(bundle, layout, weights, graph, context, options.ids)
    if expected is None and isinstance(layout.schema.feature_dim, tuple) and source.n_rows:
        layout = _without_empty_cells(source)
        if n_empty := source.schema.n_features - layout.schema.n_features:
            notes.append(
                f"Left out {n_empty:,} of {source.schema.n_features:,} cells, which no row has a value in."
            )
        source = ArraySource(bundle, layout, weights, graph, context, options.ids)
    check_limits(source.name, n_features=source.schema.n_features)
    source.notes += tuple(notes)
    source.weights_name = None if weights is None else variables[-1].name or "weights"
    source.locations = places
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
    return notes


def _without_empty_cells(source: ArraySource) -> Layout:
    """Where the features are the cells of a map, some never have a value, such as land among the seas."""
    layout, names = source.layout, source.schema.feature_names or ()
    kept = np.flatnonzero(
        source.context.reduce("Finding cells", source.blocks().then(_n_missing)) < source.n_rows
    )
    if len(kept) in (0, len(names)):
        return layout
    schema = replace(layout.schema, n_features=len(kept), feature_names=tuple(names[index] for index in kept))
    return replace(layout, schema=schema, take=kept if layout.take is None else layout.take[kept])


def _n_missing(block: Block) -> Floats:
    return scan.moments(block.rows, None, False)[-1]


def _weights(
    asked: Any, bundle: Bundle, layout: Layout, open_other: Callable[[Any], Any]
) -> tuple[Bundle, Variable]:
    """With what holds them: by the name of a variable beside the data, else as an array or its path."""
    if isinstance(asked, str):
        if (variable := bundle.get(asked)) is not None:
            return bundle, variable
        if "://" not in asked and not os.path.exists(asked):
            raise DataError(f"For weights, {unknown(bundle.title, 'variable', [asked], bundle.listing())}")
    elif hasattr(asked, "to_dask_array"):
        asked = asked.to_dask_array(lengths=True)
    elif hasattr(asked, "reindex") and not hasattr(asked, "dims"):  # A pandas Series.
        ticks = bundle.ticks(next(iter(layout.sizes))) if len(layout.sizes) == 1 else None
        asked = asked.to_numpy() if ticks is None else aligned_weights(asked, ticks, bundle.title)
    found = open_other(asked)
    if not isinstance(found, Bundle) or found.lone is None:
        raise DataError("weights must be one array, not a table or a group of arrays. Name one.")
    for dim in layout.sizes.keys() & (found.lone.dims or ()):
        theirs, ours = found.ticks(dim), bundle.ticks(dim)
        if theirs is not None and ours is not None and not np.array_equal(theirs, ours):
            raise DataError(
                f'weights and {bundle.title} differ in their coordinate "{dim}". Align them first.'
            )
    return found, replace(found.lone, title="weights")


def _weights_field(variable: Variable, layout: Layout) -> Field:
    shape, stored = tuple(layout.sizes.values()), variable.stored
    if variable.dims is not None and layout.sizes.keys() >= set(variable.dims):
        return field_of(variable, layout.sizes, (), ())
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
    zarrs = [stored for variable in variables for stored in variable.zarrs]
    if not zarrs:
        options.refuse(["absent_chunks"], "zarr stores", f"{variables[0].title} is not one")
    for stored in zarrs:
        nodata = stored.declared._replace(nodata=stored.nodata(is_cube).nodata)
        if options.absent_chunks == "fill" or (is_cube and nodata.hides(stored.fill)):
            stored.absent = stored.fill
        elif options.absent_chunks == "skip":
            stored.absent = np.array(np.nan)

"""What an array calls its features, and in which units it gives them."""

import re
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from dkselect.core.blocks import Schema
from dkselect.errors import DataError
from dkselect.sources.arrays.bundle import Bundle, Variable
from dkselect.sources.arrays.reader import Field

# Spellings of one unit, in lower case and without spaces, underscores, stars or carets.
_SYNONYMS = {
    "k": "kelvin degk degreek degreesk degreekelvin degreeskelvin",
    "degc": "c °c celsius degreec degreesc degreecelsius degreescelsius",
    "degf": "f °f fahrenheit degreef degreesf degreefahrenheit degreesfahrenheit",
    "m": "meter meters metre metres",
    "ms-1": "m/s",
    "mmday-1": "mm/day mm/d mmd-1",
    "%": "percent",
    "hpa": "mbar millibar millibars",
    "": "1 - none unitless dimensionless unknown",
}
_CANONICAL = {spelling: unit for unit, spellings in _SYNONYMS.items() for spelling in spellings.split()}


def feature_names(
    bundle: Bundle,
    variables: Sequence[Variable],
    fields: Sequence[Field],
    feature_dims: Mapping[str, int],
    wanted: Sequence[str] | None,
) -> tuple[str, ...] | None:
    """`wanted` are the names that a user or a model will look for."""
    along = {dim: _ticks(bundle, dim) for dim in feature_dims}
    if len(along) > 1:
        cells = product(
            *([f"{dim}={tick}" for tick in along[dim] or range(size)] for dim, size in feature_dims.items())
        )
        ticks: list[str] | None = [",".join(cell) for cell in cells]
    else:
        ticks = next(iter(along.values()), None)
        if len(variables) == len(along) == 1:
            ticks = _band_names(variables[0].attrs.get("long_name"), ticks, fields[0].width, wanted)

    names: list[str] = []
    for variable, each in zip(variables, fields, strict=True):
        own = ticks if ticks is not None and len(ticks) == each.width else None
        if -1 not in each.axes:
            names += [variable.name] if variable.name else []
        elif len(variables) > 1:
            names += [f"{variable.name}[{tick}]" for tick in own or range(each.width)]
        else:
            names += own or []
    return tuple(names) or None


def _ticks(bundle: Bundle, dim: str) -> list[str] | None:
    values = bundle.ticks(dim)
    return (
        None if values is None else [t.decode() if isinstance(t, bytes) else str(t) for t in values.tolist()]
    )


def _band_names(
    described: Any, ticks: list[str] | None, width: int, wanted: Sequence[str] | None
) -> list[str] | None:
    """rioxarray numbers bands from 1. Their names are in `long_name`, which selecting leaves whole."""
    names = list(described) if isinstance(described, list | tuple) else []
    if not names or not all(isinstance(name, str) and name for name in names) or len(set(names)) < len(names):
        return ticks
    if ticks is None:
        return names if len(names) == width else None
    by_number = {str(number): name for number, name in enumerate(names, 1)}
    if by_number.keys() >= set(ticks) and not (wanted and set(ticks) >= set(map(str, wanted))):
        return [by_number[tick] for tick in ticks]
    return ticks


def check_units(title: str, found: Schema, expected: Schema) -> None:
    if found.units and expected.units and len(found.units) == len(expected.units):
        for index, (now, then) in enumerate(zip(found.units, expected.units, strict=True)):
            if _canonical(now) and _canonical(then) and _canonical(now) != _canonical(then):
                what = f'"{found.features[index]}" of {title}' if found.features else title
                raise DataError(
                    f'{what} is in "{now}", but the model was fitted on "{then}". Convert the values, or if '
                    'these are one unit, correct the attribute "units".'
                )


def _canonical(unit: str) -> str:
    plain = re.sub(r"[\s_*^.]", "", unit.lower())
    return _CANONICAL.get(plain, plain)

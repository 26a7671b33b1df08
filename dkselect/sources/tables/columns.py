"""Which columns are features, and which are left out."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import islice

import numpy as np

from dkselect.core.blocks import Schema
from dkselect.core.text import listed, unknown
from dkselect.errors import DataError
from dkselect.sources.base import check_limits, working_dtype
from dkselect.sources.tables.numbers import numbers, plain_array
from dkselect.sources.tables.rows import Features
from dkselect.sources.tables.table import NUMBERS, TEXT, TIMES, VECTORS, Column, Table
from dkselect.sources.tables.vectors import lengths, text_dtype
from dkselect.storage.retry import retrying

_VECTOR_NAME = re.compile(r"(?i).*(embed|vector).*|(.*[\W_])?(emb|vec)s?")


def guess_features(
    table: Table, taken: dict[str, str], categories: Collection[str]
) -> tuple[list[str], tuple[str, ...]]:
    """The default features, and sentences that say what was used and what wasn't.

    taken: the columns that have another use, such as ids, each with that use.
    """
    left_out: dict[str, str] = {}
    scalars: list[str] = []
    lists: list[Column] = []
    taken = _our_own(table) | taken
    for name in table.names:
        if name in taken and name not in categories:
            left_out[name] = taken[name]
        elif name in categories:
            scalars.append(name)
        elif (column := examined(table, name)).problem:
            raise DataError(column.problem)
        elif column.aside or column.kind not in (NUMBERS, VECTORS):
            left_out[name] = column.aside or column.kind
            if not column.aside and column.kind not in (TEXT, TIMES) and _VECTOR_NAME.fullmatch(name):
                raise DataError(
                    f'{table.name}, column "{name}" seems to hold vectors, but as {column.kind}. Store them '
                    "as lists of numbers, or name other columns with --features."
                )
        elif column.kind == NUMBERS:
            scalars.append(name)
        else:
            lists.append(column)

    # An embedding and plain columns share no unit, so whichever holds more features is used alone.
    wide = [column for column in lists if retrying(_width, table, column) >= max(1, len(scalars))]
    sure = [column.name for column in wide if _is_embedding(table, column)]
    # Beside anything else, lists of integers of many lengths are tags or tokens. Of one length, they may be
    # either.
    unsure = [column.name for column in wide if not scalars or retrying(_usual_length, table, column.name)[1]]
    chosen = sure or unsure
    if len(chosen) > 1:
        raise DataError(f"{table.name} has several vector columns: {listed(chosen)}. Choose with --features.")
    if chosen and scalars and not sure:
        raise DataError(
            f'{table.name}, column "{chosen[0]}" holds lists of integers, which may be vectors or tokens. '
            f"Name it, or the columns {listed(scalars)}, with --features."
        )
    used, others = chosen or scalars, [column.name for column in lists if column.name not in chosen]
    left_out |= (
        dict.fromkeys(scalars + others, "beside a vector column")
        if chosen
        else dict.fromkeys(others, "lists")
    )

    reasons: dict[str, list[str]] = {}
    for name, reason in left_out.items():
        reasons.setdefault(reason, []).append(name)
    summary = "; ".join(f"{listed(names)} ({reason})" for reason, names in reasons.items())
    if not used:
        detail = f"Left out: {summary}. Name columns with --features." if summary else "It has no columns."
        raise DataError(f"{table.name} has no numeric column to cluster. {detail}")
    return used, (f"Columns used: {listed(used)}.", *([f"Columns left out: {summary}."] if summary else []))


def named_features(table: Table, asked: Sequence[str] | None, expected: Schema | None) -> list[str]:
    """The columns that a model was fitted on, else those asked for; none if they must be guessed."""
    names = [str(name) for name in asked or ()]
    if not (expected and expected.feature_names):
        require(table, names, "features")
        return names
    # The elements v[0], v[1], ... of a model that was fitted on a converted store stand for the column v.
    known = set(table.names)
    columns = (name if name in known else re.sub(r"\[\d+\]$", "", name) for name in expected.feature_names)
    fitted = list(expected.features or () if expected.levels else dict.fromkeys(columns))
    if names and set(names) != set(fitted):
        raise DataError(
            f"features names {listed(names)}, but the model was fitted on {listed(fitted)}. Leave it out."
        )
    require(table, fitted, "this model")
    return fitted


def lay_out(
    table: Table, names: Sequence[str], expected: Schema | None, levels: Mapping[str, tuple[str, ...]]
) -> Features:
    columns = [
        Column(name, VECTORS, np.dtype(bool), len(levels[name]))
        if name in levels
        else numeric_column(table, name, (NUMBERS, VECTORS))
        for name in names
    ]
    widths: list[int | None] = []
    for column in columns:
        known = _expected_width(column.name, expected) if column.kind == VECTORS else None
        width = (column.width or known or retrying(_width, table, column)) if column.kind == VECTORS else None
        if width == 0 and not (expected and len(names) == 1):
            raise DataError(f'{table.name}, column "{column.name}" holds no vector. Check the input.')
        widths.append(expected.n_features if width == 0 and expected else width)
    dtypes = {column.dtype for column in columns if column.dtype is not None}
    features = Features(tuple(names), tuple(widths), working_dtype(*dtypes), levels)
    check_limits(table.name, n_features=features.count)
    if expected and features.count != expected.n_features:
        raise DataError(
            f"{table.name} gives {features.count:,} features ({listed(names)}), but the model was fitted on "
            f"{expected.n_features:,}. Pass a table with the same columns."
        )
    return features


def numeric_column(table: Table, name: str, kinds: Sequence[str] = (NUMBERS,)) -> Column:
    column = examined(table, name)
    if column.problem:
        raise DataError(column.problem)
    if column.kind not in kinds:
        raise DataError(
            f'{table.name}, column "{name}" holds {column.kind}, not numbers. Choose another column.'
        )
    return column


def require(table: Table, names: Sequence[str], purpose: str) -> None:
    """Refuses unknown columns, suggesting the nearest."""
    known = set(table.names)
    if missing := [name for name in names if name not in known]:
        raise DataError(f"For {purpose}, {unknown(table.name, 'column', missing, table.names, set(names))}")


def examined(table: Table, name: str) -> Column:
    """The column, as one of vectors if that is what its text spells."""
    column = table.column(name)
    if column.kind != TEXT or column.problem:
        return column
    cells: list[str | None] = []
    for piece in islice(table.scan([name]), 16):
        if any(cells := plain_array(piece.values[name]).drop_null()[:16].to_pylist()):
            break
    dtype = text_dtype(cells)
    return column if dtype is None else Column(name, VECTORS, dtype)


def _our_own(table: Table) -> dict[str, str]:
    """The columns that labelling this table would have added."""
    if "label" not in table.names or (dtype := table.column("label").dtype) is None:
        return {}
    head = next(table.scan(["label"]), None) if dtype.kind == "f" else None
    if head and (np.nan_to_num(numbers(head.values["label"])) % 1).any():
        return {}
    following = list(table.names)[list(table.names).index("label") + 1 :][:1]
    return dict.fromkeys(["label", *{"distance"}.intersection(following)], "labels")


def _is_embedding(table: Table, column: Column) -> bool:
    """Floats are, and so are lists whose type fixes their length. Bytes are if they all have one length."""
    if column.width or column.dtype is None or column.dtype.kind == "f":
        return True
    telling = column.dtype.itemsize == 1 or _VECTOR_NAME.fullmatch(column.name)
    return bool(telling and retrying(_usual_length, table, column.name)[1])


def _width(table: Table, column: Column) -> int:
    return column.width or _usual_length(table, column.name)[0]


def _usual_length(table: Table, name: str) -> tuple[int, bool]:
    """That of the first vectors, or 0 if there is none; and whether nearly all of them have it."""
    for piece in table.scan([name]):
        found = lengths(piece, name)
        if (found := found[found > 0]).size:
            values, counts = np.unique(found, return_counts=True)
            return int(values[counts.argmax()]), bool(
                values[counts.argmax()] > 1 and counts.max() > 0.9 * len(found)
            )
    return 0, False


def _expected_width(name: str, expected: Schema | None) -> int:
    return sum(each.startswith(f"{name}[") for each in (expected and expected.feature_names) or ())

"""Which columns are features, which are ids, and which are left out."""

import re
from collections.abc import Sequence

import numpy as np

from dkselect.core.blocks import Schema
from dkselect.core.text import listed, unknown
from dkselect.errors import DataError
from dkselect.sources.base import working_dtype
from dkselect.sources.tables.rows import Features, lengths, numbers
from dkselect.sources.tables.table import ID, NUMBERS, SAVED_INDEX, VECTORS, Column, Table
from dkselect.storage.retry import retrying

_INDEX_NAME = re.compile(
    r"(?i:|index|idx|level_\d+|unnamed: 0(\.\d+)?|__\w*index\w*__|row[ _.]?(|s?names?|num|number|no))"
)
# "id" must be a word of its own, or follow a noun that takes ids: "acid", "grid" and "paid" are features.
_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uid|uuid|guid|pk)|id[\W_].*|.*[\W_]key)|.*[a-z0-9](Id|ID|Key)"
    r"|(?i:(account|client|cust|customer|device|doc|item|member|movie|obj|object|order|patient|product"
    r"|record|row|sample|session|store|user)id)"
)
_LEAST_COUNTED, _MOST_COUNTED = 20, 2**20
_SCANNED_TOGETHER = 32


def id_by_name(name: str) -> str | None:
    return SAVED_INDEX if _INDEX_NAME.fullmatch(name) else ID if _ID_NAME.fullmatch(name) else None


def find_ids(table: Table, features: Sequence[str] = ()) -> dict[str, str]:
    """The evident ids in the table's order, each with the reason. `features` are judged by name only."""
    found, integers, chosen = {}, [], set(features)
    for name in table.names:
        if name in chosen and not id_by_name(name):
            continue
        column = table.column(name)
        if column.aside in (ID, SAVED_INDEX):
            found[name] = column.aside
        elif column.kind != VECTORS and (reason := id_by_name(name)):
            found[name] = reason
        elif column.kind == NUMBERS and _kind(column) in "iu" and not (column.aside or column.problem):
            integers.append(name)
    # A few at a time, as a reader holds a page of each column.
    for start in range(0, len(integers), _SCANNED_TOGETHER):
        found |= retrying(_ids_by_value, table, integers[start : start + _SCANNED_TOGETHER])
    return {name: found[name] for name in table.names if name in found}


def _ids_by_value(table: Table, names: list[str]) -> dict[str, str]:
    """Integer columns that are too long for a float, as hashes are, or that count the rows."""
    head = next((piece for piece in table.scan(names) if piece.n_rows), None)
    found = {}
    for name, array in head.values.items() if head else ():
        values = numbers(array)
        if (np.abs(values) > 2**53).any():
            found[name] = ID
        elif (np.diff(values) == 1).all() and _counts_rows(table, name):
            found[name] = "counts the rows"
    return found


def _counts_rows(table: Table, name: str) -> bool:
    """Looks well past the first rows, since a grid's coordinate also counts, but then starts again."""
    n_rows, last = 0, None
    for piece in filter(lambda piece: piece.n_rows, table.scan([name])):
        values = numbers(piece.values[name])
        if last not in (None, values[0].item() - 1) or (np.diff(values) != 1).any():
            return False
        n_rows, last = n_rows + piece.n_rows, values[-1].item()
        if n_rows >= _MOST_COUNTED:
            break
    return n_rows >= _LEAST_COUNTED


def guess_features(
    table: Table, ids: dict[str, str], weights: str | None
) -> tuple[list[str], tuple[str, ...]]:
    """The default features, and sentences that say what was used and what wasn't."""
    left_out: dict[str, str] = {}
    scalars: list[str] = []
    vectors: list[str] = []
    for name in table.names:
        column = table.column(name)
        if name in ids or name == weights:
            left_out[name] = "weights" if name == weights else ids[name]
        elif column.problem:
            raise DataError(column.problem)
        elif column.aside or column.kind not in (NUMBERS, VECTORS):
            left_out[name] = column.aside or column.kind
        else:
            (scalars if column.kind == NUMBERS else vectors).append(name)

    # An embedding and plain columns share no unit, so whichever holds more features is used alone.
    # Beside anything else, lists of integers are more likely tags or tokens.
    floats = [name for name in vectors if _kind(table.column(name)) == "f" or table.column(name).width]
    candidates = floats or ([] if scalars else vectors)
    wide = [name for name in candidates if retrying(_width, table, name) >= max(1, len(scalars))]
    if len(wide) > 1:
        raise DataError(f"{table.name} has several vector columns: {listed(wide)}. Choose with --features.")
    used = wide or scalars
    others = scalars + [name for name in vectors if name not in wide] if wide else vectors
    left_out |= dict.fromkeys(others, "beside a vector column" if wide else "lists")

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
    fitted = list(dict.fromkeys(columns))
    if names and set(names) != set(fitted):
        raise DataError(
            f"features names {listed(names)}, but the model was fitted on {listed(fitted)}. Leave it out."
        )
    require(table, fitted, "this model")
    return fitted


def lay_out(table: Table, names: Sequence[str], expected: Schema | None) -> Features:
    columns = [numeric_column(table, name, (NUMBERS, VECTORS)) for name in names]
    widths: list[int | None] = []
    for column in columns:
        known = _expected_width(column.name, expected) if column.kind == VECTORS else None
        width = (
            (column.width or known or retrying(_width, table, column.name))
            if column.kind == VECTORS
            else None
        )
        if width == 0 and not (expected and len(names) == 1):
            raise DataError(f'{table.name}, column "{column.name}" holds no vector. Check the input.')
        widths.append(expected.n_features if width == 0 and expected else width)
    dtypes = {column.dtype for column in columns if column.dtype is not None}
    features = Features(tuple(names), tuple(widths), working_dtype(*dtypes))
    if expected and features.count != expected.n_features:
        raise DataError(
            f"{table.name} gives {features.count:,} features ({listed(names)}), but the model was fitted on "
            f"{expected.n_features:,}. Pass a table with the same columns."
        )
    return features


def numeric_column(table: Table, name: str, kinds: Sequence[str] = (NUMBERS,)) -> Column:
    column = table.column(name)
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


def _kind(column: Column) -> str:
    return column.dtype.kind if column.dtype is not None else "O"


def _width(table: Table, name: str) -> int:
    """The usual length of the first vectors, or 0 if there is none."""
    if width := table.column(name).width:
        return width
    for piece in table.scan([name]):
        found = lengths(piece.values[name])
        if (found := found[found > 0]).size:
            values, counts = np.unique(found, return_counts=True)
            return int(values[counts.argmax()])
    return 0


def _expected_width(name: str, expected: Schema | None) -> int:
    return sum(each.startswith(f"{name}[") for each in (expected and expected.feature_names) or ())

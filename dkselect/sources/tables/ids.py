"""Which columns tell a row from the others, and the fewest of them that labels need as their key."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkselect.core.blocks import Parts
from dkselect.core.text import is_secret
from dkselect.sources.base import Context
from dkselect.sources.tables.numbers import numbers, plain_array
from dkselect.sources.tables.table import (
    ID,
    MOST_SCANNED,
    NUMBERS,
    PARTITION_KEY,
    SAVED_INDEX,
    VECTORS,
    Piece,
    Table,
    gather,
)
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
# Fewer integers may fill a range by chance.
_LEAST_COUNTED = 20
# A reader holds a page of each column.
_SCANNED_TOGETHER = 32
# To see whether ids repeat, this many parts are read, spread over the table.
_MOST_PARTS = 64


def id_by_name(name: str) -> str | None:
    return SAVED_INDEX if _INDEX_NAME.fullmatch(name) else ID if _ID_NAME.fullmatch(name) else None


def find_ids(table: Table, features: Sequence[str] = ()) -> dict[str, str]:
    """The evident ids in the table's order, each with the reason. `features` are judged by name only."""
    found, doubtful, chosen = {}, [], set(features)
    for name in table.names:
        if name in chosen and not id_by_name(name):
            continue
        column = table.column(name)
        whole = column.kind == NUMBERS and column.dtype is not None and column.dtype.kind != "f"
        if column.aside in (ID, SAVED_INDEX):
            found[name] = column.aside
        elif column.kind != VECTORS and (reason := id_by_name(name)):
            found[name] = reason
            doubtful += [name] * (column.kind == NUMBERS and not whole and not column.problem)
        elif whole and column.dtype != bool and not (column.aside or column.problem):
            doubtful.append(name)
    for start in range(0, len(doubtful), _SCANNED_TOGETHER):
        retrying(_judge_by_values, table, doubtful[start : start + _SCANNED_TOGETHER], found)
    return {name: found[name] for name in table.names if name in found}


def _judge_by_values(table: Table, names: list[str], found: dict[str, str]) -> None:
    """Integers are ids if they are too long for a float, or fill a range. Fractions never are."""
    head = next((piece for piece in table.scan(names) if piece.n_rows), None)
    for name, array in head.values.items() if head else ():
        values = numbers(array)
        if (values[np.isfinite(values)] % 1).any():
            found.pop(name, None)
        elif name in found:
            continue
        elif (np.abs(values) > 2**53).any():
            found[name] = ID
        elif len(np.unique(values)) == len(values) and _fills_range(table, name):
            found[name] = "numbers the rows"


def _fills_range(table: Table, name: str) -> bool:
    """Whether each integer of a range comes once. Of a long table, the first million must allow for that."""
    pieces, n_seen = [], 0
    for piece in table.scan([name]):
        pieces.append(numbers(piece.values[name]))
        if (n_seen := n_seen + piece.n_rows) >= MOST_SCANNED:
            break
    values = np.sort(np.concatenate(pieces)).astype(np.float64)
    if n_seen < _LEAST_COUNTED or not (np.diff(values) > 0).all():
        return False
    return bool(values[-1] - values[0] < (n_seen if n_seen < MOST_SCANNED else table.count()))


def find_key(table: Table, ids: Mapping[str, str], context: Context) -> tuple[str, ...]:
    """The fewest of `ids` that tell the rows apart, if need be with Hive keys; else the likeliest alone.

    A column whose name suggests a secret is never among them.
    """
    ranked = sorted((name for name in ids if not is_secret(name)), key=lambda name: _rank(name, ids[name]))[
        :8
    ]
    folders = [name for name in table.names if table.column(name).aside == PARTITION_KEY and name not in ids]
    if not ranked or len(ranked + folders) == 1:
        return tuple(ranked)
    codes, whole = _codes(table, ranked + folders, context)
    # Ids that don't repeat in a part of a partitioned table may still do so in the rest.
    additions = [*([name] for name in folders), folders] if whole else []
    for size in (1, 2, 3):
        for more in [[], *additions] if whole else [folders]:
            for names in combinations(ranked, size):
                if _tell_apart([codes[name] for name in (*names, *more)]):
                    return (*(name for name in table.names if name in names), *more)
    return (ranked[0], *folders)


def _rank(name: str, reason: str) -> tuple[bool, bool, bool]:
    unnamed = reason == SAVED_INDEX and id_by_name(name) == SAVED_INDEX
    return unnamed, name.lower().endswith("key"), name.lower() != "id" and reason != SAVED_INDEX


def _codes(table: Table, names: list[str], context: Context) -> tuple[dict[str, NDArray[Any]], bool]:
    """The values of `names` as small integers, in up to two million rows; and whether those are all."""
    parts = table.parts((), names, 8)
    chosen = np.unique(np.linspace(0, parts.count - 1, _MOST_PARTS).astype(int)).tolist()
    inputs = parts.inputs and [parts.inputs[index] for index in chosen]
    read = partial(_heads, parts.read, chosen, 2 * MOST_SCANNED // len(chosen))
    found = context.reduce("Finding ids", Parts(len(chosen), read, parts.graph, inputs))
    codes = {}
    for name in names:
        column = gather([piece for piece, _ in found], table.field(name)).combine_chunks()
        codes[name] = numbers(plain_array(column).dictionary_encode(null_encoding="encode").indices)
    return codes, len(chosen) == parts.count and all(whole for _, whole in found)


def _heads(
    read: Callable[..., list[Piece]], chosen: list[int], most: int, index: int, *inputs: Any
) -> list[tuple[Piece, bool]]:
    heads = []
    for piece in read(chosen[index], *inputs):
        carried = {name: array[:most] for name, array in piece.carried.items()}
        heads.append((replace(piece, n_rows=min(most, piece.n_rows), carried=carried), piece.n_rows <= most))
        most = max(0, most - piece.n_rows)
    return heads


def _tell_apart(columns: list[NDArray[Any]]) -> bool:
    joint = np.zeros(len(columns[0]), np.int64)
    for codes in columns:
        joint = np.unique(joint * len(joint) + codes, return_inverse=True)[1]
    return bool(joint.max(initial=-1) + 1 == len(joint))

"""A description, as a table with a line for each cluster, and its examples."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dkselect.core.text import printable
from dkselect.report import words
from dkselect.report.view import View

_MOST_LEVELS, _MOST_EXAMPLES, _LONGEST_CELL = 6, 10, 240


class Cell(NamedTuple):
    """`shift` says how far it lies above or below the rest, about as standard deviations would."""

    text: str
    aside: str = ""
    shift: float = 0.0


class Column(NamedTuple):
    """cells: by cluster id."""

    title: str
    subtitle: str
    cells: dict[int, Cell]
    overall: str


def columns(view: View, most: int) -> list[Column]:
    """Those that were asked for come first. A cluster of one row shows nothing of that row."""
    if not (description := view.portrait.description):
        return []
    own = {*view.schema.names, *view.schema.categories}
    sizes, found = description.sizes, list[Column]()
    for (name, level), records in _grouped(description.values["categories"], "column", "value").items():
        overall = records[0]["overall_share"]
        if sum(column.title == name for column in found) < _MOST_LEVELS:
            spread = max(np.sqrt(overall * (1 - overall)), 0.1)
            cells = {
                r["cluster"]: Cell(f"{r['share']:.0%}", "", (r["share"] - overall) / spread) for r in records
            }
            found.append(
                Column(name, "(blank)" if level is None else words.short(level), cells, f"{overall:.0%}")
            )
    numbers = [
        _numbers(name, records, sizes)
        for (name,), records in _grouped(description.values["numbers"], "column").items()
        if not view.schema.is_embedding or name not in own
    ]
    found = sorted(numbers + found, key=lambda column: column.title in own)
    hidden = {cluster: Cell("one row" if size else "-") for cluster, size in sizes.items() if size <= 1}
    return [each._replace(title=words.short(each.title), cells=each.cells | hidden) for each in found[:most]]


def examples(view: View) -> dict[int, list[str]]:
    """By cluster id, a line for each row."""
    records = view.portrait.description.values["examples"] if view.portrait.description else []
    return {
        cluster: list(map(_line, own[:_MOST_EXAMPLES]))
        for (cluster,), own in _grouped(records, "cluster").items()
    }


def _numbers(name: str, records: Sequence[dict[str, Any]], sizes: dict[int, int]) -> Column:
    records = [record for record in records if record["mean"] is not None]
    weights = [sizes[record["cluster"]] for record in records]
    cells = dict.fromkeys(sizes, Cell("-"))
    if not records:
        return Column(name, "", cells, "")
    quartiles = np.array([[record[part] for part in ("q25", "median", "q75")] for record in records])
    middle = np.average(quartiles[:, 1], weights=weights)
    spread = np.average(np.abs(quartiles - middle).max(axis=1), weights=weights)
    whole = not (quartiles * 4 % 1).any() and spread > 0
    for record, own in zip(records, quartiles, strict=True):
        low, median, high = (words.number(value, max(spread / 50, whole)) for value in own)
        share = record["share_of_total"]
        part = f" · {share:.0%}" if share is not None and quartiles.min() >= 0 else ""
        cells[record["cluster"]] = Cell(median, f"{low} to {high}{part}", (own[1] - middle) / (spread or 1))
    return Column(name, "median", cells, "")


def _line(record: dict[str, Any]) -> str:
    """A long text speaks for itself, and comes first."""
    cells = {
        name: printable(cell)[:_LONGEST_CELL] for name, cell in list(record.items())[2:] if cell is not None
    }
    texts = [cell for cell in cells.values() if cell.count(" ") >= 2]
    return " · ".join(
        texts + [f"{words.short(name)} {cell}" for name, cell in cells.items() if cell not in texts]
    )


def _grouped(records: Sequence[dict[str, Any]], *keys: str) -> dict[tuple[Any, ...], list[dict[str, Any]]]:
    groups: dict[tuple[Any, ...], list[dict[str, Any]]] = {}
    for record in records:
        groups.setdefault(tuple(record[key] for key in keys), []).append(record)
    return groups

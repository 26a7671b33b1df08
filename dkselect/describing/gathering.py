"""One pass over the rows, which describes the clusters of several models at once."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dkselect.core.blocks import Block
from dkselect.describing.counts import MOST_LEVELS, Counts
from dkselect.describing.description import NUMBERS, Description
from dkselect.describing.quantiles import Sketch
from dkselect.errors import DataError
from dkselect.passes.inputs import Input
from dkselect.sources.base import Labeller, Source
from dkselect.sources.tables.labels import output_names
from dkselect.sources.tables.levels import as_text
from dkselect.sources.tables.numbers import numbers
from dkselect.storage.identity import digest
from dkselect.storage.records import plain

# A sketch takes some 20 kB, or less with few rows.
_MOST_SKETCHES, _SKETCH_ROWS, _MOST_BYTES = 2**17, 5000, 2**27
# Rows are transposed in stretches that stay in the cache.
_TILE_VALUES = 2**15


class Subject(NamedTuple):
    """A model: what gives each row's index into its centres, with distances; and their (k,) ids.

    imputes: rows with gaps get labels too.
    """

    label: Labeller
    ids: NDArray[np.int32]
    imputes: bool


@dataclass(frozen=True)
class _Plan:
    """features: those described, by their place in a row. kinds: the other columns, as `Source.kinds`.

    shown: for each heading of the examples, the column; None for the row's number.
    """

    features: dict[str, int]
    kinds: dict[str, str]
    shown: dict[str, str | None]
    examples: int


@dataclass(frozen=True)
class _Found:
    """Of one model. examples: by cluster, and by the distance and digest of a row, what is shown of it."""

    plan: _Plan
    sizes: NDArray[np.int64]
    sketches: dict[tuple[int, tuple[str, ...]], Sketch]
    counts: dict[str, Counts]
    examples: list[dict[tuple[float, str], list[Any]]]

    def __post_init__(self) -> None:
        for name, counts in self.counts.items():
            if self.plan.kinds[name] == "levels" and counts.n_values > MOST_LEVELS:
                raise DataError(
                    f'The column "{name}" has more than {MOST_LEVELS:,} levels, too many to describe. Merge '
                    "the rare ones, or leave it out; --ids shows a column beside the examples."
                )

    def __add__(self, other: "_Found") -> "_Found":
        counts = {name: own + other.counts[name] for name, own in self.counts.items()}
        nearest = (theirs | own for own, theirs in zip(self.examples, other.examples, strict=True))
        return _Found(
            self.plan,
            self.sizes + other.sizes,
            {key: sketch + other.sketches[key] for key, sketch in self.sketches.items()},
            {
                name: both.pruned() if self.plan.kinds[name] == "text" else both
                for name, both in counts.items()
            },
            [{key: rows[key] for key in sorted(rows)[: self.plan.examples]} for rows in nearest],
        )


@dataclass(frozen=True)
class _Each:
    found: list[_Found]

    def __add__(self, other: "_Each") -> "_Each":
        return _Each([own + theirs for own, theirs in zip(self.found, other.found, strict=True)])


def describe(
    found: Input, subjects: Sequence[Subject], columns: Sequence[str], examples: int
) -> list[Description]:
    source, schema = found.source, found.source.schema
    kinds = source.kinds(columns) | dict.fromkeys(schema.categories, "levels")
    levels = {j for span in schema.categories.values() for j in range(span.start, span.stop)}
    features = {name: j for j, name in enumerate(schema.names) if j not in levels and name not in kinds}
    features = {name: j for name, j in features.items() if not (schema.is_embedding and schema.feature_names)}
    n_clusters = sum(len(each.ids) for each in subjects)
    n_bytes = 4 * len(features) * min(_SKETCH_ROWS * n_clusters, source.n_rows * len(subjects))
    if n_bytes > _MOST_BYTES or len(features) * n_clusters > _MOST_SKETCHES:
        warnings.warn(
            f"{len(features):,} features in {n_clusters:,} clusters are too many for quartiles, so only the "
            "other columns are described.",
            stacklevel=2,
        )
        features = {}
    plan = _Plan(
        features,
        kinds,
        _shown(source, [name for name in columns if name in kinds]) if examples else {},
        examples,
    )
    parts = source.blocks_with_columns(list(kinds), list(filter(None, plan.shown.values())))
    found.runner.check_fits(source)
    each = found.runner.reduce(
        "Describing", parts.then(partial(_step, plan, subjects)), 3 * source.task_bytes
    )
    found.check_unchanged()
    return [
        _description(one, subject.ids.tolist()) for one, subject in zip(each.found, subjects, strict=True)
    ]


def _shown(source: Source, columns: Sequence[str]) -> dict[str, str | None]:
    names: list[Any] = [*dict.fromkeys([*(source.id_columns or [None]), *columns])]
    headings = output_names([name or "row" for name in names], ["cluster", "distance"])
    return dict(zip(headings, names, strict=True))


def _step(
    plan: _Plan, subjects: Sequence[Subject], part: tuple[Block, Mapping[str, Any], Mapping[str, Any]]
) -> _Each:
    block, values, carried = part
    texts = {name: as_text(values[name]) for name, kind in plan.kinds.items() if kind != "numbers"}
    others = {name: numbers(values[name]).astype(float) for name in plan.kinds if name not in texts}
    found = []
    for label, ids, imputes in subjects:
        labels, distances, _ = label(block.rows)
        # On 16 bits this is a radix sort.
        order = np.argsort(labels.astype(np.int16) if len(ids) < 2**15 else labels, kind="stable")
        sizes = np.bincount(labels + 1, minlength=len(ids) + 1)
        members = np.split(order, sizes.cumsum()[:-1])[1:]
        sketches: dict[tuple[int, tuple[str, ...]], Sketch] = {}
        for cluster, own in enumerate(members):
            ordered: dict[tuple[str, ...], NDArray[Any]]
            ordered = {(name,): np.sort(column[None, own]) for name, column in others.items()}
            if plan.features:
                columns = _sorted_columns(block.rows, own, list(plan.features.values()))
                groups = [(name,) for name in plan.features] if imputes else [tuple(plan.features)]
                ordered.update(zip(groups, np.split(columns, len(groups)), strict=True))
            sketches |= {(cluster, names): Sketch.of(columns) for names, columns in ordered.items()}
        counts = {
            name: (Counts.of_words if plan.kinds[name] == "text" else Counts.of_levels)(labels, text)
            for name, text in texts.items()
        }
        nearest = [_nearest(plan, block, carried, own, distances[own]) for own in members if plan.examples]
        found.append(_Found(plan, sizes[1:], sketches, counts, nearest))
    return _Each(found)


def _sorted_columns(rows: NDArray[Any], members: NDArray[np.intp], wanted: list[int]) -> NDArray[Any]:
    columns, step = (
        np.empty((rows.shape[1], len(members)), rows.dtype),
        max(64, _TILE_VALUES // rows.shape[1]),
    )
    for start in range(0, len(members), step):
        columns[:, start : start + step] = rows.take(members[start : start + step], axis=0).T
    columns = columns if len(wanted) == len(columns) else columns[wanted]
    columns.sort()
    return columns


def _nearest(
    plan: _Plan,
    block: Block,
    carried: Mapping[str, pa.Array],
    members: NDArray[np.intp],
    distances: NDArray[Any],
) -> dict[tuple[float, str], list[Any]]:
    found: dict[tuple[float, str], list[Any]] = {}
    for distance in np.unique(distances)[: plan.examples].tolist():
        equals = members[distances == distance]
        while len(equals) and len(found) < plan.examples:
            row, content = int(equals[0]), block.rows[equals[0]].view(np.uint8)
            number = block.numbers + row if isinstance(block.numbers, int) else int(block.numbers[row])
            cells = [number if name is None else carried[name][row].as_py() for name in plan.shown.values()]
            cells = [cell if isinstance(cell, int | float | str | None) else str(cell) for cell in cells]
            found[distance, digest(content.tobytes())] = cells
            equals = equals[(block.rows[equals].view(np.uint8) != content).any(axis=1)]
    return found


def _description(found: _Found, ids: list[int]) -> Description:
    plan, totals = found.plan, dict[tuple[str, ...], Any]()
    for (_, names), sketch in found.sketches.items():
        totals[names] = totals.get(names, 0) + sketch.totals
    figures = []
    for (cluster, names), sketch in found.sketches.items():
        means = sketch.totals / (sketch.count or np.nan)
        shares = sketch.totals / np.where(totals[names], totals[names], np.nan)
        figures += [
            {"cluster": ids[cluster], "column": name, **dict(zip(NUMBERS, cells, strict=True))}
            for name, *cells in zip(names, means, *sketch.quartiles(), shares, strict=True)
        ]

    categories = []
    for name in (name for name, kind in plan.kinds.items() if kind == "levels"):
        levels, shares = found.counts[name].shares(found.sizes)
        categories += [
            {"cluster": label, "column": name, "value": level, "share": share, "overall_share": overall}
            for label, own in zip(ids, shares, strict=False)
            for level, share, overall in zip(levels, own, shares[-1], strict=True)
        ]
    texts = [found.counts[name] for name, kind in plan.kinds.items() if kind == "text"]
    headings = ["cluster", "distance", *plan.shown]
    examples = [
        dict(zip(headings, [label, key[0], *rows[key]], strict=True))
        for label, rows in zip(ids, found.examples, strict=False)
        for key in sorted(rows)
    ]
    values = {
        "cluster_ids": ids,
        "sizes": found.sizes,
        "numbers": figures,
        "categories": categories,
        "keywords": dict(zip(ids, sum(texts[1:], texts[0]).keywords(found.sizes), strict=True))
        if texts
        else {},
        "examples": examples,
        "example_columns": headings,
    }
    return Description(plain(values))

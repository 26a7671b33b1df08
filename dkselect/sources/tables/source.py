"""A table as the algorithms see it, and its labels."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dkselect.core.blocks import Block, Parts, Schema
from dkselect.core.options import Options
from dkselect.core.text import listed
from dkselect.errors import DataError
from dkselect.sources.base import Context, Labeller, Run, Source, aligned_weights
from dkselect.sources.formats import check_format, format_of
from dkselect.sources.lazy import lazy_array
from dkselect.sources.tables import categories, columns, labels
from dkselect.sources.tables.ids import find_ids, find_key
from dkselect.sources.tables.levels import joined
from dkselect.sources.tables.numbers import numbers
from dkselect.sources.tables.rows import TILE_BYTES, Features
from dkselect.sources.tables.table import ID, Cut, Piece, Table, gather, numpy_dtype
from dkselect.storage.location import Location

Read = Callable[..., list[Piece]]
Ids = dict[str, tuple[str, np.dtype[Any]]]
"""For each id's name in an output, its column and its dtype there."""


class TableSource(Source):
    """Whatever takes a look at the rows is put off until it is asked for, so that `predict` stays lazy."""

    def __init__(self, table: Table, options: Options, context: Context, expected: Schema | None) -> None:
        self._table, self._weights, self.context = table, options.weights, context
        self.name, self.in_memory, self.locations = table.name, table.in_memory, table.locations
        self.notes = table.notes
        self._weight_column = options.weights if isinstance(options.weights, str) else None
        self.weights_name = None if options.weights is None else self._weight_column or "weights"
        if self._weight_column is not None:
            columns.require(table, [self._weight_column], "weights")
            columns.numeric_column(table, self._weight_column)

        self._given_ids = options.ids
        names, levels = self._choose(options, expected)
        table.check_names(names)

        self._features = features = columns.lay_out(table, names, expected, levels)
        self.schema = Schema(
            features.count,
            features.feature_names(),
            features.names,
            levels=tuple((name, *found) for name, found in levels.items()),
        )
        self.dtype = features.dtype
        self.default_scale = "none" if all(features.widths) and not levels else "standard"

    def _choose(
        self, options: Options, expected: Schema | None
    ) -> tuple[list[str], dict[str, tuple[str, ...]]]:
        """The columns that are features, and the levels of the categories among them."""
        table = self._table
        names = columns.named_features(table, options.features, expected)
        if expected and names:
            return names, {name: tuple(levels) for name, *levels in expected.levels}
        columns.require(table, asked := options.categories, "transform")
        if names:
            asked = [name for name in names if name in asked or categories.is_category(table, name)]
            levels = categories.find_levels(table, asked, (), self.context)
        else:
            columns.require(table, options.ids or (), "ids")
            self._ids = find_ids(table)
            taken = self._ids | dict.fromkeys(options.ids or (), ID)
            taken |= dict.fromkeys(options.describe or (), "described")
            taken |= {self._weight_column: "weights"} if self._weight_column else {}
            likely = categories.likely(table, taken) if options.transform == "auto" else []
            levels = categories.find_levels(table, asked + likely, likely, self.context)
            names, notes = columns.guess_features(table, taken, levels)
            levels, self.notes = {name: levels[name] for name in names if name in levels}, self.notes + notes
        if levels:
            self.notes += (f"Categories, each of which weighs as one feature: {listed(levels)}.",)
        return names, levels

    @cached_property
    def _ids(self) -> dict[str, str]:
        return find_ids(self._table, self._features.names)

    @cached_property
    def id_columns(self) -> tuple[str, ...]:
        if self._given_ids is None:
            return find_key(self._table, self._ids, self.context)
        columns.require(self._table, self._given_ids, "ids")
        return tuple(self._given_ids)

    def label_ids(self) -> tuple[str, ...]:
        return tuple(labels.output_names(self.id_columns))

    @cached_property
    def n_rows(self) -> int:  # type: ignore[override]
        return int(self._cut.starts[-1])

    @cached_property
    def task_bytes(self) -> int:  # type: ignore[override]
        # The columns, the rows, and what the allocator keeps of the last ones. While a list is decoded, each
        # of its numbers also has two nesting levels, in buffers that grow by doubling.
        copies = 8 if any(self._features.widths) else 3
        block_bytes = int(np.diff(self._cut.starts).max()) * (self._features.row_bytes + 8)
        return copies * block_bytes + min(block_bytes, TILE_BYTES) + self._cut.overhead

    @cached_property
    def _cut(self) -> Cut:
        return self._cut_with(())

    def _cut_with(self, carried: Sequence[str]) -> Cut:
        weights = [] if self._weight_column is None else [self._weight_column]
        values = list(dict.fromkeys([*self._features.names, *weights]))
        return self._table.cut(values, carried, self._features.row_bytes)

    def blocks(self) -> Parts[Block]:
        return self._blocks

    @cached_property
    def _blocks(self) -> Parts[Block]:
        return self._parts(self._cut, None)

    def blocks_with_ids(self) -> Parts[tuple[Block, dict[str, NDArray[Any]]]]:
        named = zip(self.id_columns, self.id_dtypes().items(), strict=True)
        ids = {name: (column, dtype) for column, (name, dtype) in named}
        return self._parts(self._cut_with(self.id_columns) if ids else self._cut, ids)

    def kinds(self, described: Sequence[str]) -> dict[str, str]:
        columns.require(self._table, described, "describe")
        return {name: categories.kind_of(self._table, name) for name in described}

    def blocks_with_columns(
        self, values: Sequence[str], carried: Sequence[str]
    ) -> Parts[tuple[Block, dict[str, Any], dict[str, Any]]]:
        read = list(dict.fromkeys([*self._features.names, *values]))
        cut = self._table.cut(read, carried, self._features.row_bytes + 32 * (len(values) + len(carried)))
        fields = list(map(self._table.field, carried))
        parts: Parts[Any] = cut.parts
        return replace(
            parts, read=partial(_with_columns, parts.read, self._features, cut.starts, values, fields)
        )

    def id_dtypes(self) -> dict[str, np.dtype[Any]]:
        """Integers stay integers unless one may be null; all else is text, with "" for a null."""
        fields = dict(
            zip(labels.output_names(self.id_columns), map(self._table.field, self.id_columns), strict=True)
        )
        return {
            name: np.dtype(numpy_dtype(field.type))
            if pa.types.is_integer(field.type) and not field.nullable
            else np.dtypes.StringDType()
            for name, field in fields.items()
        }

    def _parts(self, cut: Cut, ids: Ids | None) -> Parts[Any]:
        parts = cut.parts
        read = partial(_block, parts.read, self._features, cut.starts, self._weight_column, ids)
        if self._weights is None or self._weight_column is not None:
            return replace(parts, read=read)
        given = self._weights.compute() if hasattr(self._weights, "npartitions") else self._weights
        if hasattr(given, "iloc") and given.ndim == 1 and (index := self._table.index()) is not None:
            given = aligned_weights(given, index, self.name)
        weights = _split_weights(given, cut.starts, self.name)
        if not (self.context.remote or parts.inputs):
            return replace(parts, read=partial(_with_weights, read, weights))
        sent = Parts.of_data(weights)
        inputs = [
            (key, *(parts.inputs[index] if parts.inputs else ())) for index, key in enumerate(sent.graph)
        ]
        return Parts(parts.count, partial(_given_weights, read), {**parts.graph, **sent.graph}, inputs)

    def predict(self, label: Labeller, collect: Callable[[Parts[Any]], list[Any]]) -> Any:
        of_pieces = partial(_labels, self._features, label)
        if (lazy := self._table.map_labels(self._features.names, of_pieces)) is not None:
            return lazy
        parts, starts = self._cut.parts.then(of_pieces), self._cut.starts
        if self.in_memory:
            return self._table.wrap(np.concatenate(collect(parts)))
        # Consecutive parts share a task, so that a row group cut into several is decoded once.
        span = 1 if parts.inputs else 16
        return lazy_array(parts, (tuple(np.diff([*starts[:-1:span], starts[-1]]).tolist()),), span)

    def check_labels(self, place: Location, keep: Sequence[str]) -> None:
        check_format(place, "The labels of a table", ["csv", "parquet"])
        for field in self._carried(keep):
            if format_of(place.name) == "csv" and (field.type.num_fields or "binary" in str(field.type)):
                raise DataError(
                    f'A CSV file can\'t hold the column "{field.name}" ({field.type}). Write Parquet.'
                )

    def _carried(self, keep: Sequence[str]) -> list[pa.Field]:
        keep = [keep] if isinstance(keep, str) else [str(name) for name in keep]
        columns.require(self._table, keep, "keep")
        return [self._table.field(name) for name in dict.fromkeys([*self.id_columns, *keep])]

    def write_labels(
        self, label: Labeller, folder: Location, name: str, run: Run, *, keep: Sequence[str], distance: bool
    ) -> Any:
        fields = self._carried(keep)
        # The 12 bytes are a label and a distance.
        parts = self._table.parts(
            self._features.names, [f.name for f in fields], self._features.row_bytes + 12
        )
        written = labels.PartFiles(folder, name, parts.count)
        writer = labels.Writer(written, self._features, label, fields, distance)
        tally = run(replace(parts, read=partial(_write, parts.read, writer)))
        written.finish()
        return tally


def _block(
    read: Read,
    features: Features,
    starts: NDArray[np.int64],
    weight_column: str | None,
    ids: Ids | None,
    index: int,
    *inputs: Any,
    weights: NDArray[np.float64] | None = None,
) -> Any:
    pieces = read(index, *inputs)
    rows = features.rows(pieces)
    if len(rows) != (counted := starts[index + 1] - starts[index]):
        raise DataError(
            f"The table changed while it was read: {pieces[0].place} had {counted:,} rows and now has "
            f"{len(rows):,}. Persist it or save it first."
        )
    if weight_column is not None:
        weights = np.concatenate([np.empty(0), *(numbers(piece.values[weight_column]) for piece in pieces)])
    block = Block(
        rows, int(starts[index]), None if weights is None else np.ascontiguousarray(weights, np.float64)
    )
    if ids is None:
        return block
    return block, {name: _ids(pieces, column, dtype) for name, (column, dtype) in ids.items()}


def _with_columns(
    read: Read,
    features: Features,
    starts: NDArray[np.int64],
    values: Sequence[str],
    fields: Sequence[pa.Field],
    index: int,
    *inputs: Any,
) -> tuple[Block, dict[str, Any], dict[str, Any]]:
    pieces = [piece for piece in read(index, *inputs) if piece.n_rows]
    found = {name: joined([piece.values[name] for piece in pieces]) for name in values}
    return (
        Block(features.rows(pieces), int(starts[index])),
        found,
        {f.name: gather(pieces, f) for f in fields},
    )


def _with_weights(read: Callable[..., Any], weights: Sequence[NDArray[np.float64]], index: int) -> Any:
    return read(index, weights=weights[index])


def _given_weights(read: Callable[..., Any], index: int, weights: NDArray[np.float64], *inputs: Any) -> Any:
    return read(index, *inputs, weights=weights)


def _ids(pieces: list[Piece], name: str, dtype: np.dtype[Any]) -> NDArray[Any]:
    arrays = [piece.carried[name] for piece in pieces if piece.n_rows]
    if dtype.kind in "iu":
        return np.concatenate([np.empty(0, dtype), *map(numbers, arrays)])
    values = (value for array in arrays for value in array.to_pylist())
    return np.array(["" if v is None else v.hex() if isinstance(v, bytes) else str(v) for v in values], dtype)


def _labels(features: Features, label: Labeller, pieces: list[Piece]) -> NDArray[np.int32]:
    return label(features.rows(pieces)).labels


def _write(read: Read, writer: labels.Writer, index: int, *inputs: Any) -> Any:
    return writer.write(index, read(index, *inputs))


def _split_weights(weights: Any, starts: NDArray[np.int64], name: str) -> list[NDArray[np.float64]]:
    try:
        array = np.asarray(weights, np.float64)
    except (TypeError, ValueError):
        raise DataError("The weights must be numbers, or the name of a column.") from None
    if array.shape != (starts[-1],):
        raise DataError(
            f"The weights have shape {array.shape}, but {name} has {starts[-1]:,} rows. Give one per row."
        )
    return np.split(array, starts[1:-1])

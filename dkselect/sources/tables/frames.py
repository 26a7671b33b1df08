"""pandas, Arrow and Dask frames as tables."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any
from uuid import uuid4

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dkselect.core.blocks import Parts
from dkselect.core.options import Options
from dkselect.errors import DataError
from dkselect.sources.base import Context
from dkselect.sources.tables.table import (
    MOST_SCANNED,
    NUMBERS,
    SAVED_INDEX,
    SCAN_ROWS,
    TEXT,
    TIMES,
    Column,
    Cut,
    Piece,
    Table,
    describe,
    even_spans,
    offsets,
    rows_per_part,
    unique_names,
    without_views,
)

_NUMERIC_OBJECTS = {"integer", "floating", "mixed-integer-float", "integer-na", "decimal", "boolean"}


class _InMemory(Table):
    in_memory = True
    n_rows: int
    remote: bool

    @abstractmethod
    def values(self, name: str) -> Any: ...

    @abstractmethod
    def carried(self, name: str) -> Any: ...

    def count(self) -> int:
        return self.n_rows

    def field(self, name: str) -> pa.Field:
        array = self.carried(name)
        kind = pa.string() if pa.types.is_null(array.type) else array.type
        return pa.field(name, kind, nullable=array.null_count > 0)

    def scan(self, names: Sequence[str]) -> Iterator[Piece]:
        return self._pieces(names, (), SCAN_ROWS)

    def cut(self, values: Sequence[str], carried: Sequence[str], row_bytes: int) -> Cut:
        pieces = list(self._pieces(values, carried, rows_per_part(self.n_rows, row_bytes, len(values))))
        return Cut.of(pieces, (piece.n_rows for piece in pieces), ship=self.remote)

    def _pieces(self, values: Sequence[str], carried: Sequence[str], step: int) -> Iterator[Piece]:
        whole = {name: self.values(name) for name in values}, {name: self.carried(name) for name in carried}
        for start, stop in even_spans(self.n_rows, step):
            sliced = ({name: array[start:stop] for name, array in each.items()} for each in whole)
            yield Piece(self.name, start, stop - start, *sliced)


class ArrowTable(_InMemory):
    def __init__(self, table: Any, options: Options, context: Context) -> None:
        self.remote, table = context.remote, pa.table(table)
        self.name, self.n_rows, self.names = "the table", table.num_rows, unique_names(table.schema.names)
        self._arrays = dict(zip(self.names, table.columns, strict=True))
        self._indexes = (table.schema.pandas_metadata or {}).get("index_columns", ())

    def column(self, name: str) -> Column:
        return describe(name, self._arrays[name].type, SAVED_INDEX if name in self._indexes else None)

    def carried(self, name: str) -> Any:
        return self._arrays[name].cast(without_views(self._arrays[name].type))

    values = carried


class PandasTable(_InMemory):
    """Its index counts as columns, unless it only numbers the rows from 0."""

    def __init__(self, frame: Any, options: Options, context: Context) -> None:
        import pandas as pd

        frame = frame.to_frame() if frame.ndim == 1 else frame
        self.name, self.n_rows, self._index = "the DataFrame", len(frame), frame.index
        self.remote = context.remote
        index = frame.index
        plain = index.names == [None] and index.equals(pd.RangeIndex(len(frame)))
        levels = [] if plain else [index.get_level_values(level) for level in range(index.nlevels)]
        self.names = _names(frame, levels)
        self._series = dict(zip(self.names, [*(series for _, series in frame.items()), *levels], strict=True))
        self._indexes = self.names[frame.shape[1] :]
        # Columns of Python objects are costly to look through and to convert.
        self._columns: dict[str, Column] = {}
        self._values: dict[str, Any] = {}
        self._carried: dict[str, Any] = {}

    def column(self, name: str) -> Column:
        if name not in self._columns:
            aside = SAVED_INDEX if name in self._indexes else None
            self._columns[name] = _describe(name, self._series[name], aside)
        return self._columns[name]

    def values(self, name: str) -> Any:
        if name not in self._values:
            self._values[name] = _values(self._series[name], self.column(name), self.name)
        return self._values[name]

    def carried(self, name: str) -> Any:
        if name not in self._carried:
            self._carried[name] = _to_arrow(self._series[name], name, self.name)
        return self._carried[name]

    def index(self) -> Any:
        return self._index

    def wrap(self, labels: NDArray[np.int32]) -> Any:
        return _series(labels, self._index)


class DaskTable(Table):
    """A partition is a part. Dask may merge partitions as it drops columns, so each cut counts its own."""

    name = "the Dask DataFrame"

    def __init__(self, frame: Any, options: Options, context: Context) -> None:
        from dask.dataframe.utils import make_meta

        frame = frame.to_frame() if frame.ndim == 1 else frame
        self._frame, self._empty, self._compute = frame, make_meta(frame), context.compute
        # An unnamed index restarts in each partition, so it identifies nothing.
        self._index = self._empty.index
        self.names = _names(frame, [] if self._index.name is None else [self._index])
        self._labels = dict(zip(self.names, frame.columns, strict=False))
        self._sample = cache(self._first_values)

    def count(self) -> int:
        return int(self._compute(self._frame.shape[0])[0])

    def index(self) -> Any:
        return self._compute(self._frame.index)[0]

    def _first_values(self, name: str) -> Any:
        """Enough of a column to tell its type, which for Python objects takes some values."""
        empty = self._empty[self._labels[name]] if name in self._labels else self._index
        if empty.dtype == object and name in self._labels:
            for partition in self._frame[self._labels[name]].to_delayed():
                if len(found := self._compute(partition.dropna().head(1000))[0]):
                    return found
        return empty

    def column(self, name: str) -> Column:
        return _describe(name, self._sample(name), None if name in self._labels else SAVED_INDEX)

    def field(self, name: str) -> pa.Field:
        sample = self._sample(name)
        kind = _to_arrow(sample, name, self.name).type
        if pa.types.is_dictionary(kind):  # each partition may have categories of its own
            kind = kind.value_type
        elif pa.types.is_decimal(kind) and sample.dtype == object:  # later values may be longer
            kind = pa.decimal128(38, kind.scale)
        nullable = not isinstance(sample.dtype, np.dtype) or sample.dtype.kind not in "iub"
        return pa.field(name, pa.string() if pa.types.is_null(kind) else kind, nullable)

    def _project(
        self, values: Sequence[str], carried: Sequence[str] = ()
    ) -> tuple[Any, Callable[..., list[Piece]]]:
        """The frame less the columns not needed, and how to read a partition of it."""
        labels = {name: self._labels[name] for name in (*values, *carried) if name in self._labels}
        read = partial(_read_partition, labels, [self.column(name) for name in values], carried)
        return self._frame[list(labels.values())], read

    def scan(self, names: Sequence[str]) -> Iterator[Piece]:
        frame, read = self._project(names)
        for index, partition in enumerate(frame.to_delayed()):
            yield from read(index, head := self._compute(partition.head(SCAN_ROWS))[0])
            if len(head) == SCAN_ROWS:
                yield from read(index, self._compute(partition.iloc[SCAN_ROWS:MOST_SCANNED])[0])

    def parts(self, values: Sequence[str], carried: Sequence[str], row_bytes: int) -> Parts[list[Piece]]:
        frame, read = self._project(values, carried)
        frame = frame.optimize()
        keys = frame.__dask_keys__()
        return Parts(len(keys), read, dict(frame.__dask_graph__()), [(key,) for key in keys])

    def cut(self, values: Sequence[str], carried: Sequence[str], row_bytes: int) -> Cut:
        from dask.delayed import Delayed

        parts = self.parts(values, carried, row_bytes)
        name = f"count-{uuid4().hex}"
        graph = {**parts.graph, name: [(len, key) for (key,) in parts.inputs or ()]}
        return Cut(parts, offsets(self._compute(Delayed(name, graph))[0]))

    def map_labels(self, values: Sequence[str], label: Callable[[list[Piece]], Any]) -> Any:
        # Dask merges the files of a narrower frame into other partitions, which `assign` would pair wrongly.
        frame, read = self._frame, self._project(values)[1]
        meta = _series(np.empty(0, np.int32), self._index)
        return frame.map_partitions(partial(_label_partition, read, label), meta=meta)


def _read_partition(
    labels: dict[str, Any], values: Sequence[Column], carried: Sequence[str], index: int | None, frame: Any
) -> list[Piece]:
    place = "a partition" if index is None else f"partition {index:,}"
    place += " of the Dask DataFrame"

    def series(name: str) -> Any:
        return frame[labels[name]] if name in labels else frame.index

    numeric = {column.name: _values(series(column.name), column, place) for column in values}
    return [
        Piece(place, 0, len(frame), numeric, {name: _to_arrow(series(name), name, place) for name in carried})
    ]


def _label_partition(
    read: Callable[..., list[Piece]], label: Callable[[list[Piece]], Any], frame: Any
) -> Any:
    return _series(label(read(None, frame)), frame.index)


def _series(labels: NDArray[np.int32], index: Any) -> Any:
    import pandas as pd

    return pd.Series(labels, index=index, name="label", copy=False)


def _names(frame: Any, levels: Sequence[Any]) -> list[str]:
    indexes = ("index" if level.name is None else level.name for level in levels)
    return unique_names(map(str, [*frame.columns, *indexes]))


def _describe(name: str, series: Any, aside: str | None) -> Column:
    import pandas as pd

    dtype = series.dtype
    if isinstance(dtype, pd.ArrowDtype):
        return describe(name, dtype.pyarrow_dtype, aside)
    if isinstance(dtype, pd.CategoricalDtype):
        return _describe(name, dtype.categories, aside or "categories")
    if dtype.kind in "biuf":
        stored = getattr(dtype, "numpy_dtype", None) or getattr(dtype, "subtype", dtype)
        return Column(name, NUMBERS, stored, aside=aside)
    if dtype.kind in "mM":
        return Column(name, TIMES, aside=aside)
    if dtype != np.dtype(object):
        return Column(name, TEXT if isinstance(dtype, pd.StringDtype) else str(dtype), aside=aside)
    inferred = pd.api.types.infer_dtype(series, skipna=True)
    if inferred in _NUMERIC_OBJECTS:
        return Column(name, NUMBERS, np.dtype(np.float64), aside=aside)
    if inferred == "string":
        return Column(name, TEXT, aside=aside)
    try:
        return describe(name, _to_arrow(series.dropna()[:1000], name, "").type, aside)
    except DataError:
        return Column(name, "mixed types", aside=aside)


def _values(series: Any, column: Column, place: str) -> Any:
    if column.kind != NUMBERS or hasattr(series.dtype, "pyarrow_dtype"):
        return _to_arrow(series, column.name, place)
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf":
        return series.to_numpy()
    try:
        return series.astype("Float64").to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise DataError(
            f'{place}, column "{column.name}" holds more than numbers ({error}). Clean it first.'
        ) from None


def _to_arrow(series: Any, name: str, place: str) -> Any:
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError) as error:
        refusal = DataError(f'{place}, column "{name}" has no one Arrow type ({error}). Convert it first.')
    if series.dtype != object:
        raise refusal
    values = [None if absent else value for value, absent in zip(series, series.isna(), strict=True)]
    if not any(isinstance(value, list | tuple | np.ndarray) for value in values):
        # Ids of mixed types, or integers beyond 64 bits, survive as text.
        return pa.array([None if value is None else str(value) for value in values], pa.string())
    try:
        return pa.array([None if value is None else np.asarray(value, np.float64) for value in values])
    except (pa.ArrowException, TypeError, ValueError):
        raise refusal from None

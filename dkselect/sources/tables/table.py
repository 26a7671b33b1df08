"""What every kind of table offers: described columns, cut into pieces."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import methodcaller
from typing import Any
from uuid import uuid4

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dkselect.core.blocks import Parts
from dkselect.errors import DataError
from dkselect.sources.base import rows_per_block
from dkselect.storage.location import Location

NUMBERS, VECTORS, TEXT, TIMES = "numbers", "vectors", "text", "dates or times"
ID, SAVED_INDEX, PARTITION_KEY = "id", "saved index", "partition key"
# A look at a column starts with few rows, and never takes in more than the most.
SCAN_ROWS, MOST_SCANNED = 2**14, 2**20


@dataclass(frozen=True)
class Column:
    """kind: NUMBERS, VECTORS, or what else it holds, in a word for the user.

    dtype: of the numbers, or of a vector's elements.
    width: of the vectors, if their type fixes it.
    aside: why it is no feature unless asked for. An ID or a SAVED_INDEX is carried beside the labels.
    problem: an error to raise if it is a feature, or if the features are being guessed.
    """

    name: str
    kind: str
    dtype: np.dtype[Any] | None = None
    width: int | None = None
    aside: str | None = None
    problem: str | None = None


class Handle(ABC):
    """What a part is read from."""

    @abstractmethod
    def load(self) -> list["Piece"]: ...

    def __dask_tokenize__(self) -> str:
        """Dask would otherwise hash the data, to name a graph whose keys are unique already."""
        return uuid4().hex


@dataclass(frozen=True, eq=False)
class Piece(Handle):
    """Consecutive rows of some columns.

    place, first: where they lie, for messages: a file or frame, and the rows before them in it.
    values: columns to be read as features, each a NumPy or Arrow array.
    carried: columns to be copied, as Arrow arrays.
    """

    place: str
    first: int
    n_rows: int
    values: dict[str, Any]
    carried: dict[str, Any]

    def load(self) -> list["Piece"]:
        return [self]

    def __reduce__(self) -> tuple[Any, ...]:
        # A slice of an Arrow array would take its parent's whole buffer along.
        values, carried = ({k: _compact(v) for k, v in each.items()} for each in (self.values, self.carried))
        return Piece, (self.place, self.first, self.n_rows, values, carried)

    def __sizeof__(self) -> int:
        return sum(array.nbytes for array in (*self.values.values(), *self.carried.values()))


@dataclass(frozen=True)
class Cut:
    """parts: the whole table in order.

    starts: (count + 1,) rows before each part.
    overhead: bytes that reading a part takes besides its pieces.
    """

    parts: Parts[list[Piece]]
    starts: NDArray[np.int64]
    overhead: int = 0

    @classmethod
    def of(cls, handles: Sequence[Handle], lengths: Iterable[int], *, ship: bool, overhead: int = 0) -> "Cut":
        """From a handle per part. `ship` puts them in the graph, so each goes only where it is read."""
        parts = Parts.of_data(handles) if ship else Parts(len(handles), handles.__getitem__)
        return cls(parts.then(methodcaller("load")), offsets(lengths), overhead)


class Table(ABC):
    name: str
    names: Sequence[str]
    in_memory: bool = False
    notes: tuple[str, ...] = ()
    locations: tuple[Location, ...] = ()

    @abstractmethod
    def count(self) -> int:
        """The number of rows."""

    def check_names(self, names: Iterable[str]) -> None:
        """Refuse to let column names into an output that may have been misread."""
        return

    def index(self) -> Any:
        """The pandas index of the rows, if they have one."""
        return None

    @abstractmethod
    def column(self, name: str) -> Column: ...

    @abstractmethod
    def field(self, name: str) -> pa.Field:
        """The column's type when it is carried. Nullable unless it is known to hold no null."""

    @abstractmethod
    def scan(self, names: Sequence[str]) -> Iterator[Piece]:
        """The values from the top, in this process, for a look at the first of them."""

    @abstractmethod
    def cut(self, values: Sequence[str], carried: Sequence[str], row_bytes: int) -> Cut:
        """At least one part. `row_bytes` is the size of a row's features."""

    def parts(self, values: Sequence[str], carried: Sequence[str], row_bytes: int) -> Parts[list[Piece]]:
        """As `cut`, for work that needs no row numbers."""
        return self.cut(values, carried, row_bytes).parts

    def wrap(self, labels: NDArray[np.int32]) -> Any:
        """The labels of a table in memory, in its own library's form."""
        return labels

    def map_labels(self, values: Sequence[str], label: Callable[[list[Piece]], Any]) -> Any:
        """Lazy labels in the table's own form, or None if it has none."""
        return None


def describe(name: str, kind: pa.DataType, aside: str | None = None) -> Column:
    if isinstance(kind, pa.BaseExtensionType) and is_list(kind.storage_type):
        return describe(name, kind.storage_type, aside)
    if pa.types.is_dictionary(kind):
        return describe(name, kind.value_type, aside or "categories")
    if pa.types.is_null(kind):
        return Column(name, NUMBERS, np.dtype(np.float32), aside=aside or "no values")
    if (dtype := numpy_dtype(kind)) is not None:
        return Column(name, NUMBERS, dtype, aside=aside)
    if is_list(kind) and (dtype := numpy_dtype(kind.value_type)) is not None:
        return Column(name, VECTORS, dtype, getattr(kind, "list_size", None), aside)
    if pa.types.is_struct(kind) and {"type", "size", "indices", "values"} == {field.name for field in kind}:
        return Column(name, VECTORS, np.dtype(np.float64), aside=aside)  # As Spark stores a vector.
    if str(kind) in ("string", "large_string", "string_view"):
        return Column(name, TEXT, aside=aside)
    return Column(name, TIMES if pa.types.is_temporal(kind) else str(kind), aside=aside)


def without_views(kind: pa.DataType) -> pa.DataType:
    """polars gives text as views, which few of Arrow's functions take, and whose slices hold all the text."""
    if pa.types.is_dictionary(kind):
        # Its categories have unsigned codes, which pandas can't read through older releases of Arrow.
        codes = pa.int32() if pa.types.is_unsigned_integer(kind.index_type) else kind.index_type
        return pa.dictionary(codes, without_views(kind.value_type), kind.ordered)
    return {"string_view": pa.large_string(), "binary_view": pa.large_binary()}.get(str(kind), kind)


def is_list(kind: pa.DataType) -> bool:
    return hasattr(kind, "value_field")


def numpy_dtype(kind: pa.DataType) -> np.dtype[Any] | None:
    if pa.types.is_floating(kind):
        return np.dtype(f"f{kind.byte_width}")
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return np.dtype(str(kind))
    return np.dtype(np.float64) if pa.types.is_decimal(kind) else None


def rows_per_part(n_rows: int, row_bytes: int, n_columns: int) -> int:
    """Each column of a part has a fixed cost, so a wide table's parts are not cut as short as blocks are."""
    return max(rows_per_block(n_rows, row_bytes), min(512, 2**26 // row_bytes) if n_columns > 1000 else 1)


def offsets(lengths: Iterable[int]) -> NDArray[np.int64]:
    return np.cumsum([0, *lengths], dtype=np.int64)


def even_spans(n_rows: int, step: int) -> list[tuple[int, int]]:
    """(start, stop) of runs of about `step` rows, all as long as the first but for the last."""
    length = max(1, -(-n_rows // max(1, round(n_rows / step))))
    return list(pairwise([*range(0, max(n_rows, 1), length), n_rows]))


def unique_names(names: Iterable[str]) -> list[str]:
    """A repeated name gets a suffix, as in pandas: x, x.1, x.2."""
    taken: dict[str, None] = {}
    for name in names:
        candidate, count = name, 0
        while candidate in taken:
            count += 1
            candidate = f"{name}.{count}"
        taken[candidate] = None
    return list(taken)


def _compact(array: Any) -> Any:
    if isinstance(array, np.ndarray) or not len(array):
        return array
    return pa.concat_arrays(array.chunks if isinstance(array, pa.ChunkedArray) else [array])


def gather(pieces: list[Piece], field: pa.Field) -> pa.ChunkedArray:
    chunks: list[pa.Array] = []
    for piece in filter(lambda piece: piece.n_rows, pieces):
        array = piece.carried[field.name]
        try:
            array = array if array.type == field.type else array.cast(field.type)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            raise DataError(
                f'{piece.place}, column "{field.name}" holds {array.type}, where {field.type} is expected. '
                "Give the column one type."
            ) from None
        chunks += array.chunks if isinstance(array, pa.ChunkedArray) else [array]
    return pa.chunked_array(chunks, field.type)

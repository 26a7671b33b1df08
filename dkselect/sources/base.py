"""What every kind of input looks like to the algorithms: numbered blocks of rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from dkselect.storage import Location

T = TypeVar("T")

# A block this size is still in the last-level cache when the kernel reads what the codec wrote.
BLOCK_BYTES = 16 * 2**20


def rows_per_block(n_rows: int, row_bytes: int) -> int:
    """The block length to aim for. It depends on the data alone, so that sums add up alike everywhere.

    Data of middling size is cut in 16 to occupy several cores; under a megabyte a task isn't worth its cost.
    """
    target = min(BLOCK_BYTES, max(2**20, n_rows * row_bytes // 16))
    return max(1, -(-target // row_bytes))


def working_dtype(*stored: np.dtype[Any]) -> np.dtype[Any]:
    """float32 if it holds every value of the stored types exactly, else float64."""
    return np.dtype(np.float32 if all(np.can_cast(dtype, np.float32) for dtype in stored) else np.float64)


class Block(NamedTuple):
    """Some rows of the input; possibly none.

    rows: (n, n_features), C-contiguous, native float32 or float64, NaN where a value is missing. May be
        a read-only view of the user's array.
    numbers: the rows' positions in the whole input (C order in a cube), which key the random draws:
        that of the first row if they are consecutive, else (n,) int64.
    weights: (n,) float64 or None. The scan checks their values.
    """

    rows: NDArray[Any]
    numbers: int | NDArray[np.int64]
    weights: NDArray[np.float64] | None = None


@dataclass(frozen=True)
class Parts(Generic[T]):
    """`count` pieces of work: `read(index, *inputs)` does one, on any worker, any number of times.

    `read` is pickled once per pass, so it must be small. Data that is already in memory or in a Dask
    collection goes in `graph` instead, and `inputs[index]` lists the keys whose values `read` is handed.
    """

    count: int
    read: Callable[..., T]
    graph: Mapping[Any, Any] = field(default_factory=dict)
    inputs: Sequence[Sequence[Any]] | None = None


@dataclass(frozen=True)
class Schema:
    """What a model remembers of its input, to find the same features in other data.

    feature_names: one per feature, or None where the input names none.
    features: the columns or variables they came from (a vector column holds many features).
    feature_dim: the dimension of a cube that held them.
    """

    n_features: int
    feature_names: tuple[str, ...] | None = None
    features: tuple[str, ...] | None = None
    feature_dim: str | int | None = None


@dataclass(frozen=True)
class Context:
    """What a source may use of the run that opens it.

    compute: `dask.compute` on the run's scheduler, for counting rows of unknown number.
    remote: tasks run in other processes, which may not see this one's temporary files.
    memory_limit: bytes this process may hold.
    cleanup: unwound when the run ends.
    """

    compute: Callable[..., tuple[Any, ...]]
    remote: bool
    memory_limit: int
    cleanup: ExitStack


class Labelled(NamedTuple):
    """(n,) int32 labels, -1 for skipped rows; (n,) float64 distances, NaN for them; and counts to pass on."""

    labels: NDArray[np.int32]
    distances: NDArray[np.float64]
    tally: Any


Labeller = Callable[[NDArray[Any]], Labelled]
"""Labels the `rows` of a block. Picklable and thread-safe."""

Run = Callable[[Parts[Any]], Any]
"""Does every part on the run's workers, and returns the sum (by `+`) of what they return."""


class Source(ABC):
    """An opened input. Opening reads metadata only, unless rows must be counted or text parsed."""

    name: str
    """For messages: the path without credentials, or such as "the array"."""
    schema: Schema
    n_rows: int
    """Valid or not. May be 0, and there is still at least one block."""
    dtype: np.dtype[Any]
    """Of the blocks' rows."""
    task_bytes: int
    """The most memory that reading one block takes, the block included."""
    default_scale: str = "none"
    in_memory: bool = False
    """The rows are in this process already, so keeping the blocks costs little or nothing."""
    guessed_features: bool = False
    """The features are a table's columns, chosen by default."""
    notes: tuple[str, ...] = ()
    """Sentences for the user, such as which columns were used, and which left out and why."""
    locations: tuple[Location, ...] = ()
    """The files or folders read, which give the input its identity and which no output may overlap."""

    @abstractmethod
    def blocks(self) -> Parts[Block]:
        """The rows. How they are cut depends only on the input's layout, never on memory or workers."""

    @abstractmethod
    def predict(self, label: Labeller, collect: Callable[[Parts[Any]], list[Any]]) -> Any:
        """Labels in the input's own shape: at once (through `collect`) if `in_memory`, else lazy."""

    @abstractmethod
    def write_labels(
        self, label: Labeller, folder: Location, run: Run, *, keep: Sequence[str], distance: bool
    ) -> Any:
        """Have the workers write labels into the empty `folder`; return the sum of the tallies."""

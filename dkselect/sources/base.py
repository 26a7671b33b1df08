"""What every kind of input looks like to the algorithms: numbered blocks of rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkselect.core.blocks import Block, Parts, Schema
from dkselect.storage.location import Location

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
    context: Context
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
    weights_name: str | None = None
    """What the weights are called, if there are any."""

    @abstractmethod
    def blocks(self) -> Parts[Block]:
        """The rows. How they are cut depends only on the input's layout, never on memory or workers."""

    def id_dtypes(self) -> dict[str, np.dtype[Any]]:
        """The columns that tell which row is which, and the type of each in a converted store."""
        return {}

    def blocks_with_ids(self) -> Parts[tuple[Block, dict[str, NDArray[Any]]]]:
        """The rows of `blocks`, perhaps cut elsewhere, each part with its ids as `id_dtypes`."""
        return self.blocks().then(_without_ids)

    def row_coords(self) -> tuple[str, Any] | None:
        """For a matrix, the name of its rows' dimension, and its coordinates as a Dataset or None."""
        return None

    @abstractmethod
    def check_keep(self, keep: Sequence[str]) -> None:
        """Refuse columns that `write_labels` could not carry: before a long fit, and not after it."""

    @abstractmethod
    def predict(self, label: Labeller, collect: Callable[[Parts[Any]], list[Any]]) -> Any:
        """Labels in the input's own shape: at once (through `collect`) if `in_memory`, else lazy."""

    @abstractmethod
    def write_labels(
        self, label: Labeller, folder: Location, run: Run, *, keep: Sequence[str], distance: bool
    ) -> Any:
        """Have the workers write labels into the empty `folder`; return the sum of the tallies."""


def _without_ids(block: Block) -> tuple[Block, dict[str, NDArray[Any]]]:
    return block, {}

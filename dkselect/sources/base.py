"""What every kind of input looks like to the algorithms: numbered blocks of rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkselect.core.blocks import Block, Parts, Schema
from dkselect.core.raster import Raster
from dkselect.core.text import listed
from dkselect.errors import DataError
from dkselect.storage.location import Location

# A block this size is still in the last-level cache when the kernel reads what the codec wrote.
BLOCK_BYTES = 16 * 2**20


MOST_FEATURES = 131_072
# Past these, merely to plan the blocks and tasks would take minutes and gigabytes.
MOST_ROWS, MOST_CHUNKS, MOST_BYTES = 10**12, 10**7, 10**14


def check_limits(name: str, n_rows: int = 0, n_features: int = 0, n_chunks: int = 0) -> None:
    for found, limit, what, advice in (
        (n_features, MOST_FEATURES, "features", "Check that it isn't transposed"),
        (n_rows, MOST_ROWS, "rows", "Check its shape, or cluster a part of it"),
        (n_rows * n_features * 4, MOST_BYTES, "bytes as float32", "Check its shape, or cluster a part of it"),
        (n_chunks, MOST_CHUNKS, "chunks", "Store it in larger ones"),
    ):
        if found > limit:
            raise DataError(f"{name} has {found:,} {what}, but inputs are limited to {limit:,}. {advice}.")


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
    reduce: does parts on the run's workers, as the stage named, and returns the sum of their results.
    remote: tasks run in other processes, which may not see this one's temporary files.
    memory_limit: bytes this process may hold.
    cleanup: unwound when the run ends.
    """

    compute: Callable[..., tuple[Any, ...]]
    reduce: Callable[[str, Parts[Any]], Any]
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
    is_map: bool = False
    """The rows are the cells of a cube, of which most may well be nodata."""
    notes: tuple[str, ...] = ()
    """Sentences for the user, such as which columns were used, and which left out and why."""
    locations: tuple[Location, ...] = ()
    """The files or folders read, which give the input its identity and which no output may overlap."""
    weights_name: str | None = None
    """What the weights are called, if there are any."""

    @abstractmethod
    def blocks(self) -> Parts[Block]:
        """The rows. How they are cut depends only on the input's layout, never on memory or workers."""

    def check_losses(self, n_skipped: int, n_rows: int, missing: str, skipped: str) -> None:
        """Refuse to leave out most rows unasked. `skipped` says which, and why."""
        if missing == "auto" and not self.is_map and n_skipped > n_rows / 2:
            raise DataError(
                f"{skipped}. Mend them, name other features (--features), or pass --missing skip (in Python, "
                'missing="skip") to carry on without them.'
            )

    @property
    def id_columns(self) -> tuple[str, ...]:
        """Of a table, the columns that tell which row is which."""
        return ()

    def kinds(self, described: Sequence[str]) -> dict[str, str]:
        """How each column is described: as "numbers", as "levels", or as free "text"."""
        if others := [name for name in described if name not in self.schema.names]:
            raise DataError(
                f"{self.name} is no table, so only its features can be described, and not {listed(others)}."
            )
        return {}

    def blocks_with_columns(
        self, values: Sequence[str], carried: Sequence[str]
    ) -> Parts[tuple[Block, dict[str, Any], dict[str, Any]]]:
        """The rows, with Arrow arrays of some columns' values, and of others as labels would carry them."""
        return self.blocks().then(_without_columns)

    def raster(self) -> Raster | None:
        """How the first rows lie on a map, if they do."""
        return None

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
    def check_labels(self, place: Location, keep: Sequence[str]) -> None:
        """Refuse what `write_labels` could not write: before a long fit, and not after it."""

    @abstractmethod
    def label_ids(self) -> tuple[str, ...]:
        """The columns that labels carry as their key."""

    @abstractmethod
    def predict(self, label: Labeller, collect: Callable[[Parts[Any]], list[Any]]) -> Any:
        """Labels in the input's own shape: at once (through `collect`) if `in_memory`, else lazy."""

    @abstractmethod
    def write_labels(
        self, label: Labeller, folder: Location, name: str, run: Run, *, keep: Sequence[str], distance: bool
    ) -> Any:
        """Write labels into the empty `folder`, in the format that `name` says; return the tallies' sum."""


def _without_columns(block: Block) -> tuple[Block, dict[str, Any], dict[str, Any]]:
    return block, {}, {}


def _without_ids(block: Block) -> tuple[Block, dict[str, NDArray[Any]]]:
    return block, {}


def aligned_weights(weights: Any, index: Any, name: str) -> NDArray[Any]:
    """A pandas Series in the order of the rows that `index` names."""
    import pandas as pd

    if not weights.index.equals(index := index if isinstance(index, pd.Index) else pd.Index(index)):
        if not weights.index.is_unique or (weights.index.get_indexer(index) < 0).any():
            raise DataError(
                f"The index of the weights does not match that of {name}. Align them, or pass "
                "weights.to_numpy() to take them in order."
            )
        weights = weights.reindex(index)
    return weights.to_numpy(np.float64, na_value=np.nan)

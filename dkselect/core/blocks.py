"""Rows in numbered blocks: what sources give, passes map over and models remember."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar
from uuid import uuid4

import numpy as np
from dask.task_spec import DataNode
from numpy.typing import NDArray

T = TypeVar("T")
U = TypeVar("U")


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

    def part(self, which: slice | NDArray[np.intp]) -> "Block":
        """Some of the rows, with their numbers and weights."""
        if isinstance(self.numbers, np.ndarray):
            numbers = self.numbers[which]
        else:
            numbers = self.numbers + (which.start if isinstance(which, slice) else which)
        rows = self.rows[which] if isinstance(which, slice) else self.rows.take(which, axis=0)
        return Block(rows, numbers, None if self.weights is None else self.weights[which])


@dataclass(frozen=True)
class Parts(Generic[T]):
    """`count` pieces of work: `read(index, *inputs)` does one, on any worker, any number of times.

    `read` is pickled once per pass, so it must be small. Data that is already in memory or in a Dask
    collection goes in `graph` instead, data as `DataNode`s, and `inputs[index]` lists the keys whose values
    `read` is handed.
    """

    count: int
    read: Callable[..., T]
    graph: Mapping[Any, Any] = field(default_factory=dict)
    inputs: Sequence[Sequence[Any]] | None = None

    @classmethod
    def of_data(cls, values: Sequence[T]) -> "Parts[T]":
        """Values of this process, each of which is sent only to the worker that needs it."""
        name = f"dkselect-data-{uuid4().hex}"
        graph = {(name, index): DataNode((name, index), value) for index, value in enumerate(values)}
        return Parts(len(graph), _given, graph, [(key,) for key in graph])

    def then(self, function: Callable[[T], U]) -> "Parts[U]":
        """The same parts, with `function` applied to each result."""
        read: Any = partial(_then, self.read, function)
        return replace(self, read=read)  # type: ignore[return-value]


def _given(index: int, value: T) -> T:
    return value


def _then(read: Callable[..., T], function: Callable[[T], U], *arguments: Any) -> U:
    return function(read(*arguments))


@dataclass(frozen=True)
class Schema:
    """What a model remembers of its input, to find the same features in other data.

    feature_names: one per feature, or None where the input names none.
    features: the columns or variables they came from (a vector column holds many features).
    feature_dim: the dimension of a cube that held them, or several.
    units: what each of those variables declared, "" if nothing; None if none did.
    levels: for each of `features` that is a category, its name and then its levels, each a feature.
    """

    n_features: int
    feature_names: tuple[str, ...] | None = None
    features: tuple[str, ...] | None = None
    feature_dim: str | int | tuple[str | int, ...] | None = None
    units: tuple[str, ...] | None = None
    levels: tuple[tuple[str, ...], ...] = ()

    @property
    def categories(self) -> dict[str, slice]:
        """The features that each category takes up."""
        names = self.feature_names or ()
        starts = (names.index(f"{name}={first}") for name, first, *_ in self.levels)
        return {
            name: slice(start, start + len(levels))
            for (name, *levels), start in zip(self.levels, starts, strict=True)
        }

    @property
    def names(self) -> tuple[str, ...]:
        """`feature_names`, or numbers in their place."""
        return self.feature_names or tuple(f"feature {j}" for j in range(self.n_features))

    @property
    def is_embedding(self) -> bool:
        """Whether the features are many and have no names of their own, so that none means anything alone."""
        names = self.feature_names
        return self.n_features >= 64 and (not names or all(name.endswith("]") for name in names))

"""Parts as the blocks of a Dask array."""

from collections.abc import Callable
from typing import Any
from uuid import uuid4

import numpy as np
from dask.task_spec import DataNode, Task, TaskRef
from numpy.typing import NDArray

from dkselect.core.blocks import Parts
from dkselect.storage.retry import retrying


def lazy_array(
    parts: Parts[Any], chunks: tuple[tuple[int, ...], ...], span: int = 1, dtype: Any = np.int32
) -> Any:
    """An array with these `chunks`, each of which, in C order, is `span` consecutive parts end to end."""
    import dask.array as da

    name = f"label-{uuid4().hex}"
    # Under a key of its own, the model is in the graph once and not once per block.
    model = f"model-{name}"
    graph = {**parts.graph, model: DataNode(model, parts.read)}
    for first, place in zip(range(0, parts.count, span), np.ndindex(*map(len, chunks)), strict=True):
        indices = range(first, min(first + span, parts.count))
        inputs = map(TaskRef, parts.inputs[first] if parts.inputs else ())
        graph[name, *place] = Task((name, *place), _joined, TaskRef(model), indices, *inputs)
    return da.Array(graph, name, chunks, dtype=dtype)


def _joined(read: Callable[..., NDArray[Any]], indices: range, *inputs: Any) -> NDArray[Any]:
    return np.concatenate([retrying(read, index, *inputs) for index in indices])

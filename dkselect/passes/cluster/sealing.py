"""How our tasks travel, and what a worker does with one.

Dask unpickles a task as it comes off the wire, and a worker that cannot do so shuts down. So ours go as
bytes, under a call that needs only the standard library. The scheduler never imports dkselect, and a worker
that lacks it fails the task and lives on.
"""

import operator
import pickle
import pkgutil
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from dask.task_spec import DataNode, GraphNode, Task, TaskRef
from distributed import get_worker
from distributed.protocol.pickle import dumps
from distributed.worker import thread_state

import dkselect


def is_ours(key: Hashable) -> bool:
    """Whether `key` was made for this run, and is not one of the user's collection."""
    return str(key[0] if isinstance(key, tuple) else key).startswith("dkselect-")


def seal(key: Hashable, node: GraphNode, alias: Callable[[Any], Any]) -> GraphNode:
    """`node` as the scheduler is to see it. `alias` gives the name by which the scheduler knows a key."""
    if isinstance(node, DataNode) and isinstance(node.value, np.ndarray):
        return DataNode(alias(key), node.value)  # Left bare, it crosses without a copy.
    if not is_ours(key) and not (isinstance(node, DataNode) and node.typ.__module__.startswith("dkselect.")):
        return node  # The scheduler looks into some of Dask's own tasks.
    needs = list(node.dependencies)
    return Task(
        alias(key),
        operator.call,
        Task(None, pkgutil.resolve_name, f"{__name__}:{run_sealed.__name__}"),
        dkselect.__version__,
        dumps((node, needs)),
        *(TaskRef(alias(need)) for need in needs),
        _data_producer=node.data_producer,
    )


def run_sealed(version: str, sealed: bytes, *values: Any) -> Any:
    """Other releases call this by name, so it must keep its place and its first argument."""
    if version != dkselect.__version__:
        raise ImportError(f"it has dkselect {dkselect.__version__}, not {version}")
    try:
        node, needs = pickle.loads(sealed)
    except (AttributeError, TypeError) as error:
        raise ImportError(f"its libraries differ from the client's: {error}") from error
    return node(dict(zip(needs, values, strict=True)))


class Unwanted:
    """Like an event that is set once nobody wants the running task. Dask itself never stops a task."""

    def is_set(self) -> bool:
        task = get_worker().state.tasks.get(thread_state.key)
        return task is None or task.state == "cancelled"


def is_running(tag: str, dask_worker: Any) -> bool:
    """Whether this worker is busy with a task that has `tag` in its name."""
    return any(tag in str(task.key) for task in dask_worker.state.executing)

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

from dask.task_spec import DataNode, GraphNode, Task, TaskRef
from distributed import get_worker
from distributed.protocol.pickle import dumps
from distributed.worker import thread_state

import dkselect
from dkselect.passes.graph import do_span, fold


def is_ours(node: GraphNode) -> bool:
    """Whether `node` is a task of a pass. The others are data, or tasks of the user's collection."""
    return isinstance(node, Task) and node.func in (do_span, fold)


def seal(key: Hashable, node: GraphNode, alias: Callable[[Any], Any]) -> GraphNode:
    """`node` as the scheduler is to see it. `alias` gives the name by which the scheduler knows a key."""
    if isinstance(node, DataNode):
        if not (callable(node.value) or node.typ.__module__.startswith("dkselect.")):
            return node  # Left bare, an array crosses without a copy.
    elif not is_ours(node):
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

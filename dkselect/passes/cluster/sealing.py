"""How our tasks travel, and what a worker does with one.

Dask unpickles a task as it comes off the wire, and a worker that cannot do so shuts down. So ours go as
bytes, under a call that needs only the standard library. The scheduler never imports dkselect, and a worker
that lacks it fails the task and lives on.
"""

import operator
import pickle
import pkgutil
from collections.abc import Hashable
from typing import Any

import cloudpickle
from dask.task_spec import DataNode, Task, TaskRef

import dkselect
from dkselect.passes.graph import is_ours


def seal(key: Hashable, node: Any) -> Any:
    """`node` as the scheduler is to see it."""
    if isinstance(node, DataNode):
        if not (callable(node.value) or type(node.value).__module__.startswith("dkselect.")):
            return node  # Left bare, an array crosses without a copy.
    elif not is_ours(node):
        return node  # The scheduler looks into some of Dask's own tasks.
    needs = list(node.dependencies)
    function = Task(None, pkgutil.resolve_name, f"{__name__}:{run_sealed.__name__}")
    sealed = cloudpickle.dumps((node, needs))
    return Task(key, operator.call, function, dkselect.__version__, sealed, *map(TaskRef, needs))


def run_sealed(version: str, sealed: bytes, *values: Any) -> Any:
    """Other releases call this by name, so it must keep its place and its first argument."""
    if version != dkselect.__version__:
        raise ImportError(f"it has dkselect {dkselect.__version__}, not {version}")
    try:
        node, needs = pickle.loads(sealed)
    except (AttributeError, TypeError) as error:
        raise ImportError(f"its libraries differ from the client's: {error}") from error
    return node(dict(zip(needs, values, strict=True)))

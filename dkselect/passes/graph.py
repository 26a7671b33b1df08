"""A pass as a Dask graph.

Results are added in one binary tree over the parts' numbers. A task covers a whole subtree, so the size of
tasks can follow the cluster without changing a bit of the sum.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar
from uuid import uuid4

from dask.task_spec import DataNode, List, Task, TaskRef
from dask.typing import Key

from dkselect.core.blocks import Parts
from dkselect.passes.blas import one_blas_thread
from dkselect.passes.halting import Halt
from dkselect.storage.retry import retrying

T = TypeVar("T")
Graph = dict[Any, Any]

# Both are powers of two, as subtrees are. Longer spans would make a lost task costly.
LONGEST_SPAN = 64
_FAN_IN = 8
# So few tasks each carry the step, such as the centres. Sharing it costs a round trip, and draws them all to
# the worker that has it.
_FEW_TASKS = 16


@dataclass(frozen=True)
class Kept(Parts[T]):
    """Parts already in memory, `span` of them under each key of `graph`."""

    span: int = 1


def span_for(parts: Parts[Any], n_threads: int) -> int:
    """How many consecutive parts one task does."""
    if isinstance(parts, Kept):
        return parts.span
    if parts.inputs:
        # Dask loads all of a task's inputs before it starts.
        return 1
    # Threads finish together if each has four tasks, or sixteen once they are long. But on a large cluster
    # the scheduler would fall behind, so past a thousand tasks in all, two a thread must do.
    share = parts.count // n_threads
    balanced = min(share // 4, max(4, share // 16))
    longest = min(LONGEST_SPAN, max(balanced, min(parts.count // 1024, share // 2)))
    return 1 << max(0, longest.bit_length() - 1)


def fold(values: Iterable[Any]) -> Any:
    """The sum of `values` in a balanced binary tree, holding only one partial sum per level."""
    partial_sums: list[Any] = []
    for count, value in enumerate(values, 1):
        while count % 2 == 0:
            value, count = partial_sums.pop() + value, count // 2
        partial_sums.append(value)
    total = partial_sums.pop()
    while partial_sums:
        total = partial_sums.pop() + total
    return total


def do_span(
    read: Callable[..., Any], indices: range, inputs: Sequence[Sequence[Any]] | None, halt: Halt
) -> Any:
    def do(index: int) -> Any:
        halt.check()
        return retrying(read, index, *(inputs[index - indices.start] if inputs else ()))

    with halt.running(), one_blas_thread():
        return fold(map(do, indices))


def is_ours(node: object) -> bool:
    """Whether `node` is a task of a pass. The others are data, or tasks of the user's collection."""
    return isinstance(node, Task) and node.func in (do_span, fold)


def map_spans(stage: str, parts: Parts[Any], span: int, halt: Halt) -> tuple[Graph, list[Key]]:
    """A graph with a task for each `span` of parts, and those tasks' keys.

    Keys are unique, so no two runs on a cluster share a task, and no pass is given a stale result.
    """
    name = f"dkselect-{stage.split()[0].lower()}-{uuid4().hex}"
    shared = f"dkselect-step-{uuid4().hex}"
    graph: Graph = dict(parts.graph)
    read: Any = parts.read
    if parts.count > _FEW_TASKS * span:
        graph[shared], read = DataNode(shared, read), TaskRef(shared)
    keys: list[Key] = []
    for start in range(0, parts.count, span):
        key, indices = (name, start // span), range(start, min(start + span, parts.count))
        inputs = List(*(List(*map(TaskRef, parts.inputs[i])) for i in indices)) if parts.inputs else None
        graph[key] = Task(key, do_span, read, indices, inputs, halt)
        keys.append(key)
    return graph, keys


def add_tree(graph: Graph, keys: list[Key]) -> list[list[Key]]:
    """Add the tasks that sum `keys` to `graph`; return each level's keys, from `keys` up to the root."""
    name, levels = f"dkselect-merge-{uuid4().hex}", [keys]
    while len(below := levels[-1]) > 1:
        level: list[Key] = []
        for start in range(0, len(below), _FAN_IN):
            key = (name, len(levels), start // _FAN_IN)
            graph[key] = Task(key, fold, List(*map(TaskRef, below[start : start + _FAN_IN])))
            level.append(key)
        levels.append(level)
    return levels

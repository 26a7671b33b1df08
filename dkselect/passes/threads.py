"""Running graphs on this machine, with the local scheduler that Dask is configured for."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dask.threaded
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.system import CPU_COUNT
from dask.task_spec import DataNode
from dask.typing import Key

from dkselect.passes.graph import Graph, is_ours
from dkselect.passes.halting import Halt


def local_threads() -> int:
    return dask.config.get("num_workers", None) or CPU_COUNT


class Threads:
    """`room` is the bytes that tasks and kept blocks may take together."""

    remote = False

    def __init__(self, room: int) -> None:
        self.room = room
        self._get = get_scheduler() if dask.config.get("scheduler", None) else dask.threaded.get
        self.halt = Halt()
        self.n_threads: int = local_threads()

    def compute(self, *collections: Any) -> tuple[Any, ...]:
        return dask.compute(*collections, scheduler=self._get)

    def evaluate(
        self,
        graph: Graph,
        keys: Sequence[Key],
        watched: Sequence[Key],
        tick: Callable[[], None],
        task_bytes: int,
    ) -> Sequence[Any]:
        """The values of `keys`. `tick` is called as each task of `watched` ends."""
        counted = set(watched)
        # Where a source brings a graph of its own, Dask's order is what keeps memory low.
        order = (
            _start_in_order
            if all(isinstance(node, DataNode) or is_ours(node) for node in graph.values())
            else None
        )
        watcher = (None, order, None, lambda key, *_: tick() if key in counted else None, None)
        callbacks = [*Callback.active, watcher]
        if self._get is not dask.threaded.get:
            return self._get(graph, list(keys), callbacks=callbacks)
        # Leaving the pool waits for its tasks, so none is still writing once an error reaches the caller.
        with ThreadPoolExecutor(max(1, min(self.n_threads, self.room // max(1, task_bytes)))) as pool:
            try:
                return self._get(graph, list(keys), callbacks=callbacks, pool=pool)
            except BaseException:
                self.halt.set()
                raise

    def hold(self, graph: Graph, keys: Sequence[Key], tick: Callable[[], None], task_bytes: int) -> Graph:
        """A graph in which `keys` are already computed."""
        values = self.evaluate(graph, keys, keys, tick, task_bytes)
        return {key: DataNode(key, value) for key, value in zip(keys, values, strict=True)}

    def close(self) -> None:
        """Threads leave nothing behind."""


def _start_in_order(graph: Graph, state: dict[str, Any]) -> None:
    """Files are read fastest from front to back. Dask starts the last of its ready tasks first."""
    state["ready"].sort(
        key=lambda key: -key[-1] if isinstance(key, tuple) and isinstance(key[-1], int) else 0
    )

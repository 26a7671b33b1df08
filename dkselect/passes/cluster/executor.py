"""One run's use of a cluster. The same methods as `Threads`."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from threading import Lock
from typing import Any
from uuid import uuid4

import dask
from dask.core import get_dependencies
from dask.highlevelgraph import HighLevelGraph
from dask.sizeof import sizeof
from dask.task_spec import DataNode
from distributed import Client, Future, get_worker, rejoin, secede

from dkselect.errors import OptionError
from dkselect.passes.cluster.sealing import seal
from dkselect.passes.cluster.watch import Watch
from dkselect.passes.graph import Graph, fold, is_ours
from dkselect.passes.halting import Halt
from dkselect.passes.memory import machine_limit

# Rows from this process travel in the graph, since scattered data would die with its worker. The scheduler
# holds a graph whole, so no graph carries more than this.
_LARGEST_SHIPMENT = 2**30
# Seconds that a failed run waits for its running tasks, which may be writing.
_DRAIN = 2.0

_configuring = Lock()


class Cluster:
    """`limit` is the most that the run may hold on all workers together, if the user set one."""

    remote = True

    def __init__(self, client: Client, limit: int | None) -> None:
        if not isinstance(client, Client) or client.asynchronous:
            raise OptionError(
                f"client must be a blocking distributed.Client, not this {type(client).__name__}."
            )
        self._client, self._watch, self.halt = client, Watch(client), Halt()
        self._shipment = min(_LARGEST_SHIPMENT, (limit or machine_limit()) // 8)
        self._held: list[Future[Any]] = []
        self._sent: list[Future[Any]] = []
        with ExitStack() as stack:
            # A run inside a task gives up its thread's place, which may be the only one.
            with suppress(ValueError, KeyError):
                get_worker()
                secede()
                stack.callback(rejoin)
            stack.callback(self._clear)
            if not self._watch.refresh():
                # An adaptive cluster starts workers only when a task is waiting for one.
                self._sent = [client.submit(int, key=f"dkselect-start-{uuid4().hex}")]
                self._watch.wait(self._sent)
                self._watch.refresh()
            self._watch.check_versions()
            room = self._watch.room()
            self.room: int = min(room, limit or room)
            self._stack = stack.pop_all()

    @property
    def n_threads(self) -> int:
        return max(1, sum(worker["nthreads"] for worker in self._watch.workers.values()))

    def compute(self, *collections: Any) -> tuple[Any, ...]:
        self._replace_sent(self._client.compute(list(collections)))
        self._watch.wait(self._sent)
        return tuple(self._watch.gather(self._sent))

    def evaluate(
        self,
        graph: Graph,
        keys: Sequence[Hashable],
        watched: Sequence[Hashable],
        tick: Callable[[], None],
        task_bytes: int,
    ) -> Sequence[Any]:
        """The values of `keys`. `tick` is called as each task of `watched` ends."""
        nodes = _needed(graph, keys)
        # In as few shipments as will do. The sums above those are taken here, by the same tree.
        if _input_bytes(nodes) > self._shipment:
            solve = partial(self.evaluate, nodes, watched=watched, tick=tick, task_bytes=task_bytes)
            if half := len(keys) // 2:
                return [*solve(keys[:half]), *solve(keys[half:])]
            if (merge := nodes[keys[0]]).func is fold:
                total = fold(solve(sorted(merge.dependencies)))
                if keys[0] in watched:
                    tick()
                return [total]
        counted = [key for key in watched if key in nodes]
        futures = self._submit(nodes, [*keys, *counted])
        self._watch.wait(self._sent, task_bytes, {futures[key] for key in counted}, tick)
        return self._watch.gather([futures[key] for key in keys])

    def hold(
        self, graph: Graph, keys: Sequence[Hashable], tick: Callable[[], None], task_bytes: int
    ) -> Graph:
        """A graph in which `keys` are already computed. Dask computes them again if they are lost."""
        nodes = _needed(graph, keys)
        if _input_bytes(nodes) > self._shipment:
            return graph
        futures = self._submit(nodes, keys)
        self._held, self._sent = self._held + self._sent, []
        self._watch.wait(list(futures.values()), task_bytes, {*futures.values()}, tick)
        return futures

    def close(self) -> None:
        self._stack.close()

    def _submit(self, nodes: Graph, keys: Sequence[Hashable]) -> dict[Hashable, Future[Any]]:
        keys = list(dict.fromkeys(keys))
        # Dask would hash a plain dict, rows and all.
        sealed = HighLevelGraph.from_collections(uuid4().hex, {key: seal(key, nodes[key]) for key in nodes})
        with _configuring, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}):
            self._replace_sent(self._client.get(sealed, keys, sync=False))
        return dict(zip(keys, self._sent, strict=True))

    def _replace_sent(self, futures: list[Future[Any]]) -> None:
        """A client sends a batch every 10 ms at most, so the old are released only after the new are sent."""
        old, self._sent = self._sent, futures
        for future in old:
            future.release()

    def _clear(self) -> None:
        self._sent, self._held = self._sent + self._held, []
        # A closed client has dropped its futures already, and its event loop with them.
        with suppress(RuntimeError):
            self._replace_sent([])
        deadline = time.monotonic() + _DRAIN
        while self._watch.unfinished and (left := deadline - time.monotonic()) > 0:
            if True not in self._watch.on_workers(self.halt.set, within=left).values():
                break
            time.sleep(0.05)


def _needed(graph: Graph, keys: Iterable[Hashable]) -> Graph:
    """The nodes that `keys` take. Those that the user persisted may be on the cluster alone."""
    nodes: Graph = {}
    stack = list(keys)
    while stack:
        if (key := stack.pop()) in graph and key not in nodes:
            nodes[key] = graph[key]
            stack.extend(get_dependencies(graph, task=nodes[key]))
    return nodes


def _input_bytes(nodes: Graph) -> int:
    """The size of the data that only one of our tasks reads, and that so can go with it."""
    readers = Counter(need for task in filter(is_ours, nodes.values()) for need in task.dependencies)
    alone = (nodes.get(need) for need, count in readers.items() if count == 1)
    return sum(sizeof(node.value) for node in alone if isinstance(node, DataNode))

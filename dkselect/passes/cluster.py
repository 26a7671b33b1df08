"""Running graphs on a Dask cluster. The same methods as `Threads`."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import dask
from distributed import Client, LocalCluster, as_completed

from dkselect.passes.graph import Graph
from dkselect.passes.memory import BASELINE


@contextmanager
def connect(
    scheduler: str | None = None,
    scheduler_file: str | None = None,
    workers: int | None = None,
    memory_limit: str | int | None = None,
) -> Iterator[Client | None]:
    """A client for the command line's choice of cluster, or None for threads."""
    if workers:
        local = LocalCluster(n_workers=workers, host="127.0.0.1", dashboard_address="127.0.0.1:0")
        with local, Client(local, set_as_default=False) as client:
            yield client
    elif scheduler or scheduler_file:
        with Client(scheduler, scheduler_file=scheduler_file, set_as_default=False) as client:
            yield client
    else:
        yield None


class Cluster:
    """`limit` is the most that the run may hold on all workers together, if the user set one."""

    remote = True
    halt = None

    def __init__(self, client: Client, limit: int | None) -> None:
        self._client = client
        self._held: list[Any] = []
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        self.n_threads: int = max(1, sum(worker["nthreads"] for worker in workers))
        room = sum(max(0, (worker["memory_limit"] or 0) - BASELINE) for worker in workers)
        self.room: int = min(room, limit or room)

    def compute(self, *collections: Any) -> tuple[Any, ...]:
        return dask.compute(*collections, scheduler=self._client)

    def evaluate(
        self,
        graph: Graph,
        keys: Sequence[Hashable],
        watched: Sequence[Hashable],
        tick: Callable[[], None],
        task_bytes: int,
    ) -> Sequence[Any]:
        futures = self._submit(graph, list(dict.fromkeys([*keys, *watched])))
        try:
            self._wait([futures[key] for key in watched], tick)
            return self._client.gather([futures[key] for key in keys])
        finally:
            for future in futures.values():
                future.release()

    def hold(
        self, graph: Graph, keys: Sequence[Hashable], tick: Callable[[], None], task_bytes: int
    ) -> Graph:
        futures = self._submit(graph, keys)
        self._held.extend(futures.values())
        self._wait(list(futures.values()), tick)
        return futures

    def close(self) -> None:
        while self._held:
            self._held.pop().release()

    def _submit(self, graph: Graph, keys: Sequence[Hashable]) -> dict[Hashable, Any]:
        # Rows in memory travel in the graph on purpose: scattered data would die with its worker.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}):
            return dict(zip(keys, self._client.get(graph, list(keys), sync=False), strict=True))

    def _wait(self, futures: list[Any], tick: Callable[[], None]) -> None:
        for future in as_completed(futures, loop=self._client.loop):
            if future.status != "finished":
                future.result()
            tick()

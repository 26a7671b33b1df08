"""One run's use of a cluster. The same methods as `Threads`."""

import time
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from functools import partial
from itertools import count
from threading import Lock
from typing import Any, TypeVar
from uuid import uuid4

import dask
from dask._task_spec import convert_legacy_graph
from dask.highlevelgraph import HighLevelGraph
from dask.sizeof import sizeof
from dask.task_spec import DataNode
from dask.utils import format_bytes
from distributed import Client, Future, KilledWorker, get_worker, rejoin, secede
from distributed.comm import CommClosedError

from dkselect.errors import ClusterError, OptionError
from dkselect.passes.cluster.sealing import Unwanted, is_ours, is_running, seal
from dkselect.passes.cluster.watch import FAILED, Watch
from dkselect.passes.graph import Graph, fold
from dkselect.passes.memory import machine_limit

T = TypeVar("T")

# Dask blames a task for the workers that die under it, pre-empted or not, and fails it at the fourth. We
# give it this many such lives, so that only a task that really is the cause ends the run.
_LIVES = 3
# Rows from this process travel in the graph, since scattered data would die with its worker. The scheduler
# holds a graph whole, so no graph carries more than this.
_LARGEST_SHIPMENT = 2**30
_DRAIN = 2.0
"""Seconds that a failed run waits for its running tasks, which may be writing."""

_configuring = Lock()


class Cluster:
    """`limit` is the most that the run may hold on all workers together, if the user set one."""

    remote = True
    halt: Any = Unwanted()

    def __init__(self, client: Client, limit: int | None) -> None:
        if not isinstance(client, Client) or client.asynchronous:
            raise OptionError(
                f"client must be a blocking distributed.Client, not this {type(client).__name__}."
            )
        self._client, self._watch = client, Watch(client)
        self._shipment = min(_LARGEST_SHIPMENT, (limit or machine_limit()) // 8)
        self._run, self._serial = uuid4().hex[:12], count()
        self._held: dict[Hashable, Future[Any]] = {}
        self._sent: list[Future[Any]] = []
        self._unfinished = False
        with ExitStack() as stack:
            # A run inside a task gives up its thread's place, which may be the only one.
            with suppress(ValueError, KeyError):
                get_worker()
                secede()
                stack.callback(rejoin)
            stack.callback(self._clear)
            self._persevere(self._muster, 0)
            room = self._watch.room()
            self.room: int = min(room, limit or room)
            self._stack = stack.pop_all()

    @property
    def n_threads(self) -> int:
        return max(1, sum(worker["nthreads"] for worker in self._watch.workers.values()))

    def compute(self, *collections: Any) -> tuple[Any, ...]:
        def attempt() -> tuple[Any, ...]:
            self._release()
            self._sent = self._client.compute(list(collections))
            return tuple(self._watch.gather(self._sent))

        return self._persevere(attempt, 0)

    def evaluate(
        self,
        graph: Graph,
        keys: Sequence[Hashable],
        watched: Sequence[Hashable],
        tick: Callable[[], None],
        task_bytes: int,
    ) -> Sequence[Any]:
        """The values of `keys`. `tick` is called as each task of `watched` ends."""
        graph = convert_legacy_graph(graph)
        cargo, progress = _cargo(graph, keys, self._held), _Progress(watched, tick)

        def solve(keys: Sequence[Hashable]) -> list[Any]:
            """In as few shipments as will do. The sums above those are taken here, by the same tree."""
            if cargo and _weigh(cargo, _needed(graph, keys, self._held)) > self._shipment:
                if half := len(keys) // 2:
                    return solve(keys[:half]) + solve(keys[half:])
                if getattr(merge := graph[keys[0]], "func", None) is fold:
                    below = sorted(merge.dependencies)
                    total = merge(dict(zip(below, solve(below), strict=True)))
                    progress.count(keys[0])
                    return [total]
            return self._persevere(partial(self._attempt, graph, keys, progress), task_bytes)

        return solve(keys)

    def hold(
        self, graph: Graph, keys: Sequence[Hashable], tick: Callable[[], None], task_bytes: int
    ) -> Graph:
        """A graph in which `keys` are already computed, and which can compute them again if they are lost."""
        graph = convert_legacy_graph(graph)
        if sum(_cargo(graph, keys, ()).values()) <= self._shipment:
            progress = _Progress(keys, tick)
            self._persevere(partial(self._attempt, graph, (), progress, keep=keys), task_bytes)
        return graph

    def close(self) -> None:
        self._stack.close()

    def _muster(self) -> None:
        self._watch.call_roll(patience=1)
        if not self._watch.workers:
            # An adaptive cluster starts workers only when a task is waiting for one.
            self._sent = [self._client.submit(int, key=f"dkselect-start-{uuid4().hex}")]
            self._watch.gather(self._sent)
            self._watch.call_roll(patience=1)

    def _attempt(
        self, graph: Graph, keys: Sequence[Hashable], progress: "_Progress", keep: Sequence[Hashable] = ()
    ) -> list[Any]:
        """Every attempt names its tasks anew, so that none inherits the failure of an earlier one."""
        known = {key: held.key for key, held in self._held.items() if held.status not in FAILED}
        nodes = _needed(graph, [*keys, *keep], known)
        watched = [key for key in nodes if key in progress.waiting]
        keep = [key for key in {*keep, *self._held} if key in nodes]
        tag = f"{self._run}{next(self._serial)}"

        def alias(key: Any) -> Any:
            if key in nodes and is_ours(nodes[key]):
                return (f"{key[0]}-{tag}", *key[1:])
            return known.get(key, key)

        names = {alias(key): key for key in (*keys, *watched, *keep)}
        # Dask would hash a plain dict, rows and all.
        sealed = HighLevelGraph.from_collections(
            tag, {alias(k): seal(k, node, alias) for k, node in nodes.items()}
        )
        with _configuring, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}):
            futures = dict(
                zip(names.values(), self._client.get(sealed, list(names), sync=False), strict=True)
            )
        del sealed
        # Only now, because a client sends a batch every 10 ms at most, and the graph should not be held up.
        self._release()
        self._held.update({key: futures[key] for key in keep})
        self._sent = [future for key, future in futures.items() if key not in self._held]
        return self._watch.gather(
            [futures[key] for key in keys],
            [futures[key] for key in watched],
            lambda future: progress.count(names[future.key]),
        )

    def _persevere(self, attempt: Callable[[], T], task_bytes: int) -> T:
        """`attempt()`, again if it was the cluster that failed; a ClusterError if that would be no use."""
        blamed: Counter[str | None] = Counter()
        self._unfinished = True
        while True:
            self._watch.check_connected()
            try:
                result = attempt()
            except (KilledWorker, CancelledError, CommClosedError) as error:
                self._watch.check_connected()
                culprit = _place(error.task) if isinstance(error, KilledWorker) else None
                blamed[culprit] += 1
                if blamed[culprit] == _LIVES:
                    raise (_dropped(error) if culprit is None else _lethal(task_bytes)) from None
                self._sent.extend(held for held in self._held.values() if held.status in FAILED)
                self._release()
            except ImportError as error:
                self._watch.call_roll(patience=5)
                raise ClusterError(
                    f"A worker cannot run dkselect's tasks ({error}). Give it the client's packages."
                ) from error
            else:
                self._unfinished = False
                return result

    def _release(self) -> None:
        while self._sent:
            self._sent.pop().release()

    def _clear(self) -> None:
        self._sent.extend(self._held.values())
        self._held.clear()
        # A closed client has dropped its futures already, and its event loop with them.
        with suppress(RuntimeError):
            self._release()
        running = partial(self._client.run, is_running, self._run, on_error="ignore")
        deadline = time.monotonic() + _DRAIN
        with suppress(ClusterError, OSError):
            while self._unfinished and (left := deadline - time.monotonic()) > 0:
                time.sleep(0.05)
                self._unfinished = any(self._watch.ask(running, within=left).values())


class _Progress:
    """Counts each task once, however often it is done."""

    def __init__(self, keys: Iterable[Hashable], tick: Callable[[], None]) -> None:
        self.waiting, self._tick = set(keys), tick

    def count(self, key: Hashable) -> None:
        if key in self.waiting:
            self.waiting.remove(key)
            self._tick()


def _needed(graph: Graph, keys: Iterable[Hashable], known: Container[Hashable]) -> Graph:
    """The nodes that `keys` take, short of those `known` to the cluster or persisted there by the user."""
    nodes, stack = {}, list(keys)
    while stack:
        if (key := stack.pop()) in graph and key not in nodes and key not in known:
            nodes[key] = graph[key]
            stack.extend(nodes[key].dependencies)
    return nodes


def _cargo(graph: Graph, keys: Iterable[Hashable], known: Container[Hashable]) -> dict[Hashable, int]:
    """The bytes of each piece of input that only one of our tasks reads, and so can go with it."""
    nodes = _needed(graph, keys, known)
    readers = Counter(need for node in nodes.values() for need in node.dependencies)
    return {
        need: sizeof(nodes[need].value)
        for task in filter(is_ours, nodes.values())
        for need in task.dependencies
        if readers[need] == 1 and isinstance(nodes.get(need), DataNode)
    }


def _weigh(cargo: dict[Hashable, int], nodes: Graph) -> int:
    return sum(cargo.get(key, 0) for key in nodes)


def _place(key: Any) -> str:
    """What stays of a task's key from one attempt to the next."""
    return str(key[1:]) if isinstance(key, tuple) else ""


def _lethal(task_bytes: int) -> ClusterError:
    need = f", which takes about {format_bytes(task_bytes)} for each thread" if task_bytes else ""
    return ClusterError(
        f"Workers kept dying during the same task{need}. Read their logs: if they ran out of memory, give "
        "them more, or fewer threads."
    )


def _dropped(error: Exception) -> ClusterError:
    reason = getattr(error, "reason", None) or type(error).__name__
    return ClusterError(
        f"The cluster dropped the run's tasks {_LIVES} times ({reason}). Read the scheduler's log."
    )

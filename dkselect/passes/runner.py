"""Where one run's tasks go: the given or current Dask client, else threads."""

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, Self, TypeVar

import dask
from dask.utils import format_bytes

from dkselect.core.blocks import Parts
from dkselect.core.options import Options
from dkselect.core.progress import Event, listening
from dkselect.errors import DataError
from dkselect.passes.blas import one_blas_thread
from dkselect.passes.graph import Kept, add_tree, do_span, map_spans, span_for
from dkselect.passes.memory import BASELINE, machine_limit, parse_limit
from dkselect.passes.threads import Threads, local_threads
from dkselect.sources.base import Context, Source

if TYPE_CHECKING:
    from dkselect.passes.cluster.executor import Cluster

T = TypeVar("T")

# A watched task's result stays in memory until the pass ends, so only a thin level of the tree is watched.
_MOST_WATCHED = 128


class Runner:
    """A context manager. Leaving it, by an error too, frees all that the run put on the cluster."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._limit = None if options.memory_limit is None else parse_limit(options.memory_limit)

    def __enter__(self) -> Self:
        memory_limit = self._limit or machine_limit()
        with ExitStack() as stack:
            stack.enter_context(one_blas_thread())
            self.listener = stack.enter_context(listening(self._options.progress))
            cleanup = stack.enter_context(ExitStack())
            self.workers = self._open_workers(max(memory_limit - BASELINE, memory_limit // 4))
            stack.callback(self.workers.close)
            self._pool = ThreadPoolExecutor(local_threads())
            stack.callback(self._pool.shutdown, cancel_futures=True)
            self.remote: bool = self.workers.remote
            self.context = Context(self.workers.compute, self.reduce, self.remote, memory_limit, cleanup)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    def reduce(self, stage: str, parts: Parts[T], task_bytes: int = 0) -> T:
        """The sum of every part's result. A task needs `task_bytes` of memory."""
        if parts.count == 1 and not parts.graph and not self.remote:
            tick = self._ticker(stage, 1)
            result = do_span(parts.read, range(1), None, self.workers.halt)
            tick()
            return result
        graph, keys = map_spans(stage, parts, span_for(parts, self.workers.n_threads), self.workers.halt)
        levels = add_tree(graph, keys)
        watched = next(level for level in levels if len(level) <= (_MOST_WATCHED if self.listener else 1))
        return self.workers.evaluate(
            graph, levels[-1], watched, self._ticker(stage, len(watched)), task_bytes
        )[0]

    def collect(self, stage: str, parts: Parts[T], task_bytes: int = 0) -> list[T]:
        """Every part's result, in order."""
        return self.reduce(stage, parts.then(_in_list), task_bytes)

    def keep(self, stage: str, parts: Parts[T], task_bytes: int = 0) -> Parts[T]:
        """Do the parts now, and leave the results with the workers until the run ends."""
        if parts.count == 1 and not self.remote:
            return Parts(1, self.collect(stage, parts).__getitem__)
        span = span_for(parts, self.workers.n_threads)
        graph, keys = map_spans(stage, parts.then(_in_list), span, self.workers.halt)
        held = self.workers.hold(graph, keys, self._ticker(stage, len(keys)), task_bytes)
        inputs = [(keys[index // span],) for index in range(parts.count)]
        return Kept(parts.count, partial(_pick, span), held, inputs, span)

    def here(self, step: Callable[[Any], T], items: Sequence[Any], stage: str = "") -> Iterator[T]:
        """Like `map`, on this process's threads. For work that is over sooner than its rows could be sent."""

        def do(item: Any) -> T:
            with one_blas_thread():
                return step(item)

        tick = self._ticker(stage, len(items)) if stage else int
        for result in self._pool.map(do, items) if len(items) > 1 else map(step, items):
            tick()
            yield result

    def watching(self, stage: str, items: Sequence[T]) -> Iterator[T]:
        """The items, with progress reported as each is done with."""
        tick = self._ticker(stage, len(items))
        for item in items:
            yield item
            tick()

    def check_fits(self, source: Source) -> None:
        """Refuse a source of which this process could not hold one block."""
        limit = self.context.memory_limit
        # No process of ours is smaller than the baseline, so a lower limit can only mean "keep no rows".
        if not self.remote and not source.in_memory and source.task_bytes > max(limit, BASELINE):
            raise DataError(
                f"Reading one block of {source.name} takes {format_bytes(source.task_bytes)}, but the limit "
                f"is {format_bytes(limit)}. Raise memory_limit, or store the data in smaller chunks."
            )

    def _ticker(self, stage: str, total: int) -> Callable[[], None]:
        done = count()

        def tick() -> None:
            if self.listener:
                self.listener(Event(stage, next(done), total))

        tick()
        return tick

    def _open_workers(self, room: int) -> "Threads | Cluster":
        client = self._options.client or _current_client()
        if client is None:
            return Threads(room)
        from dkselect.passes.cluster.executor import Cluster

        return Cluster(client, self._limit)


def _current_client() -> Any:
    """The client that `dask.compute` would use. There is none unless `distributed` has been imported."""
    configured = dask.config.get("scheduler", None)
    if "distributed" not in sys.modules:
        return None
    import distributed

    if isinstance(configured, distributed.Client):
        return configured
    if configured in (None, "dask.distributed", "distributed"):
        with suppress(ValueError):
            return distributed.get_client()
    return None


def _in_list(result: T) -> list[T]:
    return [result]


def _pick(span: int, index: int, results: list[T]) -> T:
    return results[index % span]

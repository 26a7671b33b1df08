"""Waiting for a cluster, but never for ever. Dask's own calls wait as long as it takes."""

from __future__ import annotations

import pkgutil
import time
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from concurrent import futures as local
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

import dask
from dask.utils import format_bytes, parse_timedelta
from distributed import Client, Future, KilledWorker

import dkselect
from dkselect.errors import ClusterError, OptionError
from dkselect.passes.memory import BASELINE, machine_limit

WORKER_TIMEOUT = "dkselect.worker-timeout"
SCHEDULER_TIMEOUT = "distributed.comm.timeouts.connect"

# Seconds between looks at the cluster during a wait. A result ends the wait at once.
_INTERVAL = 1.0
# Dask blames a task for the workers that die under it, pre-empted or not, and fails it at the fourth. We let
# it fail this often, so that only a task that really is the cause ends the run.
_MOST_FAILURES = 3


def seconds(setting: str) -> float:
    value = dask.config.get(setting, "30s")
    with suppress(ValueError, TypeError, KeyError, IndexError):
        if (limit := float(parse_timedelta(value))) > 0:
            return limit
    raise OptionError(f'The Dask setting {setting} must be a time such as "10m", not {value!r}.')


def in_background(call: Callable[[], Any]) -> local.Future[Any]:
    """On a thread that may be abandoned: an executor's would hold up the exit."""
    outcome: local.Future[Any] = local.Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    Thread(target=run, daemon=True).start()
    return outcome


class Watch:
    """workers: what the scheduler last said of each, by address. unfinished: a wait was cut short."""

    def __init__(self, client: Client) -> None:
        self._client: Any = client
        self._worker_timeout, self._scheduler_timeout = seconds(WORKER_TIMEOUT), seconds(SCHEDULER_TIMEOUT)
        self._name = f"the scheduler at {client.scheduler.address}" if client.scheduler else "its scheduler"
        self.workers: dict[str, dict[str, Any]] = {}
        self.unfinished = False

    def wait(
        self,
        futures: Sequence[Future[Any]],
        task_bytes: int = 0,
        watched: Container[Future[Any]] = (),
        tick: Any = None,
    ) -> None:
        """Until `futures` have succeeded. `tick` is called as each of `watched` does."""
        inbox: SimpleQueue[Future[Any]] = SimpleQueue()
        failures: Counter[Hashable] = Counter()
        left, self.unfinished = set(futures), True
        for future in left:
            future.add_done_callback(inbox.put)
        ended = self._receive(inbox)
        while left:
            if (future := next(ended)).status == "finished":
                left.remove(future)
                if future in watched:
                    tick()
                continue
            if future.done():
                self._retry(future, failures, task_bytes)
            future.add_done_callback(inbox.put)
        self.unfinished = False

    def gather(self, futures: list[Future[Any]]) -> list[Any]:
        """This can be a long wait too: a value that is lost on the way is computed again."""
        inbox: SimpleQueue[local.Future[Any]] = SimpleQueue()
        in_background(partial(self._client.gather, futures)).add_done_callback(inbox.put)
        try:
            return next(self._receive(inbox)).result()
        except (KilledWorker, local.CancelledError, OSError) as error:
            raise self._dropped(error) from None

    def refresh(self) -> dict[str, dict[str, Any]]:
        """Learn who the workers are."""
        self.workers = self._ask(partial(self._client.scheduler_info, n_workers=-1))["workers"]
        return self.workers

    def on_workers(
        self, function: Callable[..., Any], *arguments: Any, within: float = 5.0
    ) -> dict[str, Any]:
        """What each worker returns or raises; nothing if they don't all answer in time."""
        with suppress(ClusterError, OSError):
            return self._ask(partial(self._client.run, function, *arguments, on_error="return"), within)
        return {}

    def check_versions(self) -> None:
        """Refuse a worker that is unfit. One that comes later is found out by its first task."""
        for address, found in self.on_workers(pkgutil.resolve_name, "dkselect:__version__").items():
            if isinstance(found, ImportError | AttributeError):
                problem = f"cannot import dkselect ({found})"
            elif isinstance(found, str) and found != dkselect.__version__:
                problem = f"has dkselect version {found}"
            else:  # It is fit, or it is gone.
                continue
            advice = f"Install dkselect {dkselect.__version__} on every worker."
            raise ClusterError(f"The worker at {address} {problem}. {advice}") from None

    def room(self) -> int:
        """The bytes that the workers can spare. Those without a limit share their machine's memory."""
        limits = {address: worker["memory_limit"] for address, worker in self.workers.items()}
        if not all(limits.values()):
            sharing = Counter(worker["host"] for worker in self.workers.values())
            for address, free in self.on_workers(machine_limit).items():
                if isinstance(free, int) and not limits.get(address, True):
                    limits[address] = free // sharing[self.workers[address]["host"]]
        return sum(max(0, (limit or 0) - BASELINE) for limit in limits.values())

    def _retry(self, future: Future[Any], failures: Counter[Hashable], task_bytes: int) -> None:
        """Run a failed task again if it was its workers that failed; otherwise raise."""
        if future.cancelled():
            raise self._dropped(local.CancelledError())
        error = self._ask(future.exception)
        if isinstance(error, ImportError):
            self.check_versions()
            raise ClusterError(
                f"A worker cannot run dkselect's tasks ({error}). Give it the client's packages."
            )
        if not isinstance(error, KilledWorker):
            raise error.with_traceback(future.traceback())
        failures[error.task] += 1
        if failures[error.task] == _MOST_FAILURES:
            need = f", which takes about {format_bytes(task_bytes)} for each thread" if task_bytes else ""
            raise ClusterError(
                f"Workers kept dying during the same task{need}. Read their logs: if they ran out of memory, "
                "give them more, or fewer threads."
            )
        self._ask(future.retry)

    def _receive(self, inbox: SimpleQueue[Any]) -> Iterator[Any]:
        """What comes to `inbox`, for as long as the cluster is able to send more."""
        interval = min(_INTERVAL, self._worker_timeout / 2)
        working = looked = time.monotonic()
        while True:
            with suppress(Empty):
                yield inbox.get(timeout=interval)
            if time.monotonic() - looked >= interval:
                workers, looked = self.refresh().values(), time.monotonic()
                if any(map(_is_working, workers)):
                    working = looked
                elif looked - working >= self._worker_timeout:
                    raise self._no_workers()

    def _ask(self, request: Callable[[], Any], within: float | None = None) -> Any:
        """What a method of the client returns, if the scheduler answers in time."""
        self._check_connected()
        answer, deadline = in_background(request), time.monotonic() + (within or self._scheduler_timeout)
        while not local.wait([answer], _INTERVAL / 4).done:
            self._check_connected()
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"No answer from {self._name} in {self._scheduler_timeout:g} s. See that it is up, then "
                    f"run again. To wait longer, raise the Dask setting {SCHEDULER_TIMEOUT}."
                )
        return answer.result()

    def _check_connected(self) -> None:
        if self._client.status != "running":
            raise ClusterError(
                f"The Dask client has lost {self._name}, or was closed. See that the scheduler is up, then "
                "run again."
            ) from None

    def _dropped(self, error: BaseException) -> ClusterError:
        self._check_connected()
        return ClusterError(f"The cluster dropped the run's tasks ({type(error).__name__}). Read its logs.")

    def _no_workers(self) -> ClusterError:
        waited = f"{self._worker_timeout:g} s"
        if any(worker["status"] == "paused" for worker in self.workers.values()):
            return ClusterError(
                f"Every worker of {self._name} has been paused for {waited}, short of memory. Give the "
                "workers more, or lower memory_limit."
            )
        return ClusterError(
            f"There have been no workers on {self._name} for {waited}. Start some, then run again. To wait "
            "longer, set DASK_DKSELECT__WORKER_TIMEOUT to a time such as 10m."
        )


def _is_working(worker: dict[str, Any]) -> bool:
    return worker["status"] == "running" or bool(worker["metrics"].get("task_counts", {}).get("executing"))

"""Waiting for a cluster, but never for ever."""

import asyncio
import pkgutil
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent import futures as local
from contextlib import suppress
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any

import dask
from dask.utils import parse_timedelta
from distributed import Client, Future

import dkselect
from dkselect.errors import ClusterError, OptionError
from dkselect.passes.memory import BASELINE

WORKER_TIMEOUT = "dkselect.worker-timeout"
SCHEDULER_TIMEOUT = "distributed.comm.timeouts.connect"
FAILED = ("error", "cancelled")

_ROLL_CALL = 1.0
"""Seconds between looks at the cluster during a wait. A result ends the wait at once."""


def seconds(setting: str) -> float:
    value = dask.config.get(setting, "30s")
    with suppress(ValueError, TypeError, KeyError, IndexError):
        if (limit := float(parse_timedelta(value))) > 0:
            return limit
    raise OptionError(f'The Dask setting {setting} must be a time such as "10m", not {value!r}.')


class Watch:
    """workers: what the scheduler last said of each, by address."""

    def __init__(self, client: Client) -> None:
        self._client: Any = client
        self._worker_timeout, self._scheduler_timeout = seconds(WORKER_TIMEOUT), seconds(SCHEDULER_TIMEOUT)
        self._name = f"the scheduler at {client.scheduler.address}" if client.scheduler else "its scheduler"
        self._versions: dict[str, local.Future[Any]] = {}
        self.workers: dict[str, dict[str, Any]] = {}

    def gather(
        self, wanted: Sequence[Future[Any]], watched: Collection[Future[Any]] = (), tick: Any = None
    ) -> list[Any]:
        """The values of `wanted`, once `watched` are done too. `tick` is given each of those as it ends."""
        inbox: SimpleQueue[Any] = SimpleQueue()
        ended, counted, awaited = self._receive(inbox), set(watched), {*wanted, *watched}
        for future in awaited:
            future.add_done_callback(inbox.put)
        for future in islice(ended, len(awaited)):
            if future.status in FAILED:
                self.ask(self._client.gather, future)
            if future in counted:
                tick(future)
        if not wanted:
            return []
        # This can be a long wait too: a value that is lost on the way is computed again.
        gathering = self._start(self._client.gather, list(wanted))
        gathering.add_done_callback(inbox.put)
        try:
            return next(ended).result()
        finally:
            gathering.cancel()

    def _receive(self, inbox: SimpleQueue[Any]) -> Iterator[Any]:
        """What comes to `inbox`, for as long as the cluster is able to send more."""
        interval = min(_ROLL_CALL, self._worker_timeout / 2)
        staffed = called = time.monotonic()
        while True:
            with suppress(Empty):
                yield inbox.get(timeout=interval)
            if time.monotonic() - called >= interval:
                self.call_roll()
                called = time.monotonic()
                if any(map(_is_working, self.workers.values())):
                    staffed = called
                elif called - staffed >= self._worker_timeout:
                    raise self._unstaffed()

    def call_roll(self, patience: float = 0) -> None:
        """Learn who the workers are, and refuse unfit ones. New ones get `patience` seconds to answer.

        One that is slower is judged at a later call; meanwhile each of our tasks checks for itself.
        """
        self.workers = self.ask(lambda: self._client.scheduler.identity())["workers"]
        if new := [address for address in self.workers if address not in self._versions]:
            answers = self._start(self._look_up, "dkselect:__version__", new)
            self._versions.update(dict.fromkeys(new, answers))
            local.wait([answers], patience)
        for address in self.workers:
            answers = self._versions[address]
            if answers.done() and not answers.exception():
                _check_version(address, answers.result()[address])

    def room(self) -> int:
        """The bytes that the workers can spare. Those without a limit share their machine's memory."""
        limits = {address: worker["memory_limit"] for address, worker in self.workers.items()}
        if unlimited := [address for address, limit in limits.items() if not limit]:
            sharing = Counter(worker["host"] for worker in self.workers.values())
            with suppress(TimeoutError, KeyError):
                answers = self._start(self._look_up, "distributed.system:MEMORY_LIMIT", unlimited)
                for address, total in answers.result(5 * _ROLL_CALL).items():
                    if isinstance(total, int):
                        limits[address] = total // sharing[self.workers[address]["host"]]
        return sum(max(0, (limit or 0) - BASELINE) for limit in limits.values())

    def ask(self, request: Callable[..., Any], *arguments: Any, within: float | None = None) -> Any:
        """What the client's method `request` returns, if the scheduler answers in time."""
        answer = self._start(request, *arguments)
        deadline = time.monotonic() + (within or self._scheduler_timeout)
        try:
            while not local.wait([answer], _ROLL_CALL / 4).done:
                self.check_connected()
                if time.monotonic() > deadline:
                    raise self._silent()
            return answer.result()
        finally:
            answer.cancel()

    def check_connected(self) -> None:
        if self._client.status != "running":
            raise ClusterError(
                f"The Dask client has lost {self._name}, or was closed. See that the scheduler is up, then "
                "run again."
            ) from None

    def _start(self, request: Callable[..., Any], *arguments: Any) -> local.Future[Any]:
        """On its own event loop the client's methods don't block, which leaves this thread free to watch."""

        async def call() -> Any:
            return await request(*arguments)

        self.check_connected()
        return asyncio.run_coroutine_threadsafe(call(), self._client.loop.asyncio_loop)

    def _look_up(self, name: str, addresses: list[str]) -> Any:
        return self._client.run(pkgutil.resolve_name, name, workers=addresses, on_error="return")

    def _silent(self) -> ClusterError:
        return ClusterError(
            f"No answer from {self._name} in {self._scheduler_timeout:g} s. See that it is up, then run "
            f"again. To wait longer, raise the Dask setting {SCHEDULER_TIMEOUT}."
        )

    def _unstaffed(self) -> ClusterError:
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


def _check_version(address: str, found: Any) -> None:
    if isinstance(found, ImportError | AttributeError):
        problem = f"cannot import dkselect ({found})"
    elif isinstance(found, str) and found != dkselect.__version__:
        problem = f"has dkselect version {found}"
    else:  # It is fit, or it is gone.
        return
    raise ClusterError(
        f"The worker at {address} {problem}. Install dkselect {dkselect.__version__} on every worker."
    ) from None

"""The cluster that a command line names."""

import json
import logging
import time
from collections.abc import Generator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import dask
from dask.system import CPU_COUNT
from dask.utils import format_bytes
from distributed import Client, LocalCluster

from dkselect.core.options import check_integer
from dkselect.errors import ClusterError, OptionError
from dkselect.passes.cluster.watch import SCHEDULER_TIMEOUT, in_background, seconds
from dkselect.passes.memory import BASELINE, machine_limit, parse_limit

_THREAD_BYTES = 128 * 2**20
_LOCAL_SETTINGS = {
    # A run plans its memory. Dask's guards would take an idle interpreter for a full one under a small limit.
    **{f"distributed.worker.memory.{guard}": False for guard in ("target", "spill", "pause", "terminate")},
    "distributed.worker.profile.enabled": False,
    # Dask would have every freed array given back to the system, to be faulted in again for the next block.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}


class _Client(Client):
    def __del__(self) -> None:
        """Dask would try to close even a client that never connected, and hold up the exit."""


@contextmanager
def connect(
    scheduler: str | None = None,
    scheduler_file: str | None = None,
    workers: int | None = None,
    memory_limit: str | int | None = None,
) -> Generator[Client, None, None]:
    """A client of `workers` new processes, else of the scheduler named. Dask's settings supply any TLS."""
    with ExitStack() as stack:
        # Whatever ends the run is reported once, as a ClusterError.
        for logger in map(logging.getLogger, ("distributed", "tornado", "asyncio")):
            stack.callback(setattr, logger, "handlers", logger.handlers[:])
            stack.callback(setattr, logger, "propagate", logger.propagate)
            logger.handlers, logger.propagate = [logging.NullHandler()], False
        if workers is not None:
            stack.enter_context(dask.config.set(_LOCAL_SETTINGS))
            cluster = stack.enter_context(_local_cluster(workers, memory_limit))
            client = Client(cluster, set_as_default=False)
        else:
            client = _reach(_address_in(Path(scheduler_file)) if scheduler_file else scheduler or "")
        stack.callback(_close, client)
        yield client


def _local_cluster(n_workers: int, memory_limit: str | int | None) -> LocalCluster:
    """The limit covers this process and the workers together."""
    check_integer("--workers", n_workers, least=1)
    limit = machine_limit() if memory_limit is None else parse_limit(memory_limit)
    if limit < (least := BASELINE * (n_workers + 1) * 7 // 8):
        raise OptionError(
            f"--workers {n_workers} needs {format_bytes(least)} of memory, but the limit is "
            f"{format_bytes(limit)}. Use fewer, or leave the flag out: threads share their memory."
        )
    share = (limit - BASELINE) // n_workers
    try:
        return LocalCluster(
            n_workers=n_workers,
            threads_per_worker=max(1, min(CPU_COUNT // n_workers, (share - BASELINE) // _THREAD_BYTES)),
            memory_limit=share,
            host="127.0.0.1",
            # Even without a dashboard the scheduler serves HTTP, by default on every interface.
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
            # Ctrl-C reaches the whole process group, but it is this process that ends the workers.
            preload="import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)",
        )
    except (RuntimeError, OSError) as error:
        raise ClusterError(
            f"The local workers did not start ({_cause(error)}). Leave out --workers to run on threads."
        ) from error


def _address_in(file: Path) -> str:
    """A scheduler that starts with the job may not have written its file yet."""
    timeout = seconds(SCHEDULER_TIMEOUT)
    deadline = time.monotonic() + timeout
    while True:
        try:
            return str(json.loads(file.read_bytes())["address"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"No scheduler wrote its address to {file} in {timeout:g} s ({_cause(error)}). Start one "
                    "with dask scheduler --scheduler-file."
                ) from None
        time.sleep(0.1)


def _reach(address: str) -> Client:
    timeout = seconds(SCHEDULER_TIMEOUT)
    try:
        if not address:  # Dask would start a cluster.
            raise ValueError("it is empty")
        # Dask's own timeout leaves out the handshake, which never ends on a port that accepts and is silent.
        return in_background(partial(_Client, address, timeout=timeout, set_as_default=False)).result(
            timeout + 1
        )
    except OSError as error:
        raise ClusterError(
            f"Cannot reach a scheduler at {address} within {timeout:g} s ({_cause(error)}). Check the "
            "address and any TLS settings, and that the scheduler is up."
        ) from None
    except ImportError as error:
        raise ClusterError(f"The scheduler at {address} does not match this client: {error}") from None
    except (ValueError, TypeError, RuntimeError) as error:
        raise OptionError(
            f"Cannot use the scheduler address {address!r} ({_cause(error)}). Give tcp://HOST:PORT, or "
            "tls://HOST:PORT with certificates in the Dask settings distributed.comm.tls."
        ) from None


def _close(client: Client) -> None:
    # A scheduler that is gone or stuck will never acknowledge.
    with suppress(OSError):
        client.close(timeout=2)


def _cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return " ".join(str(error).split()) or type(error).__name__

"""One job at a time per output, on any store, with no lock that long outlives its holder.

Each job writes a lease file of its own and then lists the others. Of two jobs that overlap, the later
to list is sure to see the other's file, so the store needs no atomic operation.
"""

import json
import os
import random
import secrets
import socket
import threading
import time
import warnings
from contextlib import suppress
from typing import Any

import psutil

from dkselect.errors import StorageError
from dkselect.storage import files
from dkselect.storage.location import Location

_PREFIX = "lease-"
RENEWAL = 3.0
EXPIRY = 30.0
"""Seconds without a renewal after which a holder is taken for dead."""


class Lease:
    """The right to write `output`, kept as a file in `folder`."""

    def __init__(self, folder: Location, output: Location) -> None:
        self.token = secrets.token_hex(8)
        self._folder = folder
        self._output = output
        self._file = folder / (_PREFIX + self.token)
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._renew, name="dkselect-lease", daemon=True)

    def acquire(self) -> None:
        """Raises StorageError if a live job holds the output."""
        holder = None
        # Two jobs that start together both step back; after a random pause one of them is first.
        for pause in (0.0, 0.1, 0.2, 0.4, 0.8):
            time.sleep(pause * random.SystemRandom().random())
            try:
                self._write()
            except FileNotFoundError:  # Another job has just tidied the folder.
                continue
            rivals = self._rivals()
            if not rivals:
                self._renewer.start()
                return
            files.remove(self._file)
            file, holder = rivals[0]
            in_doubt = holder["machine"] != _machine() or time.time() > holder["renewed"] + EXPIRY
            if in_doubt and not self._outwait(file, holder):
                break
        who = f" (process {holder['pid']} on {holder['machine'][0]})" if holder else ""
        raise StorageError(f"Another job{who} is writing {self._output}. Run again when it has ended.")

    def check(self) -> None:
        """Raises StorageError if this job fell silent for so long that another took over."""
        if files.read(self._file) is None:
            raise StorageError(f"Another job took over {self._output} while this one was silent.")

    def release(self) -> None:
        self._released.set()
        if self._renewer.is_alive():
            self._renewer.join()
        files.remove(self._file)

    def _write(self) -> None:
        pid = os.getpid()
        holder = {"machine": _machine(), "pid": pid, "started": _started(pid), "renewed": time.time()}
        files.write(self._file, json.dumps(holder).encode(), durable=False)

    def _renew(self) -> None:
        while not self._released.wait(RENEWAL):
            # A missed renewal does no harm in itself: `check` tells whether the lease was lost.
            with suppress(Exception):
                self.check()
                self._write()

    def _rivals(self) -> list[tuple[Location, dict[str, Any]]]:
        """The other leases, less those of processes that have ended on this machine, which are removed."""
        rivals = []
        for name in files.names(self._folder):
            if not name.startswith(_PREFIX) or files.DRAFT in name or name == self._file.name:
                continue
            file = self._folder / name
            holder = _holder(file)
            if holder is None:
                continue
            if holder and (holder["machine"] != _machine() or holder["started"] == _started(holder["pid"])):
                rivals.append((file, holder))
            else:
                files.remove(file)
        return rivals

    def _outwait(self, file: Location, holder: dict[str, Any]) -> bool:
        """Watch a lease until it goes or expires (True), or is renewed (False)."""
        # Even a lease that looks old is watched for a while, because the other clock may be wrong.
        patience = min(EXPIRY, max(2 * RENEWAL, holder["renewed"] + EXPIRY - time.time()))
        warnings.warn(
            f"A job on {holder['machine'][0]} holds {self._output}; "
            f"waiting up to {patience:.0f} s to see whether it is alive.",
            stacklevel=2,
        )
        deadline = time.monotonic() + patience
        while time.monotonic() < deadline:
            time.sleep(RENEWAL / 4)
            if (latest := _holder(file)) != holder:
                return latest is None
        files.remove(file)
        return True


def _holder(file: Location) -> dict[str, Any] | None:
    """None if the lease is gone; empty if it can't be read, as after a power cut."""
    content = files.read(file)
    try:
        return None if content is None else json.loads(content)
    except ValueError:
        return {}


def _machine() -> list[str]:
    """Equal only where process ids mean the same: containers may share a host name, but not this."""
    marks = [socket.gethostname()]
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        marks += [boot.read().strip(), os.readlink("/proc/self/ns/pid")]
    return marks


def _started(pid: int) -> int | None:
    """When a live process began, which tells it from a later one with its id; None if it has ended."""
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        # Linux counts from its boot, and so moves the absolute time whenever the clock is set.
        return round(100 * (process.create_time() - (psutil.boot_time() if psutil.LINUX else 0)))
    except psutil.NoSuchProcess:
        return None

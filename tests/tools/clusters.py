"""Clusters that a test may damage: real processes, on loopback, each ended by its id."""

import subprocess
import sys
import time
from contextlib import ExitStack

from distributed import Client, LocalCluster


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


class Farm(ExitStack):
    """Starts a scheduler and workers in `folder`, and kills them on exit."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def scheduler_here(self):
        """In this process, where `self.state` shows its tasks."""
        cluster = LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0")
        self.state = self.enter_context(cluster).scheduler
        self.client = self.enter_context(Client(cluster, set_as_default=False))
        return self.client

    def scheduler(self, *flags, **how):
        """A process, which writes its address to `self.file`."""
        self.file = self.folder / "scheduler.json"
        local = "--host 127.0.0.1 --port 0 --no-dashboard --dashboard-address 127.0.0.1:0"
        process = self._start("scheduler", *local.split(), "--scheduler-file", self.file, *flags, **how)
        until(lambda: self.file.exists() and self.file.stat().st_size)
        return process

    def worker(self, *flags, **how):
        where = ["--scheduler-file", self.file] if hasattr(self, "file") else [self.state.address]
        local = "--host 127.0.0.1 --nthreads 1 --no-nanny --no-dashboard --dashboard-address 127.0.0.1:0"
        return self._start("worker", *where, *local.split(), "--local-directory", self.folder, *flags, **how)

    def _start(self, role, *flags, prelude=""):
        """`prelude` is Python that the process runs first."""
        program = f"import sys\n{prelude}\nfrom distributed.cli.dask_{role} import main\nmain()"
        process = subprocess.Popen(
            [sys.executable, "-c", program, *map(str, flags)],
            cwd=self.folder,
            stderr=self.enter_context((self.folder / f"{role}.log").open("a")),
        )
        self.callback(process.wait)
        self.callback(process.kill)
        return process

"""A scratch folder, and the processes and namespaces of one check."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil

DEPLOY = Path(__file__).resolve().parents[1]
GROUPS = 4


class Bench(ExitStack):
    """Leaving it stops all that it started. After a failure it shows the end of each server's log."""

    def __init__(self) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="dkselect-check-")))
        self.folder.chmod(0o755)
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        self.env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        self.push(self._show_logs)

    def run(self, *command: Any, code: int = 0, **how: Any) -> subprocess.CompletedProcess[str]:
        words = [str(word) for word in command]
        how = {"env": self.env, "cwd": self.folder, "timeout": 900, **how}
        done = subprocess.run(words, capture_output=True, text=True, check=False, **how)
        assert done.returncode == code, (
            f"{' '.join(words)} exited {done.returncode}:\n{done.stdout}{done.stderr}"
        )
        return done

    def start(self, name: str, *command: Any) -> psutil.Popen:
        log = self.enter_context((self.folder / f"{name}.log").open("w"))
        server = psutil.Popen(list(map(str, command)), env=self.env, cwd=self.folder, stdout=log, stderr=log)
        self.callback(_stop, server)
        return server

    def namespace(self, role: str) -> list[str]:
        """Makes a network namespace, and returns the words that run a command in it. The last is its name."""
        name = f"dkselect-{role}-{os.getpid()}"
        self.run("ip", "netns", "add", name)
        self.callback(self.run, "ip", "netns", "delete", name)
        self.run("ip", "-n", name, "link", "set", "lo", "up")
        return ["ip", "netns", "exec", name]

    def _show_logs(self, failure: Any, *rest: Any) -> None:
        for log in sorted(self.folder.glob("*.log")) if failure else ():
            print(f"--- {log.name}", *log.read_text().splitlines()[-10:], sep="\n", file=sys.stderr)


def _stop(server: psutil.Popen) -> None:
    with suppress(psutil.NoSuchProcess):
        family = [server, *server.children(recursive=True)]
        server.terminate()
        for survivor in psutil.wait_procs(family, timeout=10)[1]:
            survivor.kill()


def until(condition: Callable[[], Any], what: str, seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.2)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listening(process: psutil.Process) -> set[str]:
    """The addresses on which a process and its children accept connections."""
    sockets = (each for one in (process, *process.children(True)) for each in one.net_connections("inet"))
    return {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}


def blobs(n_rows: int = 120_000) -> tuple[np.ndarray, np.ndarray]:
    """Rows in `GROUPS` groups far apart, and the group of each."""
    rng = np.random.default_rng(0)
    groups = rng.integers(GROUPS, size=n_rows)
    return (np.eye(GROUPS)[groups] * 20 + rng.normal(size=(n_rows, GROUPS))).round(3), groups


def check_labels(labels: Any, groups: np.ndarray) -> None:
    pairs = set(zip(np.asarray(labels).tolist(), groups.tolist(), strict=True))
    assert len(pairs) == GROUPS and {label for label, _ in pairs} == set(range(GROUPS)), pairs

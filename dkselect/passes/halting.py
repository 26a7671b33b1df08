"""Stopping a run's tasks between two blocks. Dask itself never stops a task that has begun."""

from collections import deque
from collections.abc import Generator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, field
from uuid import uuid4

# Of this process. Only the latest runs can still have tasks here.
_halted: deque[str] = deque(maxlen=64)
_running: list[str] = []


@dataclass(frozen=True)
class Halt:
    """A flag that goes with each task of one run, and is set process by process."""

    run: str = field(default_factory=lambda: uuid4().hex)

    def set(self) -> bool:
        """Stop the run's tasks in this process. Returns whether any is still at work."""
        if self.run not in _halted:
            _halted.append(self.run)
        return self.run in _running

    def check(self) -> None:
        if self.run in _halted:
            raise CancelledError

    @contextmanager
    def running(self) -> Generator[None, None, None]:
        _running.append(self.run)
        try:
            yield
        finally:
            _running.remove(self.run)

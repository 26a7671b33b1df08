"""Progress as events. The engine reports them; whoever listens decides how they look."""

import sys
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager
from dataclasses import dataclass

_LOG_INTERVAL = 10.0


@dataclass(frozen=True)
class Event:
    """`done` of the `total` tasks of a stage have finished. Every stage starts with `done == 0`."""

    stage: str
    done: int
    total: int


Listener = Callable[[Event], None]


@contextmanager
def listening(progress: bool | Listener) -> Generator[Listener | None, None, None]:
    """The listener that the `progress` option asks for: a bar on a terminal, and plain lines off one."""
    if callable(progress):
        yield progress
    elif not progress:
        yield None
    elif sys.stderr.isatty():
        with _bar() as listener:
            yield listener
    else:
        yield _Log()


class _Log:
    """A line when a stage starts, and one every few seconds while it lasts."""

    def __init__(self) -> None:
        self._start = self._last = time.monotonic()

    def __call__(self, event: Event) -> None:
        now = time.monotonic()
        if event.done == 0 or now - self._last >= _LOG_INTERVAL:
            self._last = now
            state = f"{event.done / event.total:.0%}" if event.done else "started"
            print(f"[{now - self._start:6.1f} s] {event.stage}: {state}", file=sys.stderr, flush=True)


@contextmanager
def _bar() -> Generator[Listener, None, None]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    console = Console(stderr=True)
    with Progress(
        *columns, TimeRemainingColumn(), console=console, transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task("Opening", total=None)

        def show(event: Event) -> None:
            if event.done == 0:
                bar.reset(task, total=event.total, description=event.stage)
            else:
                bar.update(task, completed=event.done)

        yield show

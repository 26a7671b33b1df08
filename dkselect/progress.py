"""Progress as events. The engine reports them; whoever listens decides how they look."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Event:
    """`done` of the `total` tasks of a stage have finished. Every stage starts with `done == 0`."""

    stage: str
    done: int
    total: int


Listener = Callable[[Event], None]


@contextmanager
def listening(progress: bool | Listener) -> Iterator[Listener | None]:
    """The listener that the `progress` option asks for."""
    yield progress if callable(progress) else None

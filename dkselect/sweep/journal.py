"""What a run has worked out so far, saved after every pass and taken up again by a rerun."""

import warnings
from collections.abc import Callable
from inspect import signature
from typing import Any, Self, TypeVar

from dkselect.core.blocks import Block
from dkselect.core.options import Options
from dkselect.core.stats import Moments, Sample
from dkselect.errors import DataError
from dkselect.kmeans.lloyd import Fit
from dkselect.kmeans.scan import Scan
from dkselect.passes.dataset import Dataset
from dkselect.storage.checkpoint import Checkpoint
from dkselect.storage.records import Record
from dkselect.sweep.starts import Starts

T = TypeVar("T")

_KINDS = {kind.__name__: kind for kind in (Block, Fit, Moments, Sample, Scan, Starts)}


class Journal:
    """Named results. Without a `checkpoint` they are only passed through."""

    def __init__(self, checkpoint: Checkpoint | None, data: Dataset, options: Options) -> None:
        self._checkpoint, self._data = checkpoint, data
        self._entries: dict[str, Any] = {}
        record = checkpoint and checkpoint.load()
        # The checkpoint itself knows files by their sizes and times. Other data has to be read to be known.
        in_files = checkpoint and checkpoint.knows_data and isinstance(options.weights, str | None)
        if record and not in_files:
            data.reduce("Checking", len)
            if data.checksum != record["checksum"]:
                warnings.warn("The checkpoint was made for other data; starting afresh.", stacklevel=2)
                record = None
        if record:
            data.passes, data.checksum = data.passes + record["passes"], record["checksum"]
            self._entries = {name: _restore(name, record) for name in record["entries"]}
        self.resumed = bool(record)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        # Such a run can't be resumed, and its checkpoint would only fail the next one too.
        if self._checkpoint and isinstance(error, DataError):
            self._checkpoint.clear()

    def once(self, name: str, work: Callable[[], T], drop: str = "") -> T:
        """The saved result of that name, or else that of `work`, which makes the entry `drop` needless."""
        if name not in self._entries:
            result = work()
            self._entries.pop(drop, None)
            self.put(name, result)
        return self._entries[name]

    def get(self, name: str, default: T) -> T:
        return self._entries.get(name, default)

    def put(self, name: str, result: Any) -> None:
        self._entries[name] = result
        if self._checkpoint:
            record = {
                "passes": self._data.passes,
                "checksum": self._data.checksum,
                "entries": list(self._entries),
            }
            for entry in self._entries.items():
                _flatten(*entry, record)
            self._checkpoint.save(record)


def _flatten(name: str, value: Any, record: Record) -> None:
    if type(value) in _KINDS.values():
        record[name] = {"kind": type(value).__name__}
        for field in signature(type(value)).parameters:
            _flatten(f"{name}.{field}", getattr(value, field), record)
    elif isinstance(value, list):
        record[name] = {"length": len(value)}
        for number, item in enumerate(value):
            _flatten(f"{name}.{number}", item, record)
    else:
        record[name] = value


def _restore(name: str, record: Record) -> Any:
    value = record[name]
    if not isinstance(value, dict):
        return value
    if "length" in value:
        return [_restore(f"{name}.{number}", record) for number in range(value["length"])]
    kind = _KINDS[value["kind"]]
    return kind(*(_restore(f"{name}.{field}", record) for field in signature(kind).parameters))

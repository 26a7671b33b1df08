"""The state of an unfinished run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dkselect.storage import files
from dkselect.storage.location import Location
from dkselect.storage.records import Record, pack, unpack


@dataclass(frozen=True)
class Checkpoint:
    """One record in `folder`, valid only for the run that `job` describes."""

    folder: Location
    job: Mapping[str, Any]

    def load(self) -> Record | None:
        content = files.read(self.folder / "checkpoint.npz")
        record = None if content is None else unpack(content)
        return record if record is not None and record.pop("_job") == self.job else None

    def save(self, record: Mapping[str, Any]) -> None:
        files.write(self.folder / "checkpoint.npz", pack({**record, "_job": self.job}))

    def clear(self) -> None:
        files.remove(self.folder / "checkpoint.npz")

"""The state of an unfinished run."""

import json
import warnings
from collections.abc import Mapping
from typing import Any

from dkselect.storage import files
from dkselect.storage.location import Location
from dkselect.storage.records import Record, pack, unpack

NAME = "dkselect-checkpoint.npz"
_JOB = "_job"


class Checkpoint:
    """One record in `folder`, valid only for the run that the JSON values of `job` describe.

    knows_data: `job` holds the input's identity. If not, only reading the rows can tell other data apart.
    """

    def __init__(self, folder: Location, job: Mapping[str, Any], *, knows_data: bool = False) -> None:
        self.folder = folder
        self.knows_data = knows_data
        self._job = json.loads(json.dumps(job))
        self._found = files.nearest_existing(folder)

    def load(self) -> Record | None:
        """The record last saved. One that is damaged or another run's is passed over with a warning."""
        with files.explained(self.folder, "read"):
            content = files.read(self.folder / NAME)
        if content is None:
            return None
        try:
            record = unpack(content)
            job = record.pop(_JOB)
        except (ValueError, KeyError):
            fault = "is damaged"
        else:
            changed = [name for name, value in self._job.items() if job.get(name) != value]
            if not changed:
                return record
            fault = f"belongs to another run (it differs in {', '.join(changed)})"
        warnings.warn(f"The checkpoint in {self.folder} {fault}; starting afresh.", stacklevel=2)
        return None

    def save(self, record: Mapping[str, Any]) -> None:
        with files.explained(self.folder, "written"):
            files.write(self.folder / NAME, pack({**record, _JOB: self._job}))

    def clear(self) -> None:
        """Remove the record and any half-written one. Nothing else in the folder is touched."""
        with files.explained(self.folder, "cleared"):
            for name in files.names(self.folder):
                if name == NAME or name.startswith(NAME + files.DRAFT):
                    files.remove(self.folder / name)
        files.prune(self.folder, self._found)

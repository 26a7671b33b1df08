"""The state of an unfinished run."""

import json
import secrets
import warnings
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from dkselect.storage import files
from dkselect.storage.location import Location
from dkselect.storage.records import Record, pack, unpack

NAME = "dkselect-checkpoint.npz"
_JOB, _ANNEXES = "_job", "_annexes"
# Most of a record is a sample of rows that stays the same from pass to pass. Arrays this large are written
# once, to an annex that later records refer to.
_LARGE_BYTES = 2**19


class Checkpoint:
    """One record in `folder`, valid only for the run that the JSON values of `job` describe.

    knows_data: `job` holds the input's identity. If not, only reading the rows can tell other data apart.
    """

    def __init__(self, folder: Location, job: Mapping[str, Any], *, knows_data: bool = False) -> None:
        self.folder = folder
        self.knows_data = knows_data
        self._job = json.loads(json.dumps(job))
        self._found = files.nearest_existing(folder)
        self._annexed: dict[str, tuple[Any, str]] = {}

    def load(self) -> Record | None:
        """The record last saved. One that is damaged or another run's is passed over with a warning."""
        if (content := self._read(NAME)) is None:
            return None
        try:
            record = unpack(content)
            job, homes = record.pop(_JOB), record.pop(_ANNEXES)
            if not (changed := [name for name, value in self._job.items() if job.get(name) != value]):
                annexes = {file: unpack(self._read(file) or b"") for file in set(homes.values())}
                self._annexed = {name: (annexes[file][name], file) for name, file in homes.items()}
                return record | {name: array for name, (array, _) in self._annexed.items()}
            fault = f"belongs to another run (it differs in {', '.join(changed)})"
        except (ValueError, KeyError):
            fault = "is damaged"
        warnings.warn(f"The checkpoint in {self.folder} {fault}; starting afresh.", stacklevel=2)
        return None

    def save(self, record: Mapping[str, Any]) -> None:
        """Replace the last record, all at once. An array that was saved must not be changed in place."""
        annexed = {name: entry for name, entry in self._annexed.items() if record.get(name) is entry[0]}
        rest = {name: value for name, value in record.items() if name not in annexed}
        large = [name for name, x in rest.items() if isinstance(x, np.ndarray) and x.nbytes >= _LARGE_BYTES]
        with files.explained(self.folder, "written"):
            if large:
                annex = f"{NAME}.{secrets.token_hex(8)}"
                files.write(self.folder / annex, pack({name: rest.pop(name) for name in large}))
                annexed |= {name: (record[name], annex) for name in large}
            homes = {name: file for name, (_, file) in annexed.items()}
            files.write(self.folder / NAME, pack({**rest, _JOB: self._job, _ANNEXES: homes}))
            if large or len(annexed) < len(self._annexed):
                self._remove(sparing={NAME, *homes.values()})
        self._annexed = annexed

    def clear(self) -> None:
        """Remove the record and any half-written one. Nothing else in the folder is touched."""
        with files.explained(self.folder, "cleared"):
            self._remove(sparing=())
        self._annexed = {}
        files.prune(self.folder, self._found)

    def _read(self, name: str) -> bytes | None:
        with files.explained(self.folder, "read"):
            return files.read(self.folder / name)

    def _remove(self, sparing: Collection[str]) -> None:
        # In sorted order the record goes before its annexes, so a kill here leaves none half there.
        for name in files.names(self.folder):
            if name.startswith(NAME) and name not in sparing:
                files.remove(self.folder / name)

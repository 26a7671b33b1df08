"""What a Model and a Selection share: how their run went, and the run folder that holds them."""

import os
import platform
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkselect import __version__, report
from dkselect.errors import DataError
from dkselect.inputs import output_for
from dkselect.storage import Location, files
from dkselect.storage.identity import digest
from dkselect.storage.output import RUN, Manifest, Output, backup_of, claim, read_manifest
from dkselect.storage.records import Record, pack, plain, unpack

_ARRAYS = "models.npz"


@dataclass(frozen=True)
class Training:
    """How a run went; shared by all its models.

    n_rows, n_skipped: rows used, and rows left out as invalid.
    passes: times the rows were gone through, those before a resume included.
    mean, std: (n_features,) of the rows used, in the data's own units (of unit vectors under cosine).
    notes: sentences for the user on what was read, left out or cut short.
    settings: the options that decide the result, as plain JSON values.
    identity: a digest of the input, or None if it has none.
    input: its path without credentials, or None.
    """

    n_rows: int
    n_skipped: int
    passes: int
    mean: NDArray[np.float64]
    std: NDArray[np.float64]
    resumed: bool = False
    notes: tuple[str, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    identity: str | None = None
    input: str | None = None


class Result(ABC):
    @property
    def n_rows(self) -> int:
        """Rows used."""
        return self._training.n_rows

    @property
    def n_skipped(self) -> int:
        """Rows left out as invalid."""
        return self._training.n_skipped

    @property
    def passes(self) -> int:
        return self._training.passes

    @property
    def resumed(self) -> bool:
        return self._training.resumed

    @property
    def notes(self) -> tuple[str, ...]:
        return self._training.notes

    @property
    def seed(self) -> int | None:
        return self._training.settings.get("seed")

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        """Write the run folder that `dkselect.load` reads. `overwrite` replaces only an earlier run."""
        with claim(output_for(self._training.input, path, storage_options), RUN) as output:
            output.check_free(overwrite=overwrite)
            output.publish(draft_run(self, output))

    def to_dict(self) -> dict[str, Any]:
        """The attributes as strict JSON values, with None for NaN."""
        return plain({**self._summary(), "centers": self._view().centers})

    def _repr_html_(self) -> str:
        return report.fragment(self._view())

    def __rich__(self) -> Any:
        return report.terminal(self._view())

    @abstractmethod
    def _view(self) -> report.View:
        """All that a report shows."""

    @property
    @abstractmethod
    def _training(self) -> Training: ...

    @abstractmethod
    def _summary(self) -> dict[str, Any]:
        """`to_dict` less the centres."""

    @abstractmethod
    def _stored(self) -> tuple[dict[str, Any], Record]:
        """What else `load` needs: values for result.json, and arrays."""

    def _pages(self) -> dict[str, bytes]:
        """The run folder's files for people."""
        return {"report.html": report.html(self._view()).encode()}


def draft_run(result: Result, output: Output) -> Manifest:
    """Write `result` into the draft of `output`; return what its manifest must say."""
    values, arrays = result._stored()
    content = pack(arrays)
    pages = result._pages()
    with files.explained(output.place, "written"):
        for name, page in {_ARRAYS: content, **pages}.items():
            files.write(output.draft / name, page, durable=False)
    versions = {"dkselect": __version__, "python": platform.python_version()}
    versions |= {name: version(name) for name in ("numpy", "numba", "dask", "zarr")}
    return plain({**result._summary(), **values, "versions": versions, "models_sha256": digest(content)})


def read_run(folder: Location) -> tuple[Manifest, Record]:
    for place in (folder, backup_of(folder)):
        if (manifest := read_manifest(place / RUN)) is not None:
            break
    else:
        raise DataError(
            f"{folder} is not a finished dkselect run: it has no readable {RUN}. "
            "Give the folder that --out or save() wrote."
        )
    with files.explained(folder, "read"):
        content = files.read(place / _ARRAYS)
    if content is None or digest(content) != manifest.get("models_sha256"):
        raise DataError(f"{folder / _ARRAYS} is missing or damaged. Restore the run, or make it again.")
    return manifest, unpack(content)

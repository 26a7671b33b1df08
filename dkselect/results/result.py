"""What a Model and a Selection share: how their run went, and how they are shown and saved."""

import platform
from abc import ABC, abstractmethod
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from dkselect import __version__, report
from dkselect.core.keywords import StrPath
from dkselect.core.stats import freeze
from dkselect.core.training import Training
from dkselect.passes.inputs import output_for
from dkselect.report.view import View
from dkselect.storage import files
from dkselect.storage.identity import check_apart, digest
from dkselect.storage.location import Location
from dkselect.storage.manifest import Kind, Manifest
from dkselect.storage.output import Output, claim, publish
from dkselect.storage.records import Record, pack, plain

ARRAYS = "models.npz"


class Result(ABC):
    """What `select_k` and `fit` return. Its arrays are read-only."""

    training: Training
    """How the run went."""

    @property
    def n_rows(self) -> int:
        """Rows used."""
        return self.training.n_rows

    @property
    def n_skipped(self) -> int:
        """Rows left out as invalid."""
        return self.training.n_skipped

    @property
    def passes(self) -> int:
        """Times the rows were gone through, those before a resume included."""
        return self.training.passes

    @property
    def resumed(self) -> bool:
        """Whether the run carried on from a checkpoint."""
        return self.training.resumed

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences on what was read, left out or cut short."""
        return self.training.notes

    @property
    def seed(self) -> int | None:
        """The seed of the run; None for a model made of bare centres."""
        return self.training.settings.get("seed")

    def save(
        self,
        path: StrPath,
        *,
        overwrite: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        """Write the run folder that `dkselect.load` reads. `overwrite` replaces only an earlier run."""
        place = output_for(self.training.input, path, storage_options)
        check_apart(place, map(Location.of, self.training.stores))
        with claim(place, Kind.RUN) as output:
            output.check_free(overwrite=overwrite)
            publish(output.seal(draft_run(self, output)))

    def to_dict(self) -> dict[str, Any]:
        """The attributes as strict JSON values, with None for NaN."""
        view = self._view()
        described = view.portrait.description
        return plain(
            {**self._summary(), "centers": view.centers, "description": described and described.values}
        )

    def _repr_html_(self) -> str:
        return report.fragment(self._view())

    def __rich__(self) -> Any:
        return report.terminal(self._view())

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    def __post_init__(self) -> None:
        freeze(*vars(self).values())

    @abstractmethod
    def _view(self) -> View:
        """All that a report shows."""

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
        for name, page in {ARRAYS: content, **pages}.items():
            files.write(output.draft / name, page, durable=False)
    versions = {"dkselect": __version__, "python": platform.python_version()}
    versions |= {name: version(name) for name in ("numpy", "numba", "dask", "zarr")}
    return plain({**result._summary(), **values, "versions": versions, "models_sha256": digest(content)})

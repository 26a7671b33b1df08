"""Outputs that are complete or plainly not, whenever the process dies. See docs/format.md.

Everything is written in a hidden work folder beside the output, then published: by a rename where the
store allows it, else file by file behind a marker that no reader accepts.
"""

import json
import os
from collections.abc import Collection, Generator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Self

from dkselect.errors import DataError
from dkselect.storage import checkpoint, files
from dkselect.storage.lease import Lease
from dkselect.storage.location import Location
from dkselect.storage.manifest import BESIDE, DATASET, FORMAT, RUN, Kind, Manifest, read_manifest

_WORK, _PREVIOUS = ".dkselect", "previous"
# Parquet readers take whichever files they find, so only a file that they choke on can stop them.
_UNFINISHED = "0-UNFINISHED.parquet"
_ZARR_METADATA = {"zarr.json", ".zarray", ".zgroup", ".zmetadata"}


class Output:
    """The folder or `single` file `place`, held by this job through `claim`.

    Write into the folder `draft`, a single file under its own name. Then `seal` it, and `publish` it.
    """

    def __init__(self, place: Location, kind: Kind, single: bool) -> None:
        self.place, self.kind, self.single = place.resolved(), kind, single
        self.work = _work_folder(self.place)
        self._folder = self.place.parent if single else self.place
        self._manifest_name = self.place.name + BESIDE if single else RUN if kind is Kind.RUN else DATASET
        self._lease = Lease(self.work, place)
        self._previous = self.work / _PREVIOUS
        self._journal = self.work / "publishing.json"
        self._obsolete = self.work / "obsolete"
        # A name of its own keeps out whatever the workers of a killed job still write.
        self.draft = self.work / f"draft-{self._lease.token}"
        self._old: Collection[str] = ()
        self._new: Collection[str] = ()
        self._renames = False

    def manifest(self) -> Manifest | None:
        """That of what the place holds now."""
        return read_manifest(self._folder / self._manifest_name)

    def finished(self, job: str | None) -> Manifest | None:
        """The description of the output, if that very job wrote it and all its files are still there."""
        manifest = self.manifest()
        if job is None or manifest is None or manifest.get("job") != job:
            return None
        if not manifest["files"].items() <= self._sizes().items():
            return None
        return {
            name: manifest[name]
            for name in manifest
            if name not in ("format", "format_version", "job", "files")
        }

    def check_free(self, *, overwrite: bool, job: str | None = None) -> None:
        """Refuse to replace an earlier output, unless asked to or it is what is left of this very job's."""
        manifest = self.manifest()
        if manifest is not None and not overwrite and (job is None or manifest.get("job") != job):
            raise DataError(
                f"{self.place} holds the output of {'an earlier' if job is None else 'a different'} job. "
                "To replace it pass --overwrite (in Python, overwrite=True), or choose another path."
            )

    def marker(self) -> Location:
        """Leave a file by which a worker can tell that the folder it writes to is this very one."""
        file = self.work / f"{files.DRAFT}{self._lease.token}"
        files.write(file, b"", durable=False)
        return file

    def seal(self, description: Mapping[str, Any], job: str | None = None) -> Self:
        """End the draft with its manifest, which takes in `description`."""
        with files.explained(self.place, "written"):
            sizes = _sizes(self.draft)
            if self.draft.is_local:
                paths = {(self.draft / name).path for name in sizes}
                files.each(files.sync, paths | {os.path.dirname(path) for path in paths})
            manifest = {
                "format": FORMAT,
                "format_version": 1,
                **description,
                "job": job,
                "files": sizes,
            }
            content = json.dumps(manifest, indent=1, allow_nan=False).encode() + b"\n"
            files.write(self.draft / self._manifest_name, content)
        self._new = [*sizes, self._manifest_name]
        return self

    def _sizes(self) -> dict[str, int]:
        """Of the files at the place, by their names in the manifest."""
        if not self.single:
            return _sizes(self.place)
        found = {name: files.stat(self._folder / name) for name in (self.place.name, self._manifest_name)}
        return {name: info["size"] for name, info in found.items() if info}

    def _withdraw(self) -> None:
        """Set the earlier output aside."""
        self._lease.check()
        self._check_ours()
        manifest, present = self.manifest(), self._sizes().keys()
        self._old = old = present & ({*manifest["files"], self._manifest_name} if manifest else set())
        if clashes := (present - old).intersection(self._new):
            raise DataError(f"{self._folder / min(clashes)} is in the way, and dkselect didn't write it.")
        # A rename would take others' files away, or leave the shell that started us in a deleted folder.
        self._renames = (
            self.place.is_local
            and not self.single
            and self.place not in (Location.of("."), self.work.parent)
            and present == old
            and {name.partition("/")[0] for name in old}.issuperset(files.names(self.place))
        )
        if not self._renames:
            for group in _in_order(old):
                self._copy(group, self._folder, self._previous)
            self._note_exchange()
            self._take_out(old, self._new)
        elif os.path.exists(self.place.path):
            os.chmod(self.draft.path, os.stat(self.place.path).st_mode)
            os.rename(self.place.path, self._previous.path)

    def _install(self) -> None:
        if self._renames:
            os.rename(self.draft.path, self.place.path)
            files.sync(self.place.parent.path)
        else:
            self._put_in(self._new, self.draft)

    def _uninstall(self) -> None:
        """Leave things as if `_install` had been cut short, for `_tidy` to undo."""
        if not self._renames:
            self._note_exchange()
        elif not os.path.exists(self.draft.path):
            os.rename(self.place.path, self.draft.path)

    def _note_exchange(self) -> None:
        files.write(self._journal, json.dumps([*self._old, *self._new]).encode())

    def _take_out(self, going: Collection[str], coming: Collection[str]) -> None:
        *parts, manifest = _in_order(going)
        self._remove(manifest)
        if any(name.endswith(".parquet") for name in (*going, *coming)):
            files.write(self.place / _UNFINISHED, b"dkselect has not finished writing this folder.\n")
        for group in reversed(parts):
            self._remove(group)
        for folder in {(self._folder / name).parent for name in going}:
            files.prune(folder, self._folder)

    def _put_in(self, coming: Collection[str], source: Location) -> None:
        *parts, manifest = _in_order(coming)
        for group in parts:
            self._copy(group, source, self._folder)
        self._remove([name for name in files.names(self.place) if name.startswith(_UNFINISHED)])
        self._copy(manifest, source, self._folder)
        files.remove(self._journal)

    def _copy(self, names: list[str], source: Location, target: Location) -> None:
        files.each(lambda name: files.copy(source / name, target / name, self.work), names)

    def _remove(self, names: list[str]) -> None:
        files.each(lambda name: files.remove(self._folder / name), names)

    def _tidy(self) -> None:
        """Undo a publication that was cut short, then drop all scratch. A checkpoint stays."""
        if _PREVIOUS in (scratch := files.names(self.work)) or self._journal.name in scratch:
            backup = files.listing(self._previous).keys()
            wanted = () if self._obsolete.name in scratch else backup
            manifests = _in_order(backup)[-1]
            if (journal := files.read(self._journal)) is not None:
                self._take_out(_inside(json.loads(journal)), wanted)
                self._put_in(wanted, self._previous)
            elif (
                wanted
                and manifests
                and not self.single
                and self.place.is_local
                and not files.stat(self.place)
            ):
                os.rename(self._previous.path, self.place.path)
            # The manifest goes first, so that half a backup never passes for a whole one.
            for name in manifests:
                files.remove(self._previous / name)
        for name in scratch:
            if name == _PREVIOUS or name.startswith("draft-"):
                files.remove_tree(self.work / name)
            elif files.DRAFT in name or name == self._obsolete.name:
                files.remove(self.work / name)

    def _check_ours(self) -> None:
        if (manifest := self.manifest()) is not None:
            if self.kind is not Kind.RUN and (found := Kind.of(manifest)) is not self.kind:
                raise DataError(
                    f"{self.place} holds {found.value}, which is never replaced by {self.kind.value}. "
                    "Choose another path."
                )
            return
        names = files.names(self.place)
        for name in names:
            if name.endswith(_WORK) or name.startswith(checkpoint.NAME):
                continue
            # Labels and checkpoints may be kept inside a run's folder.
            inside = f".{name}{_WORK}" in names or name + BESIDE in names or name.endswith(BESIDE)
            if not (name and self.kind is Kind.RUN and (inside or _is_ours(self.place / name))):
                raise DataError(
                    f"{self.place} exists and is not {self.kind.value} that dkselect wrote, so it is never "
                    "replaced. Choose another path."
                )


def publish(*outputs: Output) -> None:
    """Make sealed drafts the outputs: all of them, or after an error or a signal none.

    Later ones, such as labels, were made by the first. They leave before it and come after it, so even after
    a kill they are never found beside another.
    """
    withdrawn: list[Output] = []
    try:
        for output in reversed(outputs):
            with files.explained(output.place, "written"):
                output._withdraw()
            withdrawn.append(output)
        for output in outputs:
            with files.explained(output.place, "written"):
                if output is not outputs[0]:
                    files.write(output._obsolete, b"")
                output._install()
    except BaseException:
        with suppress(Exception):
            for output in withdrawn:
                output._uninstall()
            for output in withdrawn[:-1]:
                files.remove(output._obsolete)
        raise


@contextmanager
def claim(place: Location, kind: Kind, *, single: bool = False) -> Generator[Output, None, None]:
    """Hold `place` against other jobs. Refuses a place that holds something dkselect didn't write."""
    output = Output(place, kind, single)
    lease = output._lease

    def leave() -> None:
        # If the store is down, the next job tidies up; the error that brought us here matters more.
        with suppress(Exception):
            try:
                lease.check()
                output._tidy()
            finally:
                lease.release()

    with ExitStack() as leaving:
        leaving.callback(files.prune, output.work, files.nearest_existing(output.work.parent))
        with files.explained(place, "written"):
            lease.acquire()
            leaving.callback(leave)
            output._tidy()
            output._check_ours()
            if place.is_local:
                os.mkdir(output.draft.path)
        yield output


def _work_folder(place: Location) -> Location:
    """Beside `place`, out of its readers' sight; inside it only if it is a bucket or a mounted volume."""
    if place.is_local:
        rooted = os.path.isdir(place.path) and (
            os.path.ismount(place.path) or not os.access(place.parent.path, os.W_OK)
        )
    else:
        rooted = "/" not in place.url.rpartition("://")[2]
    return place / _WORK if rooted else place.parent / f".{place.name}{_WORK}"


def backup_of(place: Location) -> Location:
    """Where an output waits while it is being replaced, and after a kill at that moment."""
    return _work_folder(place.resolved()) / _PREVIOUS


def _is_ours(folder: Location) -> bool:
    names = files.names(folder)
    return DATASET in names or all(name.startswith(checkpoint.NAME) for name in names)


def _sizes(folder: Location) -> dict[str, int]:
    with files.explained(folder, "listed"):
        return {name: info["size"] for name, info in sorted(files.listing(folder).items())}


def _inside(names: list[str]) -> list[str]:
    """A journal is only a file, and must not be able to point a deletion out of its folder."""
    return [name for name in names if not {"", ".."} & set(name.replace("\\", "/").split("/"))]


def _in_order(names: Collection[str]) -> list[list[str]]:
    """Data, then the metadata that makes zarr arrays of it, then that of their group, then the manifest."""
    groups: list[list[str]] = [[], [], [], []]
    for name in names:
        metadata = name.rpartition("/")[2] in _ZARR_METADATA
        groups[
            3
            if name in (RUN, DATASET) or name.endswith(BESIDE)
            else 0
            if not metadata
            else 1
            if "/" in name
            else 2
        ].append(name)
    return groups

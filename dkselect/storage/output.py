"""Output folders that are complete or plainly not, whenever the process dies. See docs/format.md.

Everything is written in a hidden work folder beside the output, then published: by a rename where the
store allows it, else file by file behind a marker that no reader accepts.
"""

import json
import os
from collections.abc import Collection, Generator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from dkselect.errors import DataError
from dkselect.storage import checkpoint, files
from dkselect.storage.lease import Lease
from dkselect.storage.location import Location

FORMAT, VERSION = "dkselect", 1
RUN, DATASET = "result.json", "_dkselect.json"
"""The manifests of a run and of labels or a converted store: each lists its folder's other files."""

Manifest = dict[str, Any]

_WORK, _PREVIOUS = ".dkselect", "previous"
# Parquet readers take whichever files they find, so only a file that they choke on can stop them.
_UNFINISHED = "0-UNFINISHED.parquet"
_ZARR_METADATA = {"zarr.json", ".zarray", ".zgroup", ".zmetadata"}


class Output:
    """The folder `place`, held by this job through `claim`. Write into `draft`, then `publish`."""

    def __init__(self, place: Location, manifest_name: str) -> None:
        self.place = place.resolved()
        self.work = _work_folder(self.place)
        self._manifest_name = manifest_name
        self._lease = Lease(self.work, place)
        self._previous = self.work / _PREVIOUS
        self._journal = self.work / "publishing.json"
        # A name of its own keeps out whatever the workers of a killed job still write.
        self.draft = self.work / f"draft-{self._lease.token}"

    def finished(self, job: str | None) -> Manifest | None:
        """The description of the output, if that very job wrote it and all its files are still there."""
        manifest = read_manifest(self.place / self._manifest_name)
        if job is None or manifest is None or manifest.get("job") != job:
            return None
        sizes = _sizes(self.place)
        if any(sizes.get(name) != size for name, size in manifest["files"].items()):
            return None
        return {
            name: manifest[name]
            for name in manifest
            if name not in ("format", "format_version", "job", "files")
        }

    def check_free(self, *, overwrite: bool, job: str | None = None) -> None:
        """Refuse to replace an earlier output, unless asked to or it is what is left of this very job's."""
        manifest = read_manifest(self.place / self._manifest_name)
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

    def publish(self, description: Mapping[str, Any], job: str | None = None) -> None:
        """Make the draft the output. `description` goes into the manifest."""
        with files.explained(self.place, "written"):
            sizes = _sizes(self.draft)
            if self.draft.is_local:
                paths = {(self.draft / name).path for name in sizes}
                files.each(files.sync, paths | {os.path.dirname(path) for path in paths})
            manifest = {
                "format": FORMAT,
                "format_version": VERSION,
                **description,
                "job": job,
                "files": sizes,
            }
            content = json.dumps(manifest, indent=1, allow_nan=False).encode() + b"\n"
            files.write(self.draft / self._manifest_name, content)

            self._lease.check()
            self._check_ours()
            self._replace([*sizes, self._manifest_name])

    def _replace(self, new: list[str]) -> None:
        manifest = read_manifest(self.place / self._manifest_name)
        present = files.listing(self.place).keys()
        old = present & ({*manifest["files"], self._manifest_name} if manifest else set())
        if clashes := (present - old).intersection(new):
            raise DataError(f"{self.place / min(clashes)} is in the way, and dkselect didn't write it.")
        # A rename would take others' files away, or leave the shell that started us in a deleted folder.
        if (
            self.place.is_local
            and self.place.path not in (os.getcwd(), self.work.parent.path)
            and present == old
            and {name.partition("/")[0] for name in old}.issuperset(files.names(self.place))
        ):
            self._rename()
        else:
            for group in _in_order(old):
                self._copy(group, self.place, self._previous)
            files.write(self._journal, json.dumps([*old, *new]).encode())
            self._exchange(old, new, self.draft)

    def _rename(self) -> None:
        if os.path.exists(self.place.path):
            os.chmod(self.draft.path, os.stat(self.place.path).st_mode)
            os.rename(self.place.path, self._previous.path)
        os.rename(self.draft.path, self.place.path)
        files.sync(self.place.parent.path)

    def _exchange(self, going: Collection[str], coming: Collection[str], source: Location) -> None:
        """Take the files `going` out of the output, and copy the files `coming` into it from `source`."""
        *parts, manifest = _in_order(going)
        self._remove(manifest)
        if any(name.endswith(".parquet") for name in (*going, *coming)):
            files.write(self.place / _UNFINISHED, b"dkselect has not finished writing this folder.\n")
        for group in reversed(parts):
            self._remove(group)
        for folder in {(self.place / name).parent for name in going}:
            files.prune(folder, self.place)
        *parts, manifest = _in_order(coming)
        for group in parts:
            self._copy(group, source, self.place)
        self._remove([name for name in files.names(self.place) if name.startswith(_UNFINISHED)])
        self._copy(manifest, source, self.place)
        files.remove(self._journal)

    def _copy(self, names: list[str], source: Location, target: Location) -> None:
        files.each(lambda name: files.copy(source / name, target / name, self.work), names)

    def _remove(self, names: list[str]) -> None:
        files.each(lambda name: files.remove(self.place / name), names)

    def _tidy(self) -> None:
        """Undo a publication that was cut short, then drop all scratch. A checkpoint stays."""
        if _PREVIOUS in (scratch := files.names(self.work)) or self._journal.name in scratch:
            backup = files.listing(self._previous).keys()
            if (journal := files.read(self._journal)) is not None:
                self._exchange(_inside(json.loads(journal)), backup, self._previous)
            elif self.place.is_local and backup & {RUN, DATASET} and not os.path.exists(self.place.path):
                os.rename(self._previous.path, self.place.path)
            # The manifest goes first, so that half a backup never passes for a whole one.
            for name in backup & {RUN, DATASET}:
                files.remove(self._previous / name)
        for name in scratch:
            if name == _PREVIOUS or name.startswith("draft-"):
                files.remove_tree(self.work / name)
            elif files.DRAFT in name:
                files.remove(self.work / name)

    def _check_ours(self) -> None:
        if read_manifest(self.place / self._manifest_name) is not None:
            return
        names = files.names(self.place)
        for name in names:
            if name.endswith(_WORK) or name.startswith(checkpoint.NAME):
                continue
            # Labels and checkpoints may be kept inside a run's folder, and are written before it.
            if (
                name
                and self._manifest_name == RUN
                and (f".{name}{_WORK}" in names or _is_ours(self.place / name))
            ):
                continue
            kind = "a run" if self._manifest_name == RUN else "labels or a store"
            raise DataError(
                f"{self.place} exists and is not {kind} that dkselect wrote, so it is never replaced. "
                "Choose another path."
            )


@contextmanager
def claim(place: Location, manifest_name: str) -> Generator[Output, None, None]:
    """Hold `place` against other jobs. Refuses a place that holds something dkselect didn't write."""
    output = Output(place, manifest_name)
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


def read_manifest(file: Location) -> Manifest | None:
    """None if `file` is absent or not a manifest of dkselect's."""
    with files.explained(file.parent, "read"):
        content = files.read(file)
    try:
        manifest = json.loads(content or b"")
    except ValueError:
        return None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        return None
    version = manifest.get("format_version")
    if version != VERSION:
        raise DataError(
            f"{file.parent} has format version {version}, but this dkselect reads only up to version "
            f"{VERSION}. Upgrade dkselect."
        )
    return manifest if isinstance(manifest.get("files"), dict) else None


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
        groups[3 if name in (RUN, DATASET) else 0 if not metadata else 1 if "/" in name else 2].append(name)
    return groups

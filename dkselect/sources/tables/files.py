"""Which files a path, folder or glob means, and in which order."""

import glob
import re
from dataclasses import dataclass, replace
from typing import IO, Any
from urllib.parse import unquote

from dkselect.errors import DataError
from dkselect.storage.files import explained
from dkselect.storage.location import Location
from dkselect.storage.retry import retrying

_SUFFIX = re.compile(
    r"\.(?:(?P<parquet>parquet|parq|pq)|(?:csv|tsv|tab|txt)(?:\.(?P<codec>gz|bz2|xz|zst|lz4|zip))?)$",
    re.IGNORECASE,
)
_ZARR_MARKERS = {"zarr.json", ".zarray", ".zgroup"}


@dataclass(frozen=True)
class File:
    """`path` is within the filesystem of `root`; `name` is safe to show."""

    root: Location
    path: str
    name: str

    @property
    def codec(self) -> str | None:
        found = _SUFFIX.search(self.name)
        return found["codec"].lower() if found and found["codec"] else None

    def open(self, **options: Any) -> IO[bytes]:
        if self.root.is_local:
            return open(self.path, "rb")
        fs = self.root.fs
        fs.invalidate_cache(self.path)
        return fs.open(self.path, "rb", **options)

    def partition(self) -> dict[str, str | None]:
        """The Hive keys in the folder names between the root and the file."""
        root = self.root.path
        fixed = f"{root}/" if self.path.startswith(root) else re.split(r"[*?\[]", root)[0]
        folders = self.path[fixed.rfind("/") + 1 :].split("/")[:-1]
        pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
        return {unquote(k): None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in pairs}


@dataclass(frozen=True)
class Files:
    root: Location
    format: str
    members: list[File]
    locations: tuple[Location, ...]


def holds_table(root: Location, *, separated: bool) -> bool:
    """If the user gave a separator, a file is a table whatever its suffix."""
    name = str(root)
    if _SUFFIX.search(name):
        return True
    if name.lower().endswith((".zarr", ".npy")) or ".zarr/" in name:
        return False
    try:
        return retrying(_peek, root, root.path, 8) or (separated and retrying(root.fs.isfile, root.path))
    except (PermissionError, FileNotFoundError):  # a store that can't be listed may still serve an array
        return False


def _peek(root: Location, path: str, depth: int) -> bool:
    """Follows one branch only, so that a wrong path to a huge folder is refused quickly."""
    fs = root.fs
    if not fs.isdir(path):
        if fs.isfile(path):
            return _format(File(root, path, path)) is not None
        matches = [match for match in fs.glob(path) if not _hidden(match)] if glob.has_magic(path) else []
        return bool(matches) and _peek(root, matches[0], depth)
    if any(fs.isfile(f"{path.rstrip('/')}/{marker}") for marker in _ZARR_MARKERS):
        return False
    names = sorted(
        name for name in fs.ls(path, detail=False) if not _hidden(name) and name.rstrip("/") != path
    )
    if any(_SUFFIX.search(name) for name in names):
        return True
    bare = [name for name in names if "=" in _base(name) or "." not in _base(name)]
    return bool(bare) and depth > 0 and any(_peek(root, name, depth - 1) for name in {bare[0], bare[-1]})


def find_files(root: Location) -> Files:
    with explained(root, "listed"):
        return retrying(_find, root)


def _find(root: Location) -> Files:
    fs, path = root.fs, root.path
    fs.invalidate_cache()
    if fs.isfile(path):
        file = File(root, path, str(root))
        return Files(root, _format(file) or "csv", [file], (root,))

    def locate(path: str) -> Location:
        return replace(root, url=path if root.is_local else fs.unstrip_protocol(path))

    if fs.isdir(path):
        paths, locations = _below(root, path), [root]
    elif glob.has_magic(path):
        matches = {name: info for name, info in fs.glob(path, detail=True).items() if not _hidden(name)}
        locations, paths = [locate(name) for name in matches], []
        for name, info in matches.items():
            paths += _below(root, name) if info["type"] == "directory" else [name]
    else:
        raise DataError(f"{root} does not exist. Check the path.")

    by_format: dict[str | None, list[File]] = {}
    for found in sorted(set(paths), key=_natural):
        file = File(root, found, str(locate(found)))
        by_format.setdefault(_format(file), []).append(file)
    by_format.pop(None, None)
    if len(by_format) > 1:  # beside real tables, a .txt file is a note
        by_format["csv"] = [file for file in by_format["csv"] if not file.path.lower().endswith(".txt")]
    formats = [name for name, members in by_format.items() if name and members]
    if not formats:
        raise DataError(f"{root} matches no Parquet or CSV file. Check the path.")
    if len(formats) > 1:
        examples = " and ".join(by_format[name][0].name for name in formats)
        raise DataError(f"{root} holds both Parquet and CSV: {examples}. Choose with a glob such as '*.csv'.")
    return Files(root, formats[0], by_format[formats[0]], tuple(locations))


def _below(root: Location, folder: str) -> list[str]:
    """The files under `folder`, less the markers and scratch folders that writers leave."""
    paths = []
    for path in root.fs.find(folder):
        steps = path[len(folder) :].strip("/").split("/")
        if steps[0] in ("_delta_log", ".hoodie") or path.endswith(".metadata.json"):
            raise DataError(
                f"{root} is a Delta, Hudi or Iceberg table, whose files include deleted rows. "
                "Read it with its own library and pass the DataFrame, or export it as plain Parquet."
            )
        if not any(map(_hidden, steps)):
            paths.append(path)
    return paths


def _format(file: File) -> str | None:
    if found := _SUFFIX.search(file.name):
        return "parquet" if found["parquet"] else "csv"
    # Hive and Athena give their files no suffix.
    return "parquet" if file.root.fs.cat_file(file.path, start=0, end=4) == b"PAR1" else None


def _base(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]


def _hidden(path: str) -> bool:
    return _base(path).startswith((".", "_")) and "=" not in _base(path)


def _natural(path: str) -> tuple[list[int | str], str]:
    """Puts part.2 before part.10."""
    return [int(run) if i % 2 else run for i, run in enumerate(re.split(r"([0-9]+)", path))], path

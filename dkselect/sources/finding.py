"""Which files a path, folder, glob or list means, and in which order. Every way in obeys the same rules."""

import glob
import os
import re
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import takewhile
from typing import IO, Any, NoReturn
from urllib.parse import unquote

from dkselect.core.keywords import StrPath
from dkselect.errors import DataError
from dkselect.sources.formats import format_by_magic, format_of
from dkselect.storage import files
from dkselect.storage.location import Location
from dkselect.storage.retry import retrying

_ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")
_LAKE_MARKERS = ("_delta_log", ".hoodie")
# What lies beside the parts of a data set and is none of them. Any other file must be readable.
_SIDECAR = re.compile(
    r"(?i)(readme|licen[cs]e|notice|manifest|success|thumbs\.db|desktop\.ini).*"
    r"|(?!part).*\.(crc|html|ipynb|jpe?g|json|log|md|md5|ovr|pdf|png|prj|py|sh|sha256|sql|tfw|toml|xml|ya?ml)"
)


@dataclass(frozen=True)
class File:
    """keys: the Hive keys in the names of the folders above it."""

    place: Location
    keys: Mapping[str, str | None] = field(default_factory=dict, compare=False)

    @property
    def name(self) -> str:
        return str(self.place)

    def open(self, **options: Any) -> IO[bytes]:
        if self.place.is_local:
            return open(self.place.path, "rb")
        self.place.fs.invalidate_cache()
        return retrying(lambda: self.place.fs.open(self.place.path, "rb", **options))


@dataclass(frozen=True)
class Files:
    """locations: what gives them their identity, and what no output may overlap."""

    name: str
    format: str
    members: list[File]
    locations: tuple[Location, ...]


def paths_of(data: Any) -> list[StrPath]:
    """The paths that `data` is; none if it is an object."""
    if isinstance(data, str | os.PathLike):
        return [data]
    is_list = isinstance(data, list | tuple) and all(isinstance(item, str | os.PathLike) for item in data)
    return list(data) if is_list else []


def find_files(roots: Sequence[Location]) -> Files:
    name = str(roots[0]) + (f" and {len(roots) - 1:,} more" if len(roots) > 1 else "")
    formats: dict[Location, str] = {}
    locations: list[Location] = []
    for root in roots:
        with files.explained(root, "read"):
            found, places = _find(root, alone=len(roots) == 1)
        formats |= found
        locations += places

    if len(set(formats.values())) > 1:  # Beside real tables, a .txt file is a note.
        formats = {place: kind for place, kind in formats.items() if place.suffix != ".txt"}
    examples = {kind: place for place, kind in formats.items()}
    if not examples:
        raise DataError(f"{name} holds no file that dkselect reads. Check the path.")
    if len(examples) > 1:
        first, second, *_ = examples.values()
        raise DataError(
            f"{name} holds several formats: {first} and {second}. Choose with a glob such as '*.csv'."
        )
    # A link such as "latest" must not count its rows again.
    once: dict[Location, Location] = {}
    for place in sorted(formats, key=lambda place: place != place.resolved()):
        once.setdefault(place.resolved(), place)
    members = [place for place in formats if once[place.resolved()] == place]
    starts = zip(*(_split(root)[0].url.split("/") for root in roots), strict=False)
    top = "/".join(steps[0] for steps in takewhile(lambda steps: len(set(steps)) == 1, starts))
    return Files(
        name, next(iter(examples)), [File(place, _keys(place, top)) for place in members], tuple(locations)
    )


def _find(root: Location, alone: bool) -> tuple[dict[Location, str], list[Location]]:
    """Each file of `root` with its format, and the places that hold them."""
    named = format_of(root.name)
    folder, pattern = _split(root)
    if alone and not pattern and (named == "zarr" or (named is None and ".zarr/" in str(root))):
        return {root: "zarr"}, [root]
    # A web server's folders pass for files, and a store may serve an array that it won't list.
    if alone and not pattern and named is None and any(_exists(root / marker) for marker in _ZARR_MARKERS):
        return {root: "zarr"}, [root]
    info = {"type": "directory"} if pattern else files.stat(root)
    if info is None:
        raise DataError(f"{root} does not exist. Check the path.")
    if info["type"] == "file":
        if named == "other":
            raise DataError(
                f"dkselect doesn't read {root.suffix} files. Open {root} in Python, and pass that."
            )
        if not alone:
            _refuse_lake_above(root.parent)
        return {root: _format(root, info) or "csv"}, [root]

    _refuse_lake_above(folder)
    found, places = _walk(folder, pattern)
    return dict(sorted(found.items(), key=lambda item: _natural(item[0].url))), places


def _walk(top: Location, pattern: list[str]) -> tuple[dict[Location, str], list[Location]]:
    """Level by level, so that a wrong path to a huge folder is refused at its first strange file."""
    found: dict[Location, str] = {}
    places, seen = [] if pattern else [top], {top.resolved()}
    # With each folder: what is left of the pattern, which "**" makes several; and the lake that it lies in.
    level: list[tuple[Location, list[list[str]], Location | None]] = [(top, [pattern], None)]
    while level:
        listings, current, level = files.each(files.children, [entry[0] for entry in level]), level, []
        for (folder, patterns, lake), children in zip(current, listings, strict=True):
            lake = lake or (folder if _is_lake(folder, children) else None)
            for name, info in children.items():
                place, left = folder / name, [rest for each in patterns for rest in _after(each, name)]
                if not left or (info["type"] != "directory" and [] not in left):
                    continue
                linked = place.is_local and os.path.islink(place.path)
                if [] in left and ([] not in patterns or linked):
                    places.append(place)
                if info["type"] == "directory":
                    if not (linked and place.resolved() in seen):
                        seen.add(place.resolved())
                        level.append((place, left, lake))
                elif not _SIDECAR.fullmatch(name) or format_of(name) in ("csv", "parquet"):
                    found[place] = _part(place, info, lake)
    return found, places


def _after(pattern: list[str], name: str) -> list[list[str]]:
    """What may be left of `pattern` below `name`. An empty one takes all, but for what writers hide."""
    hidden = name.startswith((".", "_")) and "=" not in name
    if not pattern:
        return [] if hidden else [pattern]
    if pattern[0] == "**":
        return ([] if hidden else [pattern]) + _after(pattern[1:], name)
    return [pattern[1:]] if fnmatchcase(name, pattern[0]) and (not hidden or pattern[0][0] in "._") else []


def _part(place: Location, info: dict[str, Any], lake: Location | None) -> str:
    if lake is not None:
        _refuse_lake(lake)
    kind = _format(place, info) if info["type"] == "file" else None
    if kind is None or kind == "other" or place.name in _ZARR_MARKERS:
        raise DataError(
            f"{place} is a damaged part, a broken link, or in no format that dkselect reads. Mend or remove "
            "it, or choose the other files with a glob."
        )
    return kind


def _format(place: Location, info: dict[str, Any]) -> str | None:
    if named := format_of(place.name):
        return "csv" if named == "text" else named
    # Hive and Athena give their files no suffix. An object store refuses a range of an empty file.
    return (
        None
        if info["size"] == 0
        else format_by_magic(retrying(lambda: place.fs.cat_file(place.path, start=0, end=8)))
    )


def _split(root: Location) -> tuple[Location, list[str]]:
    """The folder that a glob starts from, and its further steps; no steps if `root` is no glob."""
    if root.protocol == "http" or not glob.has_magic(root.url) or _exists(root):
        return root, []
    steps = root.url.split("/")
    first = next(index for index, step in enumerate(steps) if glob.has_magic(step))
    return replace(root, url="/".join(steps[:first]) or "/"), steps[first:]


def _exists(place: Location) -> bool:
    with suppress(PermissionError):
        return files.stat(place) is not None
    return False


def _is_lake(folder: Location, names: Container[str]) -> bool:
    iceberg = "metadata" in names and any(
        ".metadata.json" in name for name in files.names(folder / "metadata")
    )
    return iceberg or any(marker in names for marker in _LAKE_MARKERS)


def _refuse_lake_above(folder: Location) -> None:
    folder = folder.resolved()
    while (
        folder.protocol != "http" and folder.url.rpartition("://")[2].strip("/") and folder != folder.parent
    ):
        if _is_lake(folder, [name for name in (*_LAKE_MARKERS, "metadata") if _exists(folder / name)]):
            _refuse_lake(folder)
        if "/" not in folder.url.rpartition("://")[2]:
            return
        folder = folder.parent


def _refuse_lake(folder: Location) -> NoReturn:
    raise DataError(
        f"{folder} is a Delta, Hudi or Iceberg table, whose files include deleted rows. Open it with its own "
        "library and pass that, or its Arrow stream; or export it as plain Parquet."
    )


def _keys(place: Location, top: str) -> dict[str, str | None]:
    folders = place.url.removeprefix(top).partition("?")[0].split("/")[:-1]
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {unquote(k): None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in pairs}


def _natural(path: str) -> tuple[list[int | str], str]:
    """Puts part.2 before part.10."""
    return [int(run) if i % 2 else run for i, run in enumerate(re.split(r"([0-9]+)", path))], path

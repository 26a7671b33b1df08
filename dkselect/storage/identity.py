"""Which input this is, and whether an output would touch it."""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from dkselect.errors import DataError
from dkselect.storage import files
from dkselect.storage.location import Location

# What the fsspec implementations call an object's version, most telling first.
_VERSIONS = ("ETag", "etag", "mtime", "LastModified", "last_modified", "updated", "modify", "created")


def digest(value: object) -> str:
    """Of any JSON value, or of bytes."""
    content = value if isinstance(value, bytes | memoryview) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(content).hexdigest()


def identify(places: Sequence[Location]) -> str | None:
    """A digest of every object's name, size and ETag or modification time, listed afresh.

    None if there is nothing to list or the store tells no versions, since sizes alone prove nothing.
    """
    parts = files.each(_identify, places)
    return digest(parts) if parts and None not in parts else None


def _identify(place: Location) -> str | None:
    if place.protocol == "http":  # To list one is to scrape pages for links.
        return None
    with files.explained(place, "listed"):
        found = files.listing(place)
    objects = []
    for name, info in sorted(found.items()):
        version = next((info[key] for key in _VERSIONS if info.get(key) is not None), None)
        if version is None:
            return None
        objects.append((name, info["size"], str(version)))
    return digest([str(place.resolved()), objects]) if objects else None


def relation(place: Location, other: Location) -> str | None:
    """How `place` stands to `other`, in words; None if they are apart."""
    for mine in _names(place):
        for theirs in _names(other):
            if mine == theirs:
                return "is"
            if theirs in mine.parents:
                return "lies inside"
            if mine in theirs.parents:
                return "contains"
    return None


def check_apart(output: Location, inputs: Iterable[Location]) -> None:
    for place in inputs:
        if how := relation(output, place):
            raise DataError(f"The output {output} {how} the input {place}. Choose a path outside it.")
        if _matches(output, place):
            raise DataError(f"The output {output} matches the input {place}. Choose a path outside it.")


def _names(place: Location) -> set[PurePosixPath]:
    if place.is_local:
        return {PurePosixPath(place.url), PurePosixPath(place.resolved().url)}
    # The last link of a chain such as "zip://a::s3://b/c.zip" is where the bytes lie.
    path = str(place).rpartition("::")[2].rpartition("://")[2]
    local = place.protocol in ("", "file")
    return {PurePosixPath(path) if local else PurePosixPath(place.protocol, path.lstrip("/"))}


def _matches(output: Location, pattern: Location) -> bool:
    """Whether the next run would take the output, or a file in it, for input."""
    if "*" not in pattern.url:
        return False
    from fsspec.utils import glob_translate

    return any(
        re.match(glob_translate(str(glob)), str(path))
        for glob in _names(pattern)
        for name in _names(output)
        for path in (name / "part-00000.parquet", name, *name.parents)
    )

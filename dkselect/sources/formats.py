"""What a file's name, or failing that its first bytes, say that it is."""

import os
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

from dkselect.errors import DataError, DkselectError
from dkselect.storage.location import Location, redact
from dkselect.storage.retry import is_transient

_SUFFIXES = {
    "zarr": "zarr",
    "npy": "npy",
    "parquet": "parquet parq pq",
    "arrow": "arrow arrows feather ipc",
    "csv": "csv",
    "text": "tsv tab txt",
    "tif": "tif tiff",
    "netcdf": "nc nc4 cdf",
    "hdf5": "h5 hdf5 he5 h5ad",
    "other": "avro db duckdb geojson gpkg grib html jpeg jpg json jsonl mat ndjson npz ods orc pdf pickle "
    "pkl png pt rds shp sqlite xls xlsx xml",
}
_FORMATS = {f".{suffix}": name for name, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_MAGIC = {
    "parquet": (b"PAR1",),
    "arrow": (b"ARROW1", b"\xff\xff\xff\xff"),
    "npy": (b"\x93NUMPY",),
    "tif": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    "netcdf": (b"CDF\1", b"CDF\2", b"CDF\5"),
    "hdf5": (b"\x89HDF",),
}
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst", ".lz4", ".zip")
SINGLE_FILES = ("csv", "tif", "netcdf")
"""The outputs that are one file, and not a folder."""


def format_of(name: str) -> str | None:
    """By the suffix. Of compressed files, only text is read."""
    stem, suffix = os.path.splitext(name.lower())
    if suffix in COMPRESSIONS:
        return {None: None, "csv": "text", "text": "text"}.get(format_of(stem), "other")
    return _FORMATS.get(suffix)


def format_by_magic(start: bytes) -> str | None:
    return next((name for name, marks in _MAGIC.items() if start.startswith(marks)), None)


def check_format(place: Location, what: str, formats: Sequence[str]) -> None:
    """Refuse an output whose name promises anything but one of `formats`."""
    if format_of(place.name) not in (None, *formats) or place.suffix in COMPRESSIONS:
        suffixes = ", ".join(f".{_SUFFIXES[name].split()[0]}" for name in formats)
        raise DataError(f"{what} can't be written as {place.suffix}. Name {place} with one of: {suffixes}.")


def require_library(library: str, extra: str, purpose: str) -> ModuleType:
    """An optional library."""
    try:
        return import_module(library)
    except ImportError:
        raise DataError(
            f'{purpose} needs {library}. Install the extra "{extra}": pip install ".[{extra}]" in a clone.'
        ) from None


@contextmanager
def reading_as(
    name: str, kind: str, errors: Any = (OSError, ValueError, KeyError)
) -> Generator[None, None, None]:
    """Turns a library's complaints into an error that names the file."""
    try:
        yield
    except errors as error:
        if is_transient(error) or isinstance(error, DkselectError | MemoryError | PermissionError):
            raise
        cause = redact(" ".join(str(error).split())).rstrip(".") or "it ends early"
        raise DataError(f"{name} can't be read as {kind} ({cause}). Replace or remove the file.") from None

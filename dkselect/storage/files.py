"""Reading, writing and listing single files, afresh and durably, on any store."""

import os
import secrets
from contextlib import suppress

from dkselect.storage.location import Location
from dkselect.storage.retry import retrying


def read(file: Location) -> bytes | None:
    """The content of `file`, or None if there is no such file."""
    try:
        return retrying(file.fs.cat_file, file.path)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def write(file: Location, content: bytes) -> None:
    """Readers see the old content or the new, whenever the process dies."""
    if not file.is_local:
        retrying(file.fs.pipe_file, file.path, content)
        return
    folder = os.path.dirname(file.path)
    os.makedirs(folder, exist_ok=True)
    draft = f"{file.path}.{secrets.token_hex(4)}.tmp"
    try:
        with open(draft, "xb") as stream:
            stream.write(content)
        sync(draft)
        os.replace(draft, file.path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)
    sync(folder)


def remove(file: Location) -> None:
    with suppress(FileNotFoundError):
        retrying(file.fs.rm_file, file.path)


def sync(path: str) -> None:
    """Have a local file, or a folder's list of names, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

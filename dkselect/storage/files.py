"""Reading, writing and listing files, afresh and durably, on any store."""

import os
import secrets
import shutil
from collections.abc import Callable, Collection, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from dkselect.errors import DataError, DkselectError, StorageError
from dkselect.storage.location import Location
from dkselect.storage.retry import retrying

T = TypeVar("T")

DRAFT = ".draft-"


def read(file: Location) -> bytes | None:
    """The content of `file`, or None if there is no such file."""
    try:
        return retrying(file.fs.cat_file, file.path)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def write(file: Location, content: bytes, *, durable: bool = True) -> None:
    """Readers see the old content or the new, whenever the process dies."""
    if not file.is_local:
        try:
            retrying(file.fs.pipe_file, file.path, content)
        except FileNotFoundError:
            if file.fs.async_impl:  # An object store has no folders to make, and a bucket isn't ours to make.
                raise DataError(f"{file.parent} can't be written: there is no such bucket.") from None
            file.fs.makedirs(file.parent.path, exist_ok=True)
            retrying(file.fs.pipe_file, file.path, content)
        return
    folder = os.path.dirname(file.path)
    os.makedirs(folder, exist_ok=True)
    draft = file.path + DRAFT + secrets.token_hex(4)
    try:
        with open(draft, "xb") as stream:
            stream.write(content)
        if durable:
            sync(draft)
        os.replace(draft, file.path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)
    if durable:
        sync(folder)


def copy(file: Location, to: Location, scratch: Location) -> None:
    """Within one store. The copy appears whole: until then a local one lies in the folder `scratch`."""
    if file.is_local:
        draft = scratch / (DRAFT + secrets.token_hex(8))
        shutil.copy(file.path, draft.path)
        sync(draft.path)
        os.makedirs(to.parent.path, exist_ok=True)
        os.replace(draft.path, to.path)
        sync(to.parent.path)
    else:
        retrying(file.fs.cp_file, file.path, to.path)


def remove(file: Location) -> None:
    with suppress(FileNotFoundError):
        retrying(file.fs.rm_file, file.path)


def remove_tree(folder: Location) -> None:
    if folder.is_local:
        # A worker may still be writing there; the next job on this output removes what is left.
        shutil.rmtree(folder.path, ignore_errors=True)
    else:
        each(lambda name: remove(folder / name), listing(folder))


def prune(folder: Location, up_to: Location) -> None:
    """Remove `folder` and its parents while they are empty and lie below `up_to`."""
    with suppress(OSError):
        while folder.is_local and folder != up_to:
            with suppress(FileNotFoundError):
                os.rmdir(folder.path)
            folder = folder.parent


def nearest_existing(folder: Location) -> Location:
    while folder.is_local and not os.path.exists(folder.path):
        folder = folder.parent
    return folder


def sync(path: str) -> None:
    """Have a local file, or a folder's list of names, survive a power cut."""
    if os.name == "nt":  # Windows can't sync through a descriptor that is open for reading.
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def names(folder: Location) -> list[str]:
    """What lies directly in `folder`: nothing if it is absent, and [""] if it is a file."""
    try:
        if folder.is_local:
            return [""] if os.path.isfile(folder.path) else sorted(os.listdir(folder.path))
        fs, path = folder.fs, folder.path
        fs.invalidate_cache()
        found = retrying(lambda: fs.ls(path, detail=False))
    except FileNotFoundError:
        return []
    # An object named "folder/" is how some tools mark an empty folder.
    return sorted(name.removeprefix(path).strip("/") for name in found if name != f"{path}/")


def listing(place: Location) -> dict[str, dict[str, Any]]:
    """fsspec's details of every file under `place` by relative name, or of `place` itself under ""."""
    if place.is_local:
        return dict(_walk(place.path, ""))
    fs, path = place.fs, place.path
    fs.invalidate_cache()
    found = retrying(lambda: fs.find(path, detail=True))
    return {name.removeprefix(path).lstrip("/"): info for name, info in found.items() if name[-1] != "/"}


def _walk(path: str, name: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Unlike fsspec's, this walk follows links as readers do, and keeps the nanoseconds."""
    with suppress(FileNotFoundError):
        if not os.path.isdir(path):
            stat = os.stat(path)
            yield name, {"size": stat.st_size, "mtime": stat.st_mtime_ns}
            return
        for child in os.listdir(path):
            yield from _walk(f"{path}/{child}", f"{name}/{child}" if name else child)


def each(action: Callable[[Any], T], items: Collection[Any], n_threads: int = 16) -> list[T]:
    """Do `action` for every item. The default suits actions that mostly wait for a store."""
    if len(items) < 2:
        return [action(item) for item in items]
    pool = ThreadPoolExecutor(n_threads)
    try:
        return list(pool.map(action, items))
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def explained(place: Location, verb: str) -> Generator[None, None, None]:
    """Turns a store's refusals into one-line errors that name `place`."""
    try:
        yield
    except DkselectError:
        raise
    except Exception as error:
        if not isinstance(error, OSError) and not type(error).__module__.startswith("botocore"):
            raise
        cause = place.conceal(getattr(error, "strerror", None) or str(error) or type(error).__name__).rstrip(
            "."
        )
        if isinstance(error, NotADirectoryError | FileExistsError):
            raise DataError(f"{place} can't be {verb}: a file stands where a folder is needed.") from None
        raise StorageError(f"{place} can't be {verb}: {cause}.") from None

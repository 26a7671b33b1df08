"""Reading, writing and listing files, afresh and durably, on any store."""

import errno
import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Collection, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from dkselect.errors import DataError, DkselectError, StorageError
from dkselect.storage.location import Location
from dkselect.storage.retry import is_storage_error, retrying

T = TypeVar("T")

DRAFT = ".draft-"
# How some tools name the empty objects that stand for folders.
_FOLDER_MARKS = ("/", "_$folder$")
_BROKEN = {"type": "link", "size": None}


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
        try:
            os.link(file.path, draft.path)
        except OSError:
            shutil.copy(file.path, draft.path)
            sync(draft.path)
        os.makedirs(to.parent.path, exist_ok=True)
        os.replace(draft.path, to.path)
        sync(to.parent.path)
    elif file.protocol == "abfs":  # Azure only starts a copy, whose source we might remove before it ends.
        retrying(_copy_through, file, to)
    else:
        retrying(file.fs.cp_file, file.path, to.path)


def _copy_through(file: Location, to: Location) -> None:
    with file.fs.open(file.path, "rb") as source, to.fs.open(to.path, "wb") as target:
        shutil.copyfileobj(source, target, 2**24)


@contextmanager
def staged(file: Location) -> Generator[str, None, None]:
    """A local path to write to, for libraries that take no other. What is written becomes `file`."""
    if file.is_local:
        yield file.path
        return
    with tempfile.TemporaryDirectory() as folder:
        yield (path := os.path.join(folder, file.name))
        retrying(file.fs.put_file, path, file.path)


def stat(place: Location) -> dict[str, Any] | None:
    """fsspec's details of a file or folder; None if there is none.

    fsspec's `exists` and `isfile` would answer no to any fault. This needs no right to list.
    """
    try:
        if place.is_local:
            found = os.stat(place.path)
            kind = "directory" if os.path.isdir(place.path) else "file"
            # A copy can keep a file's size and time, but not when its inode changed.
            return {"type": kind, "size": found.st_size, "mtime": (found.st_mtime_ns, found.st_ctime_ns)}
        place.fs.invalidate_cache()
        return retrying(place.fs.info, place.path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def is_file(place: Location) -> bool:
    return (stat(place) or {}).get("type") == "file"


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
    except OSError as error:
        # Some network and FUSE mounts can't sync a folder.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EBADF) or not os.path.isdir(
            path
        ):
            raise
    finally:
        os.close(descriptor)


def children(folder: Location) -> dict[str, dict[str, Any]]:
    """The details of what lies directly in `folder`, as `stat` gives them. A broken link has no size."""
    if folder.is_local:
        return {name: stat(folder / name) or _BROKEN for name in names(folder) if name}
    fs, path = folder.fs, folder.path
    fs.invalidate_cache()
    try:
        found = retrying(lambda: fs.ls(path, detail=True))
    except FileNotFoundError:
        return {}
    return {
        info["name"].removeprefix(path).strip("/"): info
        for info in sorted(found, key=lambda info: info["name"])
        if not (info["type"] == "file" and info["name"].endswith(_FOLDER_MARKS))
        and info["name"] != f"{path}/"
    }


def names(folder: Location) -> list[str]:
    """What lies directly in `folder`: nothing if it is absent, and [""] if it is a file."""
    if not folder.is_local:
        return list(children(folder))
    try:
        return [""] if os.path.isfile(folder.path) else sorted(os.listdir(folder.path))
    except FileNotFoundError:
        return []


def listing(place: Location) -> dict[str, dict[str, Any]]:
    """fsspec's details of every file under `place` by relative name, or of `place` itself under ""."""
    if place.is_local:
        return dict(_walk(place, "", ()))
    fs, path = place.fs, place.path
    fs.invalidate_cache()
    try:
        found = retrying(lambda: fs.find(path, detail=True))
    except PermissionError:
        if not is_file(place):
            raise
        found = {path: stat(place)}
    return {
        name.removeprefix(path).lstrip("/"): found[name] for name in found if not name.endswith(_FOLDER_MARKS)
    }


def _walk(place: Location, name: str, above: tuple[str, ...]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Unlike fsspec's, this walk follows links as readers do."""
    if (info := stat(place)) and info["type"] == "file":
        yield name, info
    elif info and (real := os.path.realpath(place.path)) not in above:
        for child in names(place):
            yield from _walk(place / child, f"{name}/{child}" if name else child, (*above, real))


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
        if not is_storage_error(error):
            raise
        cause = place.conceal(getattr(error, "strerror", None) or str(error) or type(error).__name__).rstrip(
            "."
        )
        if isinstance(error, NotADirectoryError | FileExistsError):
            raise DataError(f"{place} can't be {verb}: a file stands where a folder is needed.") from None
        raise StorageError(f"{place} can't be {verb}: {cause}.") from None

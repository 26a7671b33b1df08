"""zarr's stores: opening one, and waiting for what it does."""

import asyncio
import os
from collections.abc import Coroutine
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import zarr
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore, MemoryStore, WrapperStore

from dkselect.storage.location import Location

T = TypeVar("T")


def store_at(location: Location, *, read_only: bool) -> Any:
    if location.is_local:
        return LocalStore(location.path, read_only=read_only)
    location.fs.invalidate_cache()  # Also explains a URL that fsspec can't open.
    store = FsspecStore.from_url(location.url, dict(location.storage_options), read_only=read_only)
    store.fs.invalidate_cache()
    return store


def sync(request: Coroutine[Any, Any, T]) -> T:
    """The result of a request to a store."""
    return asyncio.run_coroutine_threadsafe(request, _zarr_loop(os.getpid())).result()


@cache
def _zarr_loop(process: int) -> asyncio.AbstractEventLoop:
    """The event loop on which zarr calls stores. A store's open connections work on no other."""
    loops = []

    class Listening(WrapperStore[MemoryStore]):
        async def get(self, *arguments: Any, **named: Any) -> None:
            loops.append(asyncio.get_running_loop())

    with suppress(FileNotFoundError):
        zarr.open_array(Listening(MemoryStore(read_only=True)), mode="r")
    return loops[0]


def location_of(store: Any, path: str) -> Location | None:
    """Where `path` within `store` lies, if that has a name."""
    while isinstance(store, WrapperStore):
        store = next((part for part in vars(store).values() if isinstance(part, Store)), None)
    if isinstance(store, LocalStore):
        return Location.of(store.root / path)
    if not isinstance(store, FsspecStore) or hasattr(store.fs, "fo"):  # References have no URL of their own.
        return None
    fs = getattr(store.fs, "sync_fs", store.fs)
    options = {key: value for key, value in fs.storage_options.items() if key != "asynchronous"}
    return Location.of(fs.unstrip_protocol(f"{store.path}/{path}"), options)

"""One BLAS thread per task: Dask already fills the cores, and BLAS's last bits vary with its thread count."""

import sys
from collections.abc import Generator
from contextlib import contextmanager, nullcontext
from functools import lru_cache, partial
from threading import Lock, Thread
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = Lock()
_holders = 0
_before: dict[Any, int] = {}


@lru_cache(maxsize=1)
def _libraries(n_modules: int) -> ThreadpoolController:
    """Finding them takes milliseconds, so it is done again only after an import."""
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Generator[None, None, None]:
    """A limit for the whole process is set by the first thread in, and lifted by the last one out."""
    global _holders
    libraries = _libraries(len(sys.modules))
    with _lock:
        if not _holders:
            _before.update({library: library.num_threads for library in libraries.lib_controllers})
            _set_for_process(dict.fromkeys(_before, 1))
        _holders += 1
    try:
        # Others have a limit for each thread, or one that this thread alone may change.
        own = [library.filepath for library in libraries.lib_controllers if library.num_threads != 1]
        with libraries.select(filepath=own).limit(limits=1) if own else nullcontext():
            yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _set_for_process(_before)
                _before.clear()


def _set_for_process(limits: dict[Any, int]) -> None:
    """On a thread that ends at once, as threadpoolctl lets no other change a limit while its setter lives."""
    if changes := [partial(lib.set_num_threads, n) for lib, n in limits.items() if lib.num_threads != n]:
        setter = Thread(target=lambda: [change() for change in changes])
        setter.start()
        setter.join()

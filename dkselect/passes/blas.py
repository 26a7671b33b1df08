"""One BLAS thread per task: Dask already fills the cores, and BLAS's last bits vary with its thread count."""

import sys
from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from threading import Lock

from threadpoolctl import ThreadpoolController

_lock = Lock()
_limit = ExitStack()
_holders = 0


@lru_cache(maxsize=1)
def _libraries(n_modules: int) -> ThreadpoolController:
    """Finding them takes milliseconds, so it is done again only after an import."""
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Generator[None, None, None]:
    """The limit is the whole process's, so the first thread in sets it and the last one out lifts it."""
    global _holders
    with _lock:
        if not _holders:
            _limit.enter_context(_libraries(len(sys.modules)).limit(limits=1))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _limit.close()

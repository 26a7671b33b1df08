"""Telling a store's passing faults from its lasting ones."""

import errno
import random
import time
from collections.abc import Callable
from typing import Any, TypeVar

from dkselect.errors import DkselectError, StorageError
from dkselect.storage.location import redact

T = TypeVar("T")

PAUSES = (0.1, 0.4, 1.5, 5.0)
"""Seconds before each retry. Object-store clients make several attempts of their own within each."""

_PASSING_ERRNOS = {
    errno.EAGAIN,
    errno.EBUSY,
    errno.EHOSTUNREACH,
    errno.EIO,
    errno.ENETDOWN,
    errno.ENETUNREACH,
    errno.ESTALE,
    getattr(errno, "EREMOTEIO", errno.EIO),  # s3fs's word for an internal server error
}
# The network errors of botocore, aiohttp and Azure, by name, because those libraries are optional.
_PASSING_CLASSES = {
    "ClientConnectionError",
    "ClientPayloadError",
    "ConnectionError",
    "FSTimeoutError",
    "HTTPClientError",
    "IncompleteReadError",
    "ServiceRequestError",
    "ServiceResponseError",
    "TimeoutError",
}
_LIBRARIES = ("adlfs", "aiohttp", "azure", "botocore", "gcsfs", "google", "requests")
_PASSING_STATUSES = {408, 429, 500, 502, 503, 504}


def is_storage_error(error: BaseException) -> bool:
    """Whether a store or its library raised `error`. Only some of them derive theirs from OSError."""
    libraries = {kind.__module__.partition(".")[0] for kind in type(error).__mro__}
    return isinstance(error, OSError) or not libraries.isdisjoint(_LIBRARIES)


def status_of(error: BaseException | None) -> int | None:
    """The HTTP status behind `error`, by the names that aiohttp, Azure and gcsfs give it."""
    while error is not None:
        for name in ("status", "status_code", "code") if is_storage_error(error) else ():
            if isinstance(status := getattr(error, name, None), int):
                return status
        error = error.__cause__
    return None


def is_transient(error: BaseException) -> bool:
    """Whether a second try might not meet `error`."""
    if isinstance(error, DkselectError):
        return False
    return (
        getattr(error, "errno", None) in _PASSING_ERRNOS
        or status_of(error) in _PASSING_STATUSES
        or any(kind.__name__ in _PASSING_CLASSES for kind in type(error).__mro__)
        or (error.__cause__ is not None and is_transient(error.__cause__))
    )


def retrying(function: Callable[..., T], *args: Any) -> T:
    """`function(*args)`, tried again after a transient storage error; a StorageError if those persist."""
    pauses = iter(PAUSES)
    while True:
        try:
            return function(*args)
        except Exception as error:
            if not is_transient(error):
                if isinstance(error, DkselectError) or not is_storage_error(error):
                    raise
                raise _lasting(error) from None
            pause = next(pauses, None)
            if pause is None:
                raise StorageError(
                    f"Storage failed {len(PAUSES) + 1} times in a row ({type(error).__name__}: "
                    f"{redact(str(error))}). Check the store and the network, then run again."
                ) from None
        # The jitter keeps a hundred throttled workers from returning at the same instant.
        time.sleep(pause * random.SystemRandom().uniform(0.5, 1.5))


def _lasting(error: Exception) -> Exception:
    """`error` as an OSError, without the token of a signed URL, which libraries quote in full."""
    status, text = status_of(error), redact(str(error))
    if status is None and isinstance(error, OSError) and text == str(error):
        return error
    if status in (401, 403):  # fsspec calls any URL that it can't open missing.
        return PermissionError(errno.EACCES, f"access is denied (HTTP {status})")
    if status in (404, 410) or (status is None and isinstance(error, FileNotFoundError)):
        return FileNotFoundError(errno.ENOENT, "there is no such file", text)
    return StorageError(f"Storage failed ({f'HTTP {status}' if status else type(error).__name__}: {text}).")

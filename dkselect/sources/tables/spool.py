"""Columns that can be read only once, or only at a cost, kept where any of them can be read back."""

import tempfile
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dkselect.errors import StorageError
from dkselect.sources.tables.table import Handle, Piece

_MEMORY_BYTES = 2**24


class Spool:
    """Bytes in memory while they are few, then in a nameless file, which not even a kill leaves behind."""

    def __init__(self) -> None:
        self._file, self._lock = tempfile.SpooledTemporaryFile(_MEMORY_BYTES), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def put(self, data: Any) -> tuple[int, int]:
        try:
            return self._file.tell(), self._file.write(data)
        except OSError as error:
            raise StorageError(
                f"The table can't be kept in {tempfile.gettempdir()} ({error.strerror}). "
                "Set TMPDIR to a folder with room for twice its uncompressed size."
            ) from None

    def get(self, offset: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)


@dataclass(frozen=True, eq=False)
class Spooled(Handle):
    """A piece of `n_bytes` in a spool. Workers can't see that, so it is pickled as the data itself."""

    read: Callable[[], Piece]
    n_bytes: int

    def load(self) -> list[Piece]:
        return [self.read()]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.read().__reduce__()

    def __sizeof__(self) -> int:
        return self.n_bytes

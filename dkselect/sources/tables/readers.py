"""Open Parquet files, kept for a moment between the tasks that read them.

Arrow can't seek within a row group. So that a huge one is decoded once and in little memory, a task
leaves its reader where it stopped, for the task that reads on. This only saves time: any task can start afresh.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from dkselect.errors import DataError
from dkselect.sources.tables.files import File
from dkselect.storage.location import redact
from dkselect.storage.retry import is_transient

_IDLE_SECONDS = 3.0


@dataclass(frozen=True)
class Request:
    """run: tells apart openings of the same path, which may have been rewritten between them.

    n_rows: of the whole file, when it was opened.
    batch_rows: the length of the slices of a row group that is cut, else 0.
    """

    run: str
    file: File
    n_rows: int
    columns: tuple[str, ...]
    groups: tuple[int, ...]
    batch_rows: int


class _Reader:
    def __init__(self, request: Request) -> None:
        self.request, self.position, self.idle_since = request, 0, 0.0
        self.batches: Iterator[pa.RecordBatch] | None = None
        self.parquet = open_parquet(request.file, len(request.columns), whole=not request.batch_rows)
        if self.parquet.metadata.num_rows != request.n_rows:
            raise DataError(f"{request.file.name} changed while it was read. Run again once it is complete.")

    def read(self, request: Request, start: int, stop: int) -> list[pa.RecordBatch | pa.Table]:
        if not request.batch_rows:
            self.request = request
            return [self.parquet.read_row_groups(request.groups, request.columns, use_threads=False)]
        if self.batches is None:
            self.request, self.position = request, 0
            self.batches = self.parquet.iter_batches(
                request.batch_rows, list(request.groups), request.columns, use_threads=False
            )
        batches = []
        while self.position < stop:
            batch = next(self.batches)
            if self.position + len(batch) > start:
                batches.append(batch[max(0, start - self.position) : stop - self.position])
            self.position += len(batch)
        if self.position == self.parquet.metadata.row_group(request.groups[0]).num_rows:
            self.batches = None
        return batches

    def head_start(self, request: Request, start: int) -> int:
        """The rows it would save decoding, or -1 if it is of no use."""
        own = self.request
        if (own.run, own.file, bool(own.batch_rows)) != (request.run, request.file, bool(request.batch_rows)):
            return -1
        if self.batches is None:
            return 0
        return self.position if own == request and self.position <= start else -1


_lock = threading.Lock()
_idle: list[_Reader] = []
_threads: dict[int, float] = {}
_sweeper: threading.Timer | None = None


def read(request: Request, start: int, stop: int) -> list[pa.RecordBatch | pa.Table]:
    """Rows `start` to `stop` of the request's row groups."""
    with _lock:
        reader = max(_idle, key=lambda each: each.head_start(request, start), default=None)
        if reader and reader.head_start(request, start) >= 0:
            _idle.remove(reader)
        else:
            reader = None
    with naming(request.file):
        reader = reader or _Reader(request)
        batches = reader.read(request, start, stop)
    with _lock:
        reader.idle_since = _threads[threading.get_ident()] = time.monotonic()
        _idle.append(reader)
        del _idle[: -len(_threads)]  # one per reading thread, as `task_bytes` allows for
        _schedule_sweep()
    return batches


def release(run: str) -> None:
    with _lock:
        _idle[:] = [reader for reader in _idle if reader.request.run != run]


def _schedule_sweep() -> None:
    global _sweeper
    if _idle and not (_sweeper and _sweeper.is_alive()):
        _sweeper = threading.Timer(_IDLE_SECONDS, _sweep)
        _sweeper.daemon = True
        _sweeper.start()


def _sweep() -> None:
    """Nothing tells a worker that a run is over, so its readers lapse."""
    global _sweeper
    with _lock:
        oldest = time.monotonic() - _IDLE_SECONDS
        _idle[:] = [reader for reader in _idle if reader.idle_since > oldest]
        for thread in [thread for thread, seen in _threads.items() if seen <= oldest]:
            del _threads[thread]
        _sweeper = None
        _schedule_sweep()


def buffer_bytes(file: File, n_columns: int) -> int:
    """What is fetched at a time for each column of a row group that is read in slices."""
    return 2**16 if file.root.is_local else min(2**23, max(2**16, 2**25 // max(1, n_columns)))


def open_parquet(file: File, n_columns: int = 1, *, whole: bool = False) -> pq.ParquetFile:
    """If row groups are read `whole` from a remote store, neighbouring columns share a request."""
    local = file.root.is_local
    return pq.ParquetFile(
        pa.OSFile(file.path) if local else file.open(cache_type="none"),
        buffer_size=0 if whole else buffer_bytes(file, n_columns),
        pre_buffer=whole and not local,
        page_checksum_verification=True,
    )


@contextmanager
def naming(file: File) -> Iterator[None]:
    """Turns Arrow's complaints into an error that names the file."""
    try:
        yield
    except (pa.ArrowException, OSError, StopIteration) as error:
        if is_transient(error) or isinstance(error, MemoryError):
            raise
        cause = redact(" ".join(str(error).split())).rstrip(".") or "it ends early"
        raise DataError(
            f"{file.name} can't be read as Parquet ({cause}). Replace or remove the file."
        ) from None

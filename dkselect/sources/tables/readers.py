"""Open Parquet files, kept for a moment between the tasks that read them.

Arrow can't seek within a row group. So that a huge one is decoded once and in little memory, a task
leaves its reader where it stopped, for the task that reads on. That only saves time: any task can
start afresh.
"""

import errno
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from tempfile import TemporaryFile, gettempdir

import pyarrow as pa
import pyarrow.parquet as pq

from dkselect.errors import DataError, StorageError
from dkselect.sources.finding import File
from dkselect.sources.formats import reading_as

STAGED_COLUMNS = 16
_IDLE_SECONDS = 5.0
_LEAST_BUFFER = 2**16


@dataclass(frozen=True)
class Request:
    """run: tells apart openings of the same path, which may have been rewritten between them.

    n_rows: of the whole file, when it was opened.
    coded: the text columns that are left as codes into a dictionary.
    batch_rows: the length of the slices of a row group that is cut, else 0.
    staged: the columns are too many to decode side by side.
    """

    run: str
    file: File
    n_rows: int
    columns: tuple[str, ...]
    coded: tuple[str, ...]
    groups: tuple[int, ...]
    batch_rows: int
    staged: bool


class _Reader:
    def __init__(self, request: Request) -> None:
        self.request, self.position, self.idle_since = request, 0, 0.0
        self.batches: Iterator[pa.RecordBatch] | None = None
        buffer = buffer_bytes(request.file, len(request.columns))
        self.parquet = open_parquet(request.file, buffer, request.coded, whole=not request.batch_rows)
        if self.parquet.metadata.num_rows != request.n_rows:
            raise DataError(f"{request.file.name} changed while it was read. Run again once it is complete.")

    def read(self, request: Request, start: int, stop: int) -> list[pa.RecordBatch | pa.Table]:
        if not request.batch_rows:
            self.request = request
            return [self.parquet.read_row_groups(request.groups, request.columns, use_threads=False)]
        if self.batches is None:
            self.request, self.position = request, 0
            decode = partial(self.parquet.iter_batches, request.batch_rows, request.groups, use_threads=False)
            self.batches = _staged(decode, request.columns) if request.staged else decode(request.columns)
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
        if len({(one.run, one.file, one.coded, bool(one.batch_rows)) for one in (own, request)}) > 1:
            return -1
        if self.batches is None:
            return 0
        return self.position if own == request and self.position <= start else -1


def _staged(
    decode: Callable[..., Iterator[pa.RecordBatch]], columns: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    """Decodes a few columns at a time into temporary files, then reads those side by side."""
    with ExitStack() as stack:
        streams = []
        for start in range(0, len(columns), STAGED_COLUMNS):
            file = stack.enter_context(TemporaryFile())
            batches = decode(columns[start : start + STAGED_COLUMNS])
            first = next(batches)
            with pa.ipc.new_stream(file, first.schema) as writer:
                for batch in chain([first], batches):
                    writer.write_batch(batch)
            file.seek(0)
            streams.append(pa.ipc.open_stream(file))
        for slices in zip(*streams, strict=True):
            names = [name for each in slices for name in each.schema.names]
            yield pa.RecordBatch.from_arrays([array for each in slices for array in each.columns], names)


_lock = threading.Lock()
_idle: dict[int, _Reader] = {}
"""The last reader of each thread. One per task is what `task_bytes` allows for."""
_sweeper: threading.Timer | None = None


def read(request: Request, start: int, stop: int) -> list[pa.RecordBatch | pa.Table]:
    """Rows `start` to `stop` of the request's row groups."""
    thread = threading.get_ident()
    with _lock:
        savings = {owner: _idle[owner].head_start(request, start) for owner in _idle}
        best = max(savings, key=lambda owner: (savings[owner], owner == thread), default=thread)
        reader = _idle.pop(best) if savings.get(best, -1) >= 0 else None
        _idle.pop(thread, None)
    with naming(request.file):
        reader = reader or _Reader(request)
        batches = reader.read(request, start, stop)
    with _lock:
        reader.idle_since, _idle[thread] = time.monotonic(), reader
        _schedule_sweep()
    return batches


def release(run: str | None = None) -> None:
    """Closes the readers of `run`, and any that have lapsed."""
    with _lock:
        for owner, reader in list(_idle.items()):
            if reader.request.run == run or time.monotonic() - reader.idle_since >= _IDLE_SECONDS:
                del _idle[owner]


def _schedule_sweep() -> None:
    global _sweeper
    if _idle and not (_sweeper and _sweeper.is_alive()):
        _sweeper = threading.Timer(_IDLE_SECONDS, _sweep)
        _sweeper.daemon = True
        _sweeper.start()


def _sweep() -> None:
    """Nothing tells a worker that a run is over, so its readers lapse."""
    global _sweeper
    release()
    with _lock:
        _sweeper = None
        _schedule_sweep()


def buffer_bytes(file: File, n_columns: int) -> int:
    """What is fetched at a time for each column of a row group that is read in slices."""
    return (
        _LEAST_BUFFER if file.place.is_local else min(2**23, max(_LEAST_BUFFER, 2**25 // max(1, n_columns)))
    )


def open_parquet(
    file: File, buffer: int = _LEAST_BUFFER, coded: Sequence[str] = (), *, whole: bool = False
) -> pq.ParquetFile:
    """If row groups are read `whole` from a remote store, neighbouring columns share a request."""
    local = file.place.is_local
    return pq.ParquetFile(
        pa.OSFile(file.place.path) if local else file.open(cache_type="none"),
        read_dictionary=list(coded),
        buffer_size=0 if whole else buffer,
        pre_buffer=whole and not local,
        page_checksum_verification=True,
    )


@contextmanager
def naming(file: File) -> Generator[None, None, None]:
    with reading_as(file.name, "Parquet", (pa.ArrowException, OSError, StopIteration)):
        try:
            yield
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            raise StorageError(
                f"{gettempdir()} has no room for a row group of {file.name}. Set TMPDIR to a larger folder."
            ) from None

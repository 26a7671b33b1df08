"""Reading a zarr array chunk by chunk.

zarr's own reads pass an absent chunk off as the fill value, don't say which chunk is corrupt, decode on a
thread pool of their own and copy the result. Here each chunk is decoded once, on the calling thread.
"""

import asyncio
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.buffer import cpu
from zarr.storage import LocalStore

from dkselect.errors import DataError
from dkselect.sources.arrays.codecs import Bytes, Decoder, decoder_v2, decoder_v3
from dkselect.sources.arrays.grid import Box, Grid, Overlap, extent
from dkselect.sources.arrays.packing import Packing
from dkselect.sources.arrays.stored import Piece, Stored, Supply
from dkselect.sources.arrays.stores import location_of, sync

Request = tuple[str, RangeByteRequest | SuffixByteRequest | None]

_NO_CHUNK = 2**64 - 1  # The offset that a shard's index gives a chunk it doesn't hold.
_AT_ONCE = 32  # Requests in flight to a remote store, per block.


class ZarrChunks(Stored):
    """declared: what the array's attributes say of its values."""

    chunks: Grid
    absent: NDArray[Any] | None = None
    """What an absent chunk reads as; None if it is an error."""

    def __init__(self, array: Any, name: str, declared: Packing) -> None:
        self.declared = declared
        self.name, self.store, self.prefix = name, array.store, f"{array.path}/".lstrip("/")
        self.shape, self.dtype, self.metadata = array.shape, array.dtype, array.metadata
        self.fill = np.array(array.fill_value or 0, self.dtype)
        self.shards: _Shards | None = None
        # Azure can't count a range from the end of a file.
        self._needs_offsets = (place := location_of(self.store, "")) is not None and place.protocol == "abfs"

        if self.metadata.zarr_format == 2:
            self.chunk_shape, self.fortran = array.chunks, self.metadata.order == "F"
            self.decode = decoder_v2(array)
        else:
            document = json.loads(self.metadata.to_buffer_dict(cpu.buffer_prototype)["zarr.json"].to_bytes())
            if document["chunk_grid"]["name"] != "regular":
                raise DataError(f"{name} has chunks of uneven sizes. Open it with Dask, and pass that array.")
            self.chunk_shape = tuple(document["chunk_grid"]["configuration"]["chunk_shape"])
            codecs = document["codecs"]
            if [codec["name"] for codec in codecs] == ["sharding_indexed"]:
                sharding = codecs[0]["configuration"]
                self.shards = _Shards(self.chunk_shape, sharding)
                self.chunk_shape, codecs = tuple(sharding["chunk_shape"]), sharding["codecs"]
            self.decode = decoder_v3(codecs, self.dtype, self.chunk_shape, document)
        self.chunks = Grid.every(self.chunk_shape, self.shape)

    def nodata(self, in_cube: bool) -> Packing:
        """The values that are missing. In format 3, GDAL keeps a raster's nodata as the fill value."""
        telling = in_cube and self.metadata.zarr_format == 3 and self.dtype != bool and abs(self.fill) > 0
        return Packing(nodata=self.declared.nodata, unsigned=self.declared.unsigned).without(
            [self.fill.item()] * bool(telling)
        )

    def chunk_bytes(self) -> int:
        return math.prod(self.chunk_shape) * self.dtype.itemsize

    def scratch_bytes(self, n_values: int) -> int:
        one_by_one = type(self.store) is LocalStore and self.shards is None
        encoded = self.chunk_bytes() if one_by_one else super().scratch_bytes(n_values)
        return encoded + self.chunk_bytes() * (
            2 if n_values * self.dtype.itemsize > self.chunk_bytes() else 1
        )

    def pieces(self, box: Box, supply: Supply) -> Iterator[Piece]:
        overlaps = list(self.chunks.overlaps(box))
        if self.shards is None:
            contents = self._fetch([(self._key(overlap.chunk), None) for overlap in overlaps])
            found: Iterable[tuple[Overlap, Bytes | None]] = zip(overlaps, contents, strict=True)
        else:
            found = self._from_shards(self.shards, overlaps)
        for number, ((chunk, inside, within), content) in enumerate(found):
            if content is None and number == 0:
                self._check_in_sight()
            if content is None:
                yield within, np.broadcast_to(self._absent(self._describe(chunk)), extent(inside))
            elif np.ma.is_masked(values := self._decoded(self.decode, content, chunk)[inside]):
                yield (
                    within,
                    np.where(
                        np.ma.getmask(values), self._absent(f"A part of {self._describe(chunk)}"), values
                    ),
                )
            else:
                yield within, np.ma.getdata(values)

    def _absent(self, what: str) -> NDArray[Any]:
        if self.absent is None:
            raise DataError(
                f"{what} is absent: either lost, or never written because it held only the fill value "
                f"{self.fill}. Pass --absent-chunks fill to read it as {self.fill}, or --absent-chunks skip "
                "to leave out its rows (in Python, absent_chunks=)."
            )
        return self.absent

    def _check_in_sight(self) -> None:
        """To a worker that lacks the whole array, every chunk would pass for nodata."""
        metadata = ".zarray" if self.metadata.zarr_format == 2 else "zarr.json"
        if next(self._fetch([(metadata, None)])) is None:
            raise DataError(
                f"{self.name} is gone, or a worker cannot see it. Keep it on a disk or an object store that "
                "all workers share."
            )

    def _from_shards(
        self, shards: "_Shards", overlaps: list[Overlap]
    ) -> Iterator[tuple[Overlap, Bytes | None]]:
        wanted = defaultdict(list)
        for overlap in overlaps:
            wanted[shards.locate(overlap.chunk)[0]].append(overlap)
        keys = [self._key(shard) for shard in wanted]
        indexes = self._fetch([(key, shards.index_range) for key in keys])

        requests: list[Request] = []
        members: list[list[tuple[Overlap, int, int]]] = []
        for key, group, content in zip(keys, wanted.values(), indexes, strict=True):
            index = None if content is None else self._decoded(shards.decode, content, group[0].chunk)
            ranges = []
            for overlap in group:
                start, size = (
                    (_NO_CHUNK, 0) if index is None else index[shards.locate(overlap.chunk)[1]].tolist()
                )
                if start == _NO_CHUNK:
                    yield overlap, None
                else:
                    ranges.append((overlap, start, start + size))
            for run in _runs(ranges):
                requests.append((key, RangeByteRequest(run[0][1], run[-1][2])))
                members.append(run)
        for run, content in zip(members, self._fetch(requests), strict=True):
            for overlap, start, stop in run:
                yield overlap, None if content is None else content[start - run[0][1] : stop - run[0][1]]

    def _fetch(self, requests: list[Request]) -> Iterator[Bytes | None]:
        if type(self.store) is LocalStore:
            for key, part in requests:
                yield _read_file(f"{self.store.root}/{self.prefix}{key}", part)
            return

        async def one(key: str, part: Any) -> Any:
            if isinstance(part, SuffixByteRequest) and self._needs_offsets:
                try:
                    size = await self.store.getsize(key)
                except FileNotFoundError:
                    return None
                part = RangeByteRequest(max(0, size - part.suffix), size)
            return await self.store.get(key, cpu.buffer_prototype, part)

        async def get(batch: list[Request]) -> list[Any]:
            return await asyncio.gather(*(one(self.prefix + key, part) for key, part in batch))

        for first in range(0, len(requests), _AT_ONCE):
            for buffer in sync(get(requests[first : first + _AT_ONCE])):
                yield None if buffer is None else buffer.as_numpy_array()

    def _decoded(self, decode: Decoder, content: Bytes, chunk: tuple[int, ...]) -> NDArray[Any]:
        try:
            return decode(content)
        except MemoryError:
            raise
        except Exception as error:  # Each codec has exceptions of its own.
            cause = " ".join(str(error).split()) or type(error).__name__
            raise DataError(
                f"{self._describe(chunk)} is corrupt ({cause}). Restore it or write it again."
            ) from None

    def _key(self, chunk: tuple[int, ...]) -> str:
        return self.metadata.encode_chunk_key(chunk)

    def _describe(self, chunk: tuple[int, ...]) -> str:
        if self.shards is None:
            return f"{self.name}: chunk {self._key(chunk)}"
        shard, inner = self.shards.locate(chunk)
        return f"{self.name}: chunk {inner} of shard {self._key(shard)}"


class _Shards:
    """Where in a shard its chunks lie, by the zarr specification of the `sharding_indexed` codec."""

    def __init__(self, shape: tuple[int, ...], sharding: dict[str, Any]) -> None:
        self.counts = tuple(
            outer // inner for outer, inner in zip(shape, sharding["chunk_shape"], strict=True)
        )
        codecs = sharding["index_codecs"]
        size = 16 * math.prod(self.counts) + 4 * sum(codec["name"] == "crc32c" for codec in codecs)
        at_start = sharding.get("index_location") == "start"
        self.index_range = RangeByteRequest(0, size) if at_start else SuffixByteRequest(size)
        document = {"data_type": "uint64", "fill_value": _NO_CHUNK}
        self.decode = decoder_v3(codecs, np.dtype(np.uint64), (*self.counts, 2), document)

    def locate(self, chunk: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The shard that holds `chunk`, and the chunk's place in it."""
        shard, inner = zip(*map(divmod, chunk, self.counts), strict=True)
        return shard, inner


def _runs(ranges: list[tuple[Overlap, int, int]]) -> list[list[tuple[Overlap, int, int]]]:
    """Byte ranges grouped where they touch, so that each group is one request."""
    runs: list[list[tuple[Overlap, int, int]]] = []
    for member in sorted(ranges, key=lambda member: member[1]):
        if runs and runs[-1][-1][2] == member[1]:
            runs[-1].append(member)
        else:
            runs.append([member])
    return runs


def _read_file(path: str, part: RangeByteRequest | SuffixByteRequest | None) -> Bytes | None:
    try:
        with open(path, "rb") as file:
            start, stop = 0, file.seek(0, 2)
            if isinstance(part, SuffixByteRequest):
                start = max(0, stop - part.suffix)
            elif part is not None:
                start, stop = min(part.start, stop), min(part.end, stop)
            file.seek(start)
            content = np.empty(stop - start, np.uint8)
            return content[: file.readinto(content.data)]
    except (FileNotFoundError, NotADirectoryError):
        return None

"""From the stored bytes of one zarr chunk to its values. Decoders are picklable and thread-safe."""

import json
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import google_crc32c
import numcodecs
import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.buffer import cpu

Bytes = NDArray[np.uint8]
Decoder = Callable[[Bytes], NDArray[Any]]

_COMPRESSORS = {"zstd": numcodecs.Zstd, "blosc": numcodecs.Blosc, "gzip": numcodecs.GZip}
_FILLERS = (numcodecs.Zstd, numcodecs.Blosc)
_UNWRITTEN = 0x9D  # Seldom the top byte of a measurement.


def decoder_v2(array: Any) -> Decoder:
    steps = [codec.decode for codec in (*array.compressors, *reversed(array.filters))]
    order = range(array.ndim)[:: -1 if array.metadata.order == "F" else 1]
    return partial(_decode, steps, array.dtype, array.chunks, order)


def decoder_v3(
    codecs: list[dict[str, Any]], dtype: np.dtype[Any], shape: tuple[int, ...], document: dict[str, Any]
) -> Decoder:
    """`document` is the array's zarr.json."""
    steps: list[Callable[..., Any]] = []
    order: Sequence[int] = range(len(shape))
    for codec in codecs:
        name, settings = codec["name"], codec.get("configuration") or {}
        if name == "transpose":
            order = [order[axis] for axis in settings["order"]]
        elif name == "bytes":
            dtype = dtype.newbyteorder(settings.get("endian") or "little")
        elif name == "crc32c":
            steps.insert(0, _check_crc32c)
        elif name in _COMPRESSORS:
            steps.insert(0, _COMPRESSORS[name]().decode)
        else:
            lone_chunk = {
                **{key: document[key] for key in ("data_type", "fill_value")},
                "zarr_format": 3,
                "node_type": "array",
                "shape": shape,
                "codecs": codecs,
                "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": shape}},
                "chunk_key_encoding": {"name": "default"},
            }
            nested = "sharding_indexed" in json.dumps(codecs)
            return partial(_decode_shard if nested else _decode_with_zarr, lone_chunk)
    return partial(_decode, steps, dtype, shape, order)


def _decode(
    steps: list[Callable[..., Any]],
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    order: Sequence[int],
    content: Any,
) -> NDArray[Any]:
    """order: the chunk's axes as they are stored, outermost first."""
    size = math.prod(shape) * dtype.itemsize
    for step in steps:
        if step is steps[-1] and size >= 2**22 and isinstance(getattr(step, "__self__", None), _FILLERS):
            content = _decompress(step, content, size)
        else:
            content = step(content)
    values = np.frombuffer(content, np.uint8)
    if len(values) != size:
        raise ValueError(f"it holds {len(values):,} bytes, not {size:,}")
    return values.view(dtype).reshape([shape[axis] for axis in order]).transpose(np.argsort(order))


def _decompress(step: Callable[..., Any], content: Bytes, size: int) -> Any:
    """Into a NumPy buffer, which gets huge pages and so a fiftieth of the page faults."""
    values = np.empty(size, np.uint8)
    values[-1] = _UNWRITTEN
    step(content, values)
    # numcodecs doesn't say when it has filled only part of the buffer. If it may have, let it make its own.
    return step(content) if values[-1] == _UNWRITTEN else values


def _check_crc32c(content: Any) -> Bytes:
    content = np.frombuffer(content, np.uint8)
    if len(content) < 4 or google_crc32c.value(content[:-4]) != int.from_bytes(content[-4:], "little"):
        raise ValueError("its checksum doesn't match")
    return content[:-4]


def _decode_with_zarr(metadata: dict[str, Any], content: Bytes) -> NDArray[Any]:
    """For any other codec: the chunk as an array of its own."""
    files = {
        "zarr.json": cpu.Buffer.from_bytes(json.dumps(metadata).encode()),
        "c" + "/0" * len(metadata["shape"]): cpu.Buffer.from_array_like(content),
    }
    return np.asarray(zarr.open_array(files, mode="r", zarr_format=3)[...])


def _decode_shard(metadata: dict[str, Any], content: Bytes) -> NDArray[Any]:
    """Masked where a chunk is absent, however deep: only there do the values follow the fill value."""
    fills = (True, False) if metadata["data_type"] == "bool" else (_UNWRITTEN % 128, 0)
    values = _decode_with_zarr({**metadata, "fill_value": fills[0]}, content)
    if not (suspect := values == fills[0]).any():
        return values
    return np.ma.array(
        values, mask=suspect & (_decode_with_zarr({**metadata, "fill_value": fills[1]}, content) == 0)
    )

"""Records as bytes: a dict of arrays and JSON values in one checksummed `.npz` file, with no pickle."""

import io
import json
import math
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

Record = dict[str, Any]

# A zip file's own directory has no checksum, so one flipped bit there could hide a member.
_INDEX = "index.json"


def pack(record: Mapping[str, Any]) -> bytes:
    values = {name: value for name, value in record.items() if not isinstance(value, np.ndarray)}
    index = {"arrays": [name for name in record if name not in values], "values": values}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_INDEX), json.dumps(index, default=np.generic.item))
        for name in index["arrays"]:
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, record[name], allow_pickle=False)
    return buffer.getvalue()


def unpack(content: bytes) -> Record:
    """Raises ValueError if `content` is damaged."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            index = json.loads(archive.read(_INDEX))
            # Reading a member whole verifies its CRC.
            members = ((name, io.BytesIO(archive.read(f"{name}.npy"))) for name in index["arrays"])
            return index["values"] | {name: np.load(member, allow_pickle=False) for name, member in members}
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError) as error:
        raise ValueError(str(error)) from error


def plain(value: Any) -> Any:
    """`value` as strict JSON, in which NaN and infinity become None."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def under(prefix: str, arrays: Record) -> Record:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}

"""Records as bytes: a dict of arrays and JSON values in one checksummed `.npz` file, with no pickle."""

import io
import json
import math
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

Record = dict[str, Any]

_VALUES = "values.json"


def pack(record: Mapping[str, Any]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        values = {name: value for name, value in record.items() if not isinstance(value, np.ndarray)}
        if values:
            archive.writestr(zipfile.ZipInfo(_VALUES), json.dumps(values, default=np.generic.item))
        for name, array in record.items():
            if name not in values:
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)
    return buffer.getvalue()


def unpack(content: bytes) -> Record:
    """Raises ValueError if `content` is damaged."""
    record: Record = {}
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            for name in archive.namelist():
                member = archive.read(name)  # Reading it whole verifies its CRC.
                if name == _VALUES:
                    record.update(json.loads(member))
                else:
                    array = np.lib.format.read_array(io.BytesIO(member), allow_pickle=False)
                    record[name.removesuffix(".npy")] = array
    except (zipfile.BadZipFile, EOFError, OSError, RuntimeError) as error:
        raise ValueError(str(error)) from error
    return record


def plain(value: Any) -> Any:
    """`value` as strict JSON, in which NaN and infinity become None."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value

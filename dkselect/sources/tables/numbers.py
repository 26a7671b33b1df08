"""An Arrow column as NumPy numbers."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dkselect.sources.tables.table import numpy_dtype


def numbers(array: Any) -> NDArray[Any]:
    """(n,) with NaN for nulls; a view where it can be. Arrow's own `to_numpy` would import pandas."""
    if isinstance(array, np.ndarray):
        return array
    array = plain_array(array)
    if array.null_count == len(array):
        return np.full(len(array), np.nan, np.float32)
    if pa.types.is_boolean(array.type):
        array = array.cast(pa.uint8())
    elif pa.types.is_decimal(array.type):
        array = array.cast(pa.float64())
    validity, data = array.buffers()
    span = slice(array.offset, array.offset + len(array))
    values = np.frombuffer(data, numpy_dtype(array.type), span.stop)[span]
    if not array.null_count:
        return values
    first = span.start // 8
    bits = np.unpackbits(np.frombuffer(validity, np.uint8)[first : span.stop // 8 + 1], bitorder="little")
    return np.where(bits[span.start % 8 :][: len(array)], values, np.float32(np.nan))


def plain_array(array: Any) -> Any:
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if isinstance(array, pa.DictionaryArray):
        return array.dictionary_decode()
    return array.storage if isinstance(array, pa.ExtensionArray) else array

"""Every kind of input, opened as numbered blocks of rows."""

from typing import Any

import numpy as np

from dkselect.core.blocks import Schema
from dkselect.core.options import Options
from dkselect.sources.arrays import open_array
from dkselect.sources.base import Context, Source


def open_source(data: Any, options: Options, context: Context, expected: Schema | None = None) -> Source:
    """`expected` is a model's schema, whose features are to be found in `data`."""
    if not isinstance(data, np.ndarray):
        from dkselect.sources import tables

        if tables.is_table(data, options):
            return tables.open_table(data, options, context, expected)
    return open_array(data, options, context, expected)

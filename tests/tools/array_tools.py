"""Reading a source back whole, for the tests of matrices and cubes."""

import numpy as np

from dkselect.core.options import Options
from dkselect.passes.runner import Runner
from dkselect.sources import open_source


def read(data, expected=None, **options):
    """The source of `data` and its blocks."""
    settings = Options(**options)
    with Runner(settings) as runner:
        source = open_source(data, settings, runner.context, expected)
        return source, runner.collect("Reading", source.blocks())


def numbers_of(block):
    return block.numbers + np.arange(len(block.rows)) if np.isscalar(block.numbers) else block.numbers


def gathered(blocks, part="rows"):
    """`part` of the blocks by row number, once it is checked that each number comes exactly once."""
    for block in blocks:
        assert block.rows.flags.c_contiguous and block.rows.dtype in (np.float32, np.float64)
    numbers = np.concatenate([numbers_of(block) for block in blocks])
    order = np.argsort(numbers)
    np.testing.assert_array_equal(numbers[order], np.arange(len(numbers)))
    return np.concatenate([getattr(block, part) for block in blocks])[order]


def rows_of(data, expected=None, **options):
    return gathered(read(data, expected, **options)[1])


def weights_of(data, **options):
    return gathered(read(data, **options)[1], "weights")


def as_rows(cube, axis=0):
    return np.moveaxis(np.asarray(cube), axis, -1).reshape(-1, cube.shape[axis])


def nearest(rows, centers):
    """Brute force in float64: labels and distances, with -1 and NaN for invalid rows."""
    squares = ((np.asarray(rows, float)[:, None] - centers) ** 2).sum(axis=2)
    valid = np.isfinite(rows).all(axis=1)
    return np.where(valid, squares.argmin(axis=1), -1), np.where(valid, np.sqrt(squares.min(axis=1)), np.nan)

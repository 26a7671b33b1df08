"""Compiled loops: arrays in, arrays out. Nothing else imports numba."""

from dkselect.kernels.codebook import Codebook
from dkselect.kernels.local import Points, Solution
from dkselect.kernels.scan import moments, uniforms

__all__ = ["Codebook", "Points", "Solution", "moments", "uniforms"]

"""Compiled loops: arrays in, arrays out. Nothing else imports numba."""

from dkselect.kernels.codebook import Codebook
from dkselect.kernels.local import Points, Solution
from dkselect.kernels.regroup import regroup
from dkselect.kernels.scan import moments, uniforms

__all__ = ["Codebook", "Points", "Solution", "moments", "regroup", "uniforms"]

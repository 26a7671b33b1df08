"""The kinds of array that kernels take and give. Importing them does not import numba."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int32]

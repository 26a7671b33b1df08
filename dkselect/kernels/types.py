"""What kernels take and give. Importing this does not import numba."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int32]
Each = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]
"""Like `map`, and perhaps on several threads."""

# What programs write for "no value" without declaring it, by size: netCDF's default, Surfer's, and the ends
# of float32 and float64. Each is a range, since they are often rounded to a few digits on the way.
FILLS = ((9.969e36, 9.970e36), (1.7014e38, 1.7015e38), (3.3999e38, 3.4029e38), (1.79e308, math.inf))

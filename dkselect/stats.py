"""Small frozen records: the space distances are measured in, and statistics that merge."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Space:
    """Where distances are measured: each feature times its `factor`, then at unit length if `spherical`.

    Standard and min-max scaling also shift the features, but no shift changes a distance.
    """

    factor: Floats
    spherical: bool = False

    def project(self, rows: NDArray[Any]) -> Floats:
        scaled = rows * self.factor
        return scaled / np.linalg.norm(scaled, axis=-1, keepdims=True) if self.spherical else scaled

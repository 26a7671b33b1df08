"""The result of a sweep over K."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dkselect.criteria.evidence import Verdict
from dkselect.model import Model
from dkselect.report import Portrait


@dataclass(frozen=True, eq=False)
class Selection:
    """Every K's model, the curves, and the K chosen.

    ks: the K asked for, less any beyond the number of distinct rows.
    models: one for each of `ks`, and for K = 1 if that is the answer.
    """

    ks: NDArray[np.int64]
    models: dict[int, Model]
    verdict: Verdict
    portrait: Portrait

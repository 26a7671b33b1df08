"""How well two labellings of the same rows agree."""

import numpy as np
from numpy.typing import NDArray

from dkselect.kernels.jit import kernel
from dkselect.kernels.types import Floats, Ints


def adjusted_rand(labels: Ints, others: Ints) -> Floats:
    """The adjusted Rand index (Hubert and Arabie, 1985) of (n,) `labels` with each of the (m, n) `others`."""
    pairs, counts = np.zeros((len(others), 2)), np.zeros(int(others.max()) + 1, np.int64)
    order = np.argsort(labels.astype(np.uint16), kind="stable")
    ends = np.cumsum(sizes := np.bincount(labels))
    _count_pairs(order, ends, np.ascontiguousarray(others), counts, pairs)
    both, theirs, ours = *pairs.T, sizes @ (sizes - 1) / 2
    expected = ours * theirs / max(1, len(labels) * (len(labels) - 1) / 2)
    most = (ours + theirs) / 2 - expected
    return np.divide(both - expected, most, out=np.ones(len(others)), where=most > 0)


@kernel
def _count_pairs(
    order: NDArray[np.int64], ends: NDArray[np.int64], others: Ints, counts: NDArray[np.int64], pairs: Floats
) -> None:
    """The pairs of rows that each of `others` puts together: within our clusters, and in all."""
    for other in range(len(others)):
        for column in range(2):
            start = total = 0
            for end in ends[-column:]:
                for i in range(start, end):
                    label = np.uint32(others[other, np.uint64(order[i])])
                    total += counts[label]
                    counts[label] += 1
                for i in range(start, end):
                    counts[np.uint32(others[other, np.uint64(order[i])])] = 0
                start = end
            pairs[other, column] = total

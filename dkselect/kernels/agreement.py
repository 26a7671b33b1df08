"""How well two labellings of the same rows agree."""

import numpy as np
from numpy.typing import NDArray

from dkselect.kernels.jit import kernel
from dkselect.kernels.types import Floats, Ints


def adjusted_rand(some: Ints, others: Ints) -> Floats:
    """(a, b) the adjusted Rand index (Hubert and Arabie, 1985) of (a, n) labellings with (b, n) others."""
    others, n_rows = np.ascontiguousarray(others), others.shape[1]
    both, counts = np.zeros((len(some), len(others))), np.zeros(int(others.max()) + 1, np.int64)
    for labels, pairs in zip(some, both, strict=True):
        order = np.argsort(labels.astype(np.uint16), kind="stable")
        _count_pairs(order, np.cumsum(np.bincount(labels)), others, counts, pairs)
    ours, theirs = (
        np.array([sizes @ (sizes - 1) / 2 for sizes in map(np.bincount, side)]) for side in (some, others)
    )
    expected = np.outer(ours, theirs) / max(1, n_rows * (n_rows - 1) / 2)
    most = (ours[:, None] + theirs) / 2 - expected
    return np.divide(both - expected, most, out=np.ones_like(both), where=most > 0)


@kernel
def _count_pairs(
    order: NDArray[np.int64], ends: NDArray[np.int64], others: Ints, counts: NDArray[np.int64], pairs: Floats
) -> None:
    """The pairs of rows that each of `others` puts together within our clusters."""
    for other in range(len(others)):
        start = total = 0
        for end in ends:
            for i in range(start, end):
                label = np.uint32(others[other, np.uint64(order[i])])
                total += counts[label]
                counts[label] += 1
            for i in range(start, end if end - start < len(counts) else start):
                counts[np.uint32(others[other, np.uint64(order[i])])] = 0
            for place in range(len(counts) if end - start >= len(counts) else 0):
                counts[place] = 0
            start = end
        pairs[other] = total

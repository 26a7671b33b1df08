"""Splitting every cluster in two, by 2-means."""

from typing import Any

import numpy as np

from dkselect.kernels.jit import kernel
from dkselect.kernels.scan import uniform
from dkselect.kernels.types import Floats, Ints
from dkselect.kernels.vectors import SPAN, load, splat, store, total

_ROUNDS = 3


@kernel
def bisect_clusters(
    rows: Floats,
    weights: Floats,
    labels: Ints,
    distances: Floats,
    centers: Floats,
    sizes: Floats,
    key: np.uint64,
    work: Floats,
    gains: Floats,
) -> None:
    """As `Points.bisect`. `work` is zero, and has five times K rows, each a vector longer than a centre.

    They hold the cuts, each a normal and a threshold; the offsets and weight beyond the cut, and beyond the
    one that peels; and in the end the two halves. The near half is what the far half leaves of the cluster.
    """
    k, width = centers.shape
    c: Any
    # Each cluster's row is the one at which its running cost passes a random share of the whole.
    for i in range(len(rows)):
        gains[np.uint32(labels[i])] += weights[i] * distances[i]
    for c in range(k):
        gains[c] *= uniform(key, np.uint64(c))
    for i in range(len(rows)):
        c = np.uint32(labels[i])
        left = gains[c]
        gains[c] = left - weights[i] * distances[i]
        if gains[c] <= 0 < left:
            work[c, width + 1] = distances[i] / 2
            for j in range(0, width, SPAN):
                store(work, c, j, load(rows, i, j) - load(centers, c, j))

    for turn in range(_ROUNDS):
        for i in range(len(rows)):
            c = np.uint32(labels[i])
            products = splat(0.0)
            for j in range(0, width, SPAN):
                products = products + (load(rows, i, j) - load(centers, c, j)) * load(work, c, j)
            along = total(products)
            for cut in range(2 if turn == 0 and along > work[c, width + 1] else 1):
                far, weight = (1 + cut) * k + c, weights[i] * (along > work[c, width])
                for j in range(0, width, SPAN):
                    store(
                        work, far, j, load(work, far, j) + (load(rows, i, j) - load(centers, c, j)) * weight
                    )
                work[np.uint64(far), np.uint64(width)] += weight
        for c in range(k):
            gains[c] = -1.0
            for far in range(k + c, (3 if turn == _ROUNDS - 1 else 2) * k, k):
                beyond, before = work[far, width], sizes[c] - work[far, width]
                split = beyond > 0 and before > sizes[c] * 1e-12
                to_far, to_near = (1 / beyond, -1 / before) if split else (0.0, 0.0)
                squares = splat(0.0)
                for j in range(0, width, SPAN):
                    squares = squares + load(work, far, j) * load(work, far, j)
                gain = total(squares) * (to_far - to_near)
                if gain > gains[c]:
                    gains[c], work[c, width] = gain, gain * (to_far + to_near) / 2
                    for j in range(0, width, SPAN):
                        offsets = load(work, far, j)
                        store(work, c, j, offsets * (to_far - to_near))
                        store(work, 3 * k + c, j, load(centers, c, j) + offsets * to_far)
                        store(work, 4 * k + c, j, load(centers, c, j) + offsets * to_near)
            for j in range(0, width + SPAN, SPAN):
                store(work, k + c, j, splat(0.0))

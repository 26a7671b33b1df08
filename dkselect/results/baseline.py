"""What a cluster is compared with, to say what sets it apart."""

from typing import TYPE_CHECKING

import numpy as np

from dkselect.kernels.types import Floats
from dkselect.report.view import Baseline

if TYPE_CHECKING:
    from dkselect.results.model import Model


def baseline(model: "Model", shares: Floats) -> Baseline:
    """The mean and deviation of all rows, unless 1% of the rows hold 90% of the variance.

    Beside those rows, all other clusters would look alike.
    """
    space, centers, std = model.space, model.space.prepare(model.centers), model.training.std
    # Unit centres lie outside the rows' means, so they are compared with their own average.
    mean = shares @ centers if space.spherical else model.training.mean
    distances = (space.scale(centers - mean) ** 2).sum(axis=1)
    farthest = np.argsort(-distances)
    strays = farthest[np.cumsum(shares[farthest]) <= 0.01]
    strays = strays[distances[strays] > 25 * distances[farthest[len(strays)]]]
    if not len(strays) or not model.n_rows:
        return Baseline(mean, std, 0)

    rest = np.delete(np.arange(model.k), strays)
    weights = shares[rest] / shares[rest].sum()
    rest_mean = weights @ centers[rest]
    within = model.cluster_sse[rest].sum() / model.sizes[rest].sum() / len(mean)
    variance = weights @ space.scale(centers[rest] - rest_mean) ** 2 + within
    if variance.sum() < 0.1 * (space.scale(std) ** 2).sum():
        return Baseline(rest_mean, np.minimum(space.restore(np.sqrt(variance)), std), len(strays))
    return Baseline(mean, std, 0)

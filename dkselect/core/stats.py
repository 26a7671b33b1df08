"""Statistics that merge, and the little arithmetic that layers share."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkselect.kernels.types import Floats


@dataclass(frozen=True)
class Moments:
    """Weighted statistics of some rows (as unit vectors, under cosine). `+` merges two.

    n_valid, n_weighted: rows that are valid, and those of them with a weight above zero.
    mean, scatter, low, high: (n_features,); `scatter` sums squared deviations from the mean.
    missing: (n_features,) how many rows lack each feature.
    """

    n_valid: int
    n_weighted: int
    weight: float
    mean: Floats
    scatter: Floats
    low: Floats
    high: Floats
    missing: Floats

    @np.errstate(over="ignore", invalid="ignore")
    def __add__(self, other: "Moments") -> "Moments":
        weight = self.weight + other.weight
        share, step = other.weight / (weight or 1), other.mean - self.mean
        return Moments(
            self.n_valid + other.n_valid,
            self.n_weighted + other.n_weighted,
            weight,
            self.mean + step * share,
            self.scatter + other.scatter + (step * self.weight) * (step * share),
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.missing + other.missing,
        )

    @property
    def std(self) -> Floats:
        return np.sqrt(self.scatter / self.weight)


@dataclass(frozen=True)
class Sample:
    """The rows whose random keys are lowest: at most `most`, all with keys under `threshold`. `+` merges two.

    A row's key is a uniform draw divided by its score, so its chance of being here is
    min(1, threshold * score), whatever blocks the rows came in.
    rows: (m, n_features) as they were read. keys, scores, weights: (m,).
    """

    rows: NDArray[Any]
    keys: Floats
    scores: Floats
    weights: Floats
    threshold: float
    most: int

    def __add__(self, other: "Sample") -> "Sample":
        pairs = zip(self._columns, other._columns, strict=True)
        rows, keys, scores, weights = (np.concatenate(pair) for pair in pairs)
        return Sample(rows, keys, scores, weights, min(self.threshold, other.threshold), self.most).cut()

    def cut(self) -> "Sample":
        """Without the rows that `threshold` or `most` rule out."""
        threshold = self.threshold
        if len(self.keys) > self.most:
            threshold = min(threshold, float(np.partition(self.keys, self.most)[self.most]))
        inside = self.keys < threshold
        return self if inside.all() and threshold == self.threshold else self._take(inside, threshold)

    def shuffled(self) -> "Sample":
        """In the order of their keys, which no longer depends on the blocks."""
        return self._take(np.argsort(self.keys), self.threshold)

    @property
    def represented(self) -> Floats:
        """(m,) the weight of the data that each row stands for."""
        return self.weights / np.minimum(1, self.threshold * self.scores)

    @property
    def _columns(self) -> tuple[NDArray[Any], ...]:
        return self.rows, self.keys, self.scores, self.weights

    def _take(self, which: NDArray[Any], threshold: float) -> "Sample":
        rows, keys, scores, weights = (column[which] for column in self._columns)
        return Sample(rows, keys, scores, weights, threshold, self.most)


def rounded(values: Any, bits: int) -> Any:
    """To so many significant bits. That hides the last digits of a sum, which vary with the chunking."""
    fraction, exponent = np.frexp(values)
    return np.ldexp(np.rint(np.ldexp(fraction, bits)), exponent - bits)


def leading_subspace(points: Floats, n_axes: int, rng: np.random.Generator) -> Floats:
    """(n_features, n_axes) an orthonormal basis of about the directions in which `points` reach farthest.

    Subspace iteration costs rows x features, where a covariance matrix would cost features squared.
    """
    basis = rng.standard_normal((points.shape[1], n_axes))
    for _ in range(2):
        basis = np.linalg.qr(points.T @ (points @ basis)).Q
    return basis


def freeze(*values: object) -> None:
    """Make the arrays among `values` read-only."""
    for value in values:
        if isinstance(value, np.ndarray):
            value.flags.writeable = False

"""What the uniform sample says about any set of centres."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np

from dkselect.criteria import curve, references, sampled
from dkselect.criteria.references import QuickFits, grown, wider
from dkselect.criteria.split import prepare
from dkselect.criteria.valleys import LEAST_ROWS, ValleyTest, valley_test
from dkselect.features.space import Space
from dkselect.kernels.agreement import adjusted_rand
from dkselect.kernels.local import Points, Solution
from dkselect.kernels.types import Each, Floats, Ints

# One refit's agreement varies by about a tenth, so three tell a firm answer from a loose one.
_REFITS = 3
# The K at which the data's silhouette is held against a single blob's. Groups of any number show in these.
_COARSE = range(2, 9)
_WORTH_THREADS = 100_000
# Random streams.
_ORDER, _PROBES, _AXES, _REFERENCE, _REFIT, _BLOB = range(6)


@dataclass(frozen=True, eq=False)
class Look:
    """One model, seen on the sample.

    labels: of the rows that refits use.
    silhouette: the simplified one. held_out: the same, as if each row had not drawn its own centre nearer.
    """

    centers: Floats
    valleys: ValleyTest
    labels: Ints
    silhouette: float
    held_out: float
    sse: float

    @property
    def k(self) -> int:
        return len(self.centers)


class Study:
    """(m, n_features) `rows` of `space`, drawn from `n_rows`; and their weights, or None. `each` shares out
    the work.
    """

    def __init__(
        self, rows: Floats, weights: Floats | None, n_rows: int, space: Space, seed: int, each: Each = map
    ) -> None:
        if weights is not None:
            rows, weights = (rows[weights > 0], weights[weights > 0]) if weights.any() else (rows, None)
        # An order and draws of its own, so that the seed reaches the choice of K only through the fits.
        rng = self._rng(_ORDER)
        keys = np.einsum("ij,j->i", rows, rng.random(rows.shape[1]))
        order = rng.permutation(np.argsort(keys, kind="stable"))
        rows, weights = rows.take(order, axis=0), None if weights is None else weights[order]
        self.rows, self.weights, self.space, self.seed, self._n_rows = rows, weights, space, seed, n_rows
        self._split, self._unrounded, self._originals = prepare(rows, weights, rng)
        self.n_independent = float(self._split.weights.sum())
        # Refits know no weights, so their rows are drawn by weight.
        self._drawn = (
            np.arange(len(rows))
            if weights is None
            else rng.choice(len(rows), len(rows), p=weights / weights.sum())
        )
        self.mean = space.centers_of(np.average(rows, axis=0, weights=weights)[None], rows[:1])
        self._looks: dict[bytes, Look] = {}
        self._stabilities: dict[Look, float] = {}
        self._gaps: dict[Look, float] = {}
        self._excesses: dict[int, float] = {}
        # The rows as the valley test counts them, and as they are.
        smooth = Points(self._split.rows, self._split.weights, n_features=rows.shape[1])
        self._points = smooth, Points(rows, weights) if self._unrounded else smooth
        # Much of this work is Python's, so threads pay only on more rows than in the search.
        self._each = each if rows.size + 16 * len(rows) >= _WORTH_THREADS else map

    def looks(self, models: Sequence[Floats], *, refit: bool = False) -> list[Look]:
        """Side by side. With `refit`, one thread first does the refits that `stability` will need."""
        ks = [len(centers) for centers in models if refit and 1 < len(centers) < len(self.rows)]
        # The largest go first, so that the threads end together.
        jobs = [
            lambda: [fits[k] for k in ks for fits in self._refits],
            *(partial(self.look, centers) for centers in models[::-1]),
        ]
        return list(self._each(operator.call, jobs))[:0:-1]

    def refit(self, looks: Sequence[Look]) -> None:
        """Do side by side the fits that `silhouette_gap` and `stability` would do one at a time."""
        if ks := [look.k for look in looks if 1 < look.k < len(self.rows) and look not in self._gaps]:
            refits = self._refits
            list(self._each(lambda fits: [(fits or self._reference)[k] for k in ks], [None, *refits]))

    def look(self, centers: Floats) -> Look:
        if (key := centers.tobytes()) not in self._looks:
            smooth, given = self._points
            fit = smooth.lloyd(centers, tol=0.0, max_steps=0)
            plain = given.lloyd(centers, tol=0.0, max_steps=0) if self._unrounded else fit
            silhouette = sampled.silhouette(plain.distances, self.weights) if len(centers) > 1 else np.nan
            held_out = _held_out(plain, 0.0, self._n_rows, self.weights)
            labels = plain.labels[self._drawn]
            self._looks[key] = Look(
                centers, valley_test(self._split, fit), labels, silhouette, held_out, plain.sse
            )
        return self._looks[key]

    def probes(self, top: Floats, most: int) -> Callable[[int], Look | None]:
        """Quick fits so many steps past the centres `top`; None beyond `most` centres, or too few rows."""

        @cache
        def probe(steps: int) -> Look | None:
            if (k := max(wider(len(top), steps), len(top) + steps)) > min(
                most, self.n_independent / LEAST_ROWS
            ):
                return None
            points, start = self._points[0], probe(steps - 2) if steps > 2 else None
            # Splitting takes each centre for the mean of its rows, so the centres first settle on the sample.
            settled = points.lloyd(top if start is None else start.centers, 1e-2, 1 if start else 5)
            return self.look(grown(points, settled, k, self._rng(_PROBES, k), 1e-2).centers)

        def in_pairs(steps: int) -> Look | None:
            """Odd and even steps are two chains, which go on side by side."""
            odd = steps - 1 + steps % 2
            return list(self._each(probe, [odd + 1, odd]))[steps % 2]

        return in_pairs

    def sharpness(self, ks: Sequence[int], sse: Sequence[float], last: Floats) -> dict[int, float]:
        """`curve.sharpness` by K. The best split of the `last` model carries the curve one step further."""
        points = self._points[0]
        fit = points.lloyd(last, 1e-2, 5)
        saving = points.bisect(fit, key=0)[1].max() / (fit.sse or 1)
        onward = curve.sharpness([*ks, ks[-1] + 1], [*sse, sse[-1] * (1 - saving)])[-2]
        return dict(zip(ks, [*curve.sharpness(ks, sse)[:-1], onward], strict=True))

    def stability(self, look: Look) -> float:
        """How well the labels agree with those of refits to resampled rows, from 0 to 1."""
        if look not in self._stabilities and 1 < look.k < len(self.rows):
            labels = np.array([refit[look.k].labels for refit in self._refits])
            self._stabilities[look] = float(
                adjusted_rand(look.labels[None, : labels.shape[1]], labels).mean().clip(0, 1)
            )
        return self._stabilities.get(look, float(look.k == 1))

    def silhouette_gap(self, look: Look) -> float:
        """By how much the silhouette beats that of a Gaussian with the data's covariance, at the same K."""
        if look not in self._gaps and look.k < len(self.rows):
            fit = self._reference[look.k]
            self._gaps[look] = look.held_out - _held_out(fit, self._axes[1], len(fit.labels), None)
        return self._gaps.get(look, 0.0)

    def excess_over_one_blob(self, trial: int) -> float:
        """By how many standard errors of a share the silhouette of a few clusters beats a like blob's."""
        # A copula costs features squared a row.
        most = 2048 if self.rows.shape[1] <= 128 else 1024
        chosen = np.roll(self._drawn if self._originals is None else self._originals, -trial * most)[:most]
        if len(chosen) < 2 * _COARSE[-1]:
            return 0.0
        if trial not in self._excesses:
            # On a bare grid, the silhouette depends on which of many equal cuts k-means happens to make.
            rows, rng = self._split.rows[chosen, : self.rows.shape[1]], self._rng(_BLOB, trial)
            means = []
            for drawn in rows, self.space.centers_of(references.one_blob_like(rows, rng), rows):
                shadows, rest = references.main_axes(drawn, rng)
                fits = QuickFits(shadows, None, [_BLOB, trial, 1])
                means.append(np.mean([sampled.silhouette(fits[k].distances + rest, None) for k in _COARSE]))
            error = np.sqrt(means[1] * (1 - means[1]) / len(rows))
            self._excesses[trial] = float((means[0] - means[1]) / error) if error else 0.0
        return self._excesses[trial]

    @cached_property
    def _axes(self) -> tuple[Floats, float]:
        return references.main_axes(
            self.rows if self.weights is None else self.rows[self._drawn], self._rng(_AXES)
        )

    @cached_property
    def _refits(self) -> list[QuickFits]:
        """Each row weighs as often as it would be drawn. One that would not be still gets a label."""
        rows = self._axes[0]
        return [
            QuickFits(rows, np.maximum(counts, 1e-9), [_REFIT, n, 1])
            for n, counts in enumerate(self._rng(_REFIT).poisson(1.0, (_REFITS, len(rows))))
        ]

    @cached_property
    def _reference(self) -> QuickFits:
        return QuickFits(
            references.gaussian_like(self._axes[0], self._rng(_REFERENCE)), None, [_REFERENCE, 1]
        )

    def _rng(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng(purpose)


def _held_out(fit: Solution, rest: float, n_rows: int, weights: Floats | None) -> float:
    """Without one of its n rows, a centre would lie n / (n - 1) times as far from that row."""
    sizes = np.maximum(fit.sizes * (n_rows / fit.sizes.sum()), 1.0001)
    distances = fit.distances + rest
    distances[0] = np.minimum(distances[0] * ((sizes / (sizes - 1)) ** 2)[fit.labels], distances[1])
    return sampled.silhouette(distances, weights)

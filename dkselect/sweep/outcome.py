"""From finished fits to what users hold."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dkselect import criteria, report
from dkselect.criteria.evidence import Evidence
from dkselect.lloyd import Fit
from dkselect.model import Model
from dkselect.options import Options
from dkselect.passes import Dataset
from dkselect.result import Training
from dkselect.seeding import Scan
from dkselect.selection import Selection
from dkselect.stats import Space, rounded
from dkselect.sweep.checks import causes


@dataclass(frozen=True)
class Outcome:
    """fits: one for each K, by rising K. keep_order: the user gave the centres, in that order."""

    data: Dataset
    scan: Scan
    space: Space
    fits: Sequence[Fit]
    options: Options
    resumed: bool
    keep_order: bool

    def model(self, k: int) -> Model:
        return self._models(k)[k]

    def selection(self, asked: Sequence[int]) -> Selection:
        models, space, sample = self._models(asked[-1]), self.space, self.scan.sample
        ks = [k for k in asked if k in models]
        weights = sample.weights if self._weighted else None
        evidence = Evidence(
            ks=np.array(ks),
            sse=np.array([models[k].sse for k in ks]),
            previous_sse=np.array([models[k - 1].sse if k - 1 in models else np.nan for k in ks]),
            centers=tuple(models[k].centers * space.factor for k in ks),
            sizes=tuple(models[k].sizes.astype(np.float64) for k in ks),
            cluster_sse=tuple(models[k].cluster_sse for k in ks),
            total_sse=models[1].sse,
            n_rows=self.scan.moments.n_weighted,
            sample=space.project(sample.rows),
            sample_weights=weights,
            spherical=space.spherical,
            seed=self.options.seed,
        )
        verdict = criteria.judge(evidence, self.options.criterion)
        portrait = report.portray(space.as_centers(sample.rows), weights, models[verdict.k].centers, space)
        return Selection(evidence.ks, {k: models[k] for k in sorted({*ks, verdict.k})}, verdict, portrait)

    @property
    def _weighted(self) -> bool:
        moments = self.scan.moments
        return self.options.weights is not None or moments.weight != moments.n_valid

    def _models(self, most: int) -> dict[int, Model]:
        source, moments = self.data.source, self.scan.moments
        n_skipped, notes = source.n_rows - moments.n_valid, list(source.notes)
        if n_skipped:
            notes.append(f"Skipped {n_skipped:,} of {source.n_rows:,} rows ({causes(source, moments)}).")
        last = self.fits[-1]
        n_filled = np.count_nonzero(last.sizes)
        if last.k < most:
            notes.append(
                f"The sweep stops at K = {last.k:,}, not {most:,}: there are too few distinct rows for more."
            )
        elif n_filled < last.k:
            cause = (
                f"there are only {n_filled:,} distinct rows" if last.sse == 0 else "max_iter ended the run"
            )
            notes.append(f"{last.k - n_filled:,} of the {last.k:,} clusters are empty: {cause}.")
        if last.k < most or n_filled < last.k:
            warnings.warn(notes[-1], stacklevel=2)
        training = Training(
            moments.n_valid,
            n_skipped,
            self.data.passes,
            moments.mean,
            moments.std,
            self.resumed,
            tuple(notes),
        )
        return {fit.k: self._model(fit, training) for fit in self.fits}

    def _model(self, fit: Fit, training: Training) -> Model:
        ids = np.arange(fit.k, dtype=np.int32)
        order = ids if self.keep_order else self._canonical_order(fit)
        sizes = fit.sizes[order] if self._weighted else fit.sizes[order].astype(np.int64)
        facts = fit.n_iter, fit.converged, self.space, self.data.source.schema, training
        return Model(fit.centers[order], sizes, fit.cluster_sse[order], ids, *facts)

    def _canonical_order(self, fit: Fit) -> np.ndarray:
        """Largest first, and equal sizes by their centres' first coordinates."""
        leading = rounded(fit.centers[:, :4], 30)
        return np.lexsort([*leading.T[::-1], -rounded(fit.sizes, 40)])

"""From finished fits to what users hold."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dkselect.core.stats import rounded
from dkselect.core.training import Training
from dkselect.criteria.evidence import Evidence
from dkselect.criteria.study import Study
from dkselect.criteria.verdict import judge
from dkselect.features.space import Space
from dkselect.kernels.types import Floats
from dkselect.kmeans.lloyd import Fit
from dkselect.kmeans.summary import Scan
from dkselect.passes.inputs import Input
from dkselect.results import lineage
from dkselect.results.model import Model
from dkselect.results.projection import project
from dkselect.results.selection import Selection
from dkselect.sweep.checks import causes
from dkselect.sweep.request import Request
from dkselect.sweep.starts import is_weighted


@dataclass(frozen=True)
class Fitted:
    """fits: one for each K, by rising K."""

    request: Request
    found: Input
    scan: Scan
    space: Space
    notes: Sequence[str]
    fits: Sequence[Fit]
    passes: int
    resumed: bool

    def model(self, k: int) -> Model:
        fit, ids, mapping = self._ordered[k], np.arange(k, dtype=np.int32), None
        if self.request.earlier is not None:
            fit, ids, mapping = lineage.inherit(fit, self.space, self.request.earlier)
        sizes = fit.sizes if self._weighted else fit.sizes.astype(np.int64)
        facts = fit.n_iter, fit.converged, self.space, self.found.source.schema, self._training
        return Model(fit.centers, sizes, fit.cluster_sse, ids, *facts, mapping)

    def selection(self, study: Study, probes: list[Floats] | None, most: int) -> Selection:
        # In the search's own order, so that the study knows the centres that it has seen already.
        fits, space, sample = {fit.k: fit for fit in self.fits}, self.space, self.scan.sample
        ks = list(fits) if self.request.open else [k for k in self.request.ks if k in fits]
        weights = sample.weights if self._weighted else None
        evidence = Evidence(
            ks=np.array(ks),
            sse=np.array([fits[k].sse for k in ks]),
            previous_sse=np.array([fits[k - 1].sse if k - 1 in fits else np.nan for k in ks]),
            centers=tuple(space.scale(fits[k].centers) for k in ks),
            sizes=tuple(fits[k].sizes for k in ks),
            cluster_sse=tuple(fits[k].cluster_sse for k in ks),
            total_sse=fits[1].sse,
            n_rows=self.scan.moments.n_weighted,
            probes=probes,
            most=most,
        )
        verdict = judge(study, evidence, self.request.options.criterion)
        models = {k: self.model(k) for k in sorted({*ks, verdict.k})}
        projection = project(space.as_centers(sample.rows), weights, models[verdict.k].centers, space)
        return Selection(evidence.ks, models, verdict, projection)

    @property
    def _weighted(self) -> bool:
        return is_weighted(self.scan.moments, self.request.options)

    @cached_property
    def _ordered(self) -> dict[int, Fit]:
        """Centres that the user gave keep their order."""
        given = self.request.only_start is not None
        return {fit.k: fit if given else _largest_first(fit) for fit in self.fits}

    @cached_property
    def _training(self) -> Training:
        source, moments, most = self.found.source, self.scan.moments, self.request.ks[-1]
        n_skipped, notes = source.n_rows - moments.n_valid, [*source.notes, *self.notes]
        if n_skipped:
            notes.append(f"Skipped {n_skipped:,} of {source.n_rows:,} rows ({causes(source, moments)}).")
        last = self.fits[-1]
        n_filled = np.count_nonzero(last.sizes)
        # An open range owes no K.
        most = 0 if self.request.open else most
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
        return Training(
            n_rows=moments.n_valid,
            n_skipped=n_skipped,
            passes=self.passes,
            mean=moments.mean,
            std=moments.std,
            resumed=self.resumed,
            notes=tuple(notes),
            settings=self.request.settings,
            identity=self.found.identity,
            input=self.found.path,
            stores=self.found.stores,
        )


def _largest_first(fit: Fit) -> Fit:
    """Equal sizes go by their centres' first coordinates."""
    leading = rounded(fit.centers[:, :4], 30)
    return fit.reordered(np.lexsort([*leading.T[::-1], -rounded(fit.sizes, 40)]))

"""From finished fits to what users hold."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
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
from dkselect.kmeans.scan import Scan
from dkselect.passes.inputs import Input
from dkselect.report.view import Portrait
from dkselect.results import lineage
from dkselect.results.model import Model, descriptions
from dkselect.results.projection import project
from dkselect.results.selection import Selection
from dkselect.sweep.checks import causes
from dkselect.sweep.request import Request
from dkselect.sweep.starts import is_weighted

# The report can switch between so many candidates, and shows how clusters split up to this K, on so many
# rows.
_MOST_PORTRAITS, _MOST_SPLIT, _SPLIT_ROWS = 4, 32, 2048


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
        return self._portrayed([self._model(k)])[k] if self.request.projects else self._model(k)

    def _model(self, k: int) -> Model:
        fit, ids, mapping = self._ordered[k], np.arange(k, dtype=np.int32), None
        if self.request.earlier is not None:
            fit, ids, mapping = lineage.inherit(fit, self.space, self.request.earlier)
        sizes = fit.sizes if self._weighted else fit.sizes.astype(np.int64)
        facts = fit.n_iter, fit.converged, self.space, self.found.source.schema, self._training
        return Model(self.space.unprepare(fit.centers), sizes, fit.cluster_sse, ids, *facts, mapping)

    def selection(self, study: Study, probes: list[Floats] | None, most: int) -> Selection:
        # In the search's own order, so that the study knows the centres that it has seen already.
        fits, space, sample = {fit.k: fit for fit in self.fits}, self.space, self.scan.sample
        ks = list(fits) if self.request.open else [k for k in self.request.ks if k in fits]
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
        models = {k: self._model(k) for k in sorted({*ks, verdict.k})}
        models |= self._portrayed([models[k] for k in verdict.candidates[:_MOST_PORTRAITS] if k in models])
        shown = {
            *[k for k in ks if k <= _MOST_SPLIT][:8],
            *(k for k in verdict.candidates if k <= _MOST_SPLIT),
        }
        rows = sample.rows[:_SPLIT_ROWS]
        labels = [
            np.append(k, space.codebook(space.prepare(models[k].centers)).label(rows))
            for k in sorted(shown & set(models))
        ]
        splits = np.array(labels, np.int32).reshape(-1, 1 + len(rows))
        return Selection(evidence.ks, models, verdict, splits)

    def _portrayed(self, models: Sequence[Model]) -> dict[int, Model]:
        space, sample, raster = self.space, self.scan.sample, self.scan.pixels and self.found.source.raster()
        rows, weights = sample.rows, sample.weights if self._weighted else None
        described = descriptions(models, self.found) if self.found.options.describes else [None] * len(models)
        if raster:
            pixels, cells = self.scan.pixels[0]
            cells = space.prepare(cells)
        portrayed = {}
        for model, description in zip(models, described, strict=True):
            centers = space.prepare(model.centers)
            image = raster.image(pixels, space.codebook(centers).label(cells)) if raster else None
            projection = project(rows, weights, centers, space) if len(rows) else None
            portrayed[model.k] = replace(model, portrait=Portrait(projection, image, description))
        return portrayed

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
            passes=self.passes + self.found.options.describes,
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

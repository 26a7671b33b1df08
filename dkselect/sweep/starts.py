"""The models that are to meet all the rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from dkselect.core.options import Options
from dkselect.core.stats import Moments
from dkselect.criteria.study import Study
from dkselect.criteria.widening import widen
from dkselect.features.space import Space
from dkselect.kernels.types import Floats
from dkselect.kmeans.lloyd import Fit
from dkselect.kmeans.summary import Scan


@dataclass(frozen=True)
class Starts:
    """probes: if the range is open, the centres of the quick fits that decided how far it goes."""

    fits: list[Fit]
    probes: list[Floats] | None = None

    @classmethod
    def of(cls, centers: Iterable[Floats], probes: list[Floats] | None = None) -> Self:
        return cls(list(map(Fit.start, centers)), probes)


def study_of(scan: Scan, space: Space, options: Options) -> Study:
    sample, moments = scan.sample, scan.moments
    weights = sample.weights if is_weighted(moments, options) else None
    return Study(space.project(sample.rows), weights, moments.n_weighted, space, options.seed)


def is_weighted(moments: Moments, options: Options) -> bool:
    """A converted store may bring weights of its own."""
    return options.weights is not None or moments.weight != moments.n_valid


def widened(
    first: list[Floats], search: Callable[[list[int]], list[Floats]], study: Study, most: int
) -> Starts:
    """`first`, and the starts that `search` finds for whichever further K the sample calls for."""
    found = list(first)

    def one_for_each(ks: Sequence[int]) -> list[Floats]:
        """In the scaled space. Of several starts, the first stands for all."""
        found.extend(search([k for k in ks if k not in map(len, found)]))
        by_k = {len(centers): centers for centers in reversed(found)}
        return [study.space.scale(by_k[k]) for k in ks if k in by_k]

    further, probes = widen(study, one_for_each(sorted(set(map(len, first)))), most, one_for_each)
    wanted = set(map(len, further))
    return Starts.of(
        [*first, *(centers for centers in found[len(first) :] if len(centers) in wanted)], probes
    )

"""Lloyd's algorithm on all the rows, for any number of models at once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkselect.core.blocks import Block
from dkselect.features.space import Space
from dkselect.kernels.codebook import Codebook
from dkselect.kernels.types import Floats
from dkselect.kmeans.summary import farthest
from dkselect.passes.dataset import Dataset
from dkselect.passes.held import Held

# Above this many centres a tile's scores leave the cache, so a block meets the models in batches.
_BATCH = 1024
# Any multiple of Lloyd's step below two still lowers the SSE.
_LONGEST_STRIDE = 1.9


class Pace(NamedTuple):
    """A fit stops when a step would gain less than `tol` of its SSE, or `first_tol` before its first.

    hastened: a centre that keeps moving the same way takes longer steps. stage: what progress calls a step.
    """

    first_tol: float
    tol: float
    max_iter: int
    hastened: bool = False
    stage: str = "Lloyd step"


@dataclass(frozen=True)
class Fit:
    """One run of Lloyd's algorithm. Once `done`, the sizes and SSE are those of exactly these centres.

    Until then they are those of the centres before the last step.
    centers: (K, n_features) in the data's own units. sizes, cluster_sse: (K,).
    pull, stride: of a hastened run, the last step that Lloyd asked of each centre, and the multiple taken.
    """

    centers: Floats
    sizes: Floats
    cluster_sse: Floats
    n_iter: int = 0
    done: bool = False
    converged: bool = False
    pull: Floats | None = None
    stride: Floats | None = None

    @classmethod
    def start(cls, centers: Floats) -> "Fit":
        return cls(centers, np.zeros(len(centers)), np.zeros(len(centers)))

    def reordered(self, order: NDArray[Any]) -> "Fit":
        return replace(
            self, centers=self.centers[order], sizes=self.sizes[order], cluster_sse=self.cluster_sse[order]
        )

    @property
    def k(self) -> int:
        return len(self.centers)

    @property
    def sse(self) -> float:
        return float(self.cluster_sse.sum())


def advance(fits: Sequence[Fit], data: Dataset | Held, space: Space, pace: Pace) -> list[Fit]:
    """One pass: measure every unfinished fit, then finish it or move its centres."""
    live = [fit for fit in fits if not fit.done]
    ends = np.cumsum([fit.k for fit in live])
    batches: dict[int, list[Fit]] = {}
    for end, fit in zip(ends, live, strict=True):
        batches.setdefault(end // _BATCH, []).append(fit)
    codebooks = [
        space.codebook(np.concatenate([fit.centers for fit in batch]), [fit.k for fit in batch])
        for batch in batches.values()
    ]
    stage = f"{pace.stage} {max(fit.n_iter for fit in live) + 1}"
    totals = data.reduce(stage, partial(_totals, codebooks), sum(fit.centers.nbytes for fit in live))
    stepped = (
        _step(fit, totals[end - fit.k : end], data, space, pace) for end, fit in zip(ends, live, strict=True)
    )
    return [fit if fit.done else next(stepped) for fit in fits]


def finished(fits: Sequence[Fit]) -> bool:
    return all(fit.done for fit in fits)


def converge(fits: Sequence[Fit], data: Held, space: Space, pace: Pace) -> list[Fit]:
    while not finished(fits):
        fits = advance(fits, data, space, pace)
    return list(fits)


def choose(fits: Sequence[Fit], data: Dataset | Held, space: Space) -> list[Fit]:
    """Once all have finished, the best fit of each K, by rising K.

    One that is worse than the K before it starts again, from that one's centres and the farthest rows.
    """
    if not finished(fits):
        return list(fits)
    best = {fit.k: fit for fit in sorted(fits, key=lambda fit: fit.sse)[::-1]}
    chosen: list[Fit] = []
    leader = None
    for k, fit in sorted(best.items()):
        if leader is None or fit.sse <= leader.sse:
            leader = fit
            chosen.append(fit)
            continue
        far = farthest(data, space.codebook(leader.centers), k - leader.k)
        centers = np.concatenate([leader.centers, space.as_centers(far.rows)])
        if len(far.rows):
            chosen.append(Fit.start(centers[np.arange(k).clip(max=len(centers) - 1)]))
        else:
            # Every row lies on a centre already, so the further clusters stay empty.
            sizes, sse = (np.pad(values, (0, k - leader.k)) for values in (leader.sizes, leader.cluster_sse))
            chosen.append(
                replace(
                    leader, centers=np.resize(centers, (k, centers.shape[1])), sizes=sizes, cluster_sse=sse
                )
            )
    return chosen


def _totals(codebooks: Sequence[Codebook], block: Block) -> Floats:
    totals = [codebook.totals(block.rows, block.weights) for codebook in codebooks]
    return np.concatenate(totals) if len(totals) > 1 else totals[0]


def _step(fit: Fit, totals: Floats, data: Dataset | Held, space: Space, pace: Pace) -> Fit:
    offsets, cluster_sse, sizes = totals[:, :-2], totals[:, -2].copy(), totals[:, -1].copy()
    sse, may_move = cluster_sse.sum(), fit.n_iter < pace.max_iter
    empty = np.flatnonzero(sizes == 0) if sse > 0 else np.empty(0, int)
    if len(empty) and may_move:
        return Fit(
            _refill(fit.centers, offsets, sizes, empty, data, space), sizes, cluster_sse, fit.n_iter + 1
        )

    centers = means(fit.centers, offsets, sizes, space)
    steps = centers - fit.centers
    # At a fixed point, rounding still leaves steps of a few ulps.
    at_rest = all(
        (np.abs(step) <= 1e-15 * np.abs(center)).all() for step, center in zip(steps, centers, strict=True)
    )
    scaled = space.scale(steps)
    gain = 2 * np.einsum("ij,ij->", scaled, offsets) - sizes @ np.einsum("ij,ij->i", scaled, scaled)
    converged = not len(empty) and bool(
        at_rest or gain <= max(pace.tol if fit.n_iter else pace.first_tol, 1e-22) * sse
    )
    if converged or not may_move:
        return Fit(fit.centers, sizes, cluster_sse, fit.n_iter + may_move, True, converged)
    if not pace.hastened:
        return Fit(centers, sizes, cluster_sse, fit.n_iter + 1)
    stride = np.ones(fit.k) if fit.pull is None else _stride(scaled, fit.pull, fit.stride)
    steps *= stride[:, None]
    steps += fit.centers
    return Fit(
        space.centers_of(steps, centers), sizes, cluster_sse, fit.n_iter + 1, pull=scaled, stride=stride
    )


def _stride(pull: Floats, last_pull: Floats, last_stride: Floats | None) -> Floats:
    """The multiple of its last pull that would have left each centre at rest, by the secant rule."""
    along, length = (np.einsum("ij,ij->i", last_pull, other) for other in (pull, last_pull))
    remaining = np.divide(along, length, out=np.zeros(len(pull)), where=length > 0)
    return (last_stride / np.maximum(1 - remaining, 1e-3)).clip(1, _LONGEST_STRIDE)


def means(centers: Floats, offsets: Floats, sizes: Floats, space: Space) -> Floats:
    """A centre with no rows, or under cosine with rows that cancel out, stays where it is."""
    moved = offsets / np.where(sizes > 0, sizes, np.inf)[:, None]
    moved /= space.factor
    moved += centers
    return space.centers_of(moved, centers)


def _refill(
    centers: Floats, offsets: Floats, sizes: Floats, empty: np.ndarray, data: Dataset | Held, space: Space
) -> Floats:
    """A step in which each empty cluster takes one of the farthest rows from the cluster that had it."""
    codebook = space.codebook(centers)
    far = farthest(data, codebook, len(empty))
    rows, donors = space.as_centers(far.rows), codebook.label(far.rows)
    offsets, left = offsets.copy(), sizes - np.bincount(donors, far.weights, len(sizes))
    np.subtract.at(offsets, donors, space.scale(rows - centers[donors]) * far.weights[:, None])
    moved = means(centers, offsets, np.where(left > 1e-9 * sizes, left, 0), space)
    moved[empty[: len(rows)]] = rows
    return moved

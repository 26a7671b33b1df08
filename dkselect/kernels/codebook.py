"""Centres made ready for the main kernel."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkselect.kernels.groups import Groups
from dkselect.kernels.nearest import Book, Scratch, new_scratch, visit
from dkselect.kernels.products import DEEPEST
from dkselect.kernels.screen import frame, new_panels, pack
from dkselect.kernels.sums import EXTRA, add_labelled, teams_of
from dkselect.kernels.tiles import EVERY_ROW, Rows, aligned, as_rows, new_stage, padded
from dkselect.kernels.types import Floats, Ints
from dkselect.kernels.vectors import PANEL, SPAN

# Groups may pay from so many centres on, for more than a few rows that would each take a microsecond.
_MANY_CENTERS, _FEW_ROWS, _MANY_PRODUCTS = 1024, 2048, 2**15 * max(2, DEEPEST)
# A row's bound for a group, and its visit to one, take as long as so many more centres would.
_BOUND_COST, _VISIT_COST = 8 * DEEPEST, 48 * DEEPEST
# The bounds that are held at a time.
_MOST_BOUNDS = 2**21


class Codebook:
    """The (K, n_features) centres of a model, in the data's own units. Picklable and thread-safe.

    Distances are squared, between rows multiplied by `factor` and, if `spherical`, brought to length 1.
    Rows are (n, n_features). One that is not finite, holds one of `FILLS`, or is zero under `spherical`, is
    invalid: its label is -1, its distance NaN, and it adds to no total.

    For `totals` alone, `centers` may hold several models one after another, with `ks` centres each.
    """

    def __init__(
        self,
        centers: Floats,
        factor: Floats | None = None,
        spherical: bool = False,
        ks: Sequence[int] | None = None,
    ) -> None:
        self._arguments = centers, factor, spherical, ks
        self._n_features, self._spherical, self._ks = centers.shape[1], spherical, ks or [len(centers)]
        self._factor = padded(np.ones((1, self._n_features)) if factor is None else factor[None])
        self._centers, self._teams = padded(centers), teams_of(self._ks)
        self._centers *= self._factor

    def __reduce__(self) -> tuple[Any, ...]:
        return Codebook, self._arguments

    def __len__(self) -> int:
        return len(self._centers)

    def label(self, rows: NDArray[Any]) -> Ints:
        """Each row's nearest centre."""
        return self.search(rows, labels=True)[0]

    def assign(self, rows: NDArray[Any]) -> tuple[Ints, Floats]:
        """Each row's nearest centre, and its distance."""
        return self.search(rows, labels=True, distances=True)[:2]

    def totals(self, rows: NDArray[Any], weights: Floats | None) -> Floats:
        """(n_centers, n_features + 2) weighted sums per cluster: scaled offsets, squared distance, 1."""
        return self.search(rows, weights, totals=True)[2]

    def search(
        self,
        rows: NDArray[Any],
        weights: Floats | None = None,
        *,
        labels: bool = False,
        distances: bool = False,
        totals: bool = False,
    ) -> tuple[Ints, Floats, Floats]:
        """Labels, distances and totals in one go. Those that are not asked for may be empty."""
        if self._groups_pay(rows):
            nearest, squares = self._by_groups(rows)
            sums = self.totals_by_label([(rows, weights, nearest)]) if totals else np.empty(0)
            return nearest, squares, sums
        sums, nearest, squares = self._visit(rows, int(labels), int(distances), weights, summed=totals)
        return nearest.ravel(), squares.ravel(), _compact(sums, self._n_features) if totals else sums

    def two_nearest(self, rows: NDArray[Any]) -> tuple[Ints, Floats, Ints, Floats]:
        """As `assign`, then the same for the next nearest centre (the only one again, if K is 1)."""
        _, labels, distances = self._visit(rows, 2, 2)
        return labels[0], distances[0], labels[1], distances[1]

    def sum_of_rows(self, totals: Floats) -> Floats:
        """(n_features,) of those that gave these `totals`, before scaling."""
        own = slice(self._n_features)
        scaled = np.einsum("i,ij->j", totals[:, -1], self._centers[:, own]) + totals[:, own].sum(axis=0)
        return scaled / self._factor[0, own]

    def totals_by_label(self, blocks: Iterable[tuple[NDArray[Any], Floats | None, Ints]]) -> Floats:
        """As `totals`, for blocks of rows, their weights, and labels that are known already."""
        width = self._centers.shape[1]
        totals, stage = aligned(len(self), width + EXTRA), new_stage(width)
        for rows, weights, labels in blocks:
            add_labelled(self._staged(rows, weights), EVERY_ROW, stage, labels, self._centers, totals)
        return _compact(totals, self._n_features)

    def _visit(
        self,
        rows: NDArray[Any],
        n_labels: int,
        n_distances: int,
        weights: Floats | None = None,
        *,
        summed: bool = False,
    ) -> tuple[Floats, Ints, Floats]:
        book, width = self._book, self._centers.shape[1]
        totals = aligned(len(self) if summed else 0, width + EXTRA)
        labels, distances = np.empty((n_labels, len(rows)), np.int32), np.empty((n_distances, len(rows)))
        scratch = new_scratch(len(book.panels.floats) * PANEL, width, self._teams, len(rows))
        visit(self._staged(rows, weights), EVERY_ROW, book, scratch, totals, labels, distances)
        return totals, labels, distances

    def _staged(self, rows: NDArray[Any], weights: Floats | None = None) -> Rows:
        if rows.shape[1:] != (self._n_features,):
            raise ValueError(f"Rows of shape {rows.shape} do not fit centres of {self._n_features} features.")
        return as_rows(rows, weights, self._factor, self._spherical)

    def _groups_pay(self, rows: NDArray[Any]) -> bool:
        """As a few of the rows show. The result is the same to the last bit either way."""
        k, n_products = len(self), len(self) * (self._n_features + 20)
        if len(self._ks) > 1 or k < _MANY_CENTERS or len(rows) <= _FEW_ROWS or n_products < _MANY_PRODUCTS:
            return False
        few = rows[:: len(rows) // 32]
        distances = self._visit(few, 1, 1)[2][0]
        shares = (self._groups.bounds(few)[1] <= distances).mean(axis=1)
        costs = np.array([len(members) + _VISIT_COST for members in self._groups.members])
        return bool(shares @ costs + _BOUND_COST * len(costs) < 0.8 * k)

    def _by_groups(self, rows: NDArray[Any]) -> tuple[Ints, Floats]:
        """Each row meets its own group, and then those that could hold a nearer centre."""
        groups = self._groups
        labels, distances = np.full(len(rows), -1, np.int32), np.full(len(rows), np.nan)
        scratch = new_scratch(max(map(len, groups.members)), self._centers.shape[1], self._teams)
        step = _MOST_BOUNDS // len(groups.members)
        for part in (slice(start, start + step) for start in range(0, len(rows), step)):
            staged, best, nearest = self._staged(rows[part]), labels[part], distances[part]
            homes, bounds = groups.bounds(rows[part])
            for number in range(len(bounds)):
                chosen = np.flatnonzero(homes == number)
                best[chosen], nearest[chosen] = self._meet(number, staged, chosen, scratch)
            best[np.isnan(nearest)], bounds[homes, np.arange(len(homes))] = -1, np.nan
            for number, bound in enumerate(bounds):
                chosen = np.flatnonzero(bound <= nearest)
                found, lengths = self._meet(number, staged, chosen, scratch)
                held = nearest[chosen]
                wins = np.flatnonzero((lengths < held) | (lengths == held) & (found < best[chosen]))
                best[chosen[wins]], nearest[chosen[wins]] = found[wins], lengths[wins]
        return labels, distances

    def _meet(
        self, group: int, rows: Rows, chosen: NDArray[np.intp], scratch: Scratch
    ) -> tuple[Ints, Floats]:
        labels, distances = np.empty((1, len(chosen)), np.int32), np.empty((1, len(chosen)))
        if len(chosen):
            visit(
                rows, chosen.astype(np.int32), self._books[group], scratch, distances[:0], labels, distances
            )
        return self._groups.members[group].take(labels[0]), distances[0]

    @cached_property
    def _book(self) -> Book:
        return _book_of(self._centers, self._ks, self._n_features)

    @cached_property
    def _groups(self) -> Groups:
        return Groups(
            self._centers[:, : self._n_features], self._factor[0, : self._n_features], self._spherical
        )

    @cached_property
    def _books(self) -> list[Book]:
        """Each has its origin among its own centres, which makes its screen the sharper."""
        return [
            _book_of(padded(self._centers[members]), [len(members)], self._n_features)
            for members in self._groups.members
        ]


def _book_of(centers: Floats, ks: Sequence[int], n_features: int) -> Book:
    slots = np.arange(len(centers), dtype=np.int32)
    if len(ks) > 1:
        # Models of neighbouring K often agree on a cluster to the last bit; it is then scored once.
        seen: dict[bytes, int] = {}
        slots = np.array([seen.setdefault(center.tobytes(), len(seen)) for center in centers], np.int32)
    panels = new_panels(int(slots.max()) + 1, n_features, *frame(centers))
    pack(centers, slots, panels)
    return Book(centers, np.cumsum([0, *ks], dtype=np.int32), slots, panels)


def _compact(totals: Floats, n_features: int) -> Floats:
    """The kernel's totals without their padding, in place."""
    totals[:, n_features] = totals[:, -EXTRA:-SPAN].sum(axis=1)
    totals[:, n_features + 1] = totals[:, -SPAN]
    return totals[:, : n_features + 2]

"""Centres made ready for the main kernel."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkselect.kernels.nearest import Book, new_scratch, visit
from dkselect.kernels.screen import frame, new_panels, pack
from dkselect.kernels.sums import EXTRA, teams_of
from dkselect.kernels.tiles import EVERY_ROW, aligned, as_rows, padded
from dkselect.kernels.types import Floats, Ints
from dkselect.kernels.vectors import PANEL, SPAN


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
        n_centers, self._n_features = centers.shape
        self._factor = padded(np.ones((1, self._n_features)) if factor is None else factor[None])
        self._spherical = spherical
        scaled = padded(centers)
        scaled *= self._factor
        if ks is None or len(ks) == 1:
            slots = np.arange(n_centers, dtype=np.int32)
        else:
            # Models of neighbouring K often agree on a cluster to the last bit; it is then scored once.
            seen: dict[bytes, int] = {}
            slots = np.array([seen.setdefault(center.tobytes(), len(seen)) for center in scaled], np.int32)
        bounds = np.cumsum([0, *(ks or [n_centers])], dtype=np.int32)
        panels = new_panels(int(slots.max()) + 1, self._n_features, *frame(scaled))
        self._book, self._teams = Book(scaled, bounds, slots, panels), teams_of(ks or [n_centers])
        pack(scaled, slots, panels)

    def __reduce__(self) -> tuple[Any, ...]:
        return Codebook, self._arguments

    def __len__(self) -> int:
        return len(self._book.centers)

    def label(self, rows: NDArray[Any]) -> Ints:
        """Each row's nearest centre."""
        return self._visit(rows, n_labels=1)[1][0]

    def assign(self, rows: NDArray[Any]) -> tuple[Ints, Floats]:
        """Each row's nearest centre, and its distance."""
        _, labels, distances = self._visit(rows, n_labels=1, n_distances=1)
        return labels[0], distances[0]

    def two_nearest(self, rows: NDArray[Any]) -> tuple[Ints, Floats, Ints, Floats]:
        """As `assign`, then the same for the next nearest centre (the only one again, if K is 1)."""
        _, labels, distances = self._visit(rows, n_labels=2, n_distances=2)
        return labels[0], distances[0], labels[1], distances[1]

    def totals(self, rows: NDArray[Any], weights: Floats | None) -> Floats:
        """(n_centers, n_features + 2) weighted sums per cluster: scaled offsets, squared distance, 1."""
        return _compact(self._visit(rows, weights, summed=True)[0], self._n_features)

    def _visit(
        self,
        rows: NDArray[Any],
        weights: Floats | None = None,
        *,
        summed: bool = False,
        n_labels: int = 0,
        n_distances: int = 0,
    ) -> tuple[Floats, Ints, Floats]:
        if rows.shape[1:] != (self._n_features,):
            raise ValueError(f"Rows of shape {rows.shape} do not fit centres of {self._n_features} features.")
        book = self._book
        n_centers, width = book.centers.shape
        totals = aligned(n_centers if summed else 0, width + EXTRA)
        labels, distances = np.empty((n_labels, len(rows)), np.int32), np.empty((n_distances, len(rows)))
        staged = as_rows(rows, weights, self._factor, self._spherical)
        scratch = new_scratch(len(book.panels.floats) * PANEL, width, self._teams, len(rows))
        visit(staged, EVERY_ROW, book, scratch, totals, labels, distances)
        return totals, labels, distances


def _compact(totals: Floats, n_features: int) -> Floats:
    """The kernel's totals without their padding, in place."""
    totals[:, n_features] = totals[:, -EXTRA:-SPAN].sum(axis=1)
    totals[:, n_features + 1] = totals[:, -SPAN]
    return totals[:, : n_features + 2]

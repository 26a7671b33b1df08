"""The result of a sweep over K."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from dkselect import report
from dkselect.core.stats import freeze
from dkselect.core.training import Training
from dkselect.criteria.curve import is_soft
from dkselect.criteria.evidence import Verdict
from dkselect.describing.description import Description
from dkselect.report.view import Sweep, View
from dkselect.results.model import Model, store_models
from dkselect.results.result import Result
from dkselect.storage.records import Record, plain

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Result):
    """Every K's model, the curves, and the K chosen."""

    ks: NDArray[np.int64]
    """The K fitted on all rows: those asked for, less any beyond the number of distinct rows."""
    models: dict[int, Model]
    """One for each of `ks`, and for K = 1 if that is the answer."""
    verdict: Verdict
    """What the criteria found."""
    splits: NDArray[np.int32]
    """Some sampled rows' clusters at several K, for the report."""

    def __post_init__(self) -> None:
        freeze(self.ks, self.splits, *self.verdict.scores.values())

    @property
    def training(self) -> Training:  # type: ignore[override]
        """How the run went."""
        return self.model.training

    @property
    def k(self) -> int:
        """The K chosen."""
        return self.verdict.k

    @property
    def model(self) -> Model:
        """The model of the chosen K."""
        return self.models[self.k]

    @property
    def criterion(self) -> str:
        """The criterion that chose."""
        return self.verdict.criterion

    @property
    def status(self) -> str:
        """One of "clear", "ambiguous", "no_structure" and "range_too_small"."""
        return self.verdict.status

    @property
    def reason(self) -> str:
        """One sentence on why."""
        return self.verdict.reason

    @property
    def candidates(self) -> list[int]:
        """The K worth a look, best first."""
        return list(self.verdict.candidates)

    @property
    def picks(self) -> dict[str, int | None]:
        """Each criterion's K, or None where it has no answer."""
        return dict(self.verdict.picks)

    @property
    def stability(self) -> float:
        """From 0 to 1, how well the chosen labels agree with those of refits to resampled rows.

        It is their adjusted Rand index: 1 at K = 1, and NaN for a run that was saved without it.
        """
        return self.verdict.stability_at(self.ks, self.k)

    @property
    def soft_elbow(self) -> bool:
        """Whether `picks["elbow"]` is a gentle knee, and not a sharp bend."""
        return is_soft(self.ks, self.verdict.scores["elbow"], self.picks["elbow"])

    @property
    def sse(self) -> NDArray[np.float64]:
        """The sum of squared errors on all rows, along `ks`."""
        freeze(sse := np.array([self.models[k].sse for k in self.ks]))
        return sse

    @property
    def f(self) -> NDArray[np.float64]:
        """f(K) along `ks`; NaN where K - 1 was not fitted."""
        return self.verdict.scores["pham"]

    @property
    def pham_ks(self) -> list[int]:
        """Every K with f(K) < 0.85, else [1]."""
        return list(self.verdict.pham_ks)

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """The names of the features, or None if the input names none."""
        return self.model.feature_names

    @property
    def description(self) -> Description | None:
        """The chosen model's, if `describe` or `examples` asked for one. Other candidates have one too."""
        return self.model.description

    def to_frame(self) -> "pd.DataFrame":
        """A row for each K: its SSE, f(K), the other criteria's scores, and how its fit ended."""
        import pandas as pd

        return pd.DataFrame(self._columns())

    def plot(self, axes: "Sequence[Axes] | None" = None) -> "Figure":
        """The elbow and f(K), on a new figure or on two given axes."""
        return report.curves(self._view(), axes)

    def __repr__(self) -> str:
        return f"Selection(k={self.k}, status={self.status!r}, candidates={self.candidates})"

    def _columns(self) -> dict[str, Any]:
        return {
            "k": self.ks,
            "sse": self.sse,
            "f": self.f,
            **{name: scores for name, scores in self.verdict.scores.items() if name != "pham"},
            "n_iter": [self.models[k].n_iter for k in self.ks],
            "converged": [self.models[k].converged for k in self.ks],
        }

    def _view(self) -> View:
        others = [
            self.models[k]._view()
            for k in self.candidates[1:]
            if k > 1 and k in self.models and self.models[k].portrait.projection
        ]
        return self.model._view(Sweep(self.ks, self.sse, self.verdict, self.splits, others))

    def _summary(self) -> dict[str, Any]:
        names: tuple[str, ...] = (
            "k",
            "status",
            "reason",
            "criterion",
            "candidates",
            "picks",
            "ks",
            "sse",
            "f",
            "pham_ks",
        )
        names += ("stability", "soft_elbow")
        own = {name: getattr(self, name) for name in names}
        return own | {name: value for name, value in self.model._summary().items() if name not in own}

    def _stored(self) -> tuple[dict[str, Any], Record]:
        values, arrays = store_models(self.models.values(), self.k)
        arrays |= {f"score_{name}": scores for name, scores in self.verdict.scores.items()}
        arrays |= {"splits": self.splits}
        return {**values, "sample_size": self.verdict.sample_size}, arrays

    def _pages(self) -> dict[str, bytes]:
        # Only our own headings and numbers go in, so no cell can be taken for a formula.
        columns, table = plain(self._columns()), io.StringIO()
        csv.writer(table, lineterminator="\n").writerows([columns, *zip(*columns.values(), strict=True)])
        return {
            "curve.csv": table.getvalue().encode(),
            "clusters.csv": self.model._clusters_csv(),
            "curves.png": report.png(self._view()),
            **super()._pages(),
        }

"""The conditions under which a job may publish labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from dkselect.core.text import quoted
from dkselect.errors import OptionError
from dkselect.results.model import Model
from dkselect.results.selection import Selection

_FIGURES = ("skipped_share", "share_shift", "distance_ratio", "feature_shift")


@dataclass(frozen=True)
class Gates:
    """Each is open if it is None."""

    require: str | None = None
    max_skipped_share: float | None = None
    max_share_shift: float | None = None
    max_distance_ratio: float | None = None
    max_feature_shift: float | None = None
    min_rows: int | None = None
    min_stability: float | None = None

    def __post_init__(self) -> None:
        if self.require not in (None, "clear"):
            raise OptionError(f'require must be "clear" or None, not {self.require!r}.')
        for name, limit in vars(self).items():
            if (
                name != "require"
                and limit is not None
                and not (isinstance(limit, Real) and float(limit) >= 0)
            ):
                raise OptionError(f"{name} must be a number of at least 0, not {limit!r}.")

    def relax(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """`options`, less the default limit on invalid rows if the user set one of their own."""
        replaced = self.max_skipped_share is not None and options.get("missing", "auto") == "auto"
        return {**options, "missing": "skip"} if replaced else dict(options)

    def failed_by_result(self, result: Selection | Model, labelled: bool) -> tuple[str, ...]:
        n_rows = result.n_rows + result.n_skipped
        if failed := self.failed_by_drift({"skipped_share": result.n_skipped / n_rows}):
            return failed
        if isinstance(result, Model):
            return ()
        if self.require and result.status != self.require:
            return (f"The status is {result.status}, not {self.require}",)
        if self.min_stability is not None and not result.stability >= self.min_stability:
            return (f"The stability is {result.stability:.2f}, against a limit of {self.min_stability:g}",)
        if labelled and result.status == "range_too_small":
            return ("The range of K is too small. Widen --k, or choose a K with dkselect predict --k",)
        return ()

    def failed_by_drift(self, figures: Mapping[str, Any]) -> tuple[str, ...]:
        """A figure that is undefined, as for an empty input, fails its gate."""
        failures = []
        for name in _FIGURES:
            value, limit = figures.get(name), getattr(self, f"max_{name}")
            if limit is not None and (value is None or value > limit):
                found = "undefined" if value is None else f"{value:.4g}"
                if name == "feature_shift" and (feature := figures.get("shifted_feature")) is not None:
                    found = f"{'unbounded' if value is None else found}, in {quoted(feature)}"
                failures.append(f"{name} is {found}, against a limit of {limit:g}")
        if self.min_rows is not None and figures["n_rows"] < self.min_rows:
            failures.append(f"n_rows is {figures['n_rows']:,}, against a least of {self.min_rows:,}")
        return tuple(failures)

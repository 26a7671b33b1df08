"""What a job is to write, and what came of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from dkselect.core.keywords import StrPath
from dkselect.errors import GateError, OptionError
from dkselect.results.model import Model
from dkselect.results.selection import Selection
from dkselect.storage.records import plain


@dataclass(frozen=True)
class Outputs:
    """The paths of a run and of labels, and what the labels carry."""

    out: StrPath | None
    labels: StrPath | None
    keep: Sequence[str]
    distance: bool
    overwrite: bool

    def __post_init__(self) -> None:
        for name in ("keep", "distance"):
            if getattr(self, name) and self.labels is None:
                raise OptionError(f"{name} has no effect without --labels (in Python, labels=).")


@dataclass(frozen=True)
class Outcome:
    """What a job found, and where it put it."""

    kind: Literal["fit", "predict", "describe", "convert"]
    """Which job it was; "fit" for `select` too."""
    result: Selection | Model | None
    """What `select` or `fit` found, or the model that `predict` or `describe` used."""
    figures: dict[str, Any]
    """The drift figures of the labels, a description, or the size of a converted store, as JSON values."""
    notes: tuple[str, ...]
    """Sentences on what was read, left out or cut short."""
    out: str | None
    """The path of the run, the page or the converted store, or None if none was published."""
    labels: str | None
    """The path of the labels, or None if none were published."""
    reused: bool
    """Whether an identical job had finished already."""
    failed_gates: tuple[str, ...] = ()
    """Why each gate failed that did."""

    def to_dict(self) -> dict[str, Any]:
        """What the command prints with `--json`: strict JSON values, fit to pass on to another task."""
        values = {"notes": self.notes, "reused": self.reused}
        if self.result is None or self.kind == "describe":
            return plain({**self.figures, **values, "out": self.out})
        values |= {"labels": self.labels, "failed_gates": self.failed_gates}
        if self.kind == "predict":
            return plain({"k": self.result.k, **self.figures, **values})
        return plain({**self.result.to_dict(), **values, "out": self.out, "ids": self.figures.get("ids")})

    def checked(self) -> Self:
        """This outcome, unless a gate failed."""
        if self.failed_gates:
            unlabelled = "" if self.labels else " No labels were written."
            if self.kind == "fit" and self.out is None:
                unlabelled = " The earlier labels and their run were left as they are."
            raise GateError(f"{'; '.join(self.failed_gates)}.{unlabelled}", self)
        return self

"""Every option of a run, as one frozen record that is checked when it is made."""

import difflib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, Literal, Self, get_args

from dkselect.core import keywords
from dkselect.errors import OptionError

INITS = ("search", "k-means||", "k-means++", "random")
CRITERIA = get_args(keywords.Criterion)
CHOICES = {
    "criterion": CRITERIA,
    "scale": get_args(keywords.Scale),
    "metric": get_args(keywords.Metric),
    "missing": get_args(keywords.Missing),
    "absent_chunks": get_args(keywords.AbsentChunks),
}
CSV = tuple(keywords.CsvOptions.__annotations__)
RUNNING = tuple(keywords.RunOptions.__annotations__)
# One plain seeding often misses a group; the search mends that itself.
_PLAIN_STARTS = 3
_MOST_EXAMPLES = 1000


@dataclass(frozen=True, eq=False)
class Options:
    """The defaults. `keywords` says what each option means, and which functions take it."""

    # What is fitted.
    criterion: str = "auto"
    init: str = "search"
    n_init: int | None = None
    max_iter: int = 300
    tol: float | None = None
    seed: int = 0
    scale: str = "auto"
    metric: str = "euclidean"
    missing: str = "auto"
    transform: str | Mapping[str, str] = "none"
    describe: Sequence[str] | None = None
    examples: int = 0

    # How the input is read.
    features: Sequence[str] | None = None
    feature_dim: str | int | tuple[str | int, ...] | None = None
    ids: Sequence[str] | None = None
    weights: Any = None
    absent_chunks: str = "error"
    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_rows: int | None = None

    # Where it runs. None of these changes a result.
    memory_limit: str | int | None = None
    checkpoint: keywords.StrPath | Literal[False] | None = None
    client: Any = None
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)
    progress: bool | Callable[..., None] = False

    @classmethod
    def of(cls, function: str, given: Mapping[str, Any], allowed: type) -> Self:
        """The options of a call to `function`, which takes only the keys of the TypedDict `allowed`."""
        for name in given.keys() - allowed.__annotations__:
            near = difflib.get_close_matches(name, allowed.__annotations__, 1)
            hint = f" Did you mean {near[0]!r}?" if near else ""
            raise TypeError(f"{function}() got an unexpected keyword argument {name!r}.{hint}")
        return cls(**given)

    @property
    def n_starts(self) -> int:
        """`n_init`, or its default."""
        return self.n_init or (1 if self.init == "search" else _PLAIN_STARTS)

    @property
    def describes(self) -> bool:
        return self.describe is not None or self.examples > 0

    @property
    def categories(self) -> list[str]:
        """The columns that `transform` calls so."""
        steps = {} if isinstance(self.transform, str) else self.transform
        return [name for name, step in steps.items() if step == "category"]

    def refuse(self, names: Iterable[str], inputs: str, this: str) -> None:
        """Raise if any of `names` was given. They apply to other `inputs`, but not to `this` one."""
        for name in names:
            if getattr(self, name) != getattr(Options, name):
                raise OptionError(f"{name} applies to {inputs}, but {this}. Leave it out.")

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            _check_choice(name, getattr(self, name), choices)
        _check_choice("init", self.init, INITS)
        check_integer("max_iter", self.max_iter, least=0)
        check_integer("seed", self.seed, least=0)
        if self.n_init is not None:
            check_integer("n_init", self.n_init, least=1)
        if self.skip_rows is not None:
            check_integer("skip_rows", self.skip_rows, least=0)
        if self.tol is not None and not (isinstance(self.tol, Real) and 0 <= float(self.tol) < math.inf):
            raise OptionError(f"tol must be a finite number of at least 0, not {self.tol!r}.")
        if self.metric == "cosine" and self.scale not in ("auto", "none"):
            raise OptionError(
                f'scale="{self.scale}" would change the directions that metric="cosine" compares.'
            )
        check_integer("examples", self.examples, least=0)
        if self.examples > _MOST_EXAMPLES:
            raise OptionError(f"examples is limited to {_MOST_EXAMPLES:,} for each cluster.")
        self._check_transform()
        if self.describe is not None:
            described = [self.describe] if isinstance(self.describe, str) else self.describe
            object.__setattr__(self, "describe", tuple(dict.fromkeys(map(str, described))))
        if self.ids is not None:
            object.__setattr__(
                self, "ids", (self.ids,) if isinstance(self.ids, str) else tuple(map(str, self.ids))
            )
        if isinstance(dims := self.feature_dim, list | tuple):
            if not dims or len(set(dims)) < len(dims):
                raise OptionError(
                    f"feature_dim must name at least one dimension, each once, not {list(dims)}."
                )
            object.__setattr__(self, "feature_dim", tuple(dims) if len(dims) > 1 else dims[0])
        if self.features is not None:
            names = (self.features,) if isinstance(self.features, str) else tuple(self.features)
            if not names or len(set(names)) < len(names):
                raise OptionError(f"features must name at least one column, each once, not {list(names)}.")
            object.__setattr__(self, "features", names)

    def _check_transform(self) -> None:
        if isinstance(self.transform, Mapping):
            object.__setattr__(self, "transform", {str(name): step for name, step in self.transform.items()})
            for name, step in self.transform.items():
                _check_choice(f'The transform of "{name}"', step, get_args(keywords.Step))
        elif self.transform not in ("none", "auto"):
            raise OptionError(
                'transform must be "none", "auto" or a step for each column, such as '
                f"spend=log,plan=category, not {self.transform!r}."
            )
        if self.metric == "cosine" and (self.transform != "none" or self.missing == "impute"):
            raise OptionError(
                'transform and missing="impute" would change the directions that metric="cosine" compares.'
            )


def check_integer(name: str, value: object, *, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise OptionError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def _check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise OptionError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")

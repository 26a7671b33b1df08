"""A fit or a sweep as it was asked for, checked once."""

import io
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import islice, pairwise
from typing import Any, Self

import numpy as np

from dkselect import __version__
from dkselect.core.blocks import Schema
from dkselect.core.keywords import FitOptions, Ks
from dkselect.core.options import INITS, RUNNING, Options, check_integer
from dkselect.errors import DataError, OptionError
from dkselect.kernels.types import Floats
from dkselect.passes.inputs import Input
from dkselect.results.loading import load, model_of
from dkselect.results.model import Model, checked_centers
from dkselect.results.selection import Selection
from dkselect.storage import files
from dkselect.storage.checkpoint import Checkpoint
from dkselect.storage.identity import digest
from dkselect.storage.location import Location, redact
from dkselect.storage.records import plain

# An open range starts with these, and may go up to the most.
FIRST_KS, MOST_OPEN = range(1, 21), 1280
_DECIDING = tuple(field.name for field in fields(Options) if field.name not in (*RUNNING, "checkpoint"))
_MOST_KS = 2**20
# Counts the changes to what a checkpoint holds.
_JOURNAL = 2


@dataclass(frozen=True, eq=False)
class Request:
    """k: one K for a fit, several for a sweep.

    start: (k0, n_features) the centres that `init` gave, those of `earlier` if it was a model.
    open: `k` is only where the sweep starts.
    projects: the result is to have a projection for its report.
    """

    k: int | tuple[int, ...]
    options: Options
    start: Floats | None = None
    earlier: Model | None = None
    open: bool = False
    projects: bool = True

    @classmethod
    def for_fit(cls, k: int | None, given: Mapping[str, Any]) -> Self:
        if k is not None:
            check_integer("k", k, least=1)
        request = cls._of("fit", int(k or 0), "auto", given)
        if k is None:
            if request.start is None:
                raise OptionError("fit needs k (--k), or an earlier run or centres as init (--init).")
            return replace(request, k=len(request.start))
        if request.earlier is None and request.start is not None and len(request.start) != k:
            raise OptionError(f"init has {len(request.start)} centres, but k is {k}.")
        return request

    @classmethod
    def for_sweep(cls, k: Ks, criterion: str, given: Mapping[str, Any]) -> Self:
        is_open = isinstance(k, str) and k == "auto"
        request = replace(
            cls._of("select_k", _checked_ks(FIRST_KS if is_open else k), criterion, given), open=is_open
        )
        if request.earlier is None and request.start is not None:
            raise OptionError(
                "A sweep can't start from one array of centres. Pass a Model as init, or use fit."
            )
        return request

    @classmethod
    def _of(cls, function: str, k: int | tuple[int, ...], criterion: str, given: Mapping[str, Any]) -> Self:
        given, earlier = dict(given), None
        init = _read_init(given.pop("init", "search"), given.get("storage_options"))
        if isinstance(init, Selection | Model):
            earlier = model_of(init)
            # Ids carry their meaning over only if distances are measured as before, so that is the default.
            if given.setdefault("metric", earlier.space.metric) == earlier.space.metric:
                given.setdefault("scale", earlier.training.settings.get("scale", "auto"))
                given.setdefault("transform", earlier.training.settings.get("transform", "none"))
                if earlier.training.settings.get("missing") == "impute":
                    given.setdefault("missing", "impute")
        options = replace(Options.of(function, given, FitOptions), criterion=criterion)
        if isinstance(init, str):
            return cls(k, replace(options, init=init))
        return cls(k, options, checked_centers(earlier.centers if earlier else init, options.metric), earlier)

    @property
    def ks(self) -> tuple[int, ...]:
        """The K asked for."""
        return (self.k,) if isinstance(self.k, int) else self.k

    @property
    def only_start(self) -> Floats | None:
        """`start`, if it is all that a fit needs. With another number of centres it only helps the search."""
        return self.start if self.start is not None and len(self.start) == self.k else None

    @property
    def expected(self) -> Schema | None:
        """The features that the input must have, in the order of the starting centres."""
        return None if self.earlier is None else self.earlier.schema

    @cached_property
    def settings(self) -> dict[str, Any]:
        """All that decides the result but the data, as JSON values."""
        settings = {"k": "auto" if self.open else plain(self.k), **settings_of(self.options)}
        if isinstance(self.k, int):
            del settings["criterion"]
        if self.start is not None:
            settings["init"] = f"centres {digest(self.start.tobytes())[:16]}"
        if self.earlier is not None:
            settings["init"] = f"model {self.earlier.model_id}"
        return settings

    def checkpoint(self, found: Input, folder: Location | None = None) -> Checkpoint | None:
        """In the folder that the options name, else in `folder`."""
        if self.options.checkpoint is False:
            return None
        if self.options.checkpoint is not None:
            folder = Location.of(self.options.checkpoint, self.options.storage_options)
        if folder is None:
            return None
        source = found.source
        data = [found.identity, found.path, source.n_rows, str(source.dtype), vars(source.schema)]
        job = {**self.settings, "data": digest(plain(data)), "version": [__version__, _JOURNAL]}
        return Checkpoint(folder, job, knows_data=found.identity is not None)


def settings_of(options: Options) -> dict[str, Any]:
    """The options that decide a result, as JSON values. Weights appear as a digest."""
    settings = {name: getattr(options, name) for name in _DECIDING}
    weights = options.weights
    if isinstance(weights, str | os.PathLike):
        settings["weights"] = redact(os.fspath(weights))
    elif getattr(weights, "chunks", None) is not None or hasattr(weights, "npartitions"):
        settings["weights"] = "a chunked array"
    elif weights is not None:
        settings["weights"] = f"array {digest(np.ascontiguousarray(weights, np.float64).data)[:16]}"
    return plain(settings)


def _read_init(init: Any, storage_options: Mapping[str, Any] | None) -> Any:
    """`init`, or what is stored at that path."""
    if not isinstance(init, str | os.PathLike) or init in INITS:
        return init
    path = os.fspath(init)
    if path.endswith(".npy"):
        file = Location.of(path, storage_options)
        try:
            return np.load(io.BytesIO(files.read(file) or b""))
        except (EOFError, ValueError):
            raise DataError(f"{file} is absent, or is not a .npy file of numbers.") from None
    if "/" in path or os.sep in path or os.path.exists(path):
        return load(path, storage_options=storage_options)
    raise OptionError(f"init must be one of {', '.join(INITS)}, a run folder or a .npy file, not {path!r}.")


def _checked_ks(k: Any) -> tuple[int, ...]:
    if isinstance(k, str) or not isinstance(k, Iterable):
        raise OptionError(
            f'k must be "auto", a range or an increasing list, such as range(1, 21), not {k!r}.'
        )
    ks = list(islice(k, _MOST_KS + 1))
    if not 0 < len(ks) <= _MOST_KS:
        raise OptionError(f"k must hold between 1 and {_MOST_KS:,} values.")
    for each in ks:
        check_integer("Every k", each, least=1)
    for lower, higher in pairwise(ks):
        if higher <= lower:
            raise OptionError(f"k must increase, but {higher} follows {lower}.")
    return tuple(map(int, ks))

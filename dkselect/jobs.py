"""A fit or a sweep as it was asked for: checked once, described, then run on an opened input."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import islice, pairwise
from typing import Any, Self

import numpy as np

from dkselect import __version__, lineage, sweep
from dkselect.errors import DataError, OptionError
from dkselect.inputs import RUNNING, Input, checked
from dkselect.model import Model, checked_centers
from dkselect.options import Options, check_integer
from dkselect.selection import Selection
from dkselect.sources.base import Schema
from dkselect.stats import Floats
from dkselect.storage import Checkpoint, Location, redact
from dkselect.storage.identity import digest
from dkselect.storage.records import plain

_OPTIONS = tuple(field.name for field in fields(Options))
_DECIDING = tuple(name for name in _OPTIONS if name not in (*RUNNING, "checkpoint"))
_MOST_KS = 2**20


@dataclass(frozen=True, eq=False)
class Job:
    """k: one K for a fit, several for a sweep.

    start: (k0, n_features) the centres that `init` gave, those of `earlier` if it was a model.
    """

    k: int | tuple[int, ...]
    options: Options
    start: Floats | None = None
    earlier: Model | None = None

    @classmethod
    def for_fit(cls, k: int, given: Mapping[str, Any]) -> Self:
        check_integer("k", k, least=1)
        job = cls._of("fit", int(k), given, [name for name in _OPTIONS if name != "criterion"])
        if job.earlier is None and job.start is not None and len(job.start) != k:
            raise OptionError(f"init has {len(job.start)} centres, but k is {k}.")
        return job

    @classmethod
    def for_sweep(cls, k: Iterable[int], given: Mapping[str, Any]) -> Self:
        job = cls._of("select_k", _checked_ks(k), given, _OPTIONS)
        if job.earlier is None and job.start is not None:
            raise OptionError(
                "A sweep can't start from one array of centres. Pass a Model as init, or use fit."
            )
        return job

    @classmethod
    def _of(
        cls, function: str, k: int | tuple[int, ...], given: Mapping[str, Any], names: Iterable[str]
    ) -> Self:
        init = given.get("init", "search")
        if isinstance(init, str):
            return cls(k, checked(function, given, names))
        given = {**given, "init": "search"}
        earlier = init.model if isinstance(init, Selection) else init
        if not isinstance(earlier, Model):
            options = checked(function, given, names)
            return cls(k, options, checked_centers(init, options.metric == "cosine"))
        # Ids carry their meaning over only if distances are measured as before, so that is the default.
        settings = earlier.training.settings
        metric = given.setdefault("metric", "cosine" if earlier.space.spherical else "euclidean")
        if metric == settings.get("metric"):
            given.setdefault("scale", settings.get("scale", "auto"))
        return cls(
            k, checked(function, given, names), checked_centers(earlier.centers, metric == "cosine"), earlier
        )

    @property
    def expected(self) -> Schema | None:
        """The features that the input must have, in the order of the starting centres."""
        return None if self.earlier is None else self.earlier.schema

    @cached_property
    def settings(self) -> dict[str, Any]:
        """All that decides the result but the data, as JSON values."""
        settings = {"k": plain(self.k), **settings_of(self.options)}
        if isinstance(self.k, int):
            del settings["criterion"]
        if self.start is not None:
            settings["init"] = f"centres {digest(self.start.tobytes())[:16]}"
        if self.earlier is not None:
            settings["init"] = f"model {fingerprint(self.earlier)[:16]}"
        return settings

    def checkpoint(self, found: Input, folder: Location | None = None) -> Checkpoint | None:
        """In the folder that the options name, else in `folder`."""
        if self.options.checkpoint is not None:
            folder = Location.of(self.options.checkpoint, self.options.storage_options)
        if folder is None:
            return None
        source = found.source
        data = [found.identity, found.path, source.n_rows, str(source.dtype), vars(source.schema)]
        job = {**self.settings, "data": digest(plain(data)), "version": __version__}
        return Checkpoint(folder, job, knows_data=found.identity is not None)

    def run(self, found: Input, checkpoint: Checkpoint | None) -> Any:
        """The Model of a fit or the Selection of a sweep. The caller clears the checkpoint."""
        source = found.source
        if self.start is not None and self.start.shape[1] != source.schema.n_features:
            raise DataError(
                f"init has {self.start.shape[1]} features, but {source.name} has {source.schema.n_features}."
            )
        engine: Any = sweep.fit if isinstance(self.k, int) else sweep.select
        result = engine(source, self.k, self.options, found.runner, checkpoint, self.start)
        found.check_unchanged()

        training = replace(
            result._training, settings=self.settings, identity=found.identity, input=found.path
        )
        if isinstance(result, Model):
            result = replace(result, training=training)
        else:
            models = {k: replace(model, training=training) for k, model in result.models.items()}
            result = replace(result, models=models)
        return result if self.earlier is None else lineage.inherit(result, self.earlier)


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


def fingerprint(model: Model) -> str:
    """A digest of all that decides a model's labels, and the ids of its successors."""
    arrays = model.centers, model.cluster_ids, model.space.factor, model.sizes, model.cluster_sse
    facts = [model.space.spherical, vars(model.schema), model.mapping and model.mapping.next_id]
    return digest([digest(b"".join(array.tobytes() for array in arrays)), plain(facts)])


def _checked_ks(k: Iterable[int]) -> tuple[int, ...]:
    if isinstance(k, str) or not isinstance(k, Iterable):
        raise OptionError(f"k must be a range or an increasing list, such as range(1, 21), not {k!r}.")
    ks = list(islice(k, _MOST_KS + 1))
    if not 0 < len(ks) <= _MOST_KS:
        raise OptionError(f"k must hold between 1 and {_MOST_KS:,} values.")
    for each in ks:
        check_integer("Every k", each, least=1)
    for lower, higher in pairwise(ks):
        if higher <= lower:
            raise OptionError(f"k must increase, but {higher} follows {lower}.")
    return tuple(map(int, ks))

"""From a run folder back to the result that it holds."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dkselect.core.blocks import Schema
from dkselect.core.keywords import StrPath
from dkselect.core.training import Training
from dkselect.criteria.evidence import Verdict
from dkselect.errors import DataError, OptionError
from dkselect.features.space import Space
from dkselect.results import portraits
from dkselect.results.model import PER_CLUSTER, IdMapping, Model
from dkselect.results.result import ARRAYS
from dkselect.results.selection import Selection
from dkselect.storage import files
from dkselect.storage.identity import digest
from dkselect.storage.location import Location
from dkselect.storage.manifest import RUN, Manifest, read_manifest
from dkselect.storage.output import backup_of
from dkselect.storage.records import Record, under, unpack


def load(path: StrPath, *, storage_options: Mapping[str, Any] | None = None) -> Selection | Model:
    """Read a run folder that `save` or a job wrote. This runs no code from the folder."""
    folder = Location.of(path, storage_options)
    for place in (folder, backup_of(folder)):
        if (manifest := read_manifest(place / RUN)) is not None:
            break
    else:
        raise DataError(
            f"{folder} is not a finished dkselect run: it has no readable {RUN}. "
            "Give the folder that --out or save() wrote."
        )
    with files.explained(folder, "read"):
        content = files.read(place / ARRAYS)
    if content is None or digest(content) != manifest.get("models_sha256"):
        raise DataError(f"{folder / ARRAYS} is missing or damaged. Restore the run, or make it again.")
    try:
        return _result(manifest, unpack(content))
    except (AttributeError, KeyError, TypeError) as error:
        raise DataError(
            f"{folder / RUN} is damaged ({error!r}). Restore the run, or make it again."
        ) from None


def model_of(result: Selection | Model, k: int | None = None) -> Model:
    """The model with `k` clusters, or by default the chosen one."""
    models = result.models if isinstance(result, Selection) else {result.k: result}
    if k is not None and k not in models:
        raise OptionError(f"The run has no model with K = {k}, only with {', '.join(map(str, models))}.")
    return models[k or result.k]


def _result(values: Manifest, arrays: Record) -> Selection | Model:
    models = _models(values, arrays)
    if "ks" not in values:
        return models[values["k"]]
    verdict = Verdict(
        **{name: values[name] for name in ("criterion", "k", "status", "reason", "picks", "sample_size")},
        candidates=tuple(values["candidates"]),
        scores=under("score_", arrays),
        pham_ks=tuple(values["pham_ks"]),
    )
    return Selection(
        np.array(values["ks"], np.int64), models, verdict, arrays.get("splits", np.empty((0, 0), np.int32))
    )


def _models(values: Manifest, arrays: Record) -> dict[int, Model]:
    training = Training(
        **{name: values[name] for name in ("n_rows", "n_skipped", "passes", "resumed")},
        mean=arrays["mean"],
        std=arrays["std"],
        notes=tuple(values["notes"]),
        settings=values["options"],
        identity=values["input"]["identity"],
        input=values["input"]["path"],
    )
    parts = {**values["schema"], "units": values.get("units")}
    parts = {name: tuple(value) if isinstance(value, list) else value for name, value in parts.items()}
    parts["levels"] = tuple(map(tuple, values.get("levels", ())))
    space, schema = Space.load(values, arrays), Schema(**parts)
    return {
        int(k): Model(
            **{name: arrays[f"{name}_{k}"] for name in PER_CLUSTER},
            n_iter=entry["n_iter"],
            converged=entry["converged"],
            space=space,
            schema=schema,
            training=training,
            mapping=entry["mapping"] and IdMapping(**entry["mapping"]),
            portrait=portraits.loaded(entry, arrays, int(k), chosen=int(k) == values["k"]),
        )
        for k, entry in values["models"].items()
    }

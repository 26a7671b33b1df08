"""What each command does. Outputs are claimed and checked before the long work, and published after it."""

import io
import json
import os
from contextlib import ExitStack
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from dkselect import api
from dkselect.cli import display
from dkselect.cli.messages import Messages
from dkselect.errors import DataError, OptionError
from dkselect.inputs import Input, opened, output_for
from dkselect.jobs import Job, fingerprint, settings_of
from dkselect.model import Model, draft_labels, labelling_options
from dkselect.options import INITS, Options
from dkselect.result import draft_run
from dkselect.selection import Selection
from dkselect.sources.base import Schema
from dkselect.storage import Location, files
from dkselect.storage.identity import digest, relation
from dkselect.storage.output import DATASET, RUN, Manifest, Output, claim

GATE_FAILED = 5
_GATES = ("skipped_share", "share_shift", "distance_ratio")


def run(arguments: dict[str, Any], messages: Messages) -> int:
    """Carry out a parsed command line; return its exit code."""
    messages.arguments = arguments
    if "storage_options" in arguments:
        arguments["storage_options"] = _read_storage_options(arguments["storage_options"])
    commands = {"select": _train, "fit": _train, "predict": _predict, "show": _show, "convert": _convert}
    with ExitStack() as held:
        return commands[arguments["command"]](_Call(arguments, messages, held))


@dataclass(frozen=True)
class _Call:
    """One command line, and the cluster, input and outputs that it holds until it ends."""

    arguments: dict[str, Any]
    messages: Messages
    held: ExitStack

    def __getitem__(self, name: str) -> Any:
        return self.arguments.get(name)

    def options(self) -> dict[str, Any]:
        """The flags that are options of the Python API."""
        names = {field.name for field in fields(Options)}
        given = {name: value for name, value in self.arguments.items() if name in names}
        return {"progress": not self["quiet"], **given}

    def centers(self, path: str) -> Any:
        file = Location.of(path, self["storage_options"])
        try:
            return np.load(io.BytesIO(files.read(file) or b""))
        except (EOFError, ValueError):
            raise DataError(f"{file} is absent, or is not a .npy file of numbers.") from None

    def load(self, path: str, k: int | None = None) -> Selection | Model:
        result = api.load(path, storage_options=self["storage_options"])
        if k is None:
            return result
        models = result.models if isinstance(result, Selection) else {result.k: result}
        if k not in models:
            raise OptionError(f"{path} has no model with K = {k}, only with {', '.join(map(str, models))}.")
        return models[k]

    def place(self, flag: str) -> Location:
        return output_for(self["data"], self[flag], self["storage_options"])

    def claim(self, place: Location, manifest_name: str) -> Output:
        return self.held.enter_context(claim(place, manifest_name))

    def open(self, options: Options, expected: Schema | None, outputs: list[Location]) -> Input:
        cluster = self["scheduler"], self["scheduler_file"], self["workers"]
        if cluster != (None, None, None):
            from dkselect.passes.cluster import connect

            options = replace(
                options, client=self.held.enter_context(connect(*cluster, options.memory_limit))
            )
        found = self.held.enter_context(opened(self["data"], options, expected, outputs))
        found.check_keep(self["keep"] or ())
        return found

    def earlier(self, output: Output, job: str | None) -> Manifest | None:
        """What this very job left in `output`, if it finished. Refuses to replace another job's work."""
        output.check_free(overwrite=bool(self["overwrite"]), job=job)
        manifest = None if self["overwrite"] else output.finished(job)
        if manifest is not None:
            self.messages.tell(f"{output.place} already holds the result of this job.")
        return manifest

    def refuse(self, why: str | None) -> int:
        """The exit code, given why a gate failed, or None if none did."""
        if why is None:
            return 0
        self.messages.error(why)
        return GATE_FAILED


def _train(call: _Call) -> int:
    job = _job(call)
    places = {flag: call.place(flag) for flag in ("out", "labels", "checkpoint") if call[flag] is not None}
    for flag in places.keys() - {"labels"} if "labels" in places else ():
        if (how := relation(places["labels"], places[flag])) in ("is", "contains"):
            raise OptionError(f"The path of --labels {how} that of --{flag}. Give each its own.")
    out = call.claim(places["out"], RUN)
    labels = call.claim(places["labels"], DATASET) if "labels" in places else None
    found = call.open(job.options, job.expected, list(places.values()))

    run_key = _key(found, job.settings)
    labels_key = _key(found, run_key, call["keep"], call["distance"])
    reused = call.earlier(out, run_key) is not None
    figures = None if labels is None else call.earlier(labels, labels_key)
    checkpoint = None if call["no_checkpoint"] else job.checkpoint(found, out.work)
    result = call.load(call["out"]) if reused else job.run(found, checkpoint)

    # Both are drafted before either is published, so that a failure leaves the earlier pair together.
    refusal = _refusal(call, result)
    description = None if reused else draft_run(result, out)
    if labels is not None and refusal is None and (figures is None or not reused):
        figures = _draft_labels(call, _chosen(result), found, labels)
        labels.publish(figures, labels_key)
    if description is not None:
        out.publish(description, run_key)
    if checkpoint is not None:
        checkpoint.clear()

    written = {"out": str(places["out"]), "labels": None if refusal or not labels else str(places["labels"])}
    call.held.close()
    display.result(result, call.messages, call["json"], {**written, "reused": reused})
    return call.refuse(refusal)


def _job(call: _Call) -> Job:
    for flag in ("keep", "distance"):
        if call[flag] and call["labels"] is None:
            raise OptionError(f"--{flag} has no effect without --labels.")
    given = call.options()
    init = given.get("init", INITS[0])
    if init.endswith(".npy"):
        given["init"] = call.centers(init)
    elif init not in INITS and ("/" in init or os.path.exists(init)):
        given["init"] = call.load(init, call["init_k"])
    elif init not in INITS:
        raise OptionError(f"--init must be {', '.join(INITS)}, a run folder or a .npy file, not {init!r}.")
    if call["init_k"] is not None and not isinstance(given.get("init"), Model):
        raise OptionError("--init-k has no effect without --init RUN.")
    if call["command"] == "fit":
        return Job.for_fit(call["k"], given)
    return Job.for_sweep(call["k"] or api.DEFAULT_KS, given)


def _refusal(call: _Call, result: Selection | Model) -> str | None:
    if isinstance(result, Model):
        return None
    unlabelled = " No labels were written." if call["labels"] else ""
    if call["require"] and result.status != call["require"]:
        return f"The status is {result.status}, not {call['require']}.{unlabelled}"
    if call["labels"] and result.status == "range_too_small":
        return f"The range of K is too small.{unlabelled} Widen --k, or choose a K with dkselect predict --k."
    return None


def _predict(call: _Call) -> int:
    result = call.load(call["run"], call["k"])
    if isinstance(result, Selection) and result.status == "range_too_small":
        call.messages.warning(
            f"The range of K in {call['run']} was too small; labelling with K = {result.k}."
        )
    model = _chosen(result)
    options = labelling_options(model, call["data"], "predict", call.options())
    place = call.place("out")
    out = call.claim(place, DATASET)
    found = call.open(options, model.schema, [place])

    key = _key(found, fingerprint(model), settings_of(options), call["keep"], call["distance"])
    earlier = call.earlier(out, key)
    figures = _draft_labels(call, model, found, out) if earlier is None else _described(earlier)
    failures = [
        f"{name} is {display.number(figures[name], '.4g')}, against a limit of {limit:g}"
        for name in _GATES
        if (limit := call[f"max_{name}"]) is not None and (figures[name] is None or figures[name] > limit)
    ]
    if earlier is None and not failures:
        out.publish(figures, key)

    facts = {"notes": found.source.notes, "reused": earlier is not None, "failed_gates": failures}
    labels = None if failures and earlier is None else str(place)
    call.held.close()
    display.labelling({"k": model.k, **figures, **facts, "labels": labels}, call.messages, call["json"])
    return call.refuse(f"{', and '.join(failures)}. No labels were written." if failures else None)


def _show(call: _Call) -> int:
    display.result(call.load(call["run"], call["k"]), call.messages, call["json"], {})
    return 0


def _convert(call: _Call) -> int:
    options = Options(**call.options())
    place = call.place("out")
    out = call.claim(place, DATASET)
    found = call.open(options, None, [place])

    key = _key(found, "convert", settings_of(options))
    earlier = call.earlier(out, key)
    description = api.draft_matrix(found, out) if earlier is None else _described(earlier)
    if earlier is None:
        out.publish(description, key)
    call.held.close()
    display.matrix(
        {**description, "out": str(place), "reused": earlier is not None}, call.messages, call["json"]
    )
    return 0


def _draft_labels(call: _Call, model: Model, found: Input, output: Output) -> dict[str, Any]:
    return draft_labels(model, found, output, call["keep"] or (), bool(call["distance"])).to_dict()


def _chosen(result: Selection | Model) -> Model:
    return result.model if isinstance(result, Selection) else result


def _key(found: Input, *facts: object) -> str | None:
    """What tells a job from every other. Data without an identity can't be known to be the same."""
    return found.identity and digest([found.identity, found.path, *facts])


def _described(manifest: Manifest) -> dict[str, Any]:
    return {
        name: value
        for name, value in manifest.items()
        if name not in ("format", "format_version", "job", "files")
    }


def _read_storage_options(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            options = json.load(file)
    except (OSError, ValueError):
        options = None
    if not isinstance(options, dict):
        # The argument isn't quoted back, since it may be the secret itself.
        raise OptionError("--storage-options must be the path of a readable file that holds one JSON object.")
    return options

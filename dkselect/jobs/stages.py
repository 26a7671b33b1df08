"""Each kind of job from start to end. Outputs are claimed before the long work, and published after it."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from dkselect import report, sweep
from dkselect.core.keywords import StrPath
from dkselect.core.options import Options
from dkselect.errors import OptionError
from dkselect.jobs.gates import Gates
from dkselect.jobs.outcome import Outcome, Outputs
from dkselect.passes.inputs import Input, opened, output_for
from dkselect.results.loading import load, model_of
from dkselect.results.model import Model, claim_labels, descriptions, draft_labels
from dkselect.results.result import draft_run
from dkselect.sources.formats import check_format
from dkselect.storage.checkpoint import Checkpoint
from dkselect.storage.files import explained, write
from dkselect.storage.identity import digest, relation
from dkselect.storage.manifest import Kind, Manifest
from dkselect.storage.output import Output, claim, publish
from dkselect.storage.records import plain
from dkselect.sweep.request import Request, settings_of


def train(data: Any, request: Request, outputs: Outputs, gates: Gates) -> Outcome:
    options = request.options
    paths = {"out": outputs.out, "labels": outputs.labels, "checkpoint": options.checkpoint}
    places = {
        name: output_for(data, path, options.storage_options)
        for name, path in paths.items()
        if path not in (None, False)
    }
    for name in places.keys() - {"labels"} if "labels" in places else ():
        if (how := relation(places["labels"], places[name])) in ("is", "contains"):
            raise OptionError(f"The path of labels {how} that of {name}. Give each its own.")

    with ExitStack() as held:
        out = held.enter_context(claim(places["out"], Kind.RUN))
        labels = held.enter_context(claim_labels(places["labels"])) if "labels" in places else None
        found = held.enter_context(opened(data, options, request.expected, places.values()))
        if labels is not None:
            found.source.check_labels(labels.place, outputs.keep)

        run_key = _key(found, request.settings)
        labels_key = _key(found, run_key, outputs.keep, outputs.distance)
        reused = _finished(out, run_key, outputs.overwrite) is not None
        figures = labels and _finished(labels, labels_key, outputs.overwrite)
        checkpoint = request.checkpoint(found, out.work)
        if reused:
            result = load(places["out"].url, storage_options=options.storage_options)
        else:
            result = sweep.solve(request, found, checkpoint)

        failed = gates.failed_by_result(result, labels is not None)
        # A new run beside earlier labels would pass for their maker.
        withheld = bool(failed and labels and labels.manifest()) and not reused
        drafts = [] if reused or withheld else [out.seal(draft_run(result, out), run_key)]
        if labels is not None and not failed and (figures is None or not reused):
            figures = draft_labels(model_of(result), found, labels, outputs.keep, outputs.distance).to_dict()
            drafts.append(labels.seal(figures, labels_key))
        publish(*drafts)
        # An earlier attempt may have left one in the default place, with sampled rows in it.
        for left in filter(None, [checkpoint, Checkpoint(out.work, {})]):
            left.clear()
    written = (
        None if withheld else str(places["out"]),
        None if failed or not labels else str(places["labels"]),
    )
    return Outcome("fit", result, figures or {}, result.notes, *written, reused, failed).checked()


def label(data: Any, model: Model, options: Options, outputs: Outputs, gates: Gates) -> Outcome:
    place = output_for(data, outputs.labels or "", options.storage_options)
    with opened(data, options, model.schema, [place]) as found, claim_labels(place) as out:
        key = _key(found, model.model_id, settings_of(options), outputs.keep, outputs.distance)
        earlier = _finished(out, key, outputs.overwrite)
        figures = earlier or draft_labels(model, found, out, outputs.keep, outputs.distance).to_dict()
        failed = gates.failed_by_drift(figures)
        if not earlier and not failed:
            publish(out.seal(figures, key))
    labelled = None if failed and not earlier else str(place)
    return Outcome(
        "predict", model, figures, found.source.notes, None, labelled, bool(earlier), failed
    ).checked()


def describe(data: Any, model: Model, options: Options, path: StrPath | None, overwrite: bool) -> Outcome:
    places = [] if path is None else [output_for(data, path, options.storage_options)]
    if places and not places[0].name.lower().endswith((".html", ".htm")):
        raise OptionError(f"The page must be an .html file, not {places[0]}.")
    with ExitStack() as held:
        found = held.enter_context(opened(data, options, model.schema, places))
        out = held.enter_context(claim(places[0], Kind.PAGE, single=True)) if places else None
        key = _key(found, model.model_id, settings_of(options))
        if out:
            out.check_free(overwrite=overwrite, job=key)
        (description,) = descriptions([model], found)
        model = replace(model, portrait=replace(model.portrait, description=description))
        if out:
            with explained(out.place, "written"):
                write(out.draft / out.place.name, report.html(model._view()).encode(), durable=False)
            publish(out.seal({"page": model.model_id}, key))
    return Outcome(
        "describe",
        model,
        description.values,
        found.source.notes,
        str(out.place) if out else None,
        None,
        False,
    )


def convert(data: Any, path: StrPath, options: Options, overwrite: bool, *, reuse: bool) -> Outcome:
    from dkselect.sources.convert import write_matrix

    place = output_for(data, path, options.storage_options)
    check_format(place, "A converted store", ["zarr"])
    with opened(data, options, None, [place]) as found, claim(place, Kind.STORE) as out:
        source, key = found.source, _key(found, "convert", settings_of(options)) if reuse else None
        figures = {"n_rows": source.n_rows, "n_features": source.schema.n_features}
        figures = plain({**figures, "feature_names": source.schema.feature_names, "notes": source.notes})
        if not (earlier := _finished(out, key, overwrite)):
            with explained(place, "written"):
                write_matrix(source, out.draft, found.writing("Converting", out))
            found.check_unchanged()
            publish(out.seal(figures, key))
    return Outcome("convert", None, figures, source.notes, str(place), None, bool(earlier))


def _key(found: Input, *facts: object) -> str | None:
    """What tells a job from every other. Data without an identity can't be known to be the same."""
    return found.identity and digest([found.identity, found.path, *facts])


def _finished(output: Output, job: str | None, overwrite: bool) -> Manifest | None:
    """What this very job said of `output`, if it finished. Refuses to replace another job's work."""
    output.check_free(overwrite=overwrite, job=job)
    return None if overwrite else output.finished(job)

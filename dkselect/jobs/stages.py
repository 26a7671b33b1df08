"""Each kind of job from start to end. Outputs are claimed before the long work, and published after it."""

from contextlib import ExitStack
from typing import Any

from dkselect import sweep
from dkselect.core.keywords import StrPath
from dkselect.core.options import Options
from dkselect.errors import OptionError
from dkselect.jobs.gates import Gates
from dkselect.jobs.outcome import Outcome, Outputs
from dkselect.passes.inputs import Input, opened, output_for
from dkselect.results.loading import load, model_of
from dkselect.results.model import Model, draft_labels, fingerprint
from dkselect.results.result import draft_run
from dkselect.storage.files import explained
from dkselect.storage.identity import digest, relation
from dkselect.storage.output import DATASET, RUN, Manifest, Output, claim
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
        out = held.enter_context(claim(places["out"], RUN))
        labels = held.enter_context(claim(places["labels"], DATASET)) if "labels" in places else None
        found = held.enter_context(opened(data, options, request.expected, places.values()))
        found.source.check_keep(outputs.keep)

        run_key = _key(found, request.settings)
        labels_key = _key(found, run_key, outputs.keep or None, outputs.distance or None)
        reused = _finished(out, run_key, outputs.overwrite) is not None
        figures = labels and _finished(labels, labels_key, outputs.overwrite)
        checkpoint = request.checkpoint(found, out.work)
        if reused:
            result = load(places["out"].url, storage_options=options.storage_options)
        else:
            result = sweep.solve(request, found, checkpoint)

        # Both are drafted before either is published, so that a failure leaves the earlier pair together.
        failed = gates.failed_by_result(result, labels is not None)
        description = None if reused else draft_run(result, out)
        if labels is not None and not failed and (figures is None or not reused):
            figures = draft_labels(model_of(result), found, labels, outputs.keep, outputs.distance).to_dict()
            labels.publish(figures, labels_key)
        if description is not None:
            out.publish(description, run_key)
        if checkpoint is not None:
            checkpoint.clear()
    labelled = None if failed or labels is None else str(places["labels"])
    return Outcome(
        result, figures or {}, result.notes, str(places["out"]), labelled, reused, failed
    ).checked()


def label(data: Any, model: Model, options: Options, outputs: Outputs, gates: Gates) -> Outcome:
    place = output_for(data, outputs.labels or "", options.storage_options)
    with claim(place, DATASET) as out, opened(data, options, model.schema, [place]) as found:
        found.source.check_keep(outputs.keep)
        key = _key(
            found, fingerprint(model), settings_of(options), outputs.keep or None, outputs.distance or None
        )
        earlier = _finished(out, key, outputs.overwrite)
        figures = earlier or draft_labels(model, found, out, outputs.keep, outputs.distance).to_dict()
        failed = gates.failed_by_drift(figures)
        if not earlier and not failed:
            out.publish(figures, key)
    labelled = None if failed and not earlier else str(place)
    return Outcome(model, figures, found.source.notes, None, labelled, bool(earlier), failed).checked()


def convert(data: Any, path: StrPath, options: Options, overwrite: bool, *, reuse: bool) -> Outcome:
    from dkselect.sources.convert import write_matrix

    place = output_for(data, path, options.storage_options)
    with claim(place, DATASET) as out, opened(data, options, None, [place]) as found:
        source, key = found.source, _key(found, "convert", settings_of(options)) if reuse else None
        figures = {"n_rows": source.n_rows, "n_features": source.schema.n_features}
        figures = plain({**figures, "feature_names": source.schema.feature_names, "notes": source.notes})
        if not (earlier := _finished(out, key, overwrite)):
            with explained(place, "written"):
                write_matrix(source, out.draft, found.writing("Converting", out))
            found.check_unchanged()
            out.publish(figures, key)
    return Outcome(None, figures, source.notes, str(place), None, bool(earlier))


def _key(found: Input, *facts: object) -> str | None:
    """What tells a job from every other. Data without an identity can't be known to be the same."""
    return found.identity and digest([found.identity, found.path, *facts])


def _finished(output: Output, job: str | None, overwrite: bool) -> Manifest | None:
    """What this very job said of `output`, if it finished. Refuses to replace another job's work."""
    output.check_free(overwrite=overwrite, job=job)
    return None if overwrite else output.finished(job)

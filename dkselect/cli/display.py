"""A command's result on stdout: one strict JSON object, or text for people."""

import json
from collections.abc import Mapping
from typing import Any

from dkselect import report
from dkselect.cli.messages import Messages
from dkselect.core.text import listed, quoted
from dkselect.jobs.outcome import Outcome
from dkselect.results.loading import model_of
from dkselect.results.model import Model
from dkselect.results.selection import Selection


def outcome(done: Outcome, messages: Messages, as_json: bool) -> None:
    written = " and ".join(filter(None, [done.out, done.labels]))
    if done.reused:
        messages.tell(f"{done.out or done.labels} already holds the result of this job.")
    if as_json:
        _print_json(done.to_dict(), messages)
    elif done.result is None:
        messages.notes(done.notes)
    elif done.kind == "describe":
        messages.notes(done.notes)
        if not messages.quiet:
            _show(report.description(done.result._view()))
    elif done.kind == "predict":
        messages.notes(done.notes)
        _drift(done.figures, messages)
    else:
        result(done.result, messages, as_json)
    if done.result is None:
        messages.tell(
            f"{done.figures['n_rows']:,} rows of {done.figures['n_features']:,} features are in {written}."
        )
    elif written:
        ids = done.figures.get("ids") if done.labels else None
        keyed = f" The labels carry {listed(ids)} as their key (--ids chooses)." if ids else ""
        messages.tell(f"{'Results' if done.out else 'Labels'} are in {written}.{keyed}")


def result(result: Selection | Model, messages: Messages, as_json: bool) -> None:
    if as_json:
        _print_json(result.to_dict(), messages)
    elif not messages.quiet:
        _show(report.terminal(result._view(), said=messages.shown))
        if mapping := model_of(result).mapping:
            kinds = {"kept": mapping.kept, "new": mapping.new, "retired": mapping.retired}
            ids = (f"{kind} {', '.join(map(str, ids)) or 'none'}" for kind, ids in kinds.items())
            print(f"Cluster ids: {'; '.join(ids)}.")


def _show(renderable: Any) -> None:
    from rich.console import Console

    Console().print(renderable)


def _drift(figures: Mapping[str, Any], messages: Messages) -> None:
    if messages.quiet:
        return
    print(f"{figures['n_rows']:,} rows labelled, {figures['n_skipped']:,} skipped.")
    print(f"{'cluster':>7} {'rows':>14} {'share':>7} {'in training':>12}")
    columns = (figures[name] for name in ("cluster_ids", "sizes", "shares", "training_shares"))
    for label, size, share, before in zip(*columns, strict=True):
        print(f"{label:>7} {size:>14,} {_number(share, '.1%'):>7} {_number(before, '.1%'):>12}")
    now, before = figures["mean_squared_distance"], figures["training_mean_squared_distance"]
    print(f"Mean squared distance: {_number(now, '.4g')}; in training: {_number(before, '.4g')}.")
    if (feature := figures.get("shifted_feature")) is not None:
        shift = figures["feature_shifts"][feature]
        moved = "from a constant" if shift is None else f"by {shift:+.2f} standard deviations"
        print(f"The mean of {quoted(feature)} moved most: {moved}.")


def _print_json(values: Mapping[str, Any], messages: Messages) -> None:
    messages.notes(values["notes"])
    print(json.dumps(values, allow_nan=False))


def _number(value: float | None, form: str) -> str:
    return "n/a" if value is None else format(value, form)

"""A command's result on stdout: one strict JSON object, or text for people."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dkselect import report
from dkselect.cli.messages import Messages
from dkselect.result import Result
from dkselect.storage.records import plain


def result(result: Result, messages: Messages, as_json: bool, facts: Mapping[str, Any]) -> None:
    if as_json:
        messages.notes(result.notes)
        _print_json({**result.to_dict(), **facts})
    elif not messages.quiet:
        from rich.console import Console

        unseen = tuple(note for note in result.notes if note not in messages.shown)
        Console().print(report.terminal(replace(result._view(), notes=unseen)))
        if mapping := result._summary()["mapping"]:
            ids = (
                f"{kind} {', '.join(map(str, mapping[kind])) or 'none'}"
                for kind in ("kept", "new", "retired")
            )
            print(f"Cluster ids: {'; '.join(ids)}.")
    written = [facts[name] for name in ("out", "labels") if facts.get(name)]
    if written:
        messages.tell(f"Results are in {' and '.join(written)}.")


def labelling(figures: Mapping[str, Any], messages: Messages, as_json: bool) -> None:
    messages.notes(figures["notes"])
    if as_json:
        _print_json(figures)
    elif not messages.quiet:
        print(f"{figures['n_rows']:,} rows labelled, {figures['n_skipped']:,} skipped.")
        print(f"{'cluster':>7} {'rows':>14} {'share':>7} {'in training':>12}")
        columns = (figures[name] for name in ("cluster_ids", "sizes", "shares", "training_shares"))
        for label, size, share, before in zip(*columns, strict=True):
            print(f"{label:>7} {size:>14,} {number(share, '.1%'):>7} {number(before, '.1%'):>12}")
        now, before = figures["mean_squared_distance"], figures["training_mean_squared_distance"]
        print(f"Mean squared distance: {number(now, '.4g')}; in training: {number(before, '.4g')}.")
    if figures["labels"]:
        messages.tell(f"Labels are in {figures['labels']}.")


def matrix(facts: Mapping[str, Any], messages: Messages, as_json: bool) -> None:
    messages.notes(facts["notes"])
    if as_json:
        _print_json(facts)
    messages.tell(f"{facts['n_rows']:,} rows of {facts['n_features']:,} features are in {facts['out']}.")


def _print_json(values: Mapping[str, Any]) -> None:
    print(json.dumps(plain(values), allow_nan=False))


def number(value: float | None, form: str) -> str:
    return "n/a" if value is None else format(value, form)

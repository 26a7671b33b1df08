"""The report as text for a terminal or a log. Every cell is a `Text`, which rich never reads as markup."""

from collections.abc import Container
from itertools import groupby
from operator import attrgetter

import numpy as np
from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from dkselect.core.text import printable
from dkselect.criteria.curve import PHAM_THRESHOLD, is_soft
from dkselect.report import words
from dkselect.report.described import columns, examples
from dkselect.report.profiles import profiles, remainder
from dkselect.report.view import Sweep, View

_MOST_KS, _MOST_CLUSTERS, _MOST_COLUMNS = 40, 20, 200
_STATUS_STYLES = {"clear": "green", "ambiguous": "yellow", "range_too_small": "red"}


def summary(view: View, said: Container[str]) -> RenderableType:
    """The verdict comes last, where the eye rests once the output has scrolled by."""
    parts: list[RenderableType] = [Text(", ".join(words.facts(view)))]
    parts += [Text(note, style="dim") for note in words.notes(view) if note not in said]
    if view.sweep:
        parts += [Text(), _curve(view, view.sweep)]
    if view.k > 1:
        parts += [Text(), _clusters(view)]
    parts += [Text(), _verdict(view)]
    return Group(*parts)


def described(view: View) -> RenderableType:
    """A paragraph for each cluster."""
    assert view.portrait.description is not None
    parts, found, lines = [], columns(view, _MOST_COLUMNS), examples(view)
    sizes = view.portrait.description.sizes
    for cluster in profiles(view, view.k).clusters:
        size = sizes[cluster.id]
        share = words.percent(size / max(1, sum(sizes.values())))
        parts.append(
            Text.assemble(
                (f"\n{cluster.id}: {cluster.name}", "bold"), f" ({words.counted(size, 'row')}, {share})"
            )
        )
        parts += [Text(f"  keywords: {', '.join(cluster.keywords)}")] * bool(cluster.keywords)
        for title, group in groupby(found, attrgetter("title")):
            cells = ((each, each.cells[cluster.id]) for each in group)
            said = (
                f"{each.subtitle} {cell.text} "
                f"({cell.aside.replace(' · ', '; of the total, ') or f'all: {each.overall}'})"
                for each, cell in cells
            )
            parts.append(Text(f"  {title}: {', '.join(said)}"))
        parts += [Text(f"  > {line.replace(' · ', '; ')}", style="dim") for line in lines.get(cluster.id, [])]
    return Group(*parts)


def _verdict(view: View) -> Text:
    text = Text.assemble((f"K = {view.k}", "bold"))
    if view.sweep:
        verdict = view.sweep.verdict
        text.append(f" ({words.status(view)})", _STATUS_STYLES.get(verdict.status))
        text.append(f". {printable(verdict.reason)}")
        if view.k > 1 and (stability := verdict.stability_at(view.sweep.ks, view.k)) >= 0:
            text.append(f"\nStability: {stability:.2f}.")
        if len(verdict.candidates) > 1:
            text.append(f"\nCandidates, best first: {', '.join(map(str, verdict.candidates))}.")
    return text


def _table(*headers: str) -> Table:
    """Numbers on the left, and a last column of words that takes the wrapping."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, caption_justify="left")
    for header in headers[:-1]:
        table.add_column(header, justify="right", no_wrap=True)
    table.add_column(headers[-1], overflow="fold")
    return table


def _curve(view: View, sweep: Sweep) -> RenderableType:
    picks, f = words.picks(view), sweep.verdict.scores["pham"]
    shown = np.isin(sweep.ks, [view.k, *sweep.verdict.candidates, *filter(None, picks.values())])
    shown[:: -(-len(shown) // _MOST_KS)] = shown[-1] = True

    table = _table("K", "SSE", "f(K)", "picked by")
    for k, sse, score in zip(sweep.ks[shown], sweep.sse[shown], f[shown], strict=True):
        table.add_row(
            Text(f"{'> ' if k == view.k else ''}{k}"),
            Text(words.number(sse)),
            Text(words.number(score, 0.001) + ("*" if score < PHAM_THRESHOLD else " ")),
            Text(", ".join(words.CRITERIA[name] for name, pick in picks.items() if pick == k)),
            style="bold" if k == view.k else None,
        )
    remarks = [f"* f(K) < {PHAM_THRESHOLD}."] if (f < PHAM_THRESHOLD).any() else []
    remarks += ["The elbow is soft."] * is_soft(sweep.ks, sweep.verdict.scores["elbow"], picks.get("elbow"))
    unlisted = {name: pick for name, pick in picks.items() if pick not in sweep.ks.tolist()}
    remarks += [f"{words.CRITERIA[name]}: {pick or 'no answer'}." for name, pick in unlisted.items()]
    if not shown.all():
        remarks.append(f"{shown.sum()} of {len(shown)} K shown.")
    return _captioned(table, "  ".join(remarks))


def _clusters(view: View) -> RenderableType:
    table = _table("cluster", words.size_unit(view), "share", "set apart by")
    for cluster in profiles(view, _MOST_CLUSTERS).clusters:
        traits = cluster.keywords[:5] or [f"{t.phrase} ({t.text})" for t in cluster.traits[:2]]
        cells = (str(cluster.id), cluster.size, cluster.percent, ", ".join(traits) or "-")
        table.add_row(*map(Text, cells))
    return _captioned(table, remainder(view, _MOST_CLUSTERS))


def _captioned(table: Table, caption: str) -> RenderableType:
    return Group(table, Text(caption, style="dim")) if caption else table

"""Score every criterion on labelled sets, and print the tables of docs/choosing-k.md.

python benchmarks/criteria.py BATTERY_FOLDER
"""

import argparse
import sys
from pathlib import Path
from typing import NamedTuple

from criteria_sets import Case, generated, public

import dkselect


class Result(NamedTuple):
    case: Case
    status: str
    picks: dict[str, int]

    def hit(self, criterion: str = "auto") -> bool:
        return self.picks[criterion] in self.case.accepted


def run(case: Case, draw: int, with_gap: bool) -> Result:
    rows = case.rows(draw)
    selection = dkselect.select_k(rows, case.ks, metric=case.metric, seed=draw)
    picks = selection.picks
    if with_gap:
        picks = dkselect.select_k(rows, case.ks, metric=case.metric, seed=draw, criterion="gap").picks
    # A criterion without an answer is read as "no clusters".
    result = Result(case, selection.status, {name: k or 1 for name, k in picks.items()})
    if not result.hit():
        print(f"{case.half}, {case.name}: {selection.candidates}, {selection.status}", file=sys.stderr)
    return result


def print_table(header, rows) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(map(str, row)), "|")
    print()


def share(results, counts=Result.hit) -> str:
    return f"{sum(map(counts, results))} of {len(results)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("battery", type=Path, help=public.__doc__)
    parser.add_argument("--draw", type=int, default=0, help="seed of the generated rows and of the sweeps")
    parser.add_argument("--no-gap", action="store_true", help="leave out the slowest criterion")
    arguments = parser.parse_args()
    cases = [*public(arguments.battery), *generated()]
    results = [run(case, arguments.draw, not arguments.no_gap) for case in cases]

    halves = {half: [r for r in results if r.case.half == half] for half in ("tuning", "held out")}
    held = halves["held out"]
    columns = {
        "Tuning half": halves["tuning"],
        "Held-out half": held,
        "of which public": [r for r in held if r.case.family == "public"],
        "of which without clusters": [r for r in held if r.case.accepted == (1,)],
    }
    print_table(
        ["Exact hits", *(f"{title} ({len(chosen)})" for title, chosen in columns.items())],
        [
            [f"`{name}`", *(sum(r.hit(name) for r in chosen) for chosen in columns.values())]
            for name in results[0].picks
        ],
    )
    for title, key in [("status", lambda r: r.status), ("family", lambda r: r.case.family)]:
        print_table(
            [f"`auto` is right, by {title}", "Tuning half", "Held-out half"],
            [
                [value, *(share([r for r in half if key(r) == value]) for half in halves.values())]
                for value in dict.fromkeys(map(key, results))
            ],
        )


if __name__ == "__main__":
    main()

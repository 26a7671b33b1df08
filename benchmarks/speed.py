"""Measure dkselect beside its peers, and write the tables and the plot of docs/performance.md.

    python benchmarks/speed.py DATA [SECTION ...]

DATA is the folder of public sets that docs/performance.md describes. Install the `bench` extra, leave the
machine idle, and allow an hour and 25 GB of temporary files for all the sections.
"""

import argparse
import os
import re
import tempfile
from pathlib import Path

# These hold OpenBLAS to an older CPU's kernels, which would slow the peers unfairly.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)

from matrix import describing, footprint, interfaces, many, quality, scaling, single, sweeps  # noqa: E402
from matrix.common import DOCS, Bench, machine  # noqa: E402

SECTIONS = {
    "machine": machine,
    "samplers": sweeps.samplers,
    "loops": sweeps.loops,
    "small": sweeps.small,
    "quality": quality.against_ten_starts,
    "optima": quality.known_optima,
    "lloyd": single.lloyd_and_predict,
    "targets": single.targets,
    "large-k": many.large_k,
    "huge-k": many.huge_k,
    "interfaces": interfaces.every_interface,
    "cluster": interfaces.cluster,
    "start-up": interfaces.start_up,
    "labels": footprint.labels,
    "out-of-core": footprint.out_of_core,
    "formats": footprint.formats,
    "describe": describing.describe,
    "transform": describing.transform,
    "scaling": scaling.many_blocks,
}


def as_markdown(rows):
    header, *body = ["| " + " | ".join(map(str, row)) + " |" for row in rows]
    return "\n".join([header, "|" + "---|" * header.count(" | ") + "---|", *body])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; all by default")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no section is called {', '.join(unknown)}")
    page = DOCS / "performance.md"
    for name in arguments.sections or SECTIONS:
        with tempfile.TemporaryDirectory() as scratch:
            rows = []
            for row in SECTIONS[name](Bench(arguments.data, Path(scratch))):
                print(*row, sep=" | ", flush=True)
                rows.append(row)
        table = as_markdown(rows)
        before, _, after = re.split(f"<!-- /?{name} -->", page.read_text())
        page.write_text(f"{before}<!-- {name} -->\n{table}\n<!-- /{name} -->{after}")


if __name__ == "__main__":
    main()

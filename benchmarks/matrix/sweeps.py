"""K = 1..20, with every other default, beside a loop over each peer."""

import shutil
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import dkselect
from matrix import inputs, peers
from matrix.common import (
    DOCS,
    KS,
    centers_of,
    duration,
    excess,
    in_turns,
    shape,
    store,
    timed,
    times,
    true_sse,
)


def beside(bench, name, limits, repeats):
    """Our sweep from zarr, then each peer of `limits`, which is stopped at so many times our seconds.

    Returns the table's row, and the peers' times as multiples of ours.
    """
    rows = inputs.load(name, bench.data)
    shutil.rmtree(bench.scratch / "rows.zarr", ignore_errors=True)
    sweep = partial(dkselect.select_k, store(bench.scratch / "rows.zarr", rows), KS)
    np.save(bench.scratch / "rows.npy", rows)
    sweep()
    seconds, result = timed(sweep, 5)
    sse, ratios = true_sse(rows, centers_of(result)), []
    cells = [f"{name}, {shape(*rows.shape)}", duration(seconds), result.passes]
    for peer, limit in limits.items():
        found = peers.run(peer, bench.scratch / "rows.npy", KS, limit * seconds, repeats)
        ratios.append(found.seconds / seconds)
        done = len(found.centers)
        above = f"{(true_sse(rows, found.centers) / sse[:done] - 1).mean():+.2%}" if done else "none"
        cells.append(
            f"{times(ratios[-1])}, {above}" if found.finished else f"over {times(limit)}, at K = {done + 1}"
        )
    return cells, ratios


def samplers(bench):
    yield "Data", "Ours", "Reads", "faiss", "scikit-learn, sampled"
    bars = {}
    real = [name for name in inputs.REAL if name != "large Fashion tiles"]
    for name in [*real, "blobs", "wide blobs", "one Gaussian", "heavy tails"]:
        cells, ratios = beside(bench, name, {"faiss": 50, "scikit-learn, sampled": 50}, 3)
        if name in real:
            bars[cells[0]] = min(ratios)
        yield cells
    _plot(bars)


def loops(bench):
    limits = {"scikit-learn-intelex": 200, "scikit-learn": 200, "dask-ml": 20}
    yield "Data", "Ours", "Reads", *limits
    for name in ("Landsat pixels", "NYC flights", "small photo patches", "blobs"):
        yield beside(bench, name, limits, 1)[0]


def small(bench):
    yield "Table, as z-scores", "Ours", "One start", "Best of ten", "Our SSE above the best of ten"
    files = [
        "uci/iris",
        "uci/wdbc",
        "uci/yeast",
        "files/winequality-red",
        "uci/page_blocks",
        "raw/cc_general",
    ]
    for file in [*files, "raw/cdnow_rfm"]:
        table = pd.read_csv(bench.data / f"{file}.csv", sep=None, engine="python")
        table = table.iloc[:, file.startswith("raw") * 1 :].select_dtypes("number").dropna()
        rows = np.ascontiguousarray((table - table.mean()) / table.std())
        sides = [
            lambda rows=rows: centers_of(dkselect.select_k(rows, KS)),
            *(lambda rows=rows, n=n: [peers.scikit_learn(rows, k, n) for k in KS] for n in (1, 10)),
        ]
        (own, one, ten), found = in_turns(sides, 3)
        above = excess(true_sse(rows, found[0]), true_sse(rows, found[2]))
        name = f"{file.split('/')[1]}, {shape(*rows.shape)}"
        yield name, duration(own), times(one / own), times(ten / own), above


def _plot(bars):
    figure = Figure((7, 3), dpi=130, layout="constrained")
    axes = figure.subplots()
    drawn = axes.barh(list(bars), list(bars.values()), color="#2563eb")
    axes.bar_label(drawn, [times(ratio) for ratio in bars.values()], padding=6, backgroundcolor="white")
    axes.axvline(1, color="#b6bdc8", zorder=0)
    axes.set(xticks=[1], xticklabels=["as fast"], xlim=(0, max(bars.values()) * 1.15))
    axes.invert_yaxis()
    figure.suptitle("K = 1..20: our speed as a multiple of the faster sampling rival's")
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(DOCS / "images" / "sweep.png")

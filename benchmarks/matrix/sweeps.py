"""K = 1..20, with every other default, beside a loop over each peer."""

import shutil

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_sample_images
from sklearn.feature_extraction.image import extract_patches_2d

import dkselect
from matrix import peers
from matrix.common import (
    DOCS,
    KS,
    blobs,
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


def ours(bench, rows):
    """From a zarr store; the peers' copy is saved beside it."""
    shutil.rmtree(bench.scratch / "rows.zarr", ignore_errors=True)
    path = store(bench.scratch / "rows.zarr", rows)
    np.save(bench.scratch / "rows.npy", rows)
    dkselect.select_k(path, KS)
    seconds, result = timed(lambda: dkselect.select_k(path, KS))
    return seconds, result, true_sse(rows, centers_of(result))


def rival(bench, name, rows, seconds, sse, limit):
    """The peer's result, its time as a multiple of ours, and its SSE above ours."""
    found = peers.run(name, bench.scratch / "rows.npy", KS, limit)
    ratio = ("" if found.finished else "over ") + times(found.seconds / seconds)
    done = len(found.centers)
    above = excess(true_sse(rows, found.centers), sse[:done]) if done else "none"
    return found, ratio, above + ("" if found.finished else f", to K = {done}")


def samplers(bench):
    inputs = [
        ("NYC flights", lambda: np.load(bench.data / "large/nyc_flights.npy")),
        ("skin", lambda: np.load(bench.data / "large/skin.npy")),
        ("photo patches", lambda: _patches(6)),
        ("photo patches", lambda: _patches(3)),
        ("sentence embeddings", lambda: _embeddings(bench.data / "labelled")),
        ("blobs", lambda: blobs(4_000_000, 32)),
    ]
    yield "Data", "Ours", "Passes", "faiss", "Its SSE above ours", "scikit-learn", "Its SSE above ours"
    for name, make in inputs:
        rows = make()
        seconds, result, sse = ours(bench, rows)
        names = "faiss, restarted", "scikit-learn, sampled"
        rivals = [rival(bench, peer, rows, seconds, sse, 50 * seconds)[1:] for peer in names]
        yield f"{shape(*rows.shape)}, {name}", duration(seconds), result.passes, *rivals[0], *rivals[1]


def _patches(side):
    photos = (extract_patches_2d(photo, (side, side)) for photo in load_sample_images().images)
    return np.concatenate(list(photos), dtype=np.float32).reshape(-1, 3 * side**2)


def _embeddings(folder):
    names = "banking77", "clinc150", "hwu64", "snips", "agnews"
    rows = np.concatenate([np.load(folder / f"{name}.npz")["X"] for name in names], dtype=np.float32)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def headline(bench):
    rows = blobs(4_000_000, 32)
    seconds, result, sse = ours(bench, rows)
    yield "Tool", "Time", "Times ours", "SSE above ours: mean over K (range)"
    yield f"dkselect, from zarr, {result.passes} passes", duration(seconds), "", ""
    bars = [("dkselect", seconds, duration(seconds))]
    for name in ("faiss", "scikit-learn-intelex", "scikit-learn", "dask-ml"):
        found, ratio, above = rival(bench, name, rows, seconds, sse, 310 * seconds)
        took = ("" if found.finished else "over ") + duration(found.seconds)
        bars.append((name, found.seconds, took))
        yield name, took, ratio, above
    _plot(sorted(bars, key=lambda bar: -bar[1]))


def shapes(bench):
    rng = np.random.default_rng(1)
    inputs = [
        ("blobs", lambda: blobs(4_000_000, 2, seed=1)),
        ("blobs", lambda: blobs(4_000_000, 3, seed=2)),
        ("blobs", lambda: blobs(1_000_000, 128, seed=3)),
        ("blobs", lambda: blobs(200_000, 768, seed=4)),
        ("blobs", lambda: blobs(50_000, 1536, seed=5)),
        ("blobs, float64", lambda: blobs(2_000_000, 32, "float64", seed=6)),
        ("blobs, int16", lambda: (blobs(1_000_000, 16, seed=7) * 100).astype(np.int16)),
        ("one Gaussian", lambda: rng.standard_normal((500_000, 16), np.float32)),
        ("heavy tails", lambda: rng.standard_t(2.5, (500_000, 8)).astype(np.float32)),
        ("NYC flights", lambda: np.load(bench.data / "large/nyc_flights.npy")),
        ("skin", lambda: np.load(bench.data / "large/skin.npy")),
    ]
    yield "Data", "Ours", "Passes", "scikit-learn", "Its SSE above ours", "faiss", "Its SSE above ours"
    for name, make in inputs:
        rows = make()
        seconds, result, sse = ours(bench, rows)
        rivals = [
            rival(bench, peer, rows, seconds, sse, 25 * seconds)[1:] for peer in ("scikit-learn", "faiss")
        ]
        yield f"{shape(*rows.shape)}, {name}", duration(seconds), result.passes, *rivals[0], *rivals[1]


def small(bench):
    yield "Blobs, in memory", "Ours", "scikit-learn", "Its SSE above ours"
    for seed, size in enumerate(
        [(1000, 2), (1000, 8), (1000, 64), (3000, 2), (3000, 16), (10_000, 3), (10_000, 32)]
    ):
        rows = blobs(*size, "float64", k=8, seed=seed)
        sides = (
            lambda rows=rows: centers_of(dkselect.select_k(rows, KS)),
            lambda rows=rows: [peers.scikit_learn(rows, k) for k in KS],
        )
        (own, theirs), found = in_turns(sides, 15)
        above = excess(true_sse(rows, found[1]), true_sse(rows, found[0]))
        yield shape(*size), duration(own), times(theirs / own), above


def _plot(bars):
    figure = Figure((7, 2.4), dpi=130, layout="constrained")
    axes = figure.subplots()
    names, seconds, labels = zip(*bars, strict=True)
    drawn = axes.barh(
        names, seconds, color=["#2563eb" if name == "dkselect" else "#b6bdc8" for name in names]
    )
    axes.bar_label(drawn, labels, padding=4)
    axes.set(xticks=[], xlim=(0, max(seconds) * 1.2))
    axes.set_title("Time to fit K = 1..20 on 4M x 32 float32", loc="left")
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(DOCS / "images" / "sweep.png")

"""One K: a Lloyd pass, `predict`, and whole fits with many clusters."""

import json
import os
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans

import dkselect
from matrix import peers
from matrix.common import blobs, duration, excess, in_turns, shape, timed, times, true_sse

SHAPES = [
    (4_000_000, 3, 8),
    (2_000_000, 16, 10),
    (2_000_000, 32, 20),
    (512_000, 128, 64),
    (102_000, 768, 256),
]


def lloyd_and_predict(bench):
    yield from _table([measure(*size) for size in SHAPES])


def held_to_avx2(bench):
    held = {
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2",
        "NUMBA_CACHE_DIR": str(bench.scratch),
        "OPENBLAS_CORETYPE": "Haswell",
    }
    command = [sys.executable, "-m", "matrix.single"]
    output = subprocess.check_output(
        command, env=os.environ | held, cwd=Path(__file__).parents[1], timeout=1800
    )
    yield from _table(json.loads(output))


def measure(n_rows, n_features, k):
    """Seconds, ours then theirs, for one more Lloyd step, a fit of 10 steps, predict, and one row."""
    rows = np.random.default_rng(0).random((n_rows, n_features), np.float32)
    start = rows[:k]
    fits = (
        lambda steps: dkselect.fit(rows, k, init=start, max_iter=steps, tol=0),
        lambda steps: KMeans(k, init=start, max_iter=steps, tol=0).fit(rows),
    )
    models = [fit(1) for fit in fits]
    short, long = in_turns([partial(fit, steps) for steps in (1, 10) for fit in fits], 5)[0].reshape(2, 2)
    whole = in_turns([partial(model.predict, rows) for model in models], 7)[0]
    one_row = [timed(partial(model.predict, rows[:1]), 7)[0] for model in models]
    return np.column_stack([(long - short) / 9, long, whole, one_row]).tolist()


def _table(measured):
    yield "Uniform float32", "K", "Our pass", "Lloyd pass", "Fit of 10 steps", "`predict`", "Ours, one row"
    ratios = [np.divide(theirs, ours)[:3] for ours, theirs in measured]
    for (n_rows, n_features, k), (ours, _), ratio in zip(SHAPES, measured, ratios, strict=True):
        yield shape(n_rows, n_features), k, duration(ours[0]), *map(times, ratio), duration(ours[3])
    yield (
        "Geometric mean",
        "",
        "",
        *(times(statistics.geometric_mean(column)) for column in np.transpose(ratios)),
        "",
    )


def large_k(bench):
    def embeddings(n_rows, n_features):
        """Many overlapping topics of uneven size, whose variance falls off along the axes."""
        rng = np.random.default_rng(3)
        topics = rng.standard_normal((5000, n_features), np.float32)
        rows = topics[(5000 * rng.random(n_rows) ** 2).astype(int)] + rng.standard_normal(
            (n_rows, n_features), np.float32
        )
        return rows * np.arange(1, n_features + 1, dtype=np.float32) ** -0.5

    inputs = [
        ("1,024 blobs", 1024, lambda: blobs(1_000_000, 128, k=1024)),
        ("overlapping", 1024, lambda: embeddings(1_000_000, 128)),
        ("256 blobs", 256, lambda: blobs(200_000, 768, k=256)),
        ("overlapping", 256, lambda: embeddings(200_000, 768)),
        ("overlapping", 4096, lambda: embeddings(200_000, 16)),
    ]
    names = ["faiss", "scikit-learn-intelex", "scikit-learn"]
    yield "Data", "K", "Ours", *names
    for name, k, make in inputs:
        rows = make()
        np.save(bench.scratch / "rows.npy", rows)
        dkselect.fit(rows[:2000], 40)
        seconds, model = timed(lambda rows=rows, k=k: dkselect.fit(rows, k), 1)
        cells = []
        for peer in names:
            found = peers.run(peer, bench.scratch / "rows.npy", [k], 3.3 * seconds)
            ratio = times(found.seconds / seconds)
            cells.append(
                f"{ratio}, {excess(true_sse(rows, found.centers), model.sse)}"
                if found.finished
                else f"over {ratio}"
            )
        yield f"{shape(*rows.shape)}, {name}", f"{k:,}", duration(seconds), *cells


if __name__ == "__main__":
    print(json.dumps([measure(*size) for size in SHAPES]))

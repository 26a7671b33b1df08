"""One K: a Lloyd pass and `predict`, beside scikit-learn's."""

import json
import os
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans, kmeans_plusplus

import dkselect
from matrix import inputs
from matrix.common import duration, in_turns, shape, timed, times

KS = {
    "small Fashion tiles": 10,
    "Fashion tiles": 20,
    "photo patches": 64,
    "sentence embeddings": 256,
    "Fashion-MNIST": 256,
    "uniform, narrow": 8,
    "uniform": 10,
}
# What numba may use, and the nearest of OpenBLAS's kernels for scikit-learn.
TARGETS = {
    "AVX2": ("haswell", "+avx,+avx2,+fma,+bmi,+bmi2", "Haswell"),
    "Generic x86-64, with no integer dot products": ("generic", "", "Nehalem"),
}


def lloyd_and_predict(bench):
    yield "Data", "K", "Our pass", "Lloyd pass", "Fit of 10 steps", "`predict`", "Ours, one row"
    every = []
    for name, k in KS.items():
        rows = inputs.load(name, bench.data)
        seconds, one_row, ratios = measure(rows, k, 5)
        every.append(ratios)
        yield f"{name}, {shape(*rows.shape)}", k, duration(seconds), *map(times, ratios), duration(one_row)
    means = [times(statistics.geometric_mean(column)) for column in np.transpose(every)]
    yield "Geometric mean", "", "", *means, ""


def targets(bench):
    yield "Both held to", "Lloyd pass", "Fit of 10 steps", "`predict`"
    for name, target in TARGETS.items():
        held = dict(zip(["NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES", "OPENBLAS_CORETYPE"], target, strict=True))
        output = subprocess.check_output(
            [sys.executable, "-m", "matrix.single", bench.data.resolve()],
            env=os.environ | held | {"NUMBA_CACHE_DIR": str(bench.scratch)},
            cwd=Path(__file__).parents[1],
            timeout=1800,
        )
        columns = np.transpose(json.loads(output))
        yield name, *(f"{times(statistics.geometric_mean(c))} (least {times(c.min())})" for c in columns)


def measure(rows, k, repeats):
    """Our seconds for a Lloyd step and for one row's label; our lead in a step, a fit and `predict`."""
    start = kmeans_plusplus(rows[:: 1 + len(rows) // 10_000], k, random_state=0)[0]
    fits = (
        lambda steps: dkselect.fit(rows, k, init=start, max_iter=steps, tol=0),
        lambda steps: KMeans(k, init=start, max_iter=steps, tol=0).fit(rows),
    )
    models = [fit(1) for fit in fits]
    short, long = in_turns([partial(fit, steps) for steps in (1, 10) for fit in fits], repeats)[0].reshape(
        2, 2
    )
    whole = in_turns([partial(model.predict, rows) for model in models], repeats)[0]
    step, one_row = (long - short) / 9, timed(partial(models[0].predict, rows[:1]), 7)[0]
    return step[0], one_row, [theirs / ours for ours, theirs in (step, long, whole)]


if __name__ == "__main__":
    print(json.dumps([measure(inputs.load(name, Path(sys.argv[1])), k, 3)[2] for name, k in KS.items()]))

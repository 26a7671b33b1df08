"""Whole fits with many centres, beside SuperKMeans."""

from functools import partial

import numpy as np

import dkselect
from matrix import inputs, peers
from matrix.common import duration, excess, shape, store, timed, times, true_sse
from matrix.footprint import measured

_FIT = """
import json, sys, time, dkselect
start = time.perf_counter()
model = dkselect.fit(sys.argv[1], int(sys.argv[2]), memory_limit="2GB")
print(json.dumps([time.perf_counter() - start, model.sse, model.passes]))
"""


def large_k(bench):
    yield "Data", "K", "Ours", "SuperKMeans, flat", "Ours, `tol=1e-2`", "SuperKMeans, hierarchical"
    for name in ("sentence embeddings", "Fashion-MNIST", "photo patches"):
        np.save(bench.scratch / "rows.npy", rows := inputs.load(name, bench.data))
        dkselect.fit(rows[:5000], 100)
        for k in (256, 1024, 4096):
            cells = []
            for tol, mode, repeats in [(None, "flat", 1), (1e-2, "hierarchical", 3)]:
                seconds, model = timed(partial(dkselect.fit, rows, k, tol=tol))
                cells += [duration(seconds), _rival(bench, mode, rows, k, seconds, model.sse, 10, repeats)]
            yield f"{name}, {shape(*rows.shape)}", f"{k:,}", *cells


def huge_k(bench):
    np.save(bench.scratch / "rows.npy", rows := inputs.load("large Fashion tiles", bench.data))
    path = store(bench.scratch / "rows.zarr", rows)
    yield "K", "Ours", "Reads", "Peak resident", "SuperKMeans, flat", "SuperKMeans, hierarchical"
    for k in (1024, 4096, 16_384):
        _, peak, (seconds, sse, passes) = measured("-c", _FIT, path, str(k))
        rivals = [_rival(bench, mode, rows, k, seconds, sse, 3, 1) for mode in ("flat", "hierarchical")]
        yield f"{k:,}", duration(seconds), passes, peak, *rivals


def _rival(bench, mode, rows, k, seconds, sse, limit, repeats):
    found = peers.run(f"SuperKMeans, {mode}", bench.scratch / "rows.npy", [k], limit * seconds, repeats)
    if not found.finished:
        return f"over {times(limit)}"
    return f"{times(found.seconds / seconds)}, {excess(true_sse(rows, found.centers), sse)}"

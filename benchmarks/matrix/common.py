"""Data, clocks and the one way that SSE is scored."""

import os
import platform
import statistics
import time
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import zarr

DOCS = Path(__file__).parents[2] / "docs"
KS = range(1, 21)


class Bench(NamedTuple):
    data: Path
    scratch: Path


def blobs(n_rows, n_features, dtype="float32", k=12, seed=0, part=0):
    """Groups of unit variance around centres uniform in [-10, 10], as in scikit-learn's `make_blobs`."""
    centers = np.random.default_rng(seed).uniform(-10, 10, (k, n_features)).astype(dtype)
    rng = np.random.default_rng([seed, part, 1])
    rows = rng.standard_normal((n_rows, n_features), dtype)
    rows += centers[rng.integers(k, size=n_rows)]
    return rows


def chunk_rows(n_features, dtype="float32"):
    return 2**24 // (n_features * np.dtype(dtype).itemsize)


def store(path, rows):
    """With zarr's default codec (zstd), in chunks of 16 MB."""
    zarr.create_array(
        path, data=rows, chunks=(min(len(rows), chunk_rows(rows.shape[1], rows.dtype)), rows.shape[1])
    )
    return path


def store_blobs(path, n_rows, n_features):
    step = chunk_rows(n_features)
    chunks = ((at, blobs(min(step, n_rows - at), n_features, part=at)) for at in range(0, n_rows, step))
    return store_chunks(path, chunks, n_rows, n_features)


def store_chunks(path, chunks, n_rows, n_features):
    """As `store`, from pairs of a first row and rows."""
    form = {"shape": (n_rows, n_features), "chunks": (chunk_rows(n_features), n_features)}
    array = zarr.create_array(path, dtype="float32", **form)
    for start, rows in chunks:
        array[start : start + len(rows)] = rows
    os.sync()
    return path


def timed(work, repeats=3):
    """The median seconds of `work()`, and its last result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), result


def in_turns(works, repeats):
    """As `timed` for each of `works`, in turn, so that a change in the machine's speed touches all."""
    seconds, results = np.zeros((repeats, len(works))), [None] * len(works)
    for repeat, number in np.ndindex(seconds.shape):
        # OpenMP's threads spin for a while before they sleep.
        time.sleep(0.05)
        seconds[repeat, number], results[number] = timed(works[number], 1)
    return np.median(seconds, axis=0), results


def true_sse(rows, models):
    """The SSE of each of several sets of centres, in float64, by NumPy alone."""
    origin = rows[:1000].mean(axis=0, dtype=np.float64)
    centers = np.concatenate(models) - origin
    starts, totals = np.cumsum([0, *map(len, models)]), np.zeros(len(models))
    lengths = np.einsum("ij,ij->i", centers, centers)[:, None]
    for start in range(0, len(rows), 2048):
        block = rows[start : start + 2048] - origin
        scores = -2 * centers @ block.T
        scores += lengths
        totals += np.vdot(block, block)
        totals += [scores[first:last].min(axis=0).sum() for first, last in pairwise(starts)]
    return totals


def centers_of(result):
    return [result.models[k].centers for k in result.ks]


def duration(seconds):
    if seconds < 0.9995:
        return f"{seconds * 1000:.3g} ms"
    return f"{seconds:.3g} s"


def times(ratio):
    return f"{ratio:.0f}x" if ratio >= 10 else f"{ratio:.2f}x" if ratio < 2 else f"{ratio:.1f}x"


def excess(sse, reference):
    """How far `sse` lies above `reference`: the mean over K, and the lowest and highest."""
    percent = (np.atleast_1d(sse) / reference - 1) * 100
    if len(percent) == 1:
        return f"{percent[0]:+.2f}%"
    return f"{percent.mean():+.2f}% ({percent.min():+.2f} to {percent.max():+.2f})"


def shape(n_rows, n_features):
    count = f"{n_rows / 1e6:g}M" if n_rows >= 1e6 else f"{n_rows:,}"
    return f"{count} x {n_features:,}"


def machine(bench):
    from numba.core.codegen import get_host_cpu_features

    from llvmlite.binding import get_host_cpu_name  # isort: skip

    found = get_host_cpu_features().split(",")
    vectors = "AVX-512" if "+avx512f" in found else "no AVX-512"
    vectors += ", VNNI" if {"+avx512vnni", "+avxvnni"} & {*found} else ", no VNNI"
    memory = psutil.virtual_memory().total / 2**30
    peers = ["scikit-learn", "scikit-learn-intelex", "faiss-cpu", "superkmeans", "dask-ml"]
    yield "Part", "Used"
    yield (
        "Machine",
        f"{os.cpu_count()} cores ({get_host_cpu_name()}, {vectors}), {memory:.0f} GB, {platform.system()}",
    )
    libraries = [f"{name} {version(name)}" for name in ("numpy", "numba", "dask", "zarr")]
    yield "Libraries", ", ".join([f"Python {platform.python_version()}", *libraries])
    yield "Peers", ", ".join(f"{name} {version(name)}" for name in peers)

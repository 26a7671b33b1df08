"""The same work through each way of calling it, and what starting up costs."""

import os
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from functools import partial
from itertools import pairwise

import dask.array as da
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import dkselect
from matrix.common import blobs, duration, in_turns, store, timed, times
from matrix.inputs import load, store_tiles


def python(*words, **environment):
    command = [sys.executable, *map(str, words)]
    subprocess.run(command, env=os.environ | environment, check=True, capture_output=True, timeout=3600)


@contextmanager
def workers(count):
    """Processes of one thread each, with the kernels loaded."""
    local = LocalCluster(
        n_workers=count, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with local, Client(local, set_as_default=False) as client:
        dkselect.select_k(blobs(200_000, 8), client=client)
        yield client


def every_interface(bench):
    rows = load("Fashion tiles", bench.data)
    path = store(bench.scratch / "rows.zarr", rows)
    runs = (bench.scratch / f"run{number}" for number in range(9))
    ways = {
        "`select_k`, zarr": lambda: dkselect.select_k(path),
        "`select_k`, zarr, streamed": lambda: dkselect.select_k(path, memory_limit="600MB"),
        "`select_k`, NumPy": lambda: dkselect.select_k(rows),
        "`select_k`, Dask array of the zarr": lambda: dkselect.select_k(da.from_zarr(path)),
        "`KMeans.fit`, NumPy, labels included": lambda: dkselect.KMeans("auto").fit(rows),
        "`dkselect select`, whole process": lambda: python(
            "-m", "dkselect", "select", path, "--out", next(runs)
        ),
    }
    dkselect.select_k(path)
    yield "Fashion tiles, 3.84M x 25, default range", "Time"
    for name, work in ways.items():
        yield name, duration(timed(work)[0])
    for stage, seconds in stages(path).items():
        yield f"Of the first: {stage}", duration(seconds)


def stages(data, repeats=5, **options):
    """Mean seconds in each stage of a sweep. What the driver does after a stage counts towards it."""
    spent = Counter()
    for _ in range(repeats):
        events = []
        dkselect.select_k(
            data, progress=lambda event, seen=events: seen.append((event, time.perf_counter())), **options
        )
        marks = [
            (event.stage.split(" step")[0].rstrip(","), when) for event, when in events if event.done == 0
        ]
        marks += [("Criteria and projection", events[-1][1]), ("", time.perf_counter())]
        for (stage, start), (_, end) in pairwise(marks):
            spent[stage] += (end - start) / repeats
    return spent


def cluster(bench):
    small, large = (store_tiles(bench.scratch / f"{n}.zarr", (4, 8), n) for n in (4_000_000, 31_250_000))
    ways = {"31.25M x 32, kept in memory": {}, "31.25M x 32, streamed": {"memory_limit": "2GB"}}

    def large_sweeps(client):
        return [timed(partial(dkselect.select_k, large, client=client, **way), 2)[0] for way in ways.values()]

    with workers(2) as client:
        threads, two = in_turns([partial(dkselect.select_k, small, client=c) for c in (None, client)], 5)[0]
        on_two = large_sweeps(client)
    with workers(1) as client:
        on_one = large_sweeps(client)
    yield "Sweep of Fashion tiles", "LocalCluster of 2 workers", "Beside", "Ratio"
    yield "4M x 32", duration(two), f"threads: {duration(threads)}", f"{times(two / threads)} the time"
    for name, two, one in zip(ways, on_two, on_one, strict=True):
        yield name, duration(two), f"1 worker: {duration(one)}", f"{times(one / two)} the speed"


def start_up(bench):
    table = pd.read_csv(bench.data / "raw/cdnow_rfm.csv", nrows=1000).iloc[:, 1:].astype(float)
    table.to_csv(bench.scratch / "small.csv", index=False)
    np.save(bench.scratch / "small.npy", table.to_numpy())
    runs = (bench.scratch / f"run{number}" for number in range(99))

    def select(name):
        python(
            "-m",
            "dkselect",
            "select",
            bench.scratch / name,
            "--out",
            next(runs),
            NUMBA_CACHE_DIR=str(bench.scratch),
        )

    imports = timed(lambda: python("-c", "from sklearn.cluster import KMeans; import dask.array"), 5)[0]
    first = timed(lambda: select("small.npy"), 1)[0]
    yield "Command", "Time", "Times the imports"
    yield "Importing scikit-learn's `KMeans` and `dask.array`", duration(imports), ""
    yield "`dkselect --help`", duration(timed(lambda: python("-m", "dkselect", "--help"), 5)[0]), ""
    yield "`dkselect select`, 1,000 rows of `.npy`, first run", duration(first), ""
    for name, file in [("The same, a later run", "small.npy"), ("The same rows as CSV", "small.csv")]:
        seconds = timed(lambda file=file: select(file), 5)[0]
        yield name, duration(seconds), times(seconds / imports)

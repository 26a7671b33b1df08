"""Data larger than the memory limit, from input to labels."""

import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr

import dkselect
from matrix.common import blob_chunks, chunk_rows, duration, shape, store_blobs, timed, times

# A child's peak memory counts its parent's at the time of the fork, so a small parent stands in between.
_MEASURED = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def select(bench, path, *flags):
    """Seconds, peak resident size and the JSON of `dkselect select` under a limit of 1 GB. Deletes `path`."""
    out = bench.scratch / f"{path.name}.run"
    words = [
        "-m",
        "dkselect",
        "select",
        path,
        "--out",
        out,
        "--memory-limit",
        "1GB",
        "--json",
        "--quiet",
        *flags,
    ]
    os.sync()
    start = time.perf_counter()
    output = subprocess.check_output(
        [sys.executable, "-c", _MEASURED, sys.executable, *words], text=True, timeout=3600
    )
    seconds = time.perf_counter() - start
    shutil.rmtree(path)
    result, peak = output.strip().rsplit("\n", 1)
    return seconds, f"{int(peak) * 1024 / 1e6:.0f} MB", json.loads(result)


def out_of_core(bench):
    yield "Blobs in zarr", "Size", "Time", "Per GB", "Peak resident", "Reads", "K"
    for n_rows, n_features in [(6_250_000, 32), (62_500_000, 32), (100_000_000, 4)]:
        path = store_blobs(bench.scratch / f"{n_rows}.zarr", n_rows, n_features)
        seconds, peak, result = select(bench, path)
        size = n_rows * n_features * 4 / 1e9
        cells = duration(seconds), duration(seconds / size), peak, result["passes"], result["k"]
        yield shape(n_rows, n_features), f"{size:g} GB", *cells


def formats(bench):
    n_rows, n_features, width = 240 * chunk_rows(32), 32, 4096
    height = n_rows // width

    def matrix(path):
        store_blobs(path, n_rows, n_features)

    def cube(path):
        array = zarr.open_group(path, mode="w").create_array(
            "bands",
            shape=(n_features, height, width),
            chunks=(1, 512, 512),
            dtype="float32",
            dimension_names=["band", "y", "x"],
        )
        chunks = blob_chunks(n_rows, n_features)
        for top in range(0, height, 512):
            strip = np.concatenate([next(chunks)[1] for _ in range(512 * width // chunk_rows(n_features))])
            array[:, top : top + 512] = strip.T.reshape(n_features, 512, width)

    def parquet(path):
        """With pyarrow's defaults, a million rows a file."""
        path.mkdir()
        chunks = blob_chunks(n_rows, n_features)
        for part in range(30):
            rows = np.concatenate([next(chunks)[1] for _ in range(8)])
            ids = np.arange(len(rows)) + part * len(rows)
            columns = {"id": ids, **{f"x{j}": rows[:, j] for j in range(n_features)}}
            pq.write_table(pa.table(columns), path / f"part.{part}.parquet")

    inputs = [
        ("zarr matrix", matrix, []),
        ("zarr cube, chunks of 1 band x 512 x 512", cube, ["--feature-dim", "band"]),
        ("30 Parquet files", parquet, ["--scale", "none"]),
    ]
    yield "4 GB of blobs, input to labels", "Time", "Times the matrix", "Peak resident", "K"
    base = None
    for name, write, flags in inputs:
        path = bench.scratch / write.__name__
        write(path)
        seconds, peak, result = select(bench, path, "--labels", f"{path}.labels", *flags)
        base = base or seconds
        yield name, duration(seconds), times(seconds / base), peak, result["k"]


def labels(bench):
    yield "Blobs in zarr, K = 12", "Reading every chunk with zarr, on all cores", "`write_labels`", "Ratio"
    for n_rows, n_features in [(40_000_000, 3), (8_000_000, 32), (400_000, 768)]:
        path = store_blobs(bench.scratch / f"{n_features}.zarr", n_rows, n_features)
        array = zarr.open_array(path)
        model, outs = dkselect.fit(array[:20_000], 12), (f"{path}.{number}" for number in range(9))

        def read(array=array):
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                list(pool.map(lambda chunk: len(array.blocks[chunk]), range(array.nchunks)))

        reading = timed(read)[0]
        writing = timed(lambda model=model, path=path, outs=outs: model.write_labels(path, next(outs)))[0]
        yield shape(n_rows, n_features), duration(reading), duration(writing), times(writing / reading)

"""Data larger than the memory limit, from input to labels."""

import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import h5py
import netCDF4
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import rasterio
import zarr

import dkselect
from matrix.common import chunk_rows, duration, in_turns, shape, store_blobs, times
from matrix.inputs import store_tiles, tile_chunks

# 2 GB of tiles.
TILE, N_ROWS = (4, 8), 128 * chunk_rows(32)

# A child's peak memory counts its parent's at the time of the fork, so a small parent stands in between.
_MEASURED = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


_STREAMED = """
import json, sys, pyarrow.dataset, dkselect
data, options = pyarrow.dataset.dataset(sys.argv[1]), {"memory_limit": "1GB", "scale": "none"}
print(json.dumps(dkselect.jobs.select(data, sys.argv[2], labels=sys.argv[3], **options).to_dict()))
"""


def measured(*words):
    """Seconds, peak resident size and JSON output of a Python process."""
    os.sync()
    start = time.perf_counter()
    output = subprocess.check_output(
        [sys.executable, "-c", _MEASURED, sys.executable, *words], text=True, timeout=3600
    )
    result, peak = output.strip().rsplit("\n", 1)
    return time.perf_counter() - start, f"{int(peak) * 1024 / 1e6:.0f} MB", json.loads(result)


def select(bench, path, *flags, script=None):
    """Seconds, peak resident size and the JSON of `dkselect select` under a limit of 1 GB. Deletes `path`."""
    out = bench.scratch / f"{path.name}.run"
    words = [
        "-m",
        "dkselect",
        "select",
        path,
        "--out",
        out,
        "--memory-limit=1GB",
        "--json",
        "--quiet",
        *flags,
    ]
    found = measured(*(["-c", script, path, out, flags[1]] if script else words))
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    return found


def out_of_core(bench):
    yield "In zarr", "Size", "Time", "Per GB", "Peak resident", "Reads", "K"
    for tile, n_rows in [(TILE, 6_250_000), (TILE, 31_250_000), ((2, 2), 40_000_000), (None, 31_250_000)]:
        n_features, path = tile[0] * tile[1] if tile else 32, bench.scratch / f"{n_rows}{bool(tile)}.zarr"
        store_tiles(path, tile, n_rows) if tile else store_blobs(path, n_rows, n_features)
        seconds, peak, result = select(bench, path)
        size = n_rows * n_features * 4 / 1e9
        cells = duration(seconds), duration(seconds / size), peak, result["passes"], result["k"]
        yield f"{'Fashion tiles' if tile else 'blobs'}, {shape(n_rows, n_features)}", f"{size:g} GB", *cells


def formats(bench):
    n_rows, n_features, width = N_ROWS, 32, 4096
    height = n_rows // width

    def matrix(path):
        store_tiles(path, TILE, n_rows)

    def strips():
        """The same rows as a cube: (first line, (band, 512, x))."""
        chunks = tile_chunks(TILE, n_rows)
        for top in range(0, height, 512):
            strip = np.concatenate([next(chunks)[1] for _ in range(512 * width // chunk_rows(n_features))])
            yield top, strip.T.reshape(n_features, 512, width)

    def cube(path):
        form = {"shape": (n_features, height, width), "chunks": (1, 512, 512), "dtype": "float32"}
        array = zarr.open_group(path, mode="w").create_array(
            "bands", dimension_names=["band", "y", "x"], **form
        )
        for top, strip in strips():
            array[:, top : top + 512] = strip

    def geotiff(path):
        size = {"count": n_features, "height": height, "width": width, "dtype": "float32", "tiled": True}
        place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 0, 0, -10, 0)}
        with rasterio.open(path, "w", driver="GTiff", bigtiff="yes", **size, **place) as raster:
            for top, strip in strips():
                raster.write(strip, window=((top, top + 512), (0, width)))

    def netcdf(path):
        with netCDF4.Dataset(path, "w") as file:
            for name, size in {"band": n_features, "y": height, "x": width}.items():
                file.createDimension(name, size)
            variable = file.createVariable("bands", "f4", ("band", "y", "x"), chunksizes=(1, 512, 512))
            for top, strip in strips():
                variable[:, top : top + 512] = strip

    def hdf5(path):
        with h5py.File(path, "w") as file:
            dataset = file.create_dataset("rows", (n_rows, n_features), "f4")
            for start, rows in tile_chunks(TILE, n_rows):
                dataset[start : start + len(rows)] = rows

    def in_parts(write):
        """With the library's defaults, a million rows a file."""

        def fill(path):
            path.mkdir()
            chunks = tile_chunks(TILE, n_rows)
            for part in range(16):
                rows = np.concatenate([next(chunks)[1] for _ in range(8)])
                ids = np.arange(len(rows)) + part * len(rows)
                table = pa.table({"id": ids, **{f"x{j}": rows[:, j] for j in range(n_features)}})
                write(rows, table, str(path / f"part.{part}"))

        return fill

    parquet = in_parts(lambda rows, table, stem: pq.write_table(table, f"{stem}.parquet"))
    feather = in_parts(lambda rows, table, stem: pyarrow.feather.write_feather(table, f"{stem}.feather"))
    unscaled = ["--scale", "none"]
    inputs = [
        ("zarr matrix", "matrix", matrix, "", []),
        ("zarr cube, chunks of 1 band x 512 x 512", "cube", cube, "", []),
        (
            "16 `.npy` shards",
            "shards",
            in_parts(lambda rows, table, stem: np.save(f"{stem}.npy", rows)),
            "",
            [],
        ),
        ("HDF5 matrix", "rows.h5", hdf5, "", []),
        ("netCDF cube, to `.nc`", "cube.nc", netcdf, ".nc", []),
        ("GeoTIFF, to `.tif`", "cube.tif", geotiff, ".tif", []),
        ("16 Parquet files", "parquet", parquet, "", unscaled),
        ("16 Feather files, to `.csv`", "feather", feather, ".csv", unscaled),
        ("Arrow stream of the Parquet files", "stream", parquet, "", []),
    ]
    yield "2 GB of Fashion tiles, input to labels", "Time", "Times the matrix", "Peak resident", "K"
    base = None
    for name, file, write, suffix, flags in inputs:
        write(path := bench.scratch / file)
        script = _STREAMED if file == "stream" else None
        seconds, peak, result = select(
            bench, path, "--labels", f"{path}-labels{suffix or '.out'}", *flags, script=script
        )
        base = base or seconds
        yield name, duration(seconds), times(seconds / base), peak, result["k"]


def labels(bench):
    yield "In zarr, K = 12", "Reading every chunk with zarr, on all cores", "`write_labels`", "Ratio"
    for tile, n_rows in [((1, 3), 40_000_000), (TILE, 8_000_000), ((27, 27), 240_000), (None, 40_000_000)]:
        n_features, path = tile[0] * tile[1] if tile else 3, bench.scratch / f"{n_rows}{bool(tile)}.zarr"
        store_tiles(path, tile, n_rows) if tile else store_blobs(path, n_rows, n_features)
        array = zarr.open_array(path)
        model, outs = dkselect.fit(array[:20_000], 12), (f"{path}.{number}" for number in range(9))

        def read(array=array):
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                list(pool.map(lambda chunk: len(array.blocks[chunk]), range(array.nchunks)))

        def write(model=model, path=path, outs=outs):
            model.write_labels(path, next(outs))

        reading, writing = in_turns([read, write], 5)[0]
        name = f"{'Fashion tiles' if tile else 'blobs'}, {shape(n_rows, n_features)}"
        yield name, duration(reading), duration(writing), times(writing / reading)

"""Write a zarr store with some groups in it, then ask how many there are.

python examples/quickstart.py [--rows 3000000]
"""

import argparse
from pathlib import Path

import numpy as np
import rich
import zarr

import dkselect

N_GROUPS, N_FEATURES, CHUNK_ROWS = 7, 16, 250_000


def write_store(path, n_rows):
    """Groups of uneven size and spread, written a chunk at a time."""
    rng = np.random.default_rng(0)
    centers = rng.normal(0, 4, (N_GROUPS, N_FEATURES)).astype(np.float32)
    spreads = rng.uniform(0.8, 1.4, (N_GROUPS, 1)).astype(np.float32)
    shares = rng.dirichlet(np.full(N_GROUPS, 6))

    store = zarr.create_array(
        path, shape=(n_rows, N_FEATURES), chunks=(CHUNK_ROWS, N_FEATURES), dtype="float32", overwrite=True
    )
    for start in range(0, n_rows, CHUNK_ROWS):
        groups = rng.choice(N_GROUPS, min(CHUNK_ROWS, n_rows - start), p=shares)
        noise = rng.standard_normal((len(groups), N_FEATURES), np.float32)
        store[start : start + len(groups)] = centers[groups] + spreads[groups] * noise


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=3_000_000)
    n_rows = parser.parse_args().rows
    data, run = Path("quickstart/data.zarr"), Path("quickstart/run")

    print(f"Writing {n_rows:,} rows in {N_GROUPS} groups to {data}", flush=True)
    write_store(data, n_rows)

    result = dkselect.select_k(data, progress=True)
    rich.print(result)

    result.save(run, overwrite=True)
    print(f"\nThe curves are in {run / 'curves.png'}, and the report in {run / 'report.html'}.")


if __name__ == "__main__":
    main()

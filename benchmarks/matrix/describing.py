"""What describing and preparing cost."""

import numpy as np
import pandas as pd

import dkselect
from matrix.common import duration, timed, times
from matrix.footprint import N_ROWS, TILE, measured
from matrix.inputs import store_tiles, tile_chunks


def describe(bench):
    yield "2 GB of Fashion tiles, K = 12", "`predict`", "`describe`", "Ratio", "Peak resident"
    folder = bench.scratch
    (folder / "table").mkdir()
    for start, rows in tile_chunks(TILE, N_ROWS):
        table = pd.DataFrame(rows).add_prefix("x")
        table["plan"] = pd.Categorical.from_codes(np.arange(len(rows)) % 3, ["free", "pro", "team"])
        table.to_parquet(folder / f"table/{start}.parquet", use_dictionary=["plan"])
    dkselect.fit(table, 12).save(folder / "run")
    inputs = {
        "zarr": (store_tiles(folder / "matrix", TILE, N_ROWS), []),
        "Parquet, with a category and five examples": (folder / "table", ["--columns=plan", "--examples=5"]),
    }
    for name, (path, flags) in inputs.items():
        common = folder / "run", path, "--memory-limit=1GB", "--json", "--quiet"
        labelling = measured("-m", "dkselect", "predict", *common, "--out", f"{path}.labels")[0]
        seconds, peak, _ = measured("-m", "dkselect", "describe", *common, *flags)
        yield name, duration(labelling), duration(seconds), times(seconds / labelling), peak


def transform(bench):
    yield "Sweep of a table", "Plain", '`transform="auto"`', "Ratio"
    rng = np.random.default_rng(0)
    for name in ("cdnow_rfm", "cc_general", "telco"):
        small = pd.read_csv(bench.data / f"raw/{name}.csv", na_values=" ").dropna().iloc[:, 1:]
        large = small.sample(2_000_000, replace=True, random_state=0, ignore_index=True)
        for column in large.select_dtypes(float):
            large[column] *= rng.lognormal(0, 0.02, len(large))
        for table in (small, large):
            table.to_parquet(path := bench.scratch / f"{name}{len(table)}.parquet", index=False)
            plain, auto = (
                timed(lambda p=path, t=t: dkselect.select_k(p, transform=t))[0] for t in ("none", "auto")
            )
            yield f"{name}, {len(table):,} rows", duration(plain), duration(auto), times(auto / plain)

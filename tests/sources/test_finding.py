"""The right files of a folder, and the right columns of a table."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import zarr
from array_tools import read, rows_of

import dkselect
from dkselect import DataError

pytestmark = pytest.mark.usefixtures("scratch")


def put(frame, *paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(frame if isinstance(frame, bytes) else frame.to_parquet())


WAYS = ["t", "t/*", "t/**/*.parquet", "t/*/*/*.parquet", "t/data", "t/data/day=1", "*/data/day=?", "."]


@pytest.mark.parametrize("way", [*WAYS, ["t/data/day=1/a.parquet", "t/data/day=1/b.parquet"]])
@pytest.mark.parametrize(
    "marker", ["_delta_log/0.json", ".hoodie/hoodie.properties", "metadata/v1.metadata.json"]
)
def test_no_way_leads_into_a_table_with_deleted_rows(three, way, marker):
    put(three, "t/data/day=1/a.parquet", "t/data/day=1/b.parquet")
    put(b"{}", f"t/{marker}")
    with pytest.raises(DataError, match="Delta, Hudi or Iceberg"):
        read(way)


@pytest.mark.parametrize("way", WAYS)
def test_every_way_passes_over_scratch_and_follows_links_once(three, way, tmp_path_factory):
    put(three, "t/data/day=1/a.parquet", "t/_temporary/day=1/a.parquet", "t/data/day=1/.stage/a.parquet")
    put(three, (far := tmp_path_factory.mktemp("far")) / "b.parquet")
    put(b"words", "t/data/README.md", "t/data/day=1/_SUCCESS")
    os.symlink(far, "t/data/day=2")
    os.symlink("day=1", "t/data/latest")
    assert read(way)[0].n_rows == (1200 if way.endswith("=1") else 2400)


@pytest.mark.parametrize("name", ["part-1", "part-1.parquet.tmp", "part-1.json", "part-1.parquet", "link"])
def test_a_strange_part_is_named(three, name):
    put(three, "t/part-0.c000.snappy")
    assert read("t")[0].n_rows == 1200
    os.symlink("gone", "t/link") if name == "link" else put(bytes(100), f"t/{name}")
    for way in ("t", "t/*"):
        with pytest.raises(DataError, match=name):
            read(way)


def test_npy_shards_are_one_matrix(three, cli):
    for number, part in enumerate(np.array_split(three.to_numpy(), 11)):
        np.save(f"part{number}.npy", np.asfortranarray(part) if number % 2 else part)
    np.testing.assert_array_equal(rows_of("part*.npy"), three)
    np.testing.assert_array_equal(rows_of(["part1.npy", "part0.npy"])[-110:], three[:110])
    assert cli("fit", "part0.npy", "part1.npy", "--k", 3, "--out", "run").code == 0
    np.save("part11.npy", np.ones((5, 2)))
    with pytest.raises(DataError, match=r"part11.npy has the shape"):
        read("part*.npy")


def spark(vector):
    kept = np.flatnonzero(vector)
    if len(kept) == len(vector):
        return {"type": 1, "size": None, "indices": None, "values": vector}
    return {"type": 0, "size": len(vector), "indices": kept, "values": vector[kept]}


@pytest.mark.parametrize(
    "stored",
    [
        lambda v: str(v.tolist()),
        lambda v: np.array2string(v, max_line_width=20),
        lambda v: "{" + ",".join(map(str, v)) + "}",
        lambda v: " ".join(map(str, v)),
        lambda v: v.astype("i1"),
        spark,
    ],
)
def test_vectors_are_clustered_however_they_are_stored(stored):
    vectors = np.random.default_rng(0).integers(-9, 9, (200, 8)).astype(float)
    table = pa.table({"n_tokens": np.arange(200) % 50, "e": [None, *map(stored, vectors[1:])]})
    vectors[0] = np.nan
    np.testing.assert_array_equal(rows_of(table), vectors)
    if table["e"].type == pa.string():
        table.to_pandas().to_csv("t.csv", index=False)
        np.testing.assert_array_equal(rows_of("t.csv"), vectors)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("e", "[0.1 0.2 ... 0.9]", "cut short"),
        ("e", [5, 6, 7], "vectors or tokens"),
        ("embedding", b"abcd", "as binary"),
    ],
)
def test_the_count_beside_unreadable_vectors_is_not_clustered(name, value, message):
    with pytest.raises(DataError, match=message):
        read(pa.table({"n_tokens": np.arange(200) % 50, name: [value] * 200}))


def test_ids_are_told_by_their_values_and_labels_are_no_features(three):
    rng = np.random.default_rng(0)
    table = three.assign(
        ticket=rng.permutation(1200) + 9000,
        share_id=rng.random(1200),
        steps=rng.permutation(5000)[:1200],
        label=1,
        distance=0.5,
    )
    table.to_csv("t.csv", index=False)
    for data in (table, "t.csv"):
        assert read(data)[0].schema.feature_names == ("a", "b", "c", "share_id", "steps")


@pytest.mark.parametrize(
    ("shape", "chunks", "what"),
    [
        ((10**13, 2), (10**7, 2), "rows"),
        ((10**9, 2), (10, 2), "chunks"),
        ((10**11, 1000), (10**5, 1000), "bytes"),
    ],
)
def test_an_input_past_a_limit_is_refused_by_every_command(shape, chunks, what):
    zarr.create_array("x.zarr", shape=shape, chunks=chunks, dtype="f4")
    model = dkselect.Model.from_centers(np.ones((1, shape[1])))
    for command in (
        lambda: dkselect.fit("x.zarr", 2),
        lambda: model.predict("x.zarr"),
        lambda: dkselect.convert("x.zarr", "y"),
    ):
        with pytest.raises(DataError, match=f"{what}.*limited to"):
            command()


def test_a_wide_table_is_not_cut_into_slivers():
    pd.DataFrame(np.ones((300, 3000))).add_prefix("x").to_parquet("wide.parquet")
    assert len(read("wide.parquet")[1]) == 1

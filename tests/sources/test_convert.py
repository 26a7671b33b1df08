import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from array_tools import as_rows, gathered, read, rows_of
from numpy.testing import assert_array_equal

import dkselect
from dkselect.sources import convert
from dkselect.sources.arrays import zarrs


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(convert, "rows_per_block", lambda *_: 256)


@pytest.fixture
def table(blobs):
    frame = pd.DataFrame(blobs(1000, 3, 3)[0] * [1, 10, 100], columns=["a", "b", "c"])
    frame.loc[7, "b"] = np.nan
    return frame.assign(
        id=2**62 + np.arange(1000), user_id=[f"é{n}" for n in range(1000)], w=np.arange(1000) % 3
    )


@pytest.mark.parametrize("on_cluster", [False, True])
def test_a_table_keeps_its_names_ids_weights_and_scale(table, on_cluster, tmp_path, request):
    client = request.getfixturevalue("client") if on_cluster else None
    (tmp_path / "parts").mkdir()
    for number, (low, high) in enumerate([(0, 100), (100, 700), (700, 1000)]):
        table[low:high].to_parquet(tmp_path / f"parts/{number}.parquet", index=False)
    store = tmp_path / "a.zarr"
    with warnings.catch_warnings(action="error", category=UserWarning):
        dkselect.convert(tmp_path / "parts", store, weights="w", ids=["id", "user_id"], client=client)
        source, blocks = read(store)
    assert source.schema.feature_names == ("a", "b", "c") and source.default_scale == "standard"
    assert_array_equal(gathered(blocks), table[["a", "b", "c"]])
    assert_array_equal(gathered(blocks, "weights"), table.w)
    assert {path.name for path in store.iterdir() if path.is_dir()} == {
        "features",
        "feature",
        "id",
        "user_id",
        "w",
    }
    assert_array_equal(rows_of(store, features=["c", "a"]), table[["c", "a"]])

    assert read(xr.open_zarr(store).isel(feature=[2, 1, 0]))[0].schema.feature_names == ("c", "b", "a")

    model = dkselect.fit(store, 3)
    assert model.sse == pytest.approx(dkselect.fit(table, 3, weights="w").sse)
    model.write_labels(store, tmp_path / "labels.zarr", keep=["id"], client=client)
    written = xr.open_zarr(tmp_path / "labels.zarr")
    assert_array_equal(written.label, model.predict(table[["c", "b", "a"]]))
    assert written.id.values.tolist() == table.id.tolist()
    assert written.user_id.values.tolist() == table.user_id.tolist()


def test_many_text_ids_stream_into_the_labels(table, tmp_path, monkeypatch):
    monkeypatch.setattr(zarrs, "BLOCK_BYTES", 100)
    table = table.rename(columns={"user_id": "user id"})
    with warnings.catch_warnings(action="error"):
        dkselect.convert(table, tmp_path / "a.zarr", ids=["id", "user id"])
        dkselect.fit(tmp_path / "a.zarr", 3).write_labels(tmp_path / "a.zarr", tmp_path / "labels.zarr")
        written = xr.open_zarr(tmp_path / "labels.zarr")
    assert written["user id"].values.tolist() == table["user id"].tolist()
    assert written.id.values.tolist() == table.id.tolist()


def test_a_tiled_cube_becomes_its_rows_in_c_order(tmp_path):
    cube = np.random.default_rng(0).random((3, 40, 50), np.float32)
    dkselect.convert(da.from_array(cube, (1, 9, 20)), tmp_path / "a.zarr", feature_dim=0)
    matrix = zarr.open_array(tmp_path / "a.zarr/features")
    assert_array_equal(matrix[...], as_rows(cube), strict=True)
    assert matrix.chunks == (256, 3) and matrix.compressors[-1].to_dict()["name"] == "crc32c"
    assert read(tmp_path / "a.zarr")[0].default_scale == "none"


def test_converting_twice_loses_nothing(table, tmp_path):
    dkselect.convert(table, tmp_path / "a.zarr", weights="w")
    dkselect.convert(tmp_path / "a.zarr", tmp_path / "b.zarr")
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "a.zarr"), xr.open_zarr(tmp_path / "b.zarr"))
    assert read(tmp_path / "a.zarr")[0].schema == read(tmp_path / "b.zarr")[0].schema


@pytest.mark.parametrize("rows", [np.zeros((600, 2)), np.full((600, 2), np.nan), np.empty((0, 2))])
def test_no_chunk_is_left_absent(rows, tmp_path):
    dkselect.convert(rows, tmp_path / "a.zarr")
    assert_array_equal(rows_of(tmp_path / "a.zarr"), rows)

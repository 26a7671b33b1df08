"""Streams, rasters and scientific files in; CSV, GeoTIFF and netCDF out."""

import csv
import os
import sys

import duckdb
import h5py
import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.dataset
import pytest
import rasterio
import xarray as xr
import zarr
from array_tools import as_rows, rows_of

import dkselect
from dkselect import DataError, jobs

pytestmark = pytest.mark.usefixtures("scratch")
TRANSFORM = rasterio.Affine(28.5, 0, 288776.25, 0, -28.5, 9120760.75)

STREAMS = {
    "polars": lambda: polars.read_parquet("t.parquet"),
    "lazy polars": lambda: polars.scan_parquet("t.parquet"),
    "DuckDB": lambda: duckdb.sql("from 't.parquet'"),
    "dataset": lambda: pyarrow.dataset.dataset("t.parquet"),
    "reader": lambda: pyarrow.dataset.dataset("t.parquet").scanner(batch_size=77).to_reader(),
    "Feather": lambda: pd.read_parquet("t.parquet").to_feather("t.feather", chunksize=500) or "t.feather",
    "stream file": lambda: polars.read_parquet("t.parquet").write_ipc_stream("t.arrows") or "t.arrows",
}


@pytest.mark.parametrize("way", STREAMS)
def test_any_arrow_stream_is_a_table(three, way, client):
    table = three.assign(user_id=[f"u{i}" for i in range(1200)], kind=pd.Categorical(["x", "y"] * 600))
    table.to_parquet("t.parquet")
    model = dkselect.fit(STREAMS[way](), 3)
    np.testing.assert_allclose(model.centers, dkselect.fit(three, 3).centers)
    for where in (None, client):
        model.write_labels(STREAMS[way](), "out", keep=["kind"], overwrite=True, client=where)
        expected = table[["user_id", "kind"]].assign(label=model.predict(three))
        assert pd.read_parquet("out").to_dict("list") == expected.to_dict("list")


def test_a_stream_that_was_read_already_is_refused(three):
    model = dkselect.fit(reader := pa.table(three).to_reader(), 3)
    with pytest.raises(DataError, match="read already"):
        model.write_labels(reader, "out")


def test_an_anndata_is_pointed_to_its_obsm():
    with pytest.raises(DataError, match=r"obsm.*X_umap"):
        dkselect.fit(type("AnnData", (), {"__module__": "anndata._core", "obsm": {"X_umap": 0}})(), 3)


@pytest.fixture
def scene(three):
    return three.to_numpy().T.reshape(3, 30, 40).astype("u1")


def geotiff(path, values, **profile):
    size = dict(zip(("count", "height", "width"), values.shape, strict=True))
    profile = {"crs": "EPSG:31985", "transform": TRANSFORM, **profile}
    with rasterio.open(path, "w", driver="GTiff", dtype=values.dtype, **size, **profile) as raster:
        raster.write(values)
    return path


@pytest.mark.parametrize(
    "layout",
    [{"interleave": "pixel"}, {"interleave": "band", "tiled": True, "blockxsize": 16, "blockysize": 16}],
)
def test_a_geotiff_becomes_a_geotiff(scene, layout, cli, client):
    scene[1, :4] = 0
    job = (
        "fit",
        geotiff("scene.tif", scene, nodata=0, **layout),
        "--k",
        3,
        "--out",
        "run",
        "--labels",
        "map.tif",
    )
    assert cli(*job).code == cli(*job).code == 0
    assert sorted(os.listdir()) == ["map.tif", "map.tif.dkselect.json", "run", "scene.tif"]
    model = dkselect.load("run")
    expected = np.where(scene[1] == 0, -1, model.predict(as_rows(scene)).reshape(30, 40))
    model.write_labels("scene.tif", "far.tif", distance=True, client=client)
    for name in ("map.tif", "far.tif"):
        with rasterio.open(name) as raster:
            assert (raster.crs.to_epsg(), raster.transform, raster.nodata) == (31985, TRANSFORM, -1)
            np.testing.assert_array_equal(raster.read(1), expected)

    model.write_labels("scene.tif", "map.nc")
    with rasterio.open("map.nc") as raster:
        assert (raster.crs.to_epsg(), raster.nodata, raster.transform.almost_equals(TRANSFORM)) == (
            31985,
            -1,
            True,
        )
        np.testing.assert_array_equal(raster.read(1), expected)
    model.write_labels("scene.tif", "map.zarr")
    assert rasterio.CRS.from_wkt(zarr.open_array("map.zarr/label").attrs["_CRS"]["wkt"]).to_epsg() == 31985


def test_bands_in_several_files_with_scales_and_masks(scene):
    for number in range(3):
        with rasterio.open(geotiff(f"B{number}.tif", scene[number, None]), "r+") as raster:
            raster.scales = [number + 1.0]
            raster.write_mask(scene[0] > 70)
    expected = np.where(as_rows(scene)[:, :1] > 70, as_rows(scene) * [1, 2, 3], np.nan)
    np.testing.assert_array_equal(rows_of("B?.tif"), expected)
    geotiff("B3.tif", scene[:1], transform=TRANSFORM * TRANSFORM.translation(1, 0))
    with pytest.raises(DataError, match="different grids"):
        rows_of("B?.tif")


def test_an_alpha_band_is_a_mask_but_near_infrared_is_not(scene):
    alpha, infrared = (scene[:1] > 70) * np.uint8(255), scene[:1] - scene[0].min()
    masked = rows_of(geotiff("a.tif", np.vstack([scene, alpha])))
    np.testing.assert_array_equal(masked, np.where(as_rows(alpha), as_rows(scene), np.nan))
    np.testing.assert_array_equal(
        rows_of(geotiff("b.tif", both := np.vstack([scene, infrared]))), as_rows(both)
    )


def test_weather_regimes_from_maps_with_land(blobs, cli):
    maps, groups = blobs(90, 20, 3)
    maps[:, [3, 7]] = np.nan
    coords = {"time": pd.date_range("2001", periods=90), "lat": np.arange(4.0), "lon": np.arange(5.0)}
    sst = xr.DataArray(maps.reshape(90, 4, 5), coords, name="sst")
    sst[:40].to_netcdf("y1.nc")
    sst[40:].to_netcdf("y2.nc")
    assert (
        cli(
            "fit", "y?.nc", "--feature-dim", "lat,lon", "--k", 3, "--out", "run", "--labels", "regimes.csv"
        ).code
        == 0
    )
    model, regimes = dkselect.load("run"), pd.read_csv("regimes.csv", parse_dates=["time"])
    assert (model.centers.shape, model.n_rows, model.feature_names[3]) == ((3, 18), 90, "lat=0.0,lon=4.0")
    assert (len(set(zip(regimes.label, groups, strict=True))), list(regimes.time)) == (
        3,
        list(coords["time"]),
    )
    turned = sst.transpose("lon", "time", "lat")[::-1].chunk({"lon": 2, "time": 50})
    np.testing.assert_array_equal(model.predict(turned), regimes.label)


def test_hdf5_by_path(three, client):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("group/rows", data=three * 2, chunks=(100, 3)).attrs["scale_factor"] = 0.5
    np.testing.assert_array_equal(rows_of("a.h5", client=client), three)
    with h5py.File("a.h5", "a") as file:
        file["obsm/X_pca"], file.attrs["encoding-type"] = three, "anndata"
    with pytest.raises(DataError, match="obsm/X_pca"):
        rows_of("a.h5")
    np.testing.assert_array_equal(rows_of("a.h5", features=["obsm/X_pca"]), three)


@pytest.mark.parametrize(
    ("name", "library", "extra"),
    [("a.tif", "rasterio", "geo"), ("a.nc", "netCDF4", "netcdf"), ("a.h5", "h5py", "netcdf")],
)
def test_a_damaged_file_and_a_missing_extra_are_named(name, library, extra, monkeypatch):
    with open(name, "wb") as file:
        file.write(bytes(100))
    with pytest.raises(DataError, match=f"{name} can't be read as"):
        rows_of(name)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(DataError, match=f'extra "{extra}"'):
        rows_of(name)


def test_text_in_a_csv_of_labels_stays_text(three):
    notes = ["=1+1", "+cmd", " @x", 'a,"b"\n', "plain", "-2"]
    table = three.assign(**{"=note": notes * 200, "debt": -1.5})
    table.loc[0, "a"] = np.nan
    dkselect.fit(three, 3).write_labels(table, "out.csv", keep=["=note", "debt"], distance=True)
    with open("out.csv", newline="") as file:
        header, *rows = csv.reader(file)
    assert (header, rows[0]) == (["'=note", "debt", "label", "distance"], ["'=1+1", "-1.5", "-1", ""])
    assert [row[0] for row in rows[:6]] == ["'=1+1", "'+cmd", "' @x", 'a,"b"\n', "plain", "'-2"]


def test_an_output_is_what_its_name_says(three, scene):
    model, cube = dkselect.fit(three, 3), xr.DataArray(scene, dims=("band", "y", "x"))
    model.write_labels(three.to_numpy(), "matrix.parquet")
    assert pd.read_parquet("matrix.parquet").label.tolist() == model.predict(three).tolist()
    for data, name in [
        (three, "x.tif"),
        (three, "x.zarr"),
        (three, "x.xlsx"),
        (three, "x.csv.gz"),
        (cube, "x.csv"),
    ]:
        with pytest.raises(DataError, match="can't be written as"):
            jobs.fit(data, "run", 3, labels=name, progress=pytest.fail)
    three.to_csv("mine.csv")
    with pytest.raises(DataError, match="never replaced"):
        model.write_labels(three, "mine.csv", overwrite=True)
    assert sorted(os.listdir()) == ["matrix.parquet", "mine.csv"]

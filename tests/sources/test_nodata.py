"""What is not data is never clustered, and what is data lines up with its labels."""

import os

import dask.array as da
import dask.dataframe as dd
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from array_tools import rows_of
from scipy.spatial.distance import cdist

import dkselect
from dkselect import DataError

pytestmark = [pytest.mark.usefixtures("scratch"), pytest.mark.filterwarnings("ignore::UserWarning")]
DIMS = ("y", "x", "band")


def holed(three, value, dtype):
    cube = three.to_numpy().astype(dtype).reshape(30, 40, 3)
    cube[:5, :, 1] = value
    return cube


@pytest.mark.parametrize(
    ("value", "dtype", "attrs"),
    [
        (-5, "i2", {"valid_min": 0}),
        (30000, "i2", {"valid_max": 16000, "scale_factor": 1e-4}),
        (30000, "i2", {"valid_range": [0.0, 10000.0], "scale_factor": 1e-4}),
        (30000, "i2", {"valid_range": [200.0, 350.0], "scale_factor": 0.01, "add_offset": 273.15}),
        (-1, "i2", {"valid_range": [0, -2], "_Unsigned": "true"}),
        (np.float32(-999.9), "f8", {"missing_value": -999.9}),
        (2**31 - 1, "i4", {"nodata": 2.14748e9}),
        (-9999, "i2", {"nodata": -9999, "scale_factor": 3e-4, "add_offset": 0.1}),
        (9.96921e36, "f4", {}),
        (9.96921e36, "f4", {"scale_factor": 0.01}),
        (np.finfo("f4").min, "f8", {}),
        (-3.4e38, "f4", {}),
        (np.finfo("f8").min, "f8", {}),
    ],
)
def test_nodata_is_left_out_by_every_way_in(three, value, dtype, attrs):
    stored = xr.Dataset({"v": (DIMS, holed(three, value, dtype), attrs)})
    stored.to_zarr("a.zarr")
    stored.to_netcdf("a.nc")
    ways = [stored.v, "a.zarr", "a.nc"]
    if (value, "scale_factor" in attrs) != (9.96921e36, True):  # xarray's scaling hides an undeclared fill.
        ways += [xr.open_zarr("a.zarr").v, xr.load_dataset("a.nc")]
    for data in ways:
        model = dkselect.fit(data, 3)
        assert (model.n_skipped, int((model.predict(data) < 0).sum())) == (200, 200)


def test_a_far_fill_in_a_table_is_missing_but_a_large_value_is_not(three):
    three.loc[:9, "a"], three.loc[10, "a"] = 3.4028235e38, 5e37
    model = dkselect.fit(three, 3)
    assert (model.n_skipped, (model.predict(three.to_numpy()) < 0).sum()) == (10, 10)


def test_a_cubes_fill_value_is_nodata_unless_it_is_zero_or_called_data(three):
    zarr.create_array("a.zarr", data=holed(three, -9999, "i2"), fill_value=-9999, dimension_names=DIMS)
    for data in ("a.zarr", da.from_zarr("a.zarr"), xr.DataArray(da.from_zarr("a.zarr"), dims=DIMS)):
        assert dkselect.fit(data, 3, feature_dim=2).n_skipped == 200
    assert dkselect.fit("a.zarr", 3, absent_chunks="fill").n_skipped == 0
    zarr.create_array("b.zarr", data=holed(three, 0, "i2"), dimension_names=DIMS, attributes={"nodata": -1})
    model = dkselect.fit("b.zarr", 3)
    assert (model.n_skipped, model.notes) == (0, ())


def test_netcdf_cells_that_were_never_written(three):
    with netCDF4.Dataset("a.nc", "w") as file:
        file.createDimension("row", 1200)
        file.createDimension("band", 3)
        file.createVariable("v", "i2", ("row", "band"))[100:] = three.to_numpy()[100:]
    with netCDF4.Dataset("a.nc") as file:
        assert dkselect.fit(file["v"], 3).n_skipped == dkselect.fit("a.nc", 3).n_skipped == 100


SHARD = zarr.codecs.ShardingCodec


@pytest.mark.parametrize("opened", [str, da.from_zarr, lambda path: da.from_zarr(path)[::-1, [2, 0]] + 0])
@pytest.mark.parametrize(
    "layout",
    [
        {
            "serializer": SHARD(chunk_shape=(200, 3), codecs=[SHARD(chunk_shape=(100, 3))]),
            "compressors": None,
        },
        {"serializer": SHARD(chunk_shape=(100, 3))},
        {
            "serializer": SHARD(
                chunk_shape=(100, 3),
                codecs=[zarr.codecs.TransposeCodec(order=(1, 0)), zarr.codecs.BytesCodec()],
            ),
            "compressors": zarr.codecs.GzipCodec(),
        },
    ],
)
def test_an_absent_chunk_is_found_in_every_layout(three, layout, opened):
    rows = three.to_numpy().astype("i2")
    rows[0] = 0x9D % 128, 0, 1
    array = zarr.create_array("a.zarr", shape=rows.shape, dtype="i2", chunks=(600, 3), **layout)
    array[:100], array[200:] = rows[:100], rows[200:]
    with pytest.raises(DataError, match="is absent"):
        dkselect.fit(opened("a.zarr"), 3)
    assert dkselect.fit(opened("a.zarr"), 3, absent_chunks="skip").n_skipped == 100
    assert dkselect.fit(opened("a.zarr"), 3, absent_chunks="fill").n_skipped == 0


@pytest.mark.parametrize("chunks", [None, {}])
def test_only_the_absent_chunks_that_an_object_reads_stop_it(three, chunks, client):
    whole = xr.Dataset({"v": (("row", "band"), three.to_numpy().astype("i4"))})
    whole.to_zarr("a.zarr", encoding={"v": {"chunks": (200, 3)}})
    os.remove("a.zarr/v/c/5/0")
    data = xr.open_zarr("a.zarr", chunks=chunks).v
    np.testing.assert_array_equal(rows_of(data[:1000:3, [2, 0]]), whole.v[:1000:3, [2, 0]])
    for where in (None, client):
        with pytest.raises(DataError, match="c/5/0 is absent"):
            dkselect.fit(data, 3, client=where)


def test_the_estimator_reads_as_the_engine_does(three):
    packed = (three.to_numpy() * 10).astype("i2")
    array = zarr.create_array("a.zarr", data=packed, chunks=(300, 3), attributes={"scale_factor": 0.1})
    for data in (array, xr.DataArray(packed, attrs={"scale_factor": 0.1})):
        fitted = dkselect.KMeans(3, random_state=0).fit(data)
        np.testing.assert_allclose(fitted.transform(data), cdist(packed * 0.1, fitted.cluster_centers_))
        assert fitted.score(data) == pytest.approx(-fitted.inertia_)
    array[:300] = 0
    for use in (fitted.score, lambda data: np.asarray(fitted.transform(data))):
        for bad in (array, np.ma.masked_greater(packed, 900)):
            with pytest.raises(DataError):
                use(bad)


def test_lazy_labels_line_up_however_the_frame_is_narrowed(three):
    wide = three.assign(**dict.fromkeys("defgh", 1.0)).rename_axis("id")
    dd.from_pandas(wide, npartitions=5).to_parquet("t")
    frame, model = dd.read_parquet("t"), dkselect.fit(three, 3)
    for joined in (
        frame.assign(label=model.predict(frame))[["a", "label"]],
        frame[["a"]].assign(label=model.predict(frame)),
    ):
        assert joined.compute().label.tolist() == model.predict(three).tolist()


def test_a_series_of_weights_is_matched_by_its_index(three):
    weights, shuffled = pd.Series(np.linspace(0, 1, 1200) ** 4), three.sample(frac=1, random_state=0)
    for data in (
        shuffled,
        dd.from_pandas(shuffled, 3, sort=False),
        xr.DataArray(shuffled, dims=("row", "band")),
    ):
        np.testing.assert_allclose(
            dkselect.fit(data, 1, weights=weights).centers[0], np.average(three, 0, weights)
        )
        with pytest.raises(DataError, match="index of the weights"):
            dkselect.fit(data, 1, weights=weights.set_axis(weights.index + 1))


def test_bands_are_found_by_their_long_names(three):
    def scene(order):
        values = three[list(order)].to_numpy().reshape(30, 40, 3)
        return xr.DataArray(values, {"band": [1, 2, 3]}, DIMS, attrs={"long_name": tuple(order)})

    model = dkselect.fit(scene("abc"), 3)
    for other in (scene("cab"), scene("cab").sel(band=[3, 1, 2])):
        xr.testing.assert_equal(model.predict(other), model.predict(scene("abc")))
    assert dkselect.fit(scene("abc"), 3, features=["2", "3"]).feature_names == ("2", "3")


def test_other_units_are_refused_but_not_other_spellings(three):
    def climate(unit):
        return xr.Dataset(
            {"rain": ("row", three.a, {"units": "mm"}), "heat": ("row", three.b, {"units": unit})}
        )

    dkselect.fit(climate("K"), 3).save("run")
    assert dkselect.load("run").predict(climate("kelvin")).min() == 0
    with pytest.raises(DataError, match=r'"heat".*"degF".*"K"'):
        dkselect.load("run").predict(climate("degF"))

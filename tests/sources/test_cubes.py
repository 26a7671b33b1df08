import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from array_tools import as_rows, gathered, read, rows_of, weights_of
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import dkselect
from dkselect import DataError
from dkselect.core.blocks import Schema

pytestmark = pytest.mark.filterwarnings("ignore:.*Zarr (format |V)3 specification")

BANDS = ["blue", "green", "red", "nir"]


@pytest.fixture(scope="module")
def scene(blobs):
    rows, _ = blobs(60 * 80, 4, 3)
    coords = {"band": BANDS, "y": np.arange(60.0)[::-1], "x": np.arange(80.0)}
    return xr.DataArray(rows.T.reshape(4, 60, 80) + 280, coords, ("band", "y", "x"), "reflectance")


@given(st.data())
def test_any_chunking_and_feature_axis_gives_the_rows_in_c_order(data):
    shape = data.draw(st.lists(st.integers(1, 7), min_size=2, max_size=4))
    chunks = tuple(data.draw(st.integers(1, size + 1)) for size in shape)
    axis = data.draw(st.integers(0, len(shape) - 1))
    cube = np.arange(1, np.prod(shape) + 1, dtype=np.int16).reshape(shape)
    for form in (cube, da.from_array(cube, chunks), zarr.create_array({}, data=cube, chunks=chunks)):
        assert_array_equal(rows_of(form, feature_dim=axis), as_rows(cube, axis))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_npy_cubes(order, axis, tmp_path):
    shape = np.roll([3, 400, 500], axis)
    cube = np.asarray(np.random.default_rng(0).random(shape, np.float32), order=order)
    np.save(tmp_path / "a.npy", cube)
    blocks = read(tmp_path / "a.npy", feature_dim=str(axis))[1]
    assert len(blocks) > 1
    assert_array_equal(gathered(blocks), as_rows(cube, axis))


def test_no_block_exceeds_one_tile_times_all_bands():
    cube = np.random.default_rng(0).random((6, 120, 160))
    for form in (da.from_array(cube, (1, 30, 40)), zarr.create_array({}, data=cube, chunks=(1, 30, 40))):
        assert {block.rows.shape for block in read(form, feature_dim=0)[1]} == {(30 * 40, 6)}


def test_a_cube_gives_the_result_of_the_same_numbers_as_a_matrix():
    cube = np.random.default_rng(0).random((3, 150, 200))
    flat = dkselect.fit(as_rows(cube), 5, seed=1)
    tiled = dkselect.fit(da.from_array(cube, (1, 40, 70)), 5, seed=1, feature_dim=0)
    assert_allclose(tiled.centers, flat.centers, rtol=1e-9)
    assert_array_equal(tiled.predict(cube).values.ravel(), flat.predict(as_rows(cube)))


def test_invalid_pixels_are_left_out_counted_and_labelled_as_nodata(scene):
    holed = scene.copy()
    holed[:, :30, :40] = np.nan
    holed[2, 50, :10] = np.nan
    holed[0, 59, 79] = np.inf
    model = dkselect.fit(holed.chunk(band=1, y=30, x=40), 3)
    assert (model.n_rows, model.n_skipped) == (4800 - 1211, 1211)
    assert_array_equal(model.predict(holed) == -1, ~np.isfinite(holed).all("band"))


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_packed_values_read_as_xarray_reads_them(scene, zarr_format, dtype, tmp_path):
    holed = scene.copy()
    holed[:, :30, :40] = np.nan
    holed[1, 45, 7] = np.nan
    packing = {"dtype": dtype, "scale_factor": 0.001, "add_offset": 280.0, "_FillValue": -9999}
    path = str(tmp_path / "scene.zarr")
    holed.to_zarr(path, zarr_format=zarr_format, encoding={"reflectance": {**packing, "chunks": (1, 30, 40)}})
    wanted = as_rows(xr.open_zarr(path).reflectance)
    assert np.isnan(wanted).any(axis=1).sum() == 1201
    for data in (
        path,
        f"{path}/reflectance",
        zarr.open_group(path)["reflectance"],
        xr.open_zarr(path),
        xr.open_zarr(path, chunks=None).reflectance,
        xr.open_zarr(path, mask_and_scale=False),
    ):
        source, blocks = read(data)
        assert_allclose(gathered(blocks), wanted, rtol=0 if dtype == "int16" else 1e-7)
        assert source.schema.feature_names == tuple(BANDS) and source.default_scale == "none"
    assert dkselect.fit(path, 3).centers.min() > 279


def test_other_ways_to_declare_nodata():
    values = np.array([[1, -1], [-2, 5], [0, 3]], np.int8)
    for attrs, wanted in [
        ({"missing_value": [-1, -2]}, [[1, np.nan], [np.nan, 5], [0, 3]]),
        ({"nodata": 0}, [[1, -1], [-2, 5], [np.nan, 3]]),
        ({"_Unsigned": "true", "_FillValue": 255}, [[1, np.nan], [254, 5], [0, 3]]),
        ({"_FillValue": -9999}, values),
    ]:
        assert_array_equal(rows_of(zarr.create_array({}, data=values, attributes=attrs)), wanted)
    assert_array_equal(rows_of(zarr.create_array({}, data=values, zarr_format=2, fill_value=0)), values)
    with pytest.raises(DataError, match="scale_factor"):
        read(xr.DataArray(values, attrs={"scale_factor": "tenth"}))


@pytest.mark.parametrize(
    ("fill", "attrs", "ambiguous"),
    [(np.nan, {}, False), (-9999, {"_FillValue": -9999}, False), (0, {"_FillValue": -9999}, True)],
)
def test_an_absent_tile_is_nodata_only_if_the_fill_value_says_so(fill, attrs, ambiguous):
    cube = zarr.create_array(
        {}, shape=(2, 4, 4), chunks=(1, 2, 4), dtype="f4", fill_value=fill, attributes=attrs
    )
    cube[:, :2] = 1
    if ambiguous:
        with pytest.raises(DataError, match="c/0/1/0 is absent"):
            read(cube, feature_dim=0)
    else:
        assert_array_equal(rows_of(cube, feature_dim=0), [[1, 1]] * 8 + [[np.nan, np.nan]] * 8)


def test_variables_are_features(scene, tmp_path):
    dataset = scene.to_dataset("band")
    dataset["red"] = dataset.red.T
    dataset["spatial_ref"] = 0
    source, blocks = read(dataset)
    assert source.schema.feature_names == tuple(BANDS) and source.default_scale == "standard"
    assert_array_equal(gathered(blocks), as_rows(scene))

    dataset.to_zarr(tmp_path / "a.zarr", encoding={"nir": {"chunks": (7, 80)}, "red": {"chunks": (30, 25)}})
    mixed = dataset.assign(nir=dataset.nir.chunk(y=13))
    for data in (tmp_path / "a.zarr", mixed):
        assert_array_equal(rows_of(data, features=["nir", "red"]), as_rows(scene[[3, 2]]))
        assert_array_equal(rows_of(data, features=["nir"]), as_rows(scene[[3]]))
    with pytest.raises(DataError, match=r"4 arrays: blue \(y: 60, x: 80\), green"):
        read(tmp_path / "a.zarr")


def test_a_cube_beside_a_map(scene):
    dataset = xr.Dataset({"cube": scene, "height": scene[0].drop_vars("band") * 2})
    source, blocks = read(dataset, features=["height", "cube"])
    assert source.schema.feature_names[:2] == ("height", "cube[blue]")
    assert_array_equal(gathered(blocks), np.column_stack([as_rows(scene)[:, 0] * 2, as_rows(scene)]))
    with pytest.raises(DataError, match="2 arrays"):
        read(dataset)


def test_an_unclear_feature_dimension_is_asked_for(scene):
    series = scene.rename(band="time")
    with pytest.raises(DataError, match=r"time: 4, y: 60, x: 80.*--feature-dim"):
        read(series)
    with pytest.raises(DataError, match=r"\(4, 60, 80\).*0, 1, 2"):
        read(scene.values)
    with pytest.raises(DataError, match="no dimension 'bnad'"):
        read(scene, feature_dim="bnad")
    assert_array_equal(rows_of(series, feature_dim="time"), as_rows(scene))
    assert_array_equal(rows_of(scene[0]), as_rows(scene[:1]))
    assert_array_equal(rows_of(scene[:, 0]), as_rows(scene[:, 0]))


def test_a_models_features_are_found_by_name(scene):
    rows = as_rows(scene)
    by_band, by_variable = read(scene)[0].schema, read(scene.to_dataset("band"))[0].schema
    shuffled = scene[[2, 0, 3, 1]]
    for schema in (by_band, by_variable, Schema(4, tuple(BANDS))):
        for data in (
            shuffled,
            shuffled.to_dataset("band"),
            shuffled.transpose("y", "x", "band"),
            scene.values,
            rows,
        ):
            assert_array_equal(rows_of(data, schema), rows)
        for data in (scene[:3], scene[:3].to_dataset("band")):
            with pytest.raises(DataError, match=r'no (feature|variable) "nir"'):
                read(data, schema)
    assert_array_equal(rows_of(scene, features=["nir", "blue"]), rows[:, [3, 0]])
    square = rows[:4]
    assert_array_equal(rows_of(square, read(scene.values, feature_dim=0)[0].schema), square)


def test_weights_follow_their_dimensions(scene):
    area = np.cos(scene.y / 100)
    wanted = np.repeat(area.values, 80)
    full = area.broadcast_like(scene[0]).transpose("x", "y")
    for weights in (area, full, full.chunk(x=7), wanted, wanted.reshape(60, 80)):
        assert_array_equal(weights_of(scene, weights=weights), wanted)
    assert_array_equal(weights_of(xr.Dataset({"cube": scene, "area": area}), weights="area"), wanted)
    with pytest.raises(DataError, match='differ in their coordinate "y"'):
        read(scene, weights=area[::-1])

import warnings
from collections import Counter

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from array_tools import as_rows, nearest, read
from numpy.testing import assert_allclose, assert_array_equal
from zarr.storage import LocalStore

import dkselect
from dkselect import DataError
from dkselect.sources.arrays import source, zarrs

pytestmark = pytest.mark.filterwarnings("ignore:.*Zarr (format |V)3 specification")


@pytest.fixture(scope="module")
def rows(blobs):
    found = blobs(1200, 3, 4)[0]
    found[[5, 700], [0, 2]] = np.nan
    return found


@pytest.fixture(scope="module")
def model(rows):
    return dkselect.fit(rows, 4)


@pytest.fixture(scope="module")
def scene(rows):
    y, x = np.arange(30.0)[::-1], np.arange(40.0)
    coords = {
        "band": ["a", "b", "c"],
        "y": ("y", y, {"units": "m"}),
        "x": x,
        "lat": (("y", "x"), np.add.outer(y, x)),
        "time": np.datetime64("2024-06-01", "ns"),
        "spatial_ref": ((), 0, {"crs_wkt": "UTM 33N"}),
    }
    attrs = {"grid_mapping": "spatial_ref", "units": "kelvin", "transform": (30, 0, 0, 0, -30, 0)}
    return xr.DataArray(rows.T.reshape(3, 30, 40), coords, ("band", "y", "x"), "cube", attrs)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(source, "rows_per_block", lambda *_: 100)


def reopened(path):
    with warnings.catch_warnings(action="error"):
        return xr.open_zarr(path)


def check_map(labels, scene, model):
    assert labels.dtype == np.int32 and labels.dims == ("y", "x")
    assert_array_equal(labels.values.ravel(), nearest(as_rows(scene), model.centers)[0])
    xr.testing.assert_identical(labels.coords.to_dataset(), scene.drop_vars("band").coords.to_dataset())
    assert labels.attrs["grid_mapping"] == "spatial_ref" and "units" not in labels.attrs
    assert tuple(labels.attrs["transform"]) == scene.attrs["transform"]


def test_predict_is_in_memory_or_lazy_as_its_input_is(rows, model, tmp_path, small_blocks):
    wanted = nearest(rows, model.centers)[0]
    assert_array_equal(model.predict(rows.tolist()), wanted, strict=False)
    zarr.create_array(tmp_path / "a.zarr", data=rows, chunks=(70, 2))
    np.save(tmp_path / "a.npy", rows)

    def refuse(*_, **__):
        raise AssertionError("computed")

    with dask.config.set(scheduler=refuse):
        lazy = [
            model.predict(data) for data in (tmp_path / "a.zarr", tmp_path / "a.npy", da.from_array(rows, 70))
        ]
    for labels in lazy:
        assert isinstance(labels, da.Array) and labels.dtype == np.int32
        assert_array_equal(labels.compute(), wanted)


def test_labels_keep_the_blocks_of_a_dask_array(rows, model):
    labels = model.predict(da.from_array(rows[:12], ((0, 6, 0, 6), (2, 1))))
    assert labels.chunks == ((0, 6, 0, 6),)
    assert_array_equal(labels.compute(), nearest(rows[:12], model.centers)[0])


def test_empty_and_unknown_chunks_change_no_centre(rows):
    valid = rows[np.isfinite(rows).all(axis=1)]
    lazy = da.from_array(rows, ((0, 600, 0, 600), 3))
    for data in (lazy, lazy[da.isfinite(lazy).all(axis=1)]):
        assert_allclose(dkselect.fit(data, 4).centers, dkselect.fit(valid, 4).centers, rtol=1e-9)


def test_uneven_chunks_on_two_workers_are_labelled_in_order(rows, model, client, tmp_path, small_blocks):
    wanted = nearest(rows, model.centers)[0]
    lazy = client.persist(da.from_array(rows, ((10, 400, 0, 90, 333, 300, 67), 3)))
    assert_array_equal(client.compute(model.predict(lazy, client=client)).result(), wanted)
    assert_array_equal(model.predict(rows, client=client), wanted)
    model.write_labels(lazy, tmp_path / "labels", client=client)
    assert_array_equal(reopened(tmp_path / "labels").label, wanted)


@pytest.mark.parametrize("layout", [{"chunks": (70, 3)}, {"chunks": (32, 1), "shards": (256, 3)}, None])
def test_each_chunk_has_one_writer(rows, model, layout, tmp_path, small_blocks, monkeypatch):
    data = zarr.create_array({}, data=rows, **layout) if layout else da.from_array(rows, ((70, 500, 630), 3))
    writes, store_set = Counter(), LocalStore.set

    async def counted(store, key, value):
        writes[key] += 1
        await store_set(store, key, value)

    monkeypatch.setattr(LocalStore, "set", counted)
    with dask.config.set(num_workers=4):
        model.write_labels(data, tmp_path / "labels", distance=True)
    written, (labels, distances) = reopened(tmp_path / "labels"), nearest(rows, model.centers)
    assert_array_equal(written.label, labels)
    assert_allclose(written.distance, distances)
    assert [n for key, n in writes.items() if key.startswith("label/c/")] == [
        1
    ] * written.label.data.npartitions


@pytest.mark.parametrize("form", ["memory", "dask", "dataset", 2, 3, "array"])
def test_a_label_map_has_the_inputs_dimensions_coordinates_and_crs(form, scene, model, tmp_path):
    if form in (2, 3, "array"):
        data = str(tmp_path / "scene.zarr")
        scene.chunk(band=1, y=8, x=25).to_zarr(data, zarr_format=2 if form == 2 else 3)
        data += "/cube" * (form == "array")
    else:
        forms = {"memory": scene, "dask": scene.chunk(y=(3, 20, 7))}
        data = forms.get(form, scene.reset_coords("spatial_ref"))
    labels = model.predict(data)
    assert (labels.chunks is None) == (form in ("memory", "dataset"))
    check_map(labels, scene, model)
    model.write_labels(data, tmp_path / "labels.zarr")
    check_map(reopened(tmp_path / "labels.zarr").label, scene, model)


def test_large_coordinates_are_copied_by_the_workers(scene, model, client, tmp_path, monkeypatch):
    monkeypatch.setattr(zarrs, "BLOCK_BYTES", 100)
    scene.chunk(y=8).to_zarr(tmp_path / "scene.zarr")
    model.write_labels(tmp_path / "scene.zarr", tmp_path / "labels.zarr", client=client)
    check_map(reopened(tmp_path / "labels.zarr").label, scene, model)


def test_awkward_coordinates_are_carried(scene, model, tmp_path):
    stacked = scene.stack(pixel=("y", "x")).assign_coords(label=("pixel", np.arange(1200)))
    model.write_labels(stacked, tmp_path / "labels.zarr")
    written = reopened(tmp_path / "labels.zarr")
    assert_array_equal(written.label, nearest(as_rows(scene), model.centers)[0])
    assert_array_equal(written.input_label, np.arange(1200))
    assert_array_equal(written.x, stacked.x)


def test_a_lost_chunk_of_labels_is_nodata_and_a_flipped_bit_is_noticed(scene, model, tmp_path):
    path = tmp_path / "labels.zarr"
    model.write_labels(scene.chunk(y=10), path)
    wanted = model.predict(scene).values
    assert {-1, 0} <= set(wanted[10:].ravel())
    (path / "label/c/0/0").unlink()
    wanted[:10] = -1
    assert_array_equal(zarr.open_group(path, mode="r")["label"][...], wanted)
    assert_array_equal(reopened(path).label, wanted)

    content = bytearray((path / "label/c/1/0").read_bytes())
    content[-10] ^= 1
    (path / "label/c/1/0").write_bytes(content)
    with pytest.raises(ValueError, match="checksum"):
        zarr.open_array(path / "label")[...]
    with pytest.raises(DataError, match="c/1/0 is corrupt"):
        read(path)


def test_an_empty_input_gives_an_empty_output(scene, model, tmp_path):
    for number, (data, shape) in enumerate([(np.empty((0, 3)), (0,)), (scene[:, :0], (0, 40))]):
        assert model.predict(data).shape == shape
        model.write_labels(data, tmp_path / str(number), distance=True)
        written = reopened(tmp_path / str(number))
        assert (written.label.shape, written.distance.shape, written.label.dtype) == (shape, shape, np.int32)


def test_keep_is_refused_for_an_array(rows, model, tmp_path):
    with pytest.raises(DataError, match="keep names columns of a table"):
        model.write_labels(rows, tmp_path / "labels", keep=["id"])
    assert not list(tmp_path.iterdir())

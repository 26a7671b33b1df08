"""The Python functions and the results they return."""

import copy
import json
import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import dkselect
from dkselect import DataError, Model, OptionError


def nearest(rows, centers):
    return ((rows[:, None].astype(float) - centers) ** 2).sum(axis=2).argmin(axis=1)


@pytest.fixture(scope="module")
def rows(blobs):
    return blobs(1200, 3, 4)[0]


@pytest.fixture(scope="module")
def result(rows):
    return dkselect.select_k(rows, range(1, 8), criterion="calinski_harabasz", seed=2**70)


def test_a_selection_describes_its_sweep(result, rows):
    assert (result.k, result.n_rows, result.n_skipped, result.seed) == (4, 1200, 0, 2**70)
    assert result.model is result.models[4]
    assert result.candidates[0] == result.picks["calinski_harabasz"] == 4
    assert result.pham_ks == result.ks[result.f < 0.85].tolist()
    for k, sse in zip(result.ks, result.sse, strict=True):
        centers = result.models[k].centers
        assert sse == pytest.approx(((rows - centers[nearest(rows, centers)]) ** 2).sum())
    np.testing.assert_array_equal(result.to_frame()[["k", "sse", "f"]].T, [result.ks, result.sse, result.f])
    assert len(result.plot().axes) >= 2
    assert repr(result).startswith("Selection(k=4")


def test_to_dict_is_strict_json(rows):
    values = json.loads(json.dumps(dkselect.select_k(rows, [2, 5]).to_dict(), allow_nan=False))
    assert values["ks"] == [2, 5]
    assert values["f"][1] is None


@pytest.mark.parametrize("k", [5, "1-20", [], [3, 2], [2, 2], [0, 1], [1.5], range(1, 10**15)])
def test_a_bad_range_is_refused(rows, k):
    with pytest.raises(OptionError, match=r"\bk must"):
        dkselect.select_k(rows, k)


def test_no_option_is_accepted_and_ignored(result, rows):
    with pytest.raises(TypeError, match="Did you mean 'n_init'"):
        dkselect.fit(rows, 2, ninit=3)
    with pytest.raises(TypeError, match="criterion"):
        dkselect.fit(rows, 2, criterion="bic")
    with pytest.raises(TypeError, match="scale"):
        result.model.predict(rows, scale="standard")
    with pytest.raises(OptionError, match="use fit"):
        dkselect.select_k(rows, init=rows[:3])


@pytest.mark.parametrize(
    ("init", "why"),
    [
        (np.ones((2, 3)), "2 centres, but k is 3"),
        (np.ones((3, 2)), "2 features, but .* has 3"),
        (np.ones(3), "shape"),
        (np.full((3, 3), np.nan), "Centre 0 has NaN"),
        ([["a"] * 3] * 3, "must be numbers"),
    ],
)
def test_bad_centres_are_refused(rows, init, why):
    with pytest.raises(ValueError, match=why):
        dkselect.fit(rows, 3, init=init)


@pytest.mark.parametrize("fitted", ["float32", "uint16"])
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "int32", "uint16", ">f8"])
def test_labels_do_not_depend_on_the_dtype(rows, fitted, dtype):
    whole = np.rint(100 * (rows + 1))
    model = dkselect.fit(whole.astype(fitted), 4)
    labels = model.predict(np.asfortranarray(whole.astype(dtype)))
    np.testing.assert_array_equal(labels, nearest(whole, model.centers).astype(np.int32), strict=True)


def test_small_large_and_lazy_data_get_the_same_labels(result, rows):
    rows = rows.copy()
    rows[5, 1] = np.inf
    expected = np.where(np.arange(1200) == 5, -1, nearest(rows, result.model.centers))
    np.testing.assert_array_equal(result.model.predict(rows), expected)
    np.testing.assert_array_equal(result.model.predict(np.tile(rows, (900, 1))), np.tile(expected, 900))
    np.testing.assert_array_equal(result.model.predict(rows, memory_limit="1GB"), expected)
    lazy = result.model.predict(da.from_array(rows, (500, 3)))
    assert isinstance(lazy, da.Array)
    np.testing.assert_array_equal(lazy.compute(), expected)
    assert result.model.predict(rows[:0]).shape == (0,)
    with pytest.raises(DataError, match="missing"):
        result.model.predict(rows, missing="error")
    with pytest.raises(DataError, match=r"2.*3|3.*2"):
        result.model.predict(rows[:, :2])


def test_a_model_from_bare_centres(tmp_path):
    model = Model.from_centers([[0, 0], [10, 0]], feature_names=["x", "y"])
    assert model.predict(pd.DataFrame({"y": [9.0, 0.0], "x": [1.0, 9.0]})).tolist() == [0, 1]
    model.save(tmp_path / "run")
    assert dkselect.load(tmp_path / "run").predict(np.array([[6, 0], [4, 0]])).tolist() == [1, 0]
    by_angle = Model.from_centers([[100, 0], [0, 1]], metric="cosine")
    assert by_angle.predict(np.array([[0.2, 0.1], [50, 60], [0, 0]])).tolist() == [0, 1, -1]


def test_a_pickled_result_holds_no_rows(result, rows):
    labels = result.model.predict(rows)
    content = pickle.dumps(result)
    assert not any(row.tobytes() in content for row in rows)
    for twin in (pickle.loads(content), copy.deepcopy(result)):
        assert twin.to_dict() == result.to_dict()
        np.testing.assert_array_equal(twin.model.predict(rows), labels)


def test_write_labels_reports_what_it_met(result, rows, tmp_path):
    model, moved = result.model, rows[:500] + 0.1
    moved[:20] = np.nan
    met = model.write_labels(moved, tmp_path / "labels", distance=True)
    labels = nearest(moved[20:], model.centers)
    squares = ((moved[20:] - model.centers[labels]) ** 2).sum(axis=1)
    written = xr.open_zarr(tmp_path / "labels", mask_and_scale=False)
    np.testing.assert_array_equal(written["label"], [-1] * 20 + labels.tolist())
    np.testing.assert_allclose(written["distance"][20:], np.sqrt(squares), rtol=1e-6)
    assert (met.n_rows, met.n_skipped, met.skipped_share) == (480, 20, 0.04)
    np.testing.assert_allclose(met.shares, np.bincount(labels) / 480)
    assert met.share_shift == pytest.approx(np.abs(met.shares - 0.25).sum() / 2)
    assert met.distance_ratio == pytest.approx(squares.mean() / (model.sse / 1200))

    with pytest.raises(DataError, match="overwrite"):
        model.write_labels(rows, tmp_path / "labels")
    assert model.write_labels(rows, tmp_path / "labels", overwrite=True).distance_ratio == pytest.approx(1)


def test_the_training_data_is_read_again_as_it_was_read(rows, tmp_path):
    store = zarr.create_array(tmp_path / "a.zarr", shape=(1500, 3), chunks=(300, 3), dtype="f8")
    store[:1200] = rows
    model = dkselect.fit(tmp_path / "a.zarr", 4, absent_chunks="skip")
    assert model.write_labels(tmp_path / "a.zarr", tmp_path / "labels").n_skipped == 300
    with pytest.raises(DataError, match="lies inside"):
        model.save(tmp_path / "a.zarr" / "run")


def test_convert_keeps_names_and_results(rows, tmp_path):
    table = pd.DataFrame(rows, columns=["a", "b", "c"])
    dkselect.convert(table, tmp_path / "table.zarr")
    direct, converted = dkselect.fit(table, 4), dkselect.fit(tmp_path / "table.zarr", 4)
    assert converted.feature_names == ("a", "b", "c")
    np.testing.assert_allclose(converted.centers, direct.centers)
    assert converted.sse == pytest.approx(direct.sse)


def test_a_store_rewritten_during_the_run_is_noticed(rows, tmp_path):
    store = zarr.create_array(tmp_path / "a.zarr", data=rows)

    def rewrite(event):
        if event.stage == "Lloyd step 1":
            store[0, 0] = 7

    with pytest.raises(DataError, match="changed"):
        dkselect.fit(tmp_path / "a.zarr", 4, progress=rewrite)


class Stop(Exception):
    pass


def stop_at_lloyd_step_3(event):
    if event.stage == "Lloyd step 3":
        raise Stop


@pytest.mark.parametrize("change", [None, "data", "seed", "weights"])
def test_a_checkpoint_resumes_only_its_own_run(tmp_path, recwarn, change):
    rows = np.random.default_rng(0).random((3000, 2))
    options = {"init": "random", "n_init": 1, "tol": 0, "weights": np.ones(3000)}
    with pytest.raises(Stop):
        dkselect.fit(rows, 6, checkpoint=tmp_path, progress=stop_at_lloyd_step_3, **options)
    rows[7, 0] += change == "data"
    options["weights"][7] += change == "weights"
    options["seed"] = int(change == "seed")

    model = dkselect.fit(rows, 6, checkpoint=tmp_path, **options)
    assert model.resumed == (change is None)
    assert any("starting afresh" in str(each.message) for each in recwarn) == (change is not None)
    assert model.centers.tobytes() == dkselect.fit(rows, 6, **options).centers.tobytes()
    assert not list(tmp_path.iterdir())

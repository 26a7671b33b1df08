"""The stored format. The folders beside this file are frozen samples, which every later release must open."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

import dkselect
from dkselect import DataError

FIXTURE = Path(__file__).parent / "format_v1"


@pytest.fixture(scope="module")
def table(blobs):
    return pd.DataFrame(blobs(600, 2, 3)[0], columns=["=cmd|' /C calc'!A0", "<b>y</b>"])


@pytest.fixture(scope="module")
def saved(table, tmp_path_factory):
    result = dkselect.select_k(table, range(2, 6), seed=5, storage_options={"secret": "hunter2"})
    folder = tmp_path_factory.mktemp("format") / "run"
    result.save(folder)
    return result, folder


def test_the_first_format_still_opens(cli):
    result = dkselect.load(FIXTURE)
    assert (result.k, result.ks.tolist(), result.n_rows, result.n_skipped) == (3, [1, 2, 3, 4], 300, 1)
    places = pd.DataFrame({"height": [0.0, 0.0, 500.0, np.nan], "width": [0.0, 5.0, 0.0, 0.0]})
    assert result.model.predict(places).tolist() == [0, 1, 2, -1]
    assert result.model.sizes.tolist() == [150, 100, 50]
    assert "K = 3" in cli("show", FIXTURE).out


def test_the_second_format_still_opens():
    model = dkselect.load(FIXTURE.with_name("format_v2"))
    rows = pd.DataFrame({"spend": [1, 1000, np.nan], "age": [20, 1e6, 20], "plan": ["free", "pro", "new"]})
    assert model.predict(rows).tolist() == [0, 1, 0]
    assert model.description.sizes == {0: 200, 1: 100}


def test_a_loaded_run_is_the_saved_one(saved, table):
    result, folder = saved
    loaded = dkselect.load(folder)
    assert loaded.to_dict() == result.to_dict()
    assert loaded._repr_html_() == result._repr_html_()
    pd.testing.assert_frame_equal(loaded.to_frame(), result.to_frame())
    for k, model in result.models.items():
        assert loaded.models[k].to_dict() == model.to_dict()
        pd.testing.assert_series_equal(loaded.models[k].predict(table), model.predict(table))


def test_the_files_of_a_run(saved):
    result, folder = saved
    contents = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert contents.keys() == {
        "result.json",
        "models.npz",
        "curve.csv",
        "curves.png",
        "report.html",
        "clusters.csv",
    }
    assert max(folder.iterdir(), key=lambda path: (path.stat().st_mtime_ns, path.name)).name == "result.json"
    assert contents["curves.png"].startswith(b"\x89PNG")
    assert not any(b"hunter2" in content for content in contents.values())
    assert b"cmd" not in contents["curve.csv"]
    pd.testing.assert_frame_equal(pd.read_csv(folder / "curve.csv"), result.to_frame())
    with np.load(folder / "models.npz", allow_pickle=False) as arrays:
        np.testing.assert_array_equal(arrays["centers_4"], result.models[4].centers)
    values = json.loads(contents["result.json"])
    assert (values["format_version"], values["options"]["seed"]) == (1, 5)
    assert values["versions"]["dkselect"] == dkselect.__version__


def test_a_fresh_process_predicts_without_the_training_data(table, tmp_path):
    rows = table.to_numpy()
    np.save(tmp_path / "rows.npy", rows)
    model = dkselect.fit(tmp_path / "rows.npy", 3)
    model.save(tmp_path / "run")
    (tmp_path / "rows.npy").unlink()
    script = f"import dkselect; print(dkselect.load('run').predict({rows[:9].tolist()}).tolist())"
    printed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True)
    assert json.loads(printed.stdout) == model.predict(rows[:9]).tolist()


@pytest.mark.parametrize(
    ("file", "old", "new", "why"),
    [
        ("result.json", b'"format_version": 1', b'"format_version": 3', "format version 3.*Upgrade"),
        ("result.json", b'"schema"', b'"scheme"', "result.json is damaged"),
        ("result.json", b"}", b"", "not a finished"),
        ("models.npz", b"<f8", b"|O8", "models.npz is missing or damaged"),
    ],
)
def test_a_newer_or_damaged_run_is_refused(tmp_path, file, old, new, why):
    folder = shutil.copytree(FIXTURE, tmp_path / "run")
    (folder / file).write_bytes((folder / file).read_bytes().replace(old, new))
    with pytest.raises(DataError, match=why):
        dkselect.load(folder)


def test_labels_and_converted_stores_of_the_first_format_still_open(tmp_path):
    stores = shutil.copytree(FIXTURE.with_name("format_v1_stores"), tmp_path / "stores")
    model = dkselect.load(FIXTURE).model
    labels = pd.read_parquet(stores / "segments")
    assert labels.to_dict("list") == {"id": [7, 8, 9, 3], "label": [0, 1, 2, -1]}
    assert model.predict(stores / "converted.zarr").compute().tolist() == [0, 1, 2, -1]
    assert zarr.open_array(stores / "labels.zarr/label")[:].tolist() == [0, 1, 2, -1]

    # They are still known as our own, and so can be replaced.
    model.write_labels(stores / "converted.zarr", stores / "labels.zarr", overwrite=True)
    assert zarr.open_array(stores / "labels.zarr/id")[:].tolist() == [7, 8, 9, 3]

"""Input, runs, labels and checkpoints on a real S3 server."""

import json

import numpy as np
import pandas as pd
import pytest
import zarr

import dkselect
from dkselect import DataError
from dkselect.storage import files
from dkselect.storage.location import Location
from dkselect.storage.manifest import Kind
from dkselect.storage.output import claim

pytest_plugins = ["s3_server"]


@pytest.fixture
def rows(s3, blobs):
    rows = blobs(900, 3, 3)[0]
    zarr.create_array(f"{s3.url}/data.zarr", data=rows, chunks=(300, 3), storage_options=s3.options)
    return rows


def objects(s3):
    return {name.partition("/")[2]: content for name, content in s3.fs.cat(s3.fs.find(s3.url)).items()}


def test_a_whole_job_on_s3(cli, s3, rows):
    job = "fit", f"{s3.url}/data.zarr", "--k", 3, "--out", f"{s3.url}/run", "--labels", f"{s3.url}/labels"
    job = *job, "--storage-options", s3.options_file, "--json"
    outcome = cli(*job)
    assert outcome.code == 0, outcome.err
    model = dkselect.load(f"{s3.url}/run", storage_options=s3.options)
    assert model.centers.tobytes() == dkselect.fit(rows, 3).centers.tobytes()
    labels = zarr.open_array(f"{s3.url}/labels/label", mode="r", storage_options=s3.options)
    np.testing.assert_array_equal(labels[:], model.predict(rows))
    stored = objects(s3)
    assert {name.partition("/")[0] for name in stored} == {"data.zarr", "run", "labels"}
    said = b"".join(stored.values()) + (outcome.out + outcome.err).encode()
    assert s3.options["key"].encode() not in said
    assert s3.options["secret"].encode() not in said

    assert json.loads(cli(*job).out)["reused"] is True
    s3.fs.pipe_file(f"{s3.url}/data.zarr/c/0/0", stored["data.zarr/c/1/0"])
    outcome = cli(*job)
    assert (outcome.code, "a different job" in outcome.err) == (3, True)


def test_keys_in_a_url_are_refused_unseen(cli, s3, tmp_path):
    url = s3.url.replace("//", "//someone:hunter/2@")
    outcome = cli(
        "fit", f"{url}/a.zarr", "--k", 2, "--out", tmp_path / "run", "--storage-options", s3.options_file
    )
    assert (outcome.code, "hunter" in outcome.err, "storage_options" in outcome.err) == (3, False, True)


def test_a_checkpoint_on_s3(s3):
    def stop(event):
        if event.stage == "Lloyd step 3":
            raise KeyboardInterrupt

    rows = np.random.default_rng(0).random((3000, 2))
    options = {"init": "random", "n_init": 1, "max_iter": 4, "tol": 0}
    kept = {"checkpoint": f"{s3.url}/state", "storage_options": s3.options}
    with pytest.raises(KeyboardInterrupt):
        dkselect.fit(rows, 6, progress=stop, **kept, **options)
    assert s3.options["secret"].encode() not in objects(s3)["state/dkselect-checkpoint.npz"]
    model = dkselect.fit(rows, 6, **kept, **options)
    assert model.resumed
    assert model.centers.tobytes() == dkselect.fit(rows, 6, **options).centers.tobytes()
    assert not s3.fs.find(s3.url)


def test_parquet_labels_cannot_be_read_while_half_published(s3, monkeypatch):
    table = pd.DataFrame({"x": [0.0, 1.0, 9.0]})
    out, copy = f"{s3.url}/labels", files.copy
    dkselect.Model.from_centers([[0], [9]]).write_labels(table, out, storage_options=s3.options)

    def read():
        return pd.read_parquet(out.removeprefix("s3://"), filesystem=s3.fs)["label"].tolist()

    def copy_then_die(file, to, scratch):
        if "draft-" in file.url or "previous" in file.url:
            copy(file, to, scratch)
            raise SystemExit
        copy(file, to, scratch)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(files, "copy", copy_then_die)
        swapped = dkselect.Model.from_centers([[9], [0]])
        swapped.write_labels(table, out, overwrite=True, storage_options=s3.options)
    with pytest.raises(ValueError, match="UNFINISHED"):
        read()
    with claim(Location.of(out, s3.options), Kind.LABELS):
        assert read() == [0, 0, 1]


def test_foreign_objects_and_absent_buckets_are_refused(s3):
    model = dkselect.Model.from_centers([[0.0]])
    s3.fs.pipe({f"{s3.url}/mine/a": b"a", f"{s3.url}/file": b"b"})
    for path in ("/mine", "/file", "/", "-absent/run"):
        with pytest.raises(DataError, match=r"never replaced|no such bucket"):
            model.save(s3.url + path, overwrite=True, storage_options=s3.options)
    assert objects(s3) == {"mine/a": b"a", "file": b"b"}
    assert not s3.fs.exists(f"{s3.url}-absent")

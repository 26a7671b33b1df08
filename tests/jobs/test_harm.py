"""Outputs never harm an input, never disagree with each other, and carry no more than they must."""

import itertools
import json
import os
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow.dataset
import pytest
import xarray as xr
import zarr

import dkselect
from dkselect import DataError, GateError, jobs, report
from dkselect.storage import files

pytestmark = pytest.mark.usefixtures("scratch")


@pytest.fixture(autouse=True)
def no_picture(monkeypatch):
    monkeypatch.setattr(report, "png", lambda view: b"")


BEHIND = {
    "xarray": lambda: xr.open_zarr("data").features,
    "xarray without Dask": lambda: xr.open_zarr("data", chunks=None).features[:600],
    "arithmetic": lambda: xr.open_zarr("data").features * 2,
    "Dask": lambda: da.from_zarr("data", "features")[::2] + 1,
}


@pytest.mark.parametrize("way", BEHIND)
def test_no_output_lies_in_the_store_behind_an_object(three, way):
    dkselect.convert(three, "data")
    model = dkselect.fit(data := BEHIND[way](), 3)
    for write in (
        lambda: dkselect.convert(data, "data", overwrite=True),
        lambda: model.write_labels(data, "data/labels"),
        lambda: model.save("data/run"),
    ):
        with pytest.raises(DataError, match="the input"):
            write()


@pytest.mark.parametrize("opened", [dd.read_parquet, pyarrow.dataset.dataset])
def test_labels_never_replace_the_labels_that_are_being_read(three, opened):
    model = dkselect.fit(three, 3)
    model.write_labels(three, "out", keep=list("abc"))
    with pytest.raises(DataError, match="the input"):
        model.write_labels(opened("out"), "out", overwrite=True)


def test_an_output_is_replaced_only_by_its_own_kind(three):
    model = dkselect.fit(three, 3)
    dkselect.convert(three, "store")
    model.write_labels(three, "labels")
    with pytest.raises(DataError, match="holds a converted store"):
        model.write_labels(three, "store", overwrite=True)
    with pytest.raises(DataError, match="holds labels"):
        dkselect.convert(three, "labels", overwrite=True)


def made_by(path):
    manifest = Path(path, "_dkselect.json") if "." not in path else Path(f"{path}.dkselect.json")
    return json.loads(manifest.read_text())["model_id"] if manifest.exists() else None


@pytest.mark.parametrize("fatal", [False, True], ids=["signal", "kill"])
@pytest.mark.parametrize("labels", ["labels", "labels.csv", "run/labels"])
def test_labels_are_never_found_beside_another_run(three, monkeypatch, labels, fatal):
    three.to_parquet("t.parquet")
    monkeypatch.setattr(files, "sync", lambda path: None)
    job = {"labels": labels, "overwrite": True, "checkpoint": False}
    for at in itertools.count():
        old = jobs.fit("t.parquet", "run", 2, **job).result.model_id
        steps, struck = itertools.count(), []

        def guarded(change, at=at, steps=steps, struck=struck):
            def call(*arguments):
                if "lease-" not in str(arguments[0]) and (next(steps) == at or (fatal and struck)):
                    struck.append(at)
                    raise KeyboardInterrupt
                return change(*arguments)

            return call

        with monkeypatch.context() as patch:
            for owner, name in ((os, "rename"), (files, "copy"), (files, "remove")):
                patch.setattr(owner, name, guarded(getattr(owner, name)))
            with pytest.raises(KeyboardInterrupt):
                jobs.fit("t.parquet", "run", 3, **job)
                raise KeyboardInterrupt
        assert made_by(labels) in (
            {dkselect.load("run").model_id, None} if fatal else {dkselect.load("run").model_id}
        )
        # The next job tidies up, even if it fails.
        with pytest.raises(DataError):
            jobs.fit("t.parquet", "run", 9999, **job)
        assert made_by(labels) in (dkselect.load("run").model_id, None)
        if not struck:
            break
    assert at > 3 and made_by(labels) != old


def test_a_failed_gate_replaces_neither_run_nor_labels(three):
    first = jobs.select(three, "run", range(1, 7), labels="labels", require="clear")
    noise = np.random.default_rng(0).normal(size=(500, 3))
    with pytest.raises(GateError, match="left as they are") as failure:
        jobs.select(noise, "run", range(1, 7), labels="labels", require="clear", overwrite=True)
    assert (failure.value.outcome.out, failure.value.outcome.result.k) == (None, 1)
    assert dkselect.load("run").model.model_id == made_by("labels") == first.result.model.model_id
    assert sorted(os.listdir()) == ["labels", "run"]


def test_a_finished_job_removes_the_checkpoint_of_an_earlier_attempt(three):
    def stop(event):
        if event.stage == "Lloyd step 1":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        jobs.fit(three, "run", 3, progress=stop)
    assert os.listdir() == [".run.dkselect"]
    jobs.fit(three, "run", 3, checkpoint=False)
    assert os.listdir() == ["run"]


def test_a_file_swapped_for_one_of_equal_size_and_time_is_new_data(three):
    np.save("x.npy", three.to_numpy())
    jobs.fit("x.npy", "run", 3)
    before = os.stat("x.npy")
    np.save("y.npy", three.to_numpy() + 1)
    os.utime("y.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
    os.replace("y.npy", "x.npy")
    with pytest.raises(DataError, match="a different job"):
        jobs.fit("x.npy", "run", 3)


def test_coordinates_are_part_of_the_input(three):
    xr.Dataset({"v": (("row", "band"), three)}, {"site": ("row", np.arange(1200))}).to_zarr(
        "c.zarr", consolidated=False
    )
    jobs.fit("c.zarr/v", "run", 3)
    zarr.open_array("c.zarr/site")[0] = 7
    with pytest.raises(DataError, match="a different job"):
        jobs.fit("c.zarr/v", "run", 3)


ROWS = np.arange(1200)


@pytest.mark.parametrize(
    ("columns", "ids", "carried"),
    [
        ({"apiKey": ROWS.astype(str), "store_id": ROWS % 7, "user_id": ROWS * 3}, None, ["user_id"]),
        (
            {"order_id": ROWS // 4, "national_id": ROWS * 5, "item_id": ROWS % 4},
            None,
            ["order_id", "item_id"],
        ),
        ({"passport_id": ROWS * 3}, None, []),
        ({"user_id": ROWS * 3}, [], []),
        ({"user_id": ROWS * 3, "sku": ROWS**2}, ["sku"], ["sku"]),
    ],
)
def test_labels_carry_the_fewest_ids_that_join_them_back(three, columns, ids, carried):
    table = three.assign(**columns)
    model = dkselect.fit(table, 3, ids=ids)
    assert model.feature_names == ("a", "b", "c")
    assert list(model.write_labels(table, "labels").ids) == carried
    assert list(pd.read_parquet("labels")) == [*carried, "label"]


def test_ids_that_repeat_across_partitions_come_with_their_keys(three, cli):
    three.assign(user_id=ROWS % 400, day=ROWS // 400, site="x").to_parquet(
        "t", partition_cols=["site", "day"]
    )
    assert "user_id, day as their key" in cli("fit", "t", "--k", 3, "--out", "run", "--labels", "labels").err
    assert not pd.read_parquet("labels").duplicated(["user_id", "day"]).any()


def test_the_report_does_not_show_a_cluster_of_one_row(three, cli):
    three.loc[0] = [987_654, 3, 3]
    shown = cli("fit", three.to_csv("t.csv") or "t.csv", "--k", 4, "--scale", "none", "--out", "run").out
    assert dkselect.load("run").sizes[-1] == 1
    assert "987,6" not in shown + Path("run/report.html").read_text()


def test_losing_most_rows_stops_a_job_unless_the_user_allows_it(three):
    model, holed = dkselect.fit(three, 3), three.assign(b=three.b.where(ROWS < 500))
    for lose in (lambda **o: dkselect.fit(holed, 3, **o), lambda **o: model.write_labels(holed, "out", **o)):
        with pytest.raises(DataError, match=r"700 of the 1,200 rows.*--missing skip"):
            lose()
        assert not os.listdir()
        assert lose(missing="skip").n_skipped == 700
    assert jobs.predict(model, holed, "gated", max_skipped_share=0.6).figures["n_skipped"] == 700
    assert (model.predict(holed) == -1).sum() == 700
    assert (
        dkselect.fit(xr.DataArray(holed.to_numpy().reshape(30, 40, 3), dims=("y", "x", "band")), 3).n_rows
        == 500
    )

"""Jobs from Python: what the command line does, without a process."""

import json
import os
import pickle

import numpy as np
import pytest
import zarr

import dkselect
from dkselect import DataError, GateError, OptionError, jobs


@pytest.fixture(autouse=True)
def rows(tmp_path, monkeypatch, blobs):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", rows := blobs(900, 3, 3)[0])
    return rows


def test_a_job_is_done_once_whichever_face_asks(cli, rows):
    first = jobs.select("x.npy", "run", range(1, 7), labels="labels", require="clear")
    assert (first.result.k, first.reused, first.figures["n_rows"]) == (3, False, 900)
    np.testing.assert_array_equal(zarr.open_array("labels/label")[:], first.result.model.predict(rows))

    again = jobs.select("x.npy", "run", range(1, 7), labels="labels", progress=pytest.fail)
    printed = cli("select", "x.npy", "--out", "run", "--k", "1-6", "--labels", "labels", "--json").out
    assert json.loads(printed) == again.to_dict() == first.to_dict() | {"reused": True}
    with pytest.raises(DataError, match="a different job"):
        jobs.select("x.npy", "run", range(1, 7), seed=1)


def test_a_failed_gate_raises_with_the_figures_and_publishes_nothing(rows):
    jobs.fit("x.npy", "run", 3)
    with pytest.raises(GateError, match="distance_ratio is") as failure:
        jobs.predict("run", rows + 1, "labels", max_distance_ratio=2)
    outcome = pickle.loads(pickle.dumps(failure.value)).outcome
    assert (outcome.labels, outcome.figures["distance_ratio"] > 2) == (None, True)
    assert sorted(os.listdir()) == ["run", "x.npy"]
    assert jobs.predict(dkselect.load("run"), rows, "labels", max_distance_ratio=2).labels


def test_init_may_be_a_path(rows):
    earlier = jobs.fit("x.npy", "monday", 3).result
    np.save("centers.npy", earlier.centers[::-1])
    assert jobs.fit("x.npy", "tuesday", 3, init="monday").result.mapping.kept == [0, 1, 2]
    np.testing.assert_allclose(dkselect.fit(rows, 3, init="centers.npy").centers, earlier.centers[::-1])


@pytest.mark.parametrize("wrong", [{"require": "firm"}, {"keep": ["a"]}, {"init": "kmeans"}])
def test_wrong_arguments_are_refused_before_anything_is_written(wrong):
    with pytest.raises(OptionError, match=next(iter(wrong))):
        jobs.select("x.npy", "run", **wrong)
    assert os.listdir() == ["x.npy"]


def test_drift_names_the_feature_and_counts_the_rows(cli, customers, tmp_path):
    dkselect.fit(customers, 3, features=["spend", "zone"]).save(tmp_path / "run")
    shift = customers.zone.mean() / customers.zone.std(ddof=0)
    cases = {
        "same": (customers, 0, ""),
        "zeros": (customers.assign(zone=0), 5, f'feature_shift is {shift:.4g}, in "zone"'),
        "short": (customers.head(600), 5, "n_rows is 600"),
    }
    for name, (table, code, message) in cases.items():
        table.to_parquet(data := tmp_path / f"{name}.parquet")
        gates = "--max-feature-shift", 0.5, "--min-rows", 1000
        done = cli("predict", tmp_path / "run", data, "--out", tmp_path / name, *gates)
        assert (done.code, (tmp_path / name).exists()) == (code, not code)
        assert message in done.err

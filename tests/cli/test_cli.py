"""The command line, run in this process."""

import json
import os
import subprocess
import sys
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
import zarr

import dkselect
from dkselect import report
from dkselect.core.options import Options


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch, blobs):
    monkeypatch.chdir(tmp_path)
    # Drawing takes most of a small run's time; test_format.py covers the real picture.
    monkeypatch.setattr(report, "png", lambda view: b"")
    rows = blobs(900, 3, 3)[0]
    zarr.create_array("data.zarr", data=rows, chunks=(300, 3))
    return rows


def strict(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


def snapshot(folder="."):
    found = [os.path.join(root, name) for root, _, names in os.walk(folder) for name in [".", *names]]
    return {path: os.path.isfile(path) and os.stat(path).st_mtime_ns for path in found}


def refused(cli, line, code, words):
    before = snapshot()
    outcome = cli(*line.split(), *["--quiet"] * (not line.startswith("show")))
    assert (outcome.code, outcome.out) == (code, "")
    assert words in outcome.err
    assert len(outcome.err.splitlines()) == 1
    assert snapshot() == before


def test_select_then_show_and_predict(cli, workspace):
    outcome = cli("select", "data.zarr", "--k", "1-4,6", "--out", "run", "--labels", "labels", "--json")
    values = strict(outcome.out)
    assert (outcome.code, values["k"], values["status"], values["ks"]) == (0, 3, "clear", [1, 2, 3, 4, 6])
    assert values.keys() >= {"sse", "f", "picks", "n_rows", "n_skipped", "passes", "resumed"}
    assert sorted(os.listdir()) == ["data.zarr", "labels", "run"]
    assert "Lloyd step 1" in outcome.err
    assert outcome.err.replace("\n", "").isprintable()

    result = dkselect.load("run")
    np.testing.assert_array_equal(zarr.open_array("labels/label")[:], result.model.predict(workspace))
    assert strict(cli("show", "run", "--json").out).items() <= values.items()
    assert "K = 3" in cli("show", "run").out
    assert strict(cli("predict", "run", "data.zarr", "--out", "two", "--k", 2, "--json").out)["k"] == 2
    np.testing.assert_array_equal(zarr.open_array("two/label")[:], result.models[2].predict(workspace))
    refused(cli, "show run --k 5", 2, "only with 1, 2, 3, 4, 6")


def test_flags_reach_the_engine(cli, workspace):
    np.save("weights.npy", weights := np.arange(900.0))
    options = {"init": "random", "n_init": 2, "max_iter": 1, "tol": 0.5, "seed": 7, "scale": "minmax"}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    outcome = cli("fit", "data.zarr", "--k", 5, "--out", "run", "--weights", "weights.npy", "--json", *flags)
    assert (
        strict(outcome.out)["centers"]
        == dkselect.fit(workspace, 5, weights=weights, **options).centers.tolist()
    )


def test_every_option_is_a_flag(cli):
    text = cli("select", "--help").out
    for field in fields(Options):
        assert {"client": "--scheduler"}.get(field.name, f"--{field.name.replace('_', '-')}") in text


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "dkselect", "select", "--help"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert not {"numpy", "dask", "fsspec", "rich"}.intersection(imported)


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("select data.zarr", 2, "--out"),
        ("select data.zarr --out run --k 9-2", 2, "not a range"),
        ("select data.zarr --out run --k 0-2", 2, "at least 1"),
        ("select data.zarr --out run --tol -1", 2, "tol must"),
        ("select data.zarr --out run --memory-limit lots", 2, "memory_limit must"),
        ("select data.zarr --out run --init kmeans++", 2, "k-means++"),
        ("select data.zarr --out run --distance", 2, "without --labels"),
        ("select data.zarr --out run --labels run", 2, "its own"),
        ("select data.zarr --out run --workers 2 --scheduler-file f", 2, "not allowed with"),
        ("select absent.zarr --out a/b/run", 3, "absent.zarr"),
        ("select nowhere://a.zarr --out run", 3, "nowhere"),
        ("select data.zarr --out run --weights absent.npy", 3, "absent.npy"),
        ("select data.zarr --out run --labels labels --keep x", 3, "keep"),
        ("fit data.zarr --k 901 --out run --labels labels", 3, "900"),
        ("fit data.zarr --k 3 --out data.zarr --overwrite", 3, "is the input"),
        ("fit data.zarr --k 3 --out . --overwrite", 3, "contains the input"),
        ("fit data.zarr --k 3 --out run --labels data.zarr/labels", 3, "lies inside the input"),
        ("fit data.zarr --k 3 --out run --checkpoint data.zarr/c", 3, "lies inside the input"),
        ("convert data.zarr data.zarr --overwrite", 3, "is the input"),
        ("predict data.zarr data.zarr --out labels", 3, "not a finished dkselect run"),
        ("show absent", 3, "not a finished dkselect run"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(cli, line, code, words):
    refused(cli, line, code, words)


def test_a_corrupt_chunk_leaves_nothing(cli):
    with open("data.zarr/c/1/0", "wb") as chunk:
        chunk.write(b"rubbish")
    refused(cli, "select data.zarr --out run --labels labels", 3, "c/1/0")


def test_outputs_are_refused_before_any_row_is_read(cli):
    os.mkdir("mine")
    np.save("mine/precious.npy", [1])
    outcome = cli("fit", "data.zarr", "--k", 3, "--out", "run", "--labels", "mine", "--overwrite")
    assert (outcome.code, len(outcome.err.splitlines())) == (3, 1)
    refused(cli, "fit data.zarr --k 3 --out mine/precious.npy/run", 3, "a file stands")


@pytest.mark.parametrize(
    "line",
    [
        "fit data.zarr --k 3 --out out --labels out/labels",
        "predict run data.zarr --out out",
        "convert data.zarr out",
    ],
)
def test_an_identical_job_is_done_once_and_new_data_needs_overwrite(cli, workspace, line):
    dkselect.fit(workspace, 2).save("run")
    first, before = strict(cli(*line.split(), "--json").out), snapshot()
    again = cli(*line.split(), "--json", "--memory-limit", "1GB")
    assert (again.code, strict(again.out)) == (0, first | {"reused": True})
    assert snapshot() == before
    zarr.open_array("data.zarr")[0, 0] = 0.5
    refused(cli, line, 3, "--overwrite")
    assert strict(cli(*line.split(), "--json", "--overwrite").out)["reused"] is False


def test_lost_labels_are_written_again_without_a_refit(cli):
    line = "fit data.zarr --k 3 --out run --labels labels"
    cli(*line.split())
    labels = zarr.open_array("labels/label")[:]
    os.remove("labels/label/c/0")
    outcome = cli(*line.split())
    assert (outcome.code, "Lloyd" in outcome.err) == (0, False)
    np.testing.assert_array_equal(zarr.open_array("labels/label")[:], labels)
    refused(cli, f"{line} --seed 1", 3, "a different job")


@pytest.mark.parametrize("gate", [["--require", "clear"], ["--labels", "labels"]])
def test_a_range_too_small_writes_the_run_and_fails_the_gate(cli, blobs, gate):
    np.save("twelve.npy", blobs(2400, 8, 12)[0])
    for _ in range(2):
        outcome = cli("select", "twelve.npy", "--k", "1-8", "--out", "run", "--json", *gate)
        assert (outcome.code, strict(outcome.out)["status"]) == (5, "range_too_small")
    assert sorted(os.listdir()) == ["data.zarr", "run", "twelve.npy"]


def test_drift_gates(cli, workspace):
    dkselect.fit(workspace, 3).save("run")
    np.save(
        "drifted.npy",
        np.vstack([workspace + 0.2, np.tile(workspace[0], (300, 1)), np.full((300, 3), np.nan)]),
    )
    predict = "predict", "run", "drifted.npy", "--out", "labels", "--json"
    for gate, limit in (("skipped-share", 0.19), ("share-shift", 0.16), ("distance-ratio", 2)):
        outcome = cli(*predict, f"--max-{gate}", limit)
        assert (outcome.code, len(strict(outcome.out)["failed_gates"])) == (5, 1)
        assert not os.path.exists("labels")
    outcome = cli(*predict, "--max-skipped-share=0.2", "--max-share-shift=0.17", "--max-distance-ratio=9")
    assert (outcome.code, strict(outcome.out)["n_skipped"]) == (0, 300)


def test_an_empty_input_gives_empty_labels(cli, workspace):
    dkselect.fit(workspace, 3).save("run")
    np.save("empty.npy", workspace[:0])
    figures = strict(cli("predict", "run", "empty.npy", "--out", "labels", "--json").out)
    assert (figures["n_rows"], figures["mean_squared_distance"]) == (0, None)
    assert zarr.open_array("labels/label").shape == (0,)


def test_a_table_is_labelled_with_its_columns(cli, workspace):
    table = pd.DataFrame(workspace, columns=["x", "y, up", "z"]).assign(name=[f"n{i}" for i in range(900)])
    table.to_csv("table.csv", index=False)
    fit = "fit table.csv --k 3 --out run --labels labels"
    refused(cli, f"{fit} --keep nam", 3, '"name"')
    assert cli(*fit.split(), "--keep", "name", "--features", 'x,"y, up"').code == 0
    labels = pd.read_parquet("labels")
    assert labels["name"].tolist() == table["name"].tolist()
    np.testing.assert_array_equal(labels["label"], dkselect.load("run").predict(table))


def test_a_nightly_run_replaces_its_own_start(cli, workspace):
    cli("fit", "data.zarr", "--k", 2, "--out", "run")
    outcome = cli("fit", "data.zarr", "--k", 3, "--out", "run", "--init", "run", "--overwrite", "--json")
    assert strict(outcome.out)["mapping"].items() >= {"kept": [0, 1], "new": [2], "retired": []}.items()
    assert "Cluster ids: kept 0, 1; new 2; retired none." in cli("show", "run").out


@pytest.mark.parametrize("flags", [[], ["--json"], ["--quiet"]])
def test_a_notice_is_shown_once(cli, flags):
    np.save("few.npy", np.repeat(np.eye(3), 10, axis=0))
    outcome = cli("select", "few.npy", "--k", "1-10", "--out", "run", *flags)
    shown = outcome.err + ("" if "--json" in flags else outcome.out)
    assert (outcome.code, shown.count("The sweep stops"), "Warning" in shown) == (0, 1, False)


def test_a_terminal_gets_a_bar_and_no_log(cli, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    outcome = cli("fit", "data.zarr", "--k", 3, "--out", "run", "--json")
    assert strict(outcome.out)["k"] == 3
    assert "\x1b[" in outcome.err
    assert "started" not in outcome.err


def test_a_secret_on_the_command_line_is_not_echoed(cli):
    for words in (["--storage-options", '{"secret": "hunter2"}'], ["nowhere://me:hunter2@host/b"]):
        outcome = cli("show", "run", *words)
        assert (outcome.code, "hunter2" in outcome.err) == (2, False)

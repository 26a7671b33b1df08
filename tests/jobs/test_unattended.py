"""Real processes that are killed, signalled, raced, or out of disk."""

import json
import os
import resource
import shlex
import signal
import subprocess
import sys

import numpy as np
import pytest
import zarr

import dkselect

# Uniform rows never settle, so the run has many steps to be stopped in.
JOB = shlex.split("select data.zarr --k 7-8 --criterion bic --tol 0 --max-iter 40 --out run --json")


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    zarr.create_array(
        "data.zarr", data=np.random.default_rng(0).random((400_000, 4), "f4"), chunks=(100_000, 4)
    )


def start(*words, **settings):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-m", "dkselect", *words], **pipes, **settings)


def read_until(process, words):
    log = ""
    while words not in log:
        line = process.stderr.readline()
        assert line, log
        log += line
    return log


def n_steps(log):
    return sum("Lloyd step" in line and "started" in line for line in log.splitlines())


def test_a_killed_run_resumes_to_the_bits_of_an_undisturbed_one(cli):
    with start(*JOB) as process:
        log = read_until(process, "Lloyd step 4")
        process.send_signal(signal.SIGSTOP)
        rival = cli(*JOB)
        process.kill()
        log += process.stderr.read()
    assert (rival.code, "Another job" in rival.err) == (4, True)
    assert not os.path.exists("run")

    rerun, undisturbed = cli(*JOB), cli(*JOB, "--out", "undisturbed")
    assert json.loads(rerun.out)["resumed"] is True
    assert n_steps(log) + n_steps(rerun.err) <= n_steps(undisturbed.err) + 1
    for k, model in dkselect.load("undisturbed").models.items():
        twin = dkselect.load("run").models[k]
        assert (twin.centers.tobytes(), twin.sse) == (model.centers.tobytes(), model.sse)
    assert sorted(os.listdir()) == ["data.zarr", "run", "undisturbed"]


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_ends_the_run_and_keeps_only_its_checkpoint(number, code):
    with start(*JOB, "--labels", "labels") as process:
        read_until(process, "Lloyd step 2")
        process.send_signal(number)
        out, err = process.communicate(timeout=60)
    assert (process.returncode, out) == (code, "")
    assert err.splitlines()[-1].startswith("dkselect: Interrupted")
    assert "Traceback" not in err
    assert sorted(os.listdir()) == [".run.dkselect", "data.zarr"]
    assert all(name.startswith("dkselect-checkpoint") for name in os.listdir(".run.dkselect"))
    assert os.path.exists(".run.dkselect/dkselect-checkpoint.npz")


def test_the_previous_outputs_survive_a_full_disk(cli):
    job = shlex.split(
        "fit data.zarr --out run --labels labels --distance --no-checkpoint --overwrite --quiet"
    )
    cli(*job, "--k", 2)
    labels = zarr.open_array("labels/label")[:]
    with start(
        *job, "--k", "3", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**16,) * 2)
    ) as process:
        _, err = process.communicate(timeout=120)
    assert (process.returncode, len(err.splitlines())) == (4, 1), err
    assert dkselect.load("run").k == 2
    np.testing.assert_array_equal(zarr.open_array("labels/label")[:], labels)
    assert sorted(os.listdir()) == ["data.zarr", "labels", "run"]

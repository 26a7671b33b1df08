"""Workers and schedulers that die, stall, come late or have the wrong software."""

import os
import signal
import socket
import time
from functools import partial
from pathlib import Path
from threading import Timer

import dask
import numpy as np
import pytest
import zarr
from clusters import Farm, until
from distributed import Client

import dkselect
from dkselect.core.blocks import Parts
from dkselect.core.options import Options
from dkselect.passes.runner import Runner

NO_DKSELECT = "sys.modules['dkselect'] = None"
OLD_DKSELECT = "import dkselect; dkselect.__version__ = '0.0.1'"


@pytest.fixture
def farm(tmp_path):
    with Farm(tmp_path) as farm:
        yield farm


@pytest.fixture
def small(tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(100, 2)))
    return ["fit", tmp_path / "x.npy", "--k", 2, "--out", tmp_path / "run", "--quiet"]


def test_a_sweep_outlives_its_workers_bit_for_bit(farm, blobs, tmp_path):
    """One is killed in the scan, and the other, with the kept blocks, in Lloyd. Then a third comes."""
    zarr.create_array(tmp_path / "x.zarr", data=blobs(400_000, 8, 4, spread=0.5)[0], chunks=(25_000, 8))
    sweep = partial(dkselect.select_k, tmp_path / "x.zarr", range(1, 6))
    client = farm.scheduler_here()
    workers, stages = [farm.worker(), farm.worker()], []
    expected = sweep()
    client.wait_for_workers(2)

    def sabotage(event):
        if event.done == 1:
            stages.append(event.stage)
            if len(stages) == 2:
                workers.pop().kill()
            elif event.stage == "Lloyd step 1":
                workers.pop().kill()
                farm.worker()

    found = sweep(client=client, progress=sabotage)
    assert (stages[0], workers) == ("Reading", [])
    assert (found.k, found.passes) == (expected.k, expected.passes)
    assert np.array_equal(found.sse, expected.sse)
    assert all(np.array_equal(found.models[k].centers, expected.models[k].centers) for k in found.ks)
    until(lambda: not farm.state.tasks, 5)


def test_a_task_that_dask_gives_up_on_gets_more_lives_but_not_endlessly(farm, tmp_path):
    def die_once(mark, index):
        if index == 2 and not os.path.exists(mark):
            Path(mark).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return index

    client = farm.scheduler_here()
    farm.state.allowed_failures = 0
    for _ in range(4):
        farm.worker()
    client.wait_for_workers(4)
    with Runner(Options(client=client)) as runner:
        kept = runner.keep("Reading", Parts(4, partial(die_once, str(tmp_path / "died"))))
        assert runner.reduce("Adding", kept) == 6
        assert len(farm.state.workers) == 3
        with pytest.raises(dkselect.ClusterError, match="kept dying"):
            runner.reduce("Dying", Parts(1, lambda index: os.kill(os.getpid(), signal.SIGKILL)))
    until(lambda: not farm.state.tasks, 5)


def test_no_workers_at_the_start_or_later(farm, cli, small):
    client = farm.scheduler_here()
    with dask.config.set({"dkselect.worker-timeout": "300ms"}):
        outcome = cli(*small, "--scheduler", farm.state.address)
        assert (outcome.code, "no workers" in outcome.err) == (4, True)

        worker = farm.worker()
        client.wait_for_workers(1)
        with pytest.raises(dkselect.ClusterError, match="paused"), Runner(Options(client=client)) as runner:
            client.run(lambda dask_worker: setattr(dask_worker.memory_manager, "memory_pause_fraction", 1e-6))
            until(lambda: not farm.state.running)
            runner.reduce("Adding", Parts(4, abs))
        with (
            pytest.raises(dkselect.ClusterError, match="no workers"),
            Runner(Options(client=client)) as runner,
        ):
            worker.kill()
            runner.reduce("Adding", Parts(4, abs))
    until(lambda: not farm.state.tasks, 5)


@pytest.mark.parametrize(
    ("prelude", "words"), [(NO_DKSELECT, "cannot import dkselect"), (OLD_DKSELECT, "version 0.0.1")]
)
def test_an_unfit_worker_is_named_and_unharmed(farm, cli, small, prelude, words):
    client = farm.scheduler_here()
    fit, unfit = farm.worker(), farm.worker("--name", "first", prelude=prelude)
    client.wait_for_workers(2)
    outcome = cli(*small, "--scheduler", farm.state.address)
    assert (outcome.code, words in outcome.err, farm.state.aliases["first"] in outcome.err) == (4, True, True)

    unfit.kill()
    until(lambda: len(farm.state.workers) == 1)
    with pytest.raises(dkselect.ClusterError, match=words), Runner(Options(client=client)) as runner:
        fit.kill()
        until(lambda: not farm.state.workers)
        late = farm.worker(prelude=prelude)
        runner.reduce("Adding", Parts(4, abs))
    assert late.poll() is None
    assert client.submit(abs, -1).result(10) == 1


def test_a_scheduler_needs_no_dkselect_and_is_missed_when_it_stalls_or_dies(farm, cli, small):
    scheduler = farm.scheduler(prelude=NO_DKSELECT)
    farm.worker()
    assert cli(*small, "--scheduler-file", farm.file).code == 0

    client = Client(scheduler_file=str(farm.file), timeout=2, set_as_default=False)
    with client, dask.config.set({"distributed.comm.timeouts.connect": "500ms"}):
        with (
            pytest.raises(dkselect.ClusterError, match="No answer"),
            Runner(Options(client=client)) as runner,
        ):
            scheduler.send_signal(signal.SIGSTOP)
            runner.reduce("Adding", Parts(4, abs))
        scheduler.send_signal(signal.SIGCONT)
        with pytest.raises(dkselect.ClusterError, match="lost"), Runner(Options(client=client)) as runner:
            Timer(0.2, scheduler.kill).start()
            runner.reduce("Sleeping", Parts(4, lambda index: time.sleep(5)))


@pytest.mark.parametrize("listens", [False, True])
def test_an_address_where_no_scheduler_answers(cli, small, listens):
    with socket.socket() as mute, dask.config.set({"distributed.comm.timeouts.connect": "300ms"}):
        mute.bind(("127.0.0.1", 0))
        if listens:
            mute.listen()
        outcome = cli(*small, "--scheduler", address := f"tcp://127.0.0.1:{mute.getsockname()[1]}")
    assert (outcome.code, outcome.err.count("\n"), address in outcome.err) == (4, 1, True)

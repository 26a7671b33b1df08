"""Sharing a healthy cluster: the same bits as on threads, and nothing left behind."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import fsspec
import numpy as np
import pandas as pd
import psutil
import pytest
import zarr
from clusters import until
from distributed import Client, LocalCluster, wait
from distributed.diagnostics.plugin import SchedulerPlugin

import dkselect
from dkselect.core.blocks import Parts
from dkselect.core.options import Options
from dkselect.passes.cluster import executor
from dkselect.passes.cluster.connection import connect
from dkselect.passes.runner import Runner


@pytest.fixture(scope="module")
def rows(blobs):
    return blobs(400_000, 3, 3, spread=0.4)[0]


@pytest.fixture(scope="module")
def on_threads(rows):
    return dkselect.fit(rows, 3)


def load(client):
    """The scheduler's tasks, and the workers' tasks and stored bytes."""
    held = client.run(lambda dask_worker: (len(dask_worker.state.tasks), dask_worker.state.nbytes))
    return len(client.cluster.scheduler.tasks), *map(sum, zip(*held.values(), strict=True))


@pytest.fixture
def spotless(client):
    until(lambda: load(client) == (0, 0, 0))
    yield client
    until(lambda: load(client) == (0, 0, 0), 5)


def same(one, other):
    return one.sse == other.sse and np.array_equal(one.centers, other.centers)


def test_runs_on_a_persisted_array_leave_nothing_and_fetch_no_blocks(spotless, monkeypatch):
    client, scheduler, fetched = spotless, spotless.cluster.scheduler, []
    lazy = da.random.default_rng(0).normal(size=(2_400_000, 10), chunks=(100_000, 10))
    array = client.persist(lazy)
    with client.as_current():
        wait(array)
    before = load(client)

    async def gather(keys, **rest):
        fetched.extend(scheduler.tasks[key].nbytes for key in keys)
        return await scheduler.gather(keys, **rest)

    monkeypatch.setitem(scheduler.handlers, "gather", gather)
    for seed in range(3):
        dkselect.fit(array, 2, seed=seed, max_iter=2, n_init=1, client=client)
        until(lambda: load(client)[0] == before[0] and load(client)[2] == before[2], 5)
    assert 0 < sum(fetched) < 3 * lazy.nbytes / 8


def test_two_runs_share_a_client(spotless, rows, on_threads):
    with ThreadPoolExecutor(2) as pool:
        models = list(pool.map(lambda _: dkselect.fit(rows, 3, client=spotless), range(2)))
    assert all(same(model, on_threads) for model in models)
    assert dask.config.get("distributed.admin.large-graph-warning-threshold") != "1PB"


def test_runs_inside_tasks_that_take_every_thread(spotless, rows, on_threads):
    def task(rows):
        from distributed import get_worker

        model = dkselect.fit(rows, 3)
        return model, get_worker().state.executed_count

    futures = [spotless.submit(task, rows, workers=[address], pure=False) for address in spotless.nthreads()]
    models, counts = zip(*(future.result(60) for future in futures), strict=True)
    assert all(same(model, on_threads) for model in models)
    assert sum(counts) > 20
    spotless.cancel(futures)


def test_a_bad_chunk_is_a_data_error_that_names_it(spotless, rows, tmp_path):
    zarr.create_array(tmp_path / "x.zarr", data=rows, chunks=(50_000, 3))
    (tmp_path / "x.zarr/c/3/0").write_bytes(b"not zstd")
    with pytest.raises(dkselect.DataError, match="c/3/0"):
        dkselect.fit(tmp_path / "x.zarr", 3, client=spotless)


@pytest.mark.parametrize("kind", [np.asarray, pd.DataFrame])
def test_labels_are_refused_where_workers_would_write_to_a_disk_of_their_own(spotless, rows, kind, tmp_path):
    out = f"memory://{tmp_path.name}/labels"
    with pytest.raises(dkselect.DataError, match="A worker cannot see"):
        dkselect.fit(kind(rows), 3).write_labels(kind(rows), out, client=spotless)
    assert not fsspec.filesystem("memory").find(f"/{tmp_path.name}")


def test_a_store_that_workers_cannot_see_is_not_taken_for_absent_chunks(spotless, rows, tmp_path):
    zarr.create_array(url := f"memory://{tmp_path.name}/x.zarr", data=rows, chunks=(10_000, 20))
    with pytest.raises(dkselect.DataError, match="a worker cannot see it"):
        dkselect.fit(url, 3, client=spotless, absent_chunks="fill")


def test_an_interrupt_stops_running_tasks_before_it_returns(spotless, tmp_path):
    def write(folder, index):
        time.sleep(0.05 * (len(os.listdir(folder)) > 130))
        Path(folder, str(index)).touch()
        return 1

    def interrupt(event):
        if event.done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), Runner(Options(client=spotless, progress=interrupt)) as runner:
        runner.reduce("Writing", Parts(512, partial(write, str(tmp_path))))
    written = len(list(tmp_path.iterdir()))
    time.sleep(0.3)
    assert len(list(tmp_path.iterdir())) == written < 256


@pytest.mark.parametrize("kind", ["array", "csv"])
def test_rows_from_the_client_go_in_bounded_shipments(spotless, rows, kind, tmp_path, monkeypatch):
    data = rows
    if kind == "csv":
        pd.DataFrame(rows.round(2)).add_prefix("x").to_csv(data := tmp_path / "x.csv", index=False)
    expected, events, graphs = dkselect.fit(data, 3), [], []

    class Weigher(SchedulerPlugin):
        def update_graph(self, scheduler, *, tasks, **rest):
            graphs.append(
                sum(isinstance(key, tuple) and not scheduler.tasks[key].dependencies for key in tasks)
            )

    spotless.cluster.scheduler.add_plugin(Weigher(), name="weigher")
    monkeypatch.setattr(executor, "_LARGEST_SHIPMENT", rows.nbytes // 3)
    try:
        model = dkselect.fit(data, 3, client=spotless, progress=events.append)
    finally:
        spotless.cluster.scheduler.remove_plugin("weigher")
    assert same(model, expected)
    assert events[-1].done == events[-1].total
    assert 0 < max(graphs) <= events[-1].total / 2 + 1


@pytest.mark.parametrize("client", ["tcp://127.0.0.1:1", object()])
def test_only_a_client_will_do(rows, client):
    with pytest.raises(dkselect.OptionError, match=r"distributed\.Client"):
        dkselect.fit(rows, 3, client=client)


def test_an_adaptive_cluster_at_zero_is_woken_and_its_unlimited_workers_keep_blocks(rows, on_threads):
    settings = {
        "processes": False,
        "memory_limit": 0,
        "protocol": "tcp",
        "dashboard_address": "127.0.0.1:0",
    }
    stages = set()
    with LocalCluster(n_workers=0, **settings) as cluster, Client(cluster, set_as_default=False) as client:
        cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=100)
        model = dkselect.fit(rows, 3, client=client, progress=lambda event: stages.add(event.stage))
    assert same(model, on_threads)
    assert "Reading" in stages
    with pytest.raises(dkselect.ClusterError, match="closed"):
        dkselect.fit(rows, 3, client=client)


def test_local_workers_listen_on_loopback_only_share_the_limit_and_end_quietly(capfd):
    me = psutil.Process()

    def listening(processes):
        found = (each for process in processes for each in process.net_connections("inet"))
        return {each.laddr for each in found if each.status == psutil.CONN_LISTEN}

    before = listening([me])
    with connect(workers=2, memory_limit="2GB") as client:
        workers = [psutil.Process(pid) for pid in client.run(lambda: psutil.Process().pid).values()]
        opened = listening([me, *workers]) - before
        limits = [worker["memory_limit"] for worker in client.scheduler_info()["workers"].values()]
        client.submit(int, "not a number").exception()
    assert len(opened) >= 6
    assert {address.ip for address in opened} == {"127.0.0.1"}
    assert 1.5e9 < sum(limits) < 2e9
    assert not any(worker.is_running() for worker in workers)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        (["--workers", "0"], 2, "--workers"),
        (["--workers", "4", "--memory-limit", "500MB"], 2, "Use fewer"),
        (["--scheduler", ""], 2, "empty"),
        (["--scheduler", "http://127.0.0.1:1"], 2, "tcp://HOST:PORT"),
        (["--scheduler-file", "absent.json"], 4, "absent.json"),
    ],
)
def test_cluster_flags_that_cannot_work(cli, tmp_path, monkeypatch, flags, code, words):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", np.eye(3))
    with dask.config.set({"distributed.comm.timeouts.connect": "200ms"}):
        outcome = cli("fit", "x.npy", "--k", 2, "--out", "run", *flags)
    assert (outcome.code, outcome.err.count("\n")) == (code, 1)
    assert words in outcome.err
    assert not Path("run").exists()

"""Locations, retries, checkpoints, identities and leases."""

import errno
import json
import os
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dkselect import DataError, StorageError
from dkselect.storage import lease, retry
from dkselect.storage.checkpoint import Checkpoint
from dkselect.storage.identity import check_apart, identify
from dkselect.storage.location import Location
from dkselect.storage.manifest import Kind
from dkselect.storage.output import claim, publish
from dkselect.storage.retry import retrying


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://KEY:se/cr+et@bucket/a.zarr", "s3://bucket/a.zarr"),
        ("sftp://me:p@ss@host:22/a.zarr", "sftp://host:22/a.zarr"),
        ("https://token@host/a.npy", "https://host/a.npy"),
        ("https://host/a.parquet?X-Amz-Signature=abc&x=1", "https://host/a.parquet"),
        ("zip://a.csv::https://me:pw@host/b.zip?sig=abc", "zip://a.csv::https://host/b.zip"),
        ("https://host:8080/data@2024/a.npy", "https://host:8080/data@2024/a.npy"),
        ("abfss://container@account/a.zarr", "abfss://container@account/a.zarr"),
        ("s3://bucket/part-?.parquet", "s3://bucket/part-?.parquet"),
    ],
)
def test_a_location_shows_no_credentials(url, shown):
    place = Location.of(url, {"secret": "hidden"})
    assert str(place) == shown
    assert "hidden" not in repr(place)
    assert pickle.loads(pickle.dumps(place)).url == url


def test_a_librarys_error_is_rid_of_bare_credentials():
    place = Location.of(
        "ftp://me:pw@host/a?sig=abc", {"client": {"token": "long-token"}, "region": "eu-west-1"}
    )
    assert place.conceal("me:pw@host/a?sig=abc, long-token, eu-west-1") == "***host/a?***, ***, eu-west-1"


def failing(errors):
    def call(value):
        if errors:
            raise errors.pop()
        return value

    return call


def test_transient_errors_are_retried_and_lasting_ones_are_not(monkeypatch):
    monkeypatch.setattr(retry, "PAUSES", (0, 0))
    assert retrying(failing([ConnectionResetError(), OSError(errno.EBUSY, "slow down")]), 7) == 7
    for lasting in (FileNotFoundError(), PermissionError(), OSError(errno.ENOSPC, "full"), DataError("bad")):
        with pytest.raises(type(lasting)):
            retrying(failing([lasting]), 7)
    with pytest.raises(StorageError, match=r"3 times .*https://host/a\)"):
        retrying(failing([TimeoutError("https://me:pw@host/a")] * 3), 7)


RECORD = {"centers": np.arange(6, dtype=np.float32).reshape(3, 2), "step": np.int64(3), "live": [1, 2]}


@pytest.mark.parametrize("root", ["{}", "memory://{}"])
def test_a_checkpoint_returns_what_was_saved(tmp_path, root):
    checkpoint = Checkpoint(Location.of(root.format(tmp_path / "a" / "b")), {"k": (1, 2)})
    assert checkpoint.load() is None
    checkpoint.save(RECORD)
    loaded = checkpoint.load()
    np.testing.assert_array_equal(loaded.pop("centers"), RECORD["centers"], strict=True)
    assert loaded == {"step": 3, "live": [1, 2]}
    checkpoint.clear()
    assert checkpoint.load() is None
    assert not list(tmp_path.iterdir())


def test_another_runs_checkpoint_is_passed_over_aloud(tmp_path):
    Checkpoint(Location.of(tmp_path), {"seed": 0, "tol": 0.1}).save(RECORD)
    with pytest.warns(UserWarning, match=r"another run \(it differs in seed\)"):
        assert Checkpoint(Location.of(tmp_path), {"seed": 1, "tol": 0.1}).load() is None


@pytest.mark.filterwarnings("ignore:The checkpoint .* is damaged")
def test_no_damage_to_a_checkpoint_changes_what_is_loaded(tmp_path):
    checkpoint = Checkpoint(Location.of(tmp_path), {})
    checkpoint.save(RECORD)
    (file,) = tmp_path.iterdir()
    good = file.read_bytes()
    for at in range(len(good)):
        for damaged in (good[:at], good[:at] + bytes([good[at] ^ 0x21]) + good[at + 1 :]):
            file.write_bytes(damaged)
            if (loaded := checkpoint.load()) is not None:
                np.testing.assert_equal(loaded, RECORD)
    file.write_bytes(good[:-9])
    with pytest.warns(UserWarning, match="is damaged"):
        assert checkpoint.load() is None


def test_a_large_array_that_stays_the_same_is_written_once(tmp_path):
    sample, summary = np.random.default_rng(0).random((2, 2**17))
    first = Checkpoint(Location.of(tmp_path), {})
    first.save({"sample": sample})
    (annex,) = tmp_path.glob("*.npz.*")
    first.save({"sample": sample, "summary": summary})

    second = Checkpoint(Location.of(tmp_path), {})
    record = second.load()
    np.testing.assert_equal(record, {"sample": sample, "summary": summary})
    second.save({"sample": record["sample"], "step": 1})
    assert list(tmp_path.glob("*.npz.*")) == [annex]
    assert (tmp_path / "dkselect-checkpoint.npz").stat().st_size < 1000
    np.testing.assert_equal(first.load(), {"sample": sample, "step": 1})
    annex.unlink()
    with pytest.warns(UserWarning, match="is damaged"):
        assert first.load() is None


def test_clearing_a_checkpoint_leaves_other_files(tmp_path):
    (tmp_path / "notes.tmp").write_text("mine")
    checkpoint = Checkpoint(Location.of(tmp_path), {})
    checkpoint.save(RECORD)
    checkpoint.clear()
    assert os.listdir(tmp_path) == ["notes.tmp"]


def test_identity_follows_every_object(tmp_path):
    (tmp_path / "store" / "c").mkdir(parents=True)
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "store" / "linked").symlink_to(tmp_path / "elsewhere")
    chunk, far = tmp_path / "store" / "c" / "0", tmp_path / "elsewhere" / "1"
    chunk.write_text("abc")
    places = [Location.of(tmp_path / "store")]
    seen = [identify(places)]
    assert identify(places) == seen[0]
    for change in (lambda: os.utime(chunk, ns=(1, 1)), lambda: far.write_text("x"), chunk.unlink):
        change()
        seen.append(identify(places))
    assert len(set(seen)) == 4
    assert identify([]) is None


@pytest.mark.parametrize(
    ("output", "data", "why"),
    [
        ("d/a.zarr", "d/a.zarr/", "is"),
        ("d/a.zarr/labels", "d/a.zarr", "lies inside"),
        ("d", "d/a.zarr", "contains"),
        ("link/a.zarr/../a.zarr", "d/a.zarr", "is"),
        ("d/labels.parquet", "d/*.parquet", "matches"),
        ("d/labels", "link/**/*.parquet", "matches"),
        ("s3://bucket/a/b", "s3a://me:pw@bucket/a", "lies inside"),
        ("d/a.zarr2", "d/a.zarr", None),
        ("d/run", "d/*.parquet", None),
        ("s3://bucket/a", "gs://bucket/a", None),
    ],
)
def test_outputs_must_lie_apart_from_the_input(tmp_path, monkeypatch, output, data, why):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "d" / "a.zarr").mkdir(parents=True)
    (tmp_path / "link").symlink_to("d")
    if why is None:
        assert check_apart(Location.of(output), [Location.of(data)]) is None
    else:
        with pytest.raises(DataError, match=f" {why} the input"):
            check_apart(Location.of(output), [Location.of(data)])


def test_jobs_that_start_together_never_hold_one_output_together(tmp_path):
    holders, most = [], []

    def job(number):
        try:
            with claim(Location.of(tmp_path / "out"), Kind.LABELS):
                holders.append(number)
                time.sleep(0.02)
                most.append(len(holders))
                holders.remove(number)
        except StorageError as error:
            assert "Another job" in str(error)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(job, range(6)))
    assert set(most) == {1}
    assert not list(tmp_path.iterdir())


def test_a_job_killed_here_never_blocks_its_rerun(tmp_path):
    hold = (
        "import sys; from dkselect.storage import output; from dkselect.storage.location import Location\n"
        "with output.claim(Location.of(sys.argv[1]), output.Kind.LABELS): print(flush=True); input()"
    )
    place = Location.of(tmp_path / "out")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold, place.path], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(StorageError, match=f"process {holder.pid} on"), claim(place, Kind.LABELS):
            pass
        holder.kill()
        os.waitid(os.P_PID, holder.pid, os.WEXITED | os.WNOWAIT)  # Dead but not yet reaped.
        with claim(place, Kind.LABELS) as output:
            publish(output.seal({}))
    assert os.listdir(tmp_path) == ["out"]


@pytest.fixture
def brisk_leases(monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL", 0.05)
    return monkeypatch


def test_a_job_killed_elsewhere_blocks_only_until_its_lease_expires(tmp_path, brisk_leases):
    brisk_leases.setattr(lease, "EXPIRY", 0.2)
    (tmp_path / ".out.dkselect").mkdir()
    holder = {"machine": ["far"], "pid": 1, "started": 1, "renewed": time.time() + 3600}
    (tmp_path / ".out.dkselect" / "lease-1").write_text(json.dumps(holder))
    with (
        pytest.warns(UserWarning, match="A job on far"),
        claim(Location.of(tmp_path / "out"), Kind.LABELS) as output,
    ):
        publish(output.seal({}))
    assert os.listdir(tmp_path) == ["out"]


@pytest.mark.filterwarnings("ignore:A job on")
def test_a_live_job_elsewhere_keeps_its_output(tmp_path, brisk_leases):
    def machine():
        return ["here" if threading.current_thread().name.startswith("rival") else "far"]

    def rival():
        with claim(place, Kind.LABELS):
            pass

    brisk_leases.setattr(lease, "_machine", machine)
    place = Location.of(tmp_path / "out")
    with claim(place, Kind.LABELS) as output, ThreadPoolExecutor(1, "rival") as pool:
        with pytest.raises(StorageError, match="on far"):
            pool.submit(rival).result()
        publish(output.seal({}))


def test_a_job_that_lost_its_lease_publishes_nothing(tmp_path):
    with claim(Location.of(tmp_path / "out"), Kind.LABELS) as output:
        next((tmp_path / ".out.dkselect").glob("lease-*")).unlink()
        with pytest.raises(StorageError, match="took over"):
            publish(output.seal({}))
    assert not (tmp_path / "out").exists()

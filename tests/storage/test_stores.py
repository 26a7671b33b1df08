"""Object stores and web servers, as they really answer."""

import errno
import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import numpy as np
import pandas as pd
import pytest
import s3fs
import xarray as xr
import zarr
from fsspec.implementations.memory import MemoryFileSystem

import dkselect
from dkselect import DkselectError, StorageError
from dkselect.storage import retry

pytest_plugins = ["s3_server"]
pytestmark = pytest.mark.usefixtures("scratch")


def test_folder_markers_on_s3_are_not_parts(s3, three):
    bucket = s3.url.removeprefix("s3://")
    for key in ("t/", "t/day=1/", "t/day=2/", "t/day=1_$folder$"):
        s3.fs.call_s3("put_object", Bucket=bucket, Key=key, Body=b"")
    s3.fs.pipe_file(f"{s3.url}/t/day=1/000000_0", three.to_parquet())
    for way in ("t", "t/*", "t/**"):
        assert dkselect.fit(f"{s3.url}/{way}", 3, storage_options=s3.options).n_rows == 1200


@pytest.mark.parametrize("name", ["t.parquet", "t.csv", "t.npy", "t.nc", "000000_0"])
def test_an_exact_key_needs_no_right_to_list(s3, three, name, monkeypatch):
    (
        three.to_parquet("t.parquet"),
        three.to_parquet("000000_0"),
        three.to_csv("t.csv"),
        np.save("t.npy", three),
    )
    xr.DataArray(three.to_numpy()).to_netcdf("t.nc")
    s3.fs.put_file(name, f"{s3.url}/{name}")

    async def denied(*arguments, **options):
        raise PermissionError("Access Denied")
        yield

    monkeypatch.setattr(s3fs.S3FileSystem, "_iterdir", denied)
    assert dkselect.fit(f"{s3.url}/{name}", 3, storage_options=s3.options).n_rows == 1200


def test_single_files_go_to_s3_and_come_back(s3, three):
    coords = {"lat": np.arange(30.0), "lon": np.arange(40.0)}
    cube = xr.DataArray(three.to_numpy().reshape(30, 40, 3), coords, ("lat", "lon", "band"))
    model = dkselect.fit(cube, 3)
    for name, data in {"a.tif": cube, "a.nc": cube, "a.csv": three}.items():
        for _ in range(2):
            model.write_labels(
                data, url := f"{s3.url}/out/{name}", overwrite=True, storage_options=s3.options
            )
        back = dkselect.fit(url, 3, storage_options=s3.options, features=["label"] if "csv" in name else None)
        assert sorted(back.sizes) == sorted(model.sizes)
    assert len(s3.fs.find(s3.url)) == 6


@pytest.fixture
def web(monkeypatch):
    """Serves the working directory. The request of each number in `faults` is answered with that status."""
    faults, seen = {}, []

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            seen.append(self.path)
            status = faults.get(len(seen)) or faults.get("all")
            return self.send_error(status) if status else super().send_head()

        def log_message(self, *arguments):
            pass

    monkeypatch.setattr(retry, "PAUSES", (0, 0))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=os.getcwd())) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", faults, seen
        server.shutdown()


@pytest.mark.parametrize("name", ["t.csv", "t.zarr"])
def test_a_passing_fault_at_any_request_is_not_absence(web, three, name):
    url, faults, seen = web
    three.to_csv("t.csv"), zarr.create_array("t.zarr", data=three.to_numpy())
    dkselect.fit(f"{url}/{name}", 3)
    for number in range(1, len(seen) + 1):
        seen.clear(), faults.clear(), faults.update({number: 503, number + 1: 503})
        assert dkselect.fit(f"{url}/{name}", 3).n_rows == 1200


@pytest.mark.parametrize("status", [400, 403, 404, 503])
@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.npy", "t.zarr", "t"])
def test_the_token_of_a_signed_url_is_in_no_error(web, status, name):
    url, faults, _ = web
    faults["all"] = status
    with pytest.raises(DkselectError) as failure:
        dkselect.fit(f"{url}/{name}?sig=hunter2hunter2", 3)
    assert "hunter2" not in str(failure.value)
    assert failure.value.__cause__ is None
    assert ("does not exist" in str(failure.value)) == (status == 404)


def test_the_errors_of_gcsfs_are_storage_errors(monkeypatch):
    monkeypatch.setattr(retry, "PAUSES", (0,))
    calls = []

    def fail(code):
        calls.append(code)
        raise type("HttpError", (Exception,), {"__module__": "gcsfs.retry", "code": code})()

    for code in (503, 400):
        with pytest.raises(StorageError):
            retry.retrying(fail, code)
    assert calls == [503, 503, 400]


class LikeAzure(MemoryFileSystem):
    """A copy is only started, and a range can't count from the end."""

    protocol = "abfs"

    @classmethod
    def _strip_protocol(cls, path):
        return MemoryFileSystem._strip_protocol(path.removeprefix("abfs://"))

    def cp_file(self, *arguments, **options):
        pass

    def cat_file(self, path, start=None, end=None, **options):
        assert (start or 0) >= 0
        return super().cat_file(path, start, end, **options)


def test_azure_is_not_asked_for_what_it_lacks(three, tmp_path):
    fsspec.register_implementation("abfs", LikeAzure, clobber=True)
    zarr.create_array(
        f"memory://{tmp_path.name}/x.zarr", data=three.to_numpy(), chunks=(100, 3), shards=(600, 3)
    )
    dkselect.fit(f"abfs://{tmp_path.name}/x.zarr", 3).save(f"abfs://{tmp_path.name}/run")
    assert dkselect.load(f"abfs://{tmp_path.name}/run").n_rows == 1200


def test_a_mount_that_cannot_sync_a_folder(three, monkeypatch):
    def fsync(descriptor):
        if os.path.isdir(descriptor):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", fsync)
    dkselect.fit(three, 3).write_labels(three, "labels")
    assert len(pd.read_parquet("labels")) == 1200

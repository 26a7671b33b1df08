"""Outputs are complete or plainly not, wherever their writing stops."""

import errno
import itertools
import json
import os

import pytest

from dkselect import DataError, StorageError
from dkselect.storage import files
from dkselect.storage import output as outputs
from dkselect.storage.location import Location
from dkselect.storage.manifest import DATASET, RUN, Kind
from dkselect.storage.output import claim, publish

OLD = {"zarr.json": b"old", "label/zarr.json": b"old", "label/c/0": b"old", "gone/part-0.parquet": b"old"}
NEW = {"zarr.json": b"new", "label/zarr.json": b"new", "label/c/0": b"new", "part-1.parquet": b"new"}


def write(place, contents, *, kind=Kind.LABELS, overwrite=True):
    with claim(place, kind) as output:
        output.check_free(overwrite=overwrite)
        for file, content in contents.items():
            files.write(output.draft / file, content, durable=False)
        publish(output.seal({}))


def contents_of(place):
    return {name: files.read(place / name) for name in files.listing(place) if name != DATASET}


class Fault:
    """Makes the store's `at`-th change fail: once, as a full disk might, or for good, as after a kill."""

    def __init__(self, patch, at, *, fatal):
        self.changes, self.at, self.fatal, self.struck = itertools.count(), at, fatal, False
        for owner, name in ((files, "write"), (files, "copy"), (files, "remove"), (os, "rename")):
            patch.setattr(owner, name, self.guarded(getattr(owner, name)))

    def guarded(self, change):
        def call(path, *arguments, **options):
            if "lease-" not in str(path) and (next(self.changes) == self.at or (self.fatal and self.struck)):
                self.struck = True
                raise OSError(errno.ENOSPC, "No space left on device")
            return change(path, *arguments, **options)

        return call


@pytest.mark.parametrize("fatal", [False, True], ids=["failure", "kill"])
@pytest.mark.parametrize("store", ["local", "local with a user's file", "objects"])
def test_an_overwrite_may_stop_at_any_step(tmp_path, monkeypatch, store, fatal):
    monkeypatch.setattr(files, "sync", lambda path: None)
    mine = {"label/notes.txt": b"mine"} if "user" in store else {}
    for at in itertools.count():
        place = Location.of(f"{'memory://' * (store == 'objects')}{tmp_path}/{at}/out")
        write(place, OLD)
        for name, content in mine.items():
            files.write(place / name, content)
        with monkeypatch.context() as patch:
            fault = Fault(patch, at, fatal=fatal)
            try:
                write(place, NEW)
                expected = NEW
            except OSError:
                expected = OLD

        found = contents_of(place)
        if files.read(place / DATASET) is not None:
            assert found in (OLD | mine, NEW | mine)
        else:
            assert fatal
            assert contents_of(outputs.backup_of(place)) == OLD
            whole = found in (OLD | mine, NEW | mine)
            assert whole or not found or "0-UNFINISHED.parquet" in found
            arrays = {name: content for name, content in found.items() if name.endswith(("zarr.json", "c/0"))}
            assert len(set(arrays.values())) <= 1
            assert "zarr.json" not in found or "label/zarr.json" in found
            assert "label/zarr.json" not in found or "label/c/0" in found

        with claim(place, Kind.LABELS):
            assert contents_of(place) == expected | mine
        assert {name.partition("/")[0] for name in files.listing(place.parent)} == {"out"}
        if not fault.struck:
            break
    assert at > 5


@pytest.mark.parametrize(
    "foreign", ["out", "out/notes.txt", "out/deep/zarr.json", f"out/{DATASET}", f"out/{RUN}"]
)
@pytest.mark.parametrize("kind", list(Kind))
def test_what_dkselect_did_not_write_is_never_replaced(tmp_path, foreign, kind):
    file = tmp_path / foreign
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text('{"files": {}}')
    with pytest.raises(DataError, match="never replaced"):
        write(Location.of(tmp_path / "out"), NEW, kind=kind)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [file]


def test_labels_never_replace_a_run(tmp_path):
    write(Location.of(tmp_path / "out"), OLD, kind=Kind.RUN)
    with pytest.raises(DataError, match="never replaced"):
        write(Location.of(tmp_path / "out"), NEW)


def test_replacing_needs_overwrite_but_an_empty_folder_does_not(tmp_path):
    place = Location.of(tmp_path / "out")
    (tmp_path / "out").mkdir(0o700)
    write(place, OLD, overwrite=False)
    with pytest.raises(DataError, match="--overwrite"):
        write(place, NEW, overwrite=False)
    assert contents_of(place) == OLD
    assert (tmp_path / "out").stat().st_mode & 0o777 == 0o700


def test_a_users_file_is_not_written_over(tmp_path):
    place = Location.of(tmp_path / "out")
    write(place, OLD)
    (tmp_path / "out" / "part-1.parquet").write_text("mine")
    with pytest.raises(DataError, match="in the way"):
        write(place, NEW)
    assert contents_of(place) == OLD | {"part-1.parquet": b"mine"}


def test_an_edited_manifest_deletes_nothing_outside(tmp_path):
    place = Location.of(tmp_path / "out")
    write(place, OLD)
    (tmp_path / "precious").write_text("mine")
    manifest = json.loads((tmp_path / "out" / DATASET).read_text())
    manifest["files"] |= {"../precious": 4, str(tmp_path / "precious"): 4}
    (tmp_path / "out" / DATASET).write_text(json.dumps(manifest))
    write(place, NEW)
    assert (tmp_path / "precious").read_text() == "mine"


def test_a_link_and_the_working_directory_stay_what_they_are(tmp_path, monkeypatch):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    write(Location.of(tmp_path / "link"), OLD)
    monkeypatch.chdir(tmp_path / "real")
    write(Location.of("."), NEW)
    assert (tmp_path / "link").is_symlink()
    assert sorted(os.listdir()) == [DATASET, "label", "part-1.parquet", "zarr.json"]


def test_a_volume_is_written_from_inside(tmp_path, monkeypatch):
    place = Location.of(tmp_path / "volume")
    os.mkdir(place.path)
    monkeypatch.setattr(os.path, "ismount", lambda path: path == place.path)
    with claim(place, Kind.LABELS):
        assert os.listdir(tmp_path) == ["volume"]
    write(place, OLD)
    write(place, NEW)
    assert contents_of(place) == NEW


def test_a_failure_leaves_not_even_the_folders_above(tmp_path):
    with pytest.raises(StorageError), claim(Location.of(tmp_path / "a" / "b" / "out"), Kind.RUN) as output:
        files.write(output.draft / "half", b"")
        raise StorageError("full")
    assert not os.listdir(tmp_path)

import errno
import pickle
import subprocess
import sys
import tracemalloc
from collections import Counter

import dask.array as da
import fsspec
import numcodecs
import numpy as np
import pytest
import scipy.sparse
import zarr
from array_tools import gathered, read, rows_of, weights_of
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, ShardingCodec, TransposeCodec
from zarr.storage import LocalStore, WrapperStore

from dkselect import DataError, OptionError
from dkselect.core.blocks import Schema
from dkselect.core.options import Options
from dkselect.passes.runner import Runner
from dkselect.sources import open_source
from dkselect.sources.arrays import reader, source

ROWS = np.random.default_rng(0).uniform(1, 100, (230, 6)).astype(np.float32)


def stored(path, rows=ROWS, **layout):
    array = zarr.create_array(
        str(path), shape=rows.shape, **{"dtype": rows.dtype, "chunks": (50, 6), **layout}
    )
    array[...] = rows
    return str(path)


def opened(data):
    with Runner(Options()) as runner:
        return open_source(data, Options(), runner.context)


class Watched(WrapperStore):
    """Counts the reads of each chunk, and fails the first of those in `failing`."""

    def __init__(self, store, failing=()):
        super().__init__(store)
        self.reads, self.failing = Counter(), failing

    async def get(self, key, prototype, byte_range=None):
        if key.startswith("c/"):
            self.reads[key] += 1
            if key in self.failing and self.reads[key] == 1:
                raise OSError(errno.EIO, "try again")
        return await super().get(key, prototype, byte_range)


LAYOUTS = {
    "plain": {},
    "one chunk": {"chunks": (230, 6)},
    "chunk longer than the array": {"chunks": (1000, 8)},
    "columns": {"chunks": (100, 1)},
    "both axes": {"chunks": (64, 4)},
    "raw": {"compressors": None},
    "blosc and checksum": {"compressors": [BloscCodec(), Crc32cCodec()]},
    "gzip": {"compressors": GzipCodec()},
    "transposed": {"filters": TransposeCodec(order=(1, 0))},
    "big-endian": {"serializer": BytesCodec(endian="big")},
    "another codec": {"compressors": {"name": "numcodecs.lzma", "configuration": {}}},
    "dotted keys": {"chunk_key_encoding": {"name": "v2", "separator": "."}},
    "sharded": {"chunks": (20, 2), "shards": (100, 4)},
    "index first": {"chunks": (20, 3), "shards": {"shape": (60, 6), "index_location": "start"}},
    "shards in shards": {
        "chunks": (100, 6),
        "compressors": None,
        "serializer": ShardingCodec(chunk_shape=(50, 6), codecs=[ShardingCodec(chunk_shape=(10, 3))]),
    },
    "v2": {"zarr_format": 2},
    "v2 Fortran": {"zarr_format": 2, "order": "F", "chunks": (64, 4)},
    "v2 big-endian, raw": {"zarr_format": 2, "dtype": ">f4", "compressors": None},
    "v2 filters": {"zarr_format": 2, "filters": [numcodecs.Shuffle(4)], "compressors": numcodecs.LZ4()},
}


@pytest.mark.filterwarnings("ignore:Numcodecs codecs")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_zarr_layout_reads_back_by_path_object_and_url(layout, tmp_path):
    path = stored(tmp_path / "a.zarr", **LAYOUTS[layout])
    url = f"memory://{tmp_path.name}/a.zarr"
    fsspec.filesystem("memory").put(path, url, recursive=True)
    for data in (path, zarr.open_array(path), url, zarr.open_array(url, mode="r")):
        assert_array_equal(rows_of(data), ROWS)
    assert_array_equal(pickle.loads(pickle.dumps(opened(path).blocks().read))(0).rows, ROWS)


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", ">u2", "f2", ">f4", "i4", "u8", ">f8", "g"])
def test_any_real_type_is_read_exactly(dtype, tmp_path):
    rows = ROWS.astype(dtype)
    np.save(tmp_path / "a.npy", rows)
    zarrs = [] if dtype == "g" else [stored(tmp_path / "a.zarr", rows, zarr_format=2)]
    for data in (rows, tmp_path / "a.npy", da.from_array(rows, (70, 4)), *zarrs):
        found = rows_of(data)
        assert found.dtype == (np.float32 if dtype in ("?", "u1", "i2", ">u2", "f2", ">f4") else np.float64)
        assert_array_equal(found, rows)


def test_numpy_rows_are_views_and_other_forms_are_left_alone():
    rows = np.zeros((300_000, 4), np.float32)
    blocks = read(rows)[1]
    assert len(blocks) > 1 and all(np.shares_memory(block.rows, rows) for block in blocks)

    frozen = ROWS.copy()
    frozen.flags.writeable = False
    assert_array_equal(rows_of(frozen[::-2, ::2]), ROWS[::-2, ::2])
    assert_array_equal(rows_of(np.asfortranarray(frozen)), ROWS)
    assert_array_equal(rows_of(np.ma.masked_greater(frozen, 90)), np.where(ROWS > 90, np.nan, ROWS))
    assert_array_equal(rows_of([[1, 2], [3, None]]), [[1, 2], [3, np.nan]])
    assert_array_equal(rows_of(np.arange(3)), [[0], [1], [2]])
    assert rows_of(np.empty((0, 3))).shape == (0, 3)


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (np.array([["a", "b"]]), {}, "not numeric: it holds text"),
        (ROWS.astype(complex), {}, "complex numbers"),
        (np.zeros((2, 2), "M8[s]"), {}, "dates"),
        (np.zeros((2, 2), "m8[s]"), {}, "durations"),
        ([[1, 2], [3]], {}, "not a rectangular array"),
        (np.float32(1), {}, "single number"),
        (np.empty((5, 0)), {}, "no features"),
        (scipy.sparse.csr_matrix(ROWS), {}, "sparse matrix"),
        (da.from_array(ROWS).map_blocks(scipy.sparse.csr_matrix), {}, "sparse matrix"),
        (ROWS, {"features": ["a"]}, "doesn't name its features"),
        (ROWS, {"weights": np.ones(229)}, r"\(229,\).*230"),
        (ROWS, {"weights": "w"}, 'no variable "w"'),
        (ROWS, {"expected": Schema(5)}, "6 features, but the model expects 5"),
    ],
)
def test_bad_input_is_refused_with_its_cause(data, options, cause):
    with pytest.raises(DataError, match=cause):
        read(data, **options)


@pytest.mark.parametrize("option", [{"sep": ";"}, {"skip_rows": 0}, {"absent_chunks": "fill"}])
def test_an_option_for_another_kind_of_input_is_refused(option):
    with pytest.raises(OptionError, match=f"{next(iter(option))} applies to"):
        read(ROWS, **option)


def test_a_wrong_path_is_named_and_nothing_is_created(tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "scene.tif").write_bytes(b"II*")
    (tmp_path / "junk.npy").write_bytes(b"junk")
    (tmp_path / "broken.zarr").mkdir()
    (tmp_path / "broken.zarr/zarr.json").write_text("{")
    np.save(tmp_path / "short.npy", ROWS)
    (tmp_path / "short.npy").write_bytes((tmp_path / "short.npy").read_bytes()[:-1])
    before = set(tmp_path.rglob("*"))
    for name, cause in {
        "typo.zarr": "does not exist",
        "typo.npy": "does not exist",
        "folder": "",
        "scene.tif": "",
        "junk.npy": "not a valid",
        "broken.zarr": "metadata",
        "short.npy": "too short",
    }.items():
        with pytest.raises(DataError, match=f"{name}.*{cause}"):
            read(tmp_path / name)
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_groups(zarr_format, tmp_path):
    path = str(tmp_path / "g.zarr")
    group = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    array = group.create_array("first", data=ROWS[:100], chunks=(50, 6))
    zarr.consolidate_metadata(path)
    stale = zarr.open_group(path)
    array.append(ROWS[100:])
    for data in (path, f"{path}/first", stale, stale["first"], stale.store):
        assert_array_equal(rows_of(data), ROWS)

    group.create_array("w", data=ROWS[:, 0])
    for data in (path, f"{path}/first"):
        assert_array_equal(weights_of(data, weights="w"), ROWS[:, 0])
    with pytest.raises(DataError, match=r"2 arrays: first \(230, 6\), w \(230,\)"):
        read(path)
    with pytest.raises(DataError, match=r'no variable "frist"\. Did you mean "first"'):
        read(path, features=["frist"])
    group.create_array("deep/inner", data=ROWS + 1)
    assert_array_equal(rows_of(path, features=["deep/inner"]), ROWS + 1)
    group.create_group("counts", attributes={"encoding-type": "csr_matrix"})
    for data, features in ((f"{path}/counts", None), (path, ["counts"])):
        with pytest.raises(DataError, match="counts is a sparse matrix"):
            read(data, features=features)


@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b"\xff" * len(b)])
@pytest.mark.parametrize("layout", ["plain", "gzip", "blosc and checksum", "sharded", "v2"])
def test_a_corrupt_chunk_is_named(layout, damage, tmp_path):
    path = stored(tmp_path / "a.zarr", **LAYOUTS[layout])
    key = "1.0" if layout == "v2" else "c/1/0"
    chunk = tmp_path / "a.zarr" / key
    chunk.write_bytes(damage(chunk.read_bytes()))
    with pytest.raises(DataError, match=f"{key} is corrupt"):
        read(path)


def test_a_large_chunk_that_decodes_to_too_little_is_corrupt(tmp_path):
    rows = np.ones((2**18, 4), np.float32)
    path = stored(tmp_path / "a.zarr", rows, chunks=rows.shape)
    assert_array_equal(rows_of(path), rows)
    (tmp_path / "a.zarr/c/0/0").write_bytes(numcodecs.Zstd().encode(rows[:-1]))
    with pytest.raises(DataError, match="c/0/0 is corrupt"):
        read(path)


@pytest.mark.parametrize(
    ("layout", "name"),
    [
        ({}, "chunk c/1/0"),
        ({"zarr_format": 2}, "chunk 1.0"),
        ({"shards": (50, 6)}, r"chunk \(0, 0\) of shard c/1/0"),
        ({"shards": (200, 6)}, r"chunk \(1, 0\) of shard c/0/0"),
    ],
)
def test_an_absent_chunk_is_refused_filled_or_skipped(layout, name, tmp_path):
    rows = ROWS.astype(np.int16)
    rows[50:100] = -7
    path = stored(tmp_path / "a.zarr", rows, fill_value=-7, **layout)
    with pytest.raises(DataError, match=f"{name} is absent"):
        read(path)
    assert_array_equal(rows_of(path, absent_chunks="fill"), rows)
    assert_array_equal(rows_of(path, absent_chunks="skip"), np.where(rows == -7, np.nan, rows))


def test_each_chunk_is_fetched_once_and_a_passing_fault_is_retried(tmp_path):
    rows = np.random.default_rng(0).random((100_000, 8), np.float32)
    path = stored(tmp_path / "a.zarr", rows, chunks=(7000, 3), compressors=None)
    store = Watched(LocalStore(path, read_only=True))
    blocks = read(zarr.open_array(store, mode="r"))[1]
    assert 1 < len(blocks) < 15
    assert len(store.reads) == 45 and set(store.reads.values()) == {1}

    store = Watched(LocalStore(path, read_only=True), failing={"c/3/1"})
    assert_array_equal(rows_of(zarr.open_array(store, mode="r")), rows)
    assert store.reads["c/3/1"] == 2


def test_long_narrow_chunks_are_read_in_bounded_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "MOST_BLOCK_BYTES", 2**16)
    monkeypatch.setattr(reader, "_SLAB_BYTES", 1)
    rows = np.random.default_rng(0).random((2001, 40), np.float32)
    found, blocks = read(stored(tmp_path / "a.zarr", rows, chunks=(1500, 3)))
    assert max(block.rows.nbytes for block in blocks) <= 2**16
    assert "convert" in found.notes[0]
    assert_array_equal(gathered(blocks), rows)


@pytest.mark.parametrize(
    "layout",
    [
        {"chunks": (60_000, 32)},
        {"chunks": (60_000, 1)},
        {"chunks": (1000, 32), "shards": (120_000, 32)},
        {"chunks": (60_000, 32), "dtype": "u1"},
        {"chunks": (60_000, 32), "zarr_format": 2, "order": "F"},
    ],
)
def test_task_bytes_covers_what_a_read_takes(layout, tmp_path):
    rows = np.random.default_rng(0).random((120_000, 32), np.float32) * 255
    found = opened(stored(tmp_path / "a.zarr", rows, **layout))
    parts = found.blocks()
    tracemalloc.start()
    parts.read(0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= found.task_bytes <= 3 * peak


def test_the_reader_of_a_huge_store_is_tiny(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", shape=(2**17 * 10**6, 32), chunks=(2**17, 32), dtype="f4")
    parts = opened(tmp_path / "a.zarr").blocks()
    assert parts.count == 10**6 and not parts.graph and len(pickle.dumps(parts.read)) < 4000


@pytest.mark.parametrize("order", "CF")
def test_npy_is_read_a_block_at_a_time_from_disk_and_url(order, tmp_path):
    rows = np.asarray(np.random.default_rng(0).random((100_000, 5)), order=order)
    np.save(tmp_path / "a.npy", rows)
    url = f"memory://{tmp_path.name}/a.npy"
    fsspec.filesystem("memory").put(str(tmp_path / "a.npy"), url)
    for data in (tmp_path / "a.npy", url):
        found, blocks = read(data)
        assert len(blocks) > 2 and not found.in_memory
        assert_array_equal(gathered(blocks), rows)


@given(
    st.lists(st.integers(0, 230), max_size=6), st.lists(st.integers(0, 6), max_size=2), st.integers(1, 230)
)
def test_any_dask_chunking_reads_back_with_its_weights(row_cuts, column_cuts, weight_chunk):
    chunks = [
        tuple(np.diff([0, *sorted(cuts), n]).tolist()) for cuts, n in ((row_cuts, 230), (column_cuts, 6))
    ]
    blocks = read(da.from_array(ROWS, tuple(chunks)), weights=da.arange(230, chunks=weight_chunk))[1]
    assert_array_equal(gathered(blocks), ROWS)
    assert_array_equal(gathered(blocks, "weights"), np.arange(230))


def test_dask_arrays_that_are_not_what_they_declare():
    lazy = da.from_array(ROWS, (40, 4))
    kept = lazy[:, 0] > 50
    blocks = read(lazy[kept], weights=lazy[:, 1][kept])[1]
    assert_array_equal(gathered(blocks), ROWS[ROWS[:, 0] > 50])
    assert_array_equal(gathered(blocks, "weights"), ROWS[ROWS[:, 0] > 50, 1])

    assert_array_equal(rows_of(da.ma.masked_greater(lazy, 90)), np.where(ROWS > 90, np.nan, ROWS))
    wider = lazy.map_blocks(lambda block: block.astype(float) + 1e9, dtype=np.int16)
    assert_array_equal(rows_of(wider), ROWS.astype(float) + 1e9)
    with pytest.raises(DataError, match=r"Block \(0, 0\).*shape \(39, 4\), not \(40, 4\)"):
        read(lazy.map_blocks(lambda block: block[1:], dtype=ROWS.dtype))


def test_weights_of_any_kind(tmp_path, client):
    rows, weights = np.zeros((100_000, 8), np.float32), np.arange(100_000)
    np.save(tmp_path / "w.npy", weights)
    path = stored(tmp_path / "w.zarr", weights, chunks=(30_000,))
    for given_as in (weights, weights.tolist(), tmp_path / "w.npy", path, zarr.open_array(path)):
        assert_array_equal(weights_of(rows, weights=given_as), weights)
    assert_array_equal(weights_of(rows, weights=weights, client=client), weights)


def test_a_zarr_matrix_is_labelled_without_the_heavy_libraries(tmp_path):
    path = stored(tmp_path / "a.zarr")
    script = f"""
import sys, dkselect
dkselect.fit({path!r}, 2).write_labels({path!r}, {str(tmp_path / "labels")!r})
print(*{{"xarray", "dask.array", "pandas", "pyarrow", "distributed"}} & sys.modules.keys())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert (done.stdout.strip(), done.stderr) == ("", "")

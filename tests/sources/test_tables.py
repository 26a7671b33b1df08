import pickle
import runpy
from decimal import Decimal
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

import dkselect
from dkselect import DataError, OptionError
from dkselect.core.options import Options
from dkselect.passes.runner import Runner
from dkselect.sources import base, open_source
from dkselect.sources.tables import readers
from dkselect.sources.tables.numbers import numbers

pytest_plugins = ["s3_server"]


def read(data, **options):
    """The source and its blocks, whose row numbers must run on from one to the next."""
    with Runner(Options(**options)) as runner:
        source = open_source(data, Options(**options), runner.context)
        blocks = runner.collect("Reading", source.blocks())
    assert [block.numbers for block in blocks] == [0, *np.cumsum([len(b.rows) for b in blocks[:-1]])]
    assert all(block.rows.flags.c_contiguous and block.rows.dtype == source.dtype for block in blocks)
    return source, blocks


def matrix(data, **options):
    return np.concatenate([block.rows for block in read(data, **options)[1]])


def nearest(rows, model):
    distances = np.linalg.norm((rows[:, None] - model.centers) * model.space.factor, axis=2)
    return distances.argmin(1), distances.min(1)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(base, "BLOCK_BYTES", 2400)


@pytest.fixture(scope="module")
def frame(blobs):
    rows, groups = blobs(1200, 3, 4)
    ids = 2**60 + np.random.default_rng(0).permutation(len(rows))
    return pd.DataFrame(
        {"id": ids, **dict(zip("xyz", rows.T, strict=True)), "kind": [f"g{g}" for g in groups]}
    )


@pytest.fixture(scope="module")
def rows(frame):
    return frame[["x", "y", "z"]].to_numpy()


@pytest.fixture(scope="module")
def model(frame):
    return dkselect.fit(frame, 4)


@pytest.fixture
def forms(frame, tmp_path):
    """The frame in each form that a table may take."""
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=500)
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/_SUCCESS").touch()
    for i in range(12):
        frame[100 * i : 100 * (i + 1)].to_parquet(tmp_path / f"parts/part.{i}.parquet")
    return {
        "pandas": frame,
        "arrow": pa.Table.from_pandas(frame),
        "dask": dd.from_pandas(frame, 3),
        "dask from parquet": dd.read_parquet(tmp_path / "parts"),
        "csv": tmp_path / "t.csv",
        "parquet": tmp_path / "t.parquet",
        "folder": tmp_path / "parts",
        "glob": f"{tmp_path}/parts/part.*",
    }


def test_the_same_numbers_in_any_form_give_the_same_answer(forms, rows, small_blocks):
    cube = xr.DataArray(rows.T.reshape(3, 30, 40), dims=("band", "y", "x"))
    expected = dkselect.select_k(rows, range(1, 7), scale="standard")
    assert expected.k == 4
    for name, data in {**forms, "cube": cube}.items():
        result = dkselect.select_k(
            data, range(1, 7), scale="standard", feature_dim="band" if name == "cube" else None
        )
        assert result.k == expected.k, name
        np.testing.assert_allclose(result.sse, expected.sse, rtol=1e-6, err_msg=name)
        np.testing.assert_array_equal(
            np.asarray(result.model.predict(data)).ravel(), expected.model.predict(rows)
        )


@pytest.mark.parametrize("remote", [False, True])
def test_every_id_gets_its_own_label_in_input_order(
    forms, frame, rows, model, tmp_path, small_blocks, remote, request
):
    client = request.getfixturevalue("client") if remote else None
    labels, distances = nearest(rows, model)
    for name, data in forms.items():
        model.write_labels(data, tmp_path / "out" / name, keep=["kind"], distance=True, client=client)
        written = pd.read_parquet(tmp_path / "out" / name)
        assert list(written) == ["id", "kind", "label", "distance"], name
        assert written[["id", "kind"]].to_dict("list") == frame[["id", "kind"]].to_dict("list"), name
        np.testing.assert_array_equal(written["label"], labels)
        np.testing.assert_allclose(written["distance"], distances, rtol=1e-9)


def test_all_readers_agree_on_the_order_of_labels(frame, model, tmp_path, small_blocks):
    import duckdb

    model.write_labels(frame, out := tmp_path / "out")
    assert len(list(out.glob("*.parquet"))) > 10
    for ids in (
        pq.read_table(out)["id"],
        dd.read_parquet(out)["id"].compute(),
        duckdb.read_parquet(f"{out}/*.parquet").fetchnumpy()["id"],
    ):
        np.testing.assert_array_equal(ids, frame["id"])


def test_a_cluster_gives_the_bits_of_threads(forms, client, small_blocks):
    weights = np.random.default_rng(0).uniform(size=1200)
    for name in ("pandas", "dask", "parquet"):
        local, remote = (dkselect.fit(forms[name], 4, weights=weights, client=c) for c in (None, client))
        np.testing.assert_array_equal(local.centers, remote.centers)


def test_weights_by_column_or_array(forms, frame, small_blocks):
    for name, data in forms.items():
        source, blocks = read(data, weights="z")
        assert source.schema.feature_names == ("x", "y"), name
        for each in (blocks, read(data, weights=frame["z"].to_numpy())[1]):
            np.testing.assert_array_equal(np.concatenate([block.weights for block in each]), frame["z"])
    with pytest.raises(DataError, match=r"\(3,\).* 1,200 rows"):
        read(frame, weights=[1, 2, 3])


def test_default_features_leave_out_ids_and_say_so(tmp_path):
    noise = np.random.default_rng(0).integers(0, 9, 50)
    features = ["acid", "grid", "heat_index", "paid"]
    ids = ["ID", "customerId", "order_id", "Unnamed: 0"]
    frame = pd.DataFrame(dict.fromkeys(features + ids, noise))
    frame = frame.assign(n=range(7, 57), hashed=noise * 2**59, day=pd.Timestamp("2020-01-01"), name="a")
    frame.index = pd.Index(noise * 3, name="saved")
    frame.to_parquet(tmp_path / "t.parquet")
    for data in (frame, tmp_path / "t.parquet", dd.from_pandas(frame, 2, sort=False)):
        source, _ = read(data)
        assert source.schema.feature_names == tuple(features)
        assert source.id_columns == ("n",)
        assert source.notes == (
            "Columns used: acid, grid, heat_index, paid.",
            "Columns left out: ID, customerId, order_id, hashed (id); Unnamed: 0, saved (saved index); "
            "n (numbers the rows); day (dates or times); name (text).",
        )


def test_a_coordinate_that_counts_and_starts_again_is_a_feature(tmp_path):
    pq.write_table(pa.table({"x": np.arange(40_000) % 20_000, "v": np.ones(40_000)}), tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet")[0].schema.feature_names == ("x", "v")


def test_nullable_decimal_and_boolean_columns(tmp_path):
    frame = pd.DataFrame(
        {
            "count": pd.array([1, None, 2**40 + 1], "Int64"),
            "price": [Decimal("1.25"), Decimal("20.50"), None],
            "flag": pd.array([None, True, False], "boolean"),
            "plain": [True, False, True],
            "half": np.array([0.5, 1, 2], np.float16),
        }
    )
    frame.to_parquet(tmp_path / "t.parquet")
    expected = [[1, 1.25, np.nan, 1, 0.5], [np.nan, 20.5, 1, 0, 1], [2**40 + 1, np.nan, 0, 1, 2]]
    with dask.config.set({"dataframe.convert-string": False}):
        lazy = dd.from_pandas(frame, 2)
        arrow_backed = pd.read_parquet(tmp_path / "t.parquet", dtype_backend="pyarrow")
        for data in (frame, tmp_path / "t.parquet", arrow_backed, lazy):
            np.testing.assert_array_equal(matrix(data), expected)


@given(
    st.lists(st.none() | st.integers(0, 1)),
    st.integers(0, 20),
    st.sampled_from(["int8", "uint64", "f4", "bool"]),
)
def test_a_slice_with_nulls_becomes_numbers(values, start, kind):
    array = pa.array(values, pa.int8()).cast(kind)[start:]
    np.testing.assert_array_equal(numbers(array), np.array(values[start:], float))


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float32()), pa.large_list(pa.float32()), pa.list_(pa.float32(), 16)]
)
def test_sorted_embeddings_get_their_own_labels_and_distances(blobs, tmp_path, kind):
    rows, groups = blobs(20_000, 16, 5)
    rows, groups = rows[np.argsort(groups)].astype(np.float32), np.sort(groups)
    ids = np.arange(len(rows))[::-1] * 3
    vectors = pa.FixedSizeListArray.from_arrays(rows.ravel(), 16).cast(kind)
    pq.write_table(pa.table({"id": ids, "year": groups, "vector": vectors}), path := tmp_path / "t.parquet")
    model = dkselect.fit(path, 5)
    assert model.schema.features == ("vector",) and (model.space.factor == 1).all()
    model.write_labels(path, tmp_path / "out", distance=True)
    written = pd.read_parquet(tmp_path / "out")
    assert adjusted_rand_score(groups, written["label"]) == 1
    np.testing.assert_array_equal(written["id"], ids)
    np.testing.assert_allclose(written["distance"], nearest(rows, model)[1], rtol=1e-4)


def test_null_vectors_are_missing_and_ragged_ones_are_named(tmp_path, small_blocks):
    vectors = [None, [1.0, None], *[[2.0, 3.0]] * 900]
    frame = pd.DataFrame({"v": vectors, "x": 7.0})
    frame.to_parquet(path := tmp_path / "t.parquet")
    for data in (frame, path):
        found = matrix(data, features=["x", "v"])[:3]
        np.testing.assert_array_equal(found, [[7, np.nan, np.nan], [7, 1, np.nan], [7, 2, 3]])
    pd.DataFrame({"v": [*vectors, [1.0]]}).to_parquet(path)
    with pytest.raises(DataError, match=r't\.parquet, column "v", row 902 .*: a vector of length 1, not 2'):
        matrix(path)


def test_several_vector_columns_must_be_chosen_from():
    with pytest.raises(DataError, match="several vector columns: a, b"):
        read(pd.DataFrame({"a": [[1.0, 2.0]], "b": [[1.0, 2.0]]}))


def test_hive_keys_are_columns_but_no_default_features(frame, model, tmp_path):
    frame = frame.assign(month=np.arange(1200) // 100 + 1, kind="a/b")
    frame.to_parquet(path := tmp_path / "set", partition_cols=["month", "kind"])
    for data in (path, f"{path}/month=*", f"{path}/**/*.parquet"):
        assert read(data)[0].schema.feature_names == ("x", "y", "z")
        np.testing.assert_array_equal(matrix(data, features=["month", "x"]), frame[["month", "x"]])
    model.write_labels(path, tmp_path / "out", keep=["month", "kind"])
    names = ["id", "month", "kind"]
    assert pd.read_parquet(tmp_path / "out")[names].to_dict("list") == frame[names].to_dict("list")


def test_an_index_travels_with_the_labels(frame, model, tmp_path):
    ranged = frame.drop(columns="id").set_axis(pd.RangeIndex(5, 2405, 2, name="customer"))
    unnamed = frame.drop(columns="id").sample(frac=1, random_state=0)
    for name, each in {"customer": ranged, "index": unnamed}.items():
        each.to_parquet(path := tmp_path / f"{name}.parquet", row_group_size=500)
        for data in (each, path):
            model.write_labels(data, tmp_path / "out", overwrite=True)
            np.testing.assert_array_equal(pd.read_parquet(tmp_path / "out")[name], each.index)


def test_a_kept_label_column_does_not_replace_the_new_one(frame, rows, model, tmp_path):
    model.write_labels(frame.assign(label="old"), tmp_path / "out", keep=["label"])
    written = pd.read_parquet(tmp_path / "out")
    assert set(written["input_label"]) == {"old"}
    np.testing.assert_array_equal(written["label"], nearest(rows, model)[0])


def test_an_empty_input_gives_an_empty_output_with_the_schema(frame, model, tmp_path):
    model.write_labels(frame, tmp_path / "full", keep=["kind"], distance=True)
    frame[:0].to_parquet(tmp_path / "t.parquet")
    lazy = dd.from_pandas(frame, 2)
    for data in (frame[:0], tmp_path / "t.parquet", lazy[lazy["x"] > 1e9]):
        model.write_labels(data, tmp_path / "out", keep=["kind"], distance=True, overwrite=True)
        empty, full = (pq.read_table(tmp_path / name) for name in ("out", "full"))
        # Under pandas 2, Dask widens the offsets of text.
        assert len(empty) == 0
        assert str(empty.schema).replace("large_", "") == str(full.schema).replace("large_", "")
        assert np.asarray(model.predict(data)).shape == (0,)


def test_predict_matches_columns_by_name_and_keeps_the_index(frame, rows, model):
    shuffled = frame[["z", "kind", "x", "y"]].assign(extra=1.0).set_axis(np.arange(1200)[::-1] % 7)
    shuffled.iloc[3, 0] = np.nan
    expected = nearest(rows, model)[0]
    expected[3] = -1
    labels = model.predict(shuffled)
    assert labels.index.equals(shuffled.index)
    np.testing.assert_array_equal(labels, expected)
    with pytest.raises(DataError, match=r'no column "y", "z".*Did you mean "Y"'):
        model.predict(frame.rename(columns={"y": "Y"}).drop(columns="z"))


def test_predict_is_lazy_for_files_and_dask_frames(forms, rows, model):
    def refuse(*arguments, **options):
        raise AssertionError("computed")

    lazy = forms["dask from parquet"]
    with dask.config.set(scheduler=refuse):
        assert isinstance(model.predict(forms["folder"]), da.Array)
        labelled = lazy.assign(label=model.predict(lazy))
    np.testing.assert_array_equal(labelled.compute()["label"], nearest(rows, model)[0])


def test_a_filtered_dask_frame_is_counted(frame):
    lazy = dd.from_pandas(frame.sort_values("x", ignore_index=True), 4)
    kept = lazy[lazy["x"] > frame["x"].median()]
    np.testing.assert_array_equal(matrix(kept), kept.compute()[["x", "y", "z"]])


def test_a_huge_row_group_is_sliced_and_decoded_once(frame, rows, tmp_path, small_blocks, monkeypatch):
    frame.to_parquet(tmp_path / "t.parquet")
    source, _ = read(tmp_path / "t.parquet")
    opened, open_parquet = [], readers.open_parquet
    monkeypatch.setattr(readers, "open_parquet", lambda *a, **k: opened.append(a) or open_parquet(*a, **k))
    parts = source.blocks()
    task = pickle.loads(pickle.dumps(parts.read))
    np.testing.assert_array_equal(np.concatenate([task(i).rows for i in range(parts.count)]), rows)
    assert (parts.count, len(opened)) == (12, 1)
    for index in (7, 2, 9, 9):
        np.testing.assert_array_equal(task(index).rows, rows[100 * index : 100 * (index + 1)])


def test_a_wide_row_group_is_decoded_a_few_columns_at_a_time(tmp_path, small_blocks, monkeypatch):
    rows = np.random.default_rng(0).normal(size=(50, 70))
    pd.DataFrame(rows).add_prefix("c").to_parquet(tmp_path / "t.parquet")
    staged, stage = [], readers._staged
    monkeypatch.setattr(readers, "_staged", lambda *given: staged.append(given) or stage(*given))
    np.testing.assert_array_equal(matrix(tmp_path / "t.parquet"), rows)
    assert not staged
    np.testing.assert_array_equal(matrix(tmp_path / "t.parquet", memory_limit="10MB"), rows)
    assert staged


def test_a_model_of_a_converted_table_labels_the_table(frame, rows, tmp_path):
    table = pd.DataFrame({"v": list(rows)}).set_axis(frame["id"].to_numpy())
    table.to_parquet(path := tmp_path / "t.parquet")
    dkselect.convert(path, tmp_path / "t.zarr")
    np.testing.assert_array_equal(xr.open_zarr(tmp_path / "t.zarr", consolidated=False)["index"], frame["id"])
    model = dkselect.fit(tmp_path / "t.zarr", 4)
    np.testing.assert_array_equal(model.predict(path), nearest(rows, model)[0])


def test_small_row_groups_are_merged(frame, rows, tmp_path, small_blocks):
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=10)
    assert [len(block.rows) for block in read(tmp_path / "t.parquet")[1]] == [100] * 12
    np.testing.assert_array_equal(matrix(tmp_path / "t.parquet"), rows)


def test_any_fsspec_store(frame, rows, model, small_blocks):
    frame[:700].to_parquet("memory://tables/set/a=1/part.parquet")
    frame[700:].to_parquet("memory://tables/set/a=2/part.parquet", row_group_size=50)
    frame.to_csv("memory://tables/t.csv.gz", index=False)
    for url in ("memory://tables/set", "memory://tables/set/*/*.parquet", "memory://tables/t.csv.gz"):
        np.testing.assert_array_equal(matrix(url), rows)
        model.write_labels(url, "memory://tables/out", overwrite=True)
        np.testing.assert_array_equal(pd.read_parquet("memory://tables/out")["id"], frame["id"])
    fsspec.filesystem("memory").rm("/tables", recursive=True)


def test_s3_on_a_cluster(frame, rows, model, s3, client, monkeypatch):
    monkeypatch.setattr(base, "BLOCK_BYTES", 24_000)
    s3.fs.pipe(f"{s3.url}/set/a=1/part.parquet", frame[:700].to_parquet())
    s3.fs.pipe(f"{s3.url}/set/a=2/part.parquet", frame[700:].to_parquet(row_group_size=50))
    s3.fs.pipe(f"{s3.url}/t.csv", frame.to_csv(index=False).encode())
    for name in ("set", "t.csv"):
        out = f"{s3.url}/out"
        model.write_labels(f"{s3.url}/{name}", out, overwrite=True, storage_options=s3.options, client=client)
        written = pd.read_parquet(out.removeprefix("s3://"), filesystem=s3.fs)
        np.testing.assert_array_equal(written, np.c_[frame["id"], nearest(rows, model)[0]])


def test_vectors_of_mixed_python_types():
    frame = pd.DataFrame({"v": [np.ones(2, np.float32), np.zeros(2), None, [3, 4]]})
    np.testing.assert_array_equal(matrix(frame), [[1, 1], [0, 0], [np.nan] * 2, [3, 4]])


def test_differing_schemas_name_the_files(frame, model, tmp_path):
    (folder := tmp_path / "set").mkdir()
    frame.to_parquet(folder / "a.parquet")
    for other in (frame.drop(columns="y"), frame.astype({"y": str})):
        other.to_parquet(folder / "b.parquet")
        with pytest.raises(DataError, match=r'column "y" is double in .*a\.parquet but .*b\.parquet'):
            read(folder)
        assert matrix(folder, features=["x", "z"]).shape == (2400, 2)
    frame.astype({"id": float, "y": np.float32}).to_parquet(folder / "b.parquet")
    assert matrix(folder).shape == (2400, 3)
    with pytest.raises(DataError, match='column "id" is int64'):
        model.write_labels(folder, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_bad_input_is_named(forms, frame, tmp_path):
    (tmp_path / "parts/part.5.parquet").write_bytes(b"PAR1 cut short")
    (tmp_path / "delta/_delta_log").mkdir(parents=True)
    (tmp_path / "delta/_delta_log/0.json").touch()
    frame.to_parquet(tmp_path / "delta/a.parquet")
    for data, options, message in [
        (forms["folder"], {}, r"part\.5\.parquet can't be read"),
        (tmp_path / "typo.csv", {}, "does not exist"),
        (tmp_path / "*.pq", {}, "holds no file"),
        (tmp_path, {}, "Delta|both Parquet"),
        (tmp_path / "delta", {}, "Delta"),
        (frame, {"features": ["x", "kin"]}, 'no column "kin".*Did you mean "kind"'),
        (frame.assign(day=pd.Timestamp(0)), {"features": ["day"]}, '"day" holds dates'),
        (frame[["id", "kind"]], {}, r"no numeric column.*id \(id\); kind \(text\)"),
    ]:
        with pytest.raises(DataError, match=message):
            read(data, **options)


@pytest.mark.parametrize(
    "options", [{"sep": ";"}, {"skip_rows": 0}, {"feature_dim": 1}, {"absent_chunks": "fill"}]
)
def test_an_option_that_does_not_apply_is_refused(forms, options):
    for name in ("parquet", "pandas"):
        with pytest.raises(OptionError, match=next(iter(options))):
            read(forms[name], **options)


@pytest.mark.parametrize(("name", "k"), [("customers", 4), ("embeddings", 8)])
def test_the_examples_find_their_groups(name, k, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = runpy.run_path(Path(__file__).parents[2] / "examples" / f"{name}.py")
    assert found["result"].k == k
    assert adjusted_rand_score(found["groups"], found["labels"]["label"]) > 0.95

import bz2
import csv
import gzip
import io
import lzma
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dkselect
from dkselect import DataError, OptionError
from dkselect.core.options import Options
from dkselect.passes.runner import Runner
from dkselect.sources import open_source
from dkselect.sources.tables import records

ROWS = np.round(np.random.default_rng(0).normal(50, 9, (40, 3)), 2)
HEADER = "kind,x,y,z\n"
BODY = "".join(f"k{i % 3},{x},{y},{z}\n" for i, (x, y, z) in enumerate(ROWS))
CLEAN = HEADER + BODY
LINES = CLEAN.splitlines(keepends=True)


def read(path, **options):
    with Runner(Options(**options)) as runner:
        source = open_source(path, Options(**options), runner.context)
        return source, np.concatenate([block.rows for block in runner.collect("Reading", source.blocks())])


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(records, "_HEAD_LINES", 20)
    monkeypatch.setattr(records, "_chunk_chars", lambda width: 100)


def inserted(line, at=25):
    return "".join([*LINES[:at], line, *LINES[at:]])


VARIANTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and tabs": CLEAN.replace(",", "\t").replace(".", ","),
    **{name: CLEAN.replace("k1", "é").encode(name) for name in ("cp1252", "utf-16", "utf-16-be", "utf-32")},
    "shift_jis": CLEAN.replace("k1", "表").encode("shift_jis"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "aligned": CLEAN.replace(",", "   "),
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "title": "Sales, by region\n\n" + CLEAN,
    "padded title": "Sales,,,\n,,,\n" + CLEAN,
    "details": "Exported,2024-01-02\nRows,40\nBy:,me,,\n" + CLEAN,
    "comments": "# one, two, three, four\n# Source: us\n" + CLEAN,
    "commented header": "# " + CLEAN,
    "group names": ",Size,,Weight\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank rows": inserted("\n   \n,,,\n") + "\n,,,\n\n",
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": CLEAN.replace(",", ", ").replace("k1", ' "a, b"'),
    "all quoted": "".join('"' + line.rstrip().replace(",", '","') + '"\n' for line in LINES),
    "line break in a cell": CLEAN.replace("k1", '"a\n1,2,3,4\n""b"""'),
    "inch marks": CLEAN.replace("k1", '5" disk'),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in rows": HEADER + BODY.replace("\n", ",\n"),
    "trailing separator in header": "kind,x,y,z,\n" + BODY,
    "pandas index": "".join(f"{i - 1 if i else ''},{line}" for i, line in enumerate(LINES)),
    "R row names": HEADER + "".join(f'"{i}",{line}' for i, line in enumerate(LINES) if i),
}


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("variant", VARIANTS)
def test_ordinary_variants_give_the_clean_result(saved, variant, chunked, request):
    if chunked:
        request.getfixturevalue("small_chunks")
    source, rows = read(saved(VARIANTS[variant]))
    assert source.schema.feature_names == ("x", "y", "z")
    np.testing.assert_array_equal(rows, ROWS)


@pytest.mark.parametrize("top", ["", "A title\n\n", "# A comment\n"])
def test_a_file_without_a_header_keeps_its_first_row(saved, top):
    source, rows = read(saved(top + BODY))
    np.testing.assert_array_equal(rows, ROWS)
    assert any("no header" in note for note in source.notes)


@pytest.mark.parametrize("first", ["k0,NA,NA,NA", "k0,1,,", "k0,3,1,2"])
def test_an_odd_first_row_is_still_a_row(saved, first):
    for top in ("", HEADER):
        assert len(read(saved(f"{top}{first}\n{BODY}"))[1]) == len(ROWS) + 1


@pytest.mark.parametrize(
    "names",
    [[0, 1, 2], [2019, 2020, 2021], [400, 410, 420], [443, 490, 560], [865.5, 664.6, 492.4], ["a", "b", 5]],
)
def test_numbers_as_column_names(saved, names):
    source, rows = read(saved(pd.DataFrame(ROWS, columns=names).to_csv(index=False)))
    assert source.schema.feature_names == tuple(map(str, names))
    np.testing.assert_array_equal(rows, ROWS)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("country,2019,2020\nA,5,7\nB,6,9\n", [[5, 7], [6, 9]]),
        (",0,1\n0,5,7\n1,6,9\n", [[5, 7], [6, 9]]),
        ("0,1\n5,7\n", [[0, 1], [5, 7]]),
        ("0,1,2\n3,4,5\n6,7,8\n", [[0, 1, 2], [3, 4, 5], [6, 7, 8]]),
        ("2019,2020\n2001,2004\n", [[2019, 2020], [2001, 2004]]),
        ("Title,,\n5,1,7\n6,2,9\n", [[5, 1, 7], [6, 2, 9]]),
        ("x,,z\n5,1,7\n6,2,9\n", [[5, 1, 7], [6, 2, 9]]),
        ("#a,5,7\n#b,6,9\n", [[5, 7], [6, 9]]),
    ],
)
def test_headers_are_told_from_whole_numbers(saved, content, expected):
    np.testing.assert_array_equal(read(saved(content))[1], expected)


def test_a_separator_makes_any_file_a_table(saved):
    np.testing.assert_array_equal(read(saved(CLEAN, "iris.data"), sep=",")[1], ROWS)


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
@pytest.mark.parametrize("width", [1, 2, 3])
def test_files_from_numpy(tmp_path, delimiter, width):
    np.savetxt(tmp_path / "data.txt", ROWS[:, :width], delimiter=delimiter)
    np.testing.assert_array_equal(read(tmp_path / "data.txt")[1], ROWS[:, :width])


def zipped(data):
    with zipfile.ZipFile(sink := io.BytesIO(), "w") as archive:
        archive.writestr("data.csv", data)
    return sink.getvalue()


CODECS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zip": zipped,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


@pytest.mark.parametrize("codec", CODECS)
def test_compressed_files_are_read_and_truncated_ones_refused(saved, codec):
    data = CODECS[codec](CLEAN.encode())
    np.testing.assert_array_equal(read(saved(data, f"data.csv.{codec}"))[1], ROWS)
    with pytest.raises(DataError, match=f"data.csv.{codec}"):
        read(saved(data[:-30], f"data.csv.{codec}"))


def test_missing_cells_are_nan(saved):
    _, rows = read(saved(CLEAN + "k,NA,1,\nk,n/a, null ,2\n"))
    np.testing.assert_array_equal(rows[-2:], [[np.nan, 1, np.nan], [np.nan, np.nan, 2]])


@pytest.mark.parametrize(
    ("content", "message", "options", "expected"),
    [
        (
            "a;b\n1;2,500\n3;4,250\n",
            'line 2: "2,500" is not a number.*--decimal',
            {"decimal": ","},
            [[1, 2.5], [3, 4.25]],
        ),
        ("a;b\n1;2.500\n3;425\n", "may be a fraction or thousands", {"decimal": "."}, [[1, 2.5], [3, 425]]),
        (
            "x\n" + "".join(f"{x},5\n" for x in [3, 1, 4]),
            "--decimal",
            {"decimal": ","},
            [[3.5], [1.5], [4.5]],
        ),
        (CLEAN.replace("x", "é").encode("cp1252"), "--encoding", {"encoding": "cp1252"}, ROWS),
        (inserted("-,mm,mm,g\n", 1), "lines 1 and 2 .* --skip-rows 0", {"skip_rows": 0}, ROWS),
        ("a,b,c,d\n" + CLEAN, "lines 1 and 2 .* --skip-rows 1", {"skip_rows": 1}, ROWS),
    ],
    ids=range(6),
)
def test_an_ambiguous_file_names_the_flag_that_reads_it(saved, content, message, options, expected):
    with pytest.raises(DataError, match=message):
        read(saved(content))
    np.testing.assert_array_equal(read(saved(content), **options)[1], expected)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("k,about 3,1,2\n", 'column "x", line 26: "about 3" is not a number'),
        (HEADER, 'column "x", line 26'),
        ("k,1,2\n", "line 26 should have 4 fields but has 3"),
        ("k,1,2,3,4\n", "line 26 should have 4 fields but has 5"),
        ('"k,1,2,3\n', "line 26: a quote"),
        ('"k,1,2,3\n"j,1,2,3\n', "line 26: a quote"),
    ],
)
def test_a_bad_line_stops_the_run_and_is_named(saved, small_chunks, line, message):
    with pytest.raises(DataError, match=message):
        read(saved(inserted(line)))


@pytest.mark.parametrize("cell", ["$12.50", "12%", '"1,234.5"'])
def test_a_column_of_decorated_numbers_is_not_dropped_as_text(saved, cell):
    path = saved("x,price\n" + f"1.5,{cell}\n" * 5)
    with pytest.raises(DataError, match='column "price", line 2'):
        read(path)
    assert read(path, features=["x"])[1].shape == (5, 1)


@given(
    st.lists(st.text('ab,;" \n', max_size=6), min_size=3, max_size=30),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_the_csv_module_writes_is_read_back(tmp_path_factory, texts, sep, quoting):
    path = tmp_path_factory.mktemp("csv") / "data.csv"
    with path.open("w", newline="") as file:
        rows = ([x, text, y] for text, (x, y, _) in zip(texts, ROWS, strict=False))
        csv.writer(file, delimiter=sep, quoting=quoting).writerows([["x", "note", "y"], *rows])
    np.testing.assert_array_equal(read(path)[1], ROWS[: len(texts), :2])


def test_ids_and_kept_columns_come_back_as_written(saved, tmp_path, small_chunks):
    n = len(ROWS)
    columns = {
        "id": [str(2**62 + 7 * i) for i in range(n)],
        "zip": [f"{10_300 - 9 * i:05}" for i in range(n)],
        "card": [str(10**21 + i) for i in range(n)],
        "country": ["NA", "FR"] * (n // 2),
        "x'; --": list(map(str, ROWS[:, 0])),
        "paid": ["true", "False"] * (n // 2),
    }
    path = saved(pd.DataFrame(columns).to_csv(index=False))
    model = dkselect.fit(path, 2)
    assert model.feature_names == ("x'; --", "paid")
    model.write_labels(path, tmp_path / "out", ids=["id", "zip", "card"], keep=["country", "x'; --", "paid"])
    written = pq.read_table(tmp_path / "out").to_pydict()
    assert written.pop("label") == model.predict(path).compute().tolist()
    typed = {
        "id": list(map(int, columns["id"])),
        "x'; --": list(ROWS[:, 0]),
        "paid": [True, False] * (n // 2),
    }
    assert written == columns | typed


def test_a_folder_is_one_table_whatever_the_order_of_its_columns(saved, tmp_path):
    frame = pd.DataFrame(ROWS, columns=list("xyz"))
    saved(frame[:15].to_csv(index=False), "part.2.csv")
    saved(frame[15:][["z", "x", "y"]].to_csv(index=False, sep=";"), "part.10.csv")
    np.testing.assert_array_equal(read(tmp_path)[1], ROWS)
    saved(frame[["x", "y"]].to_csv(index=False), "part.11.csv")
    with pytest.raises(DataError, match=r"part\.11\.csv has z"):
        read(tmp_path)


def test_a_header_alone_gives_empty_labels_and_an_empty_file_an_error(saved, tmp_path):
    model = dkselect.fit(saved(CLEAN), 2)
    model.write_labels(saved(HEADER), tmp_path / "out", keep=["kind"])
    assert pq.read_table(tmp_path / "out").to_pydict() == {"kind": [], "label": []}
    with pytest.raises(DataError, match="is empty"):
        read(saved(""))


def test_one_command_parses_once(saved, tmp_path, cli, monkeypatch):
    opened, open_text = [], records.open_text
    monkeypatch.setattr(records, "open_text", lambda *given: opened.append(given) or open_text(*given))
    done = cli("fit", saved(CLEAN), "--k", 2, "--out", tmp_path / "run", "--labels", tmp_path / "labels")
    assert (done.code, len(opened)) == (0, 1)


def test_workers_are_sent_the_parsed_rows(saved, tmp_path, client, small_chunks):
    path = saved(CLEAN)
    local, remote = dkselect.fit(path, 3), dkselect.fit(path, 3, client=client)
    np.testing.assert_array_equal(local.centers, remote.centers)
    remote.write_labels(path, tmp_path / "out", keep=["x"], client=client)
    written = pd.read_parquet(tmp_path / "out")
    np.testing.assert_array_equal(written, np.c_[ROWS[:, 0], local.predict(ROWS)])


@pytest.mark.parametrize("options", [{"sep": "::"}, {"decimal": ";"}, {"encoding": "klingon"}])
def test_impossible_options(saved, options):
    with pytest.raises(OptionError, match=next(iter(options))):
        read(saved(CLEAN), **options)


def test_files_are_clustered_without_importing_pandas(saved, tmp_path):
    pq.write_table(pa.table({"x": [1.0, None, 3.0], "n": [3, 1, 2]}), tmp_path / "data.parquet")
    script = (
        "import sys, dkselect; [dkselect.fit(p, 1) for p in sys.argv[1:]]; print('pandas' in sys.modules)"
    )
    paths = [saved(inserted("\nk,NA,1,2\n")), tmp_path / "data.parquet"]
    assert subprocess.check_output([sys.executable, "-c", script, *paths], text=True).strip() == "False"


def test_decimal_commas_may_first_show_far_down(saved, small_chunks):
    _, rows = read(saved("a;b\n" + "1;2\n" * 200 + "3;4,5\n", "export.dat"))
    assert (len(rows), rows[-1].tolist()) == (201, [3, 4.5])


def test_text_in_an_unknown_code_page_never_reaches_an_output(saved, tmp_path):
    path = saved(CLEAN.replace("k1", "Köln").encode("cp1252"))
    model = dkselect.fit(path, 2)
    with pytest.raises(DataError, match=r'column "kind".*--encoding'):
        model.write_labels(path, tmp_path / "out", keep=["kind"])
    model.write_labels(path, tmp_path / "out", keep=["kind"], encoding="cp1252")
    assert "Köln" in pq.read_table(tmp_path / "out")["kind"].to_pylist()
    with pytest.raises(DataError, match='column "price"'):
        read(saved(("x,price\n" + "1.5,€12\n" * 5).encode("cp1252")))


@pytest.mark.parametrize(
    ("codes", "kept"), [(["1.1", "1.10"], ["1.1", "1.10"]), (["1.10", "2.5"], [1.1, 2.5])]
)
def test_a_kept_column_is_text_if_numbers_would_merge_its_cells(saved, tmp_path, small_chunks, codes, kept):
    path = saved("x,code\n" + "".join(f"{i}.5,{codes[i // 50]}\n" for i in range(100)))
    dkselect.fit(path, 2, features=["x"]).write_labels(path, tmp_path / "out", keep=["code"])
    assert pq.read_table(tmp_path / "out")["code"].unique().to_pylist() == kept


@pytest.mark.parametrize("top", ["", CLEAN])
def test_an_endless_line_is_refused(saved, small_chunks, top):
    with pytest.raises(DataError, match="limit"):
        read(saved(gzip.compress((top + "1.5 " * 2**22).encode(), 1), "data.csv.gz"))


@pytest.mark.parametrize("last", ["Total,6.5,", "sum:,,60", ",6.5,60"])
def test_a_row_of_totals_is_not_clustered(tmp_path, last):
    (path := tmp_path / "sales.csv").write_text(rows := "shop,x,y\na,1.5,10\nb,2,20\nc,3,30\n")
    assert dkselect.fit(path, 1).n_rows == 3
    path.write_text(f"{rows}Total,7,61\n")
    assert dkselect.fit(path, 1).n_rows == 4
    path.write_text(f"{rows}{last}\n")
    with pytest.raises(DataError, match="holds totals"):
        dkselect.fit(path, 1)

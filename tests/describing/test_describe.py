"""Descriptions, against pandas."""

import json
from functools import reduce
from operator import add

import numpy as np
import pandas as pd
import pytest

import dkselect
from dkselect.describing.quantiles import Sketch


@pytest.fixture
def model(customers):
    return dkselect.fit(customers, 3, features=["spend", "age", "plan"], transform="auto", missing="impute")


def test_numbers_and_categories_are_those_of_pandas(customers, model):
    found, groups = (
        model.describe(customers, columns=["churn", "zone"]),
        customers.groupby(model.predict(customers)),
    )
    for column in ("spend", "age", "zone"):
        own, theirs = found.numbers[found.numbers.column == column], groups[column]
        expected = [
            theirs.mean(),
            *map(theirs.quantile, (0.25, 0.5, 0.75)),
            theirs.sum() / customers[column].sum(),
        ]
        np.testing.assert_allclose(own.iloc[:, 2:].T, expected)
    for column in ("plan", "churn"):
        own = found.categories[found.categories.column == column].fillna("blank")
        cells = customers[column].fillna("blank")
        expected = pd.crosstab(model.predict(customers), cells, normalize="index")
        np.testing.assert_allclose(own.pivot(index="cluster", columns="value", values="share"), expected)
        np.testing.assert_allclose(own.overall_share, cells.value_counts(normalize=True)[own.value])


@pytest.mark.parametrize("order", ["shuffled", "sorted"])
@pytest.mark.parametrize("n_blocks", [1, 7, 3000])
def test_quartiles_are_within_half_a_percent_in_rank(order, n_blocks):
    values = np.random.default_rng(n_blocks).lognormal(size=1_000_000)
    blocks = np.array_split(np.sort(values) if order == "sorted" else values, n_blocks)
    sketch = reduce(add, (Sketch.of(np.sort([block, -block])) for block in blocks))
    for column, quartiles in zip([values, -values], sketch.quartiles().T, strict=True):
        assert (column < quartiles[:, None]).mean(axis=1) == pytest.approx([0.25, 0.5, 0.75], abs=0.005)
    assert sum(kept.shape[1] for kept in sketch.levels.values()) < 25_000


def test_keywords_tell_clusters_apart(customers, model):
    keywords = model.describe(customers, columns=["remark"]).keywords
    assert {words[0] for words in keywords.values()} == {"card", "loan", "refund"}


def test_examples_are_the_nearest_distinct_rows(blobs):
    rows = np.repeat(blobs(30_000, 8, 3)[0], 3, axis=0)
    model = dkselect.fit(rows, 3)
    examples = model.describe(rows, examples=4).examples
    for cluster, own in examples.groupby("cluster"):
        distances = np.linalg.norm(rows - model.centers[cluster], axis=1)
        assert own.distance.tolist() == pytest.approx(np.unique(distances)[:4]) == distances[own.row]


def test_rows_and_text_enter_a_run_only_when_asked_for(customers, tmp_path):
    for name, asked in {
        "plain": {},
        "words": {"describe": ["remark"]},
        "rows": {"describe": ["remark"], "examples": 1},
    }.items():
        dkselect.select_k(customers, range(1, 5), features=["spend"], **asked).save(tmp_path / name)
        content = b"".join(file.read_bytes() for file in (tmp_path / name).iterdir() if file.is_file())
        assert (b"refund" in content, b"was late on" in content) == (name != "plain", name == "rows")
    assert dkselect.load(tmp_path / "rows").description.examples.columns.tolist() == [
        "cluster",
        "distance",
        "customer_id",
        "remark",
    ]


def test_too_many_levels_are_refused(customers, model):
    with pytest.raises(dkselect.DataError, match='"code" has more than 1,000 levels'):
        model.describe(customers.assign(code="c" + customers.customer_id.astype(str)), columns=["code"])


def test_the_command_prints_json_and_writes_a_page_whose_text_stays_text(cli, customers, model, tmp_path):
    customers.assign(remark="<script>a b c</script>" + customers.remark).to_parquet(
        data := tmp_path / "c.parquet"
    )
    model.save(tmp_path / "run")
    command = "describe", tmp_path / "run", data, "--columns", "churn,remark", "--examples", 2
    assert "churn: " in cli(*command, "--out", tmp_path / "page.html").out
    page = (tmp_path / "page.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert json.loads(cli(*command, "--json").out)["sizes"] == model.sizes.tolist()
    (tmp_path / "own.html").write_text("mine")
    assert cli(*command, "--out", tmp_path / "own.html", "--overwrite").code == 3

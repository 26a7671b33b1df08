"""Logs, clips, categories and imputing, as parts of the model."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import dkselect
from dkselect import DataError, OptionError

EVERY_KIND = {
    "features": ["spend", "age", "plan", "zone"],
    "transform": {"spend": "log", "age": "clip", "zone": "category"},
    "missing": "impute",
}


def test_a_log_is_the_one_documented_and_centres_are_in_raw_units(customers):
    model = dkselect.fit(customers[["spend"]], 3, transform={"spend": "log"})
    knee, labels = customers.spend.median() / 4, model.predict(customers)
    logs = np.log1p(customers.spend / knee)
    means = logs.groupby(labels).mean()
    assert model.centers[:, 0] == pytest.approx(knee * np.expm1(means), rel=0.01)
    assert model.sse == pytest.approx(
        ((logs - means[labels].to_numpy()) ** 2).sum() / logs.var(ddof=0), rel=1e-3
    )


def test_auto_says_what_it_did_to_each_column(customers):
    result = dkselect.select_k(customers, transform="auto", missing="impute", describe=["churn"])
    notes = " ".join(result.notes)
    for said in ("Logs are taken of spend,", "clipped in age", "one feature: plan.", "churn (described)"):
        assert said in notes
    assert result.feature_names == ("spend", "age", "plan=free", "plan=pro", "plan=team", "zone")
    assert (result.n_skipped, result.model.sizes.min() > 30) == (0, True)


def test_without_a_transform_a_note_names_the_skewed_columns(customers):
    assert "clusters in spend," in " ".join(dkselect.fit(customers[["spend", "zone"]] ** 2, 3).notes)


def test_a_category_weighs_as_one_feature_and_its_centre_is_its_shares(customers):
    model = dkselect.fit(customers, 1, features=["spend", "plan"])
    assert model.sse / model.n_rows == pytest.approx(2)
    assert model.n_skipped == customers.plan.isna().sum()
    assert model.to_frame()["plan=pro"][0] == pytest.approx((customers.plan.dropna() == "pro").mean())
    assert model.predict(customers.head(1).assign(plan="unheard of")).tolist() == [0]


def test_codes_match_however_a_file_spells_them(tmp_path):
    (tmp_path / "fit.csv").write_text("code,x\n" + "01,1.5\n02,1.5\nA,1.5\n" * 10)
    (tmp_path / "new.csv").write_text("code,x\n02,1.5\n01,1.5\n")
    model = dkselect.fit(tmp_path / "fit.csv", 3, transform={"code": "category"})
    labels = np.asarray(model.predict(tmp_path / "new.csv"))
    assert model.centers[labels, :2].tolist() == [[0, 1], [1, 0]]


def test_gaps_take_the_median_at_no_further_pass():
    rows = np.random.default_rng(0).normal(size=(50_000, 3)) + np.arange(50_000)[:, None] % 2 * 9
    whole = dkselect.fit(rows, 2)
    rows[:3000, 0], rows[0] = np.nan, np.nan
    model = dkselect.fit(rows, 2, missing="impute")
    assert (model.n_rows, model.passes) == (50_000, whole.passes)
    filled = np.nan_to_num(rows[1:], nan=np.nanmedian(rows[:, 0]))
    np.testing.assert_array_equal(model.predict(rows[1:]), model.predict(filled))
    assert (whole.predict(rows)[0], whole.predict(rows, missing="impute").min()) == (-1, 0)
    with pytest.raises(DataError, match="NaN"):
        model.predict(rows, missing="error")


def test_a_maps_nodata_is_not_filled():
    cube = np.random.default_rng(0).normal(size=(20, 20, 3))
    cube[0], cube[1, :, 0] = np.nan, np.nan
    labels = np.asarray(dkselect.fit(cube, 2, feature_dim=2, missing="impute").predict(cube))
    assert (labels[0] == -1).all()
    assert (labels[1:] >= 0).all()


def test_a_saved_model_labels_raw_rows_alike_in_a_new_process(customers, tmp_path):
    customers.to_csv(data := tmp_path / "c.csv", index=False)
    done = dkselect.jobs.fit(data, tmp_path / "run", 4, labels=tmp_path / "fitted", **EVERY_KIND)
    command = [sys.executable, "-m", "dkselect", "predict", tmp_path / "run", data, "--out", tmp_path / "new"]
    subprocess.run(command, check=True, capture_output=True, timeout=120)
    labels = pd.read_parquet(tmp_path / "new").label
    assert labels.tolist() == pd.read_parquet(tmp_path / "fitted").label.tolist()
    assert np.bincount(labels).tolist() == done.result.sizes.tolist()
    assert json.loads((tmp_path / "run/result.json").read_text())["format_version"] == 2


def test_the_bits_are_the_same_kept_streamed_and_on_a_cluster(customers, client, tmp_path):
    pd.concat([customers] * 40).to_parquet(data := tmp_path / "c.parquet", row_group_size=20_000, index=False)
    first, *others = (
        dkselect.fit(data, 4, describe=["churn", "remark"], examples=2, **EVERY_KIND, **where)
        for where in ({}, {"memory_limit": "1MB"}, {"client": client})
    )
    for other in others:
        assert (other.model_id, other.description) == (first.model_id, first.description)


def test_a_later_fit_inherits_the_preparation_the_ids_and_k(customers):
    earlier = dkselect.fit(customers, 3, **EVERY_KIND)
    later = dkselect.fit(customers.iloc[::2], init=earlier)
    assert later.mapping.kept == [0, 1, 2]
    assert (later.predict(customers) == earlier.predict(customers)).mean() > 0.98


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"transform": {"spent": "log"}}, OptionError, '"spent"'),
        ({"transform": {"plans": "category"}}, DataError, "plans"),
        ({"transform": {"spend": "sqrt"}}, OptionError, "log, clip, category"),
        ({"transform": "log"}, OptionError, "spend=log"),
        ({"transform": {"debt": "log"}}, DataError, '"debt" has negative values'),
        ({"features": ["age", "remark"]}, DataError, '"remark" has more than 256 levels'),
        ({"transform": "auto", "metric": "cosine"}, OptionError, "directions"),
        ({"describe": ["nothing"]}, DataError, "nothing"),
        ({"features": ["age", "blank"], "missing": "impute"}, DataError, "blank has too few values"),
    ],
)
def test_bad_input_names_the_column(customers, options, error, message):
    with pytest.raises(error, match=message):
        dkselect.fit(
            customers.assign(debt=-customers.spend, blank=np.nan)[
                [*customers, "debt", *["blank"] * ("missing" in options)]
            ],
            2,
            **options,
        )


def test_spellings_of_a_level_are_one_level():
    table = pd.DataFrame({"answer": ["Oui", "oui.", "\u00c9t\u00e9", "E\u0301te\u0301", "a", "A"] * 5})
    model = dkselect.fit(table, 4, features=["answer"])
    assert model.sizes.tolist() == [10, 10, 5, 5]
    assert model.predict(pd.DataFrame({"answer": ["OUI", "Oui"]})).nunique() == 1


def test_a_prepared_map_resumes_to_the_same_result(tmp_path):
    cube = np.random.default_rng(0).lognormal(size=(200, 200, 3))
    cube[:9, :, 0] = np.nan
    options = {"feature_dim": 2, "transform": "auto", "missing": "impute"}

    def interrupt(event):
        if event.stage == "Lloyd step 2":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        dkselect.fit(cube, 5, checkpoint=tmp_path, progress=interrupt, **options)
    resumed, whole = dkselect.fit(cube, 5, checkpoint=tmp_path, **options), dkselect.fit(cube, 5, **options)
    assert (resumed.resumed, resumed.model_id) == (True, whole.model_id)
    np.testing.assert_array_equal(resumed.portrait.map, whole.predict(cube))

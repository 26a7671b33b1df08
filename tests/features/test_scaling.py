"""What `scale` divides each column by."""

import numpy as np
import pandas as pd
import pytest

import dkselect


@pytest.fixture
def table():
    return pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 2)) * [5, 50], columns=["a", "b"])


def divisors(table, **options):
    return 1 / dkselect.fit(table, 2, **options).space.factor


@pytest.mark.parametrize("wild", [[1e6], [-1e9, 1e5, 1e15]])
def test_wild_cells_do_not_flatten_their_column(table, wild):
    clean = table.std(ddof=0).to_numpy()
    table.loc[: len(wild) - 1, "a"] = wild
    assert divisors(table) == pytest.approx(clean, rel=0.02)
    assert divisors(table, scale="standard") == pytest.approx(table.std(ddof=0).to_numpy())


def test_a_long_tail_is_not_wild(table):
    table["a"] = np.exp(table.a / 5)
    assert divisors(table) == pytest.approx(table.std(ddof=0).to_numpy())


def test_rounding_noise_is_not_inflated(table):
    table["one"], table["zero"] = (table.a + 1) - table.a, (table.a + 0.1) - 0.1 - table.a
    assert divisors(table)[2:].tolist() == [1, 1]


def test_dummies_weigh_as_one_feature_and_the_notes_say_so(table):
    table = table.join(pd.get_dummies(np.arange(2000) % 4, prefix="shop"))
    model = dkselect.fit(table, 1)
    assert model.sse / 2000 == pytest.approx(3)
    assert "standard deviation" in " ".join(model.notes)

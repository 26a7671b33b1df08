"""The default criterion, on data whose groups are known."""

import tracemalloc

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score, homogeneity_score

import dkselect
from dkselect.criteria.valleys import SIGNIFICANT, valleys
from dkselect.sweep import fitted


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def answer(rows, k=range(1, 13), **options):
    result = dkselect.select_k(rows, k, **options)
    assert result.candidates[0] == result.k == result.picks["auto"]
    return result.k, result.status


def around(rng, centers, sizes, spreads=1.0):
    spreads = np.broadcast_to(spreads, len(centers))
    groups = np.repeat(np.arange(len(centers)), sizes)
    return np.array(centers)[groups] + rng.normal(size=(len(groups), len(centers[0]))) * spreads[groups, None]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_ten_groups_of_unit_vectors(rng, metric):
    rows = around(rng, rng.normal(size=(10, 128)), 200)
    assert answer(rows / np.linalg.norm(rows, axis=1, keepdims=True), metric=metric) == (10, "clear")


ONE_GROUP = {
    "round": lambda rng: rng.normal(size=(3000, 2)),
    "stretched": lambda rng: rng.normal(size=(3000, 3)) * [20, 2, 1],
    "square": lambda rng: rng.random((3000, 2)),
    "segment": lambda rng: rng.random((3000, 1)),
    "skewed": lambda rng: rng.lognormal(size=(3000, 4)),
    "more features than rows": lambda rng: rng.normal(size=(300, 500)),
    "ratings": lambda rng: rng.integers(1, 6, (3000, 3)),
    "flags": lambda rng: rng.integers(0, 2, (3000, 8)),
    "logs of counts": lambda rng: np.log1p(rng.poisson(3, (3000, 2))),
    "copies": lambda rng: np.repeat(rng.normal(size=(100, 2)), 50, axis=0),
    "with strays": lambda rng: rng.normal(size=(3000, 3)) * np.where(np.arange(3000) < 4, 1000, 1)[:, None],
}


@pytest.mark.parametrize("shape", ONE_GROUP)
def test_one_group_gives_one(rng, shape):
    assert answer(ONE_GROUP[shape](rng)) == (1, "no_structure")


def test_no_structure_keeps_the_curve_and_says_what_else_to_do(rng):
    result = dkselect.select_k(rng.normal(size=(500, 2)), range(3, 7))
    assert (result.k, result.model.k, len(result.sse)) == (1, 1, 4)
    assert result.candidates[0] == 1
    assert f"take K = {result.candidates[1]}" in result.verdict.reason


def test_two_distant_triples_list_both_levels(rng):
    triple = np.array([[0, 0], [10, 0], [5, 9]])
    result = dkselect.select_k(around(rng, [*triple, *(triple + 70)], 200))
    assert (list(result.candidates), result.status) == ([6, 2], "ambiguous")


@pytest.mark.parametrize("n_features", [2, 32])
@pytest.mark.parametrize("criterion", ["auto", "pham"])
def test_twelve_blobs_searched_to_eight(blobs, n_features, criterion):
    result = dkselect.select_k(blobs(2400, n_features, 12)[0], range(1, 9), criterion=criterion)
    assert result.status == "range_too_small"


def test_a_grid_far_finer_than_the_range_is_not_taken_for_one_group(rng):
    grid = [(6 * i, 6 * j) for i in range(7) for j in range(7)]
    assert answer(around(rng, grid, 200), range(1, 15)) == (14, "range_too_small")


@pytest.mark.parametrize("ks", [range(1, 8), range(1, 30), range(5, 10), [7], [2, 7, 20]])
def test_any_range_that_holds_the_answer_gives_it(blobs, ks):
    assert answer(blobs(2100, 6, 7)[0], ks) == (7, "clear")


@pytest.mark.parametrize(("ks", "expected"), [([4, 8, 16], 8), (range(10, 14), 10)])
def test_a_range_that_skips_the_answer_names_it(blobs, ks, expected):
    result = dkselect.select_k(blobs(2100, 6, 7)[0], ks)
    assert (result.k, result.status) == (expected, "ambiguous")
    assert "about 7 groups" in result.verdict.reason


CHANGES = {
    "tiny units": lambda rows: rows * 1e-12,
    "offset": lambda rows: rows + 1e9,
    "repeated": lambda rows: np.repeat(rows, 30, axis=0),
    "constant feature": lambda rows: np.column_stack([rows, np.full(len(rows), 7)]),
    "integers": lambda rows: np.round(rows * 10).astype(np.int16),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_answer_survives(blobs, change):
    assert answer(CHANGES[change](blobs(1000, 3, 5)[0])) == (5, "clear")


def test_one_feature(rng):
    assert answer(around(rng, [[0], [10], [20]], 300)) == (3, "clear")


def test_a_two_valued_feature_that_dwarfs_the_others_makes_two_groups(rng):
    assert answer(np.column_stack([rng.integers(0, 2, 1000) * 50, rng.normal(size=1000)])) == (2, "clear")


def test_a_constant_background_is_one_more_group(rng):
    rows = np.vstack([np.zeros((9000, 3)), around(rng, 12 * np.eye(3), 80)])
    assert answer(rows)[0] == 4


def test_small_wide_groups_beside_large_tight_ones(rng):
    centers = [(0, 0), (9, 9), (18, 0), (90, 20), (120, 20), (105, 0), (90, -20), (120, -20)]
    rows = around(rng, centers, [2000] * 3 + [100] * 5, [1] * 3 + [3] * 5)
    assert answer(rows, range(1, 21))[0] == 8


def test_weights_decide_which_groups_exist(blobs, rng):
    rows, groups = blobs(2000, 4, 5)
    assert answer(rows, weights=rng.uniform(1, 9, 2000) * 1e-6 * (groups < 3)) == (3, "clear")


def test_stray_rows_do_not_hide_the_groups(blobs, rng):
    rows, groups = blobs(40_000, 4, 5)
    result = dkselect.select_k(np.vstack([rows, rng.normal(0, 1e4, (3, 4))]), range(1, 13))
    assert (result.k, result.status) == (8, "ambiguous")
    assert "5 groups" in result.verdict.reason
    assert adjusted_rand_score(groups, result.model.predict(rows)) == 1


def test_strays_that_use_up_the_range_are_named(blobs, rng):
    result = dkselect.select_k(np.vstack([blobs(4000, 4, 5)[0], rng.normal(0, 1e4, (15, 4))]), range(1, 9))
    assert result.status == "range_too_small"
    assert "stray rows" in result.verdict.reason


def test_groups_that_k_means_cannot_follow_are_counted(rng):
    rows = rng.normal(size=(4000, 2)) * [4, 0.3] + np.outer(np.arange(4000) % 2, [0, 3])
    result = dkselect.select_k(rows, range(1, 21))
    assert "2 separate groups" in result.verdict.reason
    assert homogeneity_score(np.arange(4000) % 2, result.model.predict(rows)) > 0.95


def test_a_close_call_is_marked_under_every_seed_and_repeats_under_one(rng):
    rows = around(rng, [(0, 0), (3.2, 0), (1.6, 2.8)], 700)
    results = [dkselect.select_k(rows, range(1, 7), seed=seed) for seed in [*range(10), 0]]
    assert {(result.k, result.status) for result in results} == {(3, "ambiguous")}
    assert all(len(result.candidates) > 1 for result in results)
    np.testing.assert_equal(vars(results[0].verdict), vars(results[-1].verdict))


def test_evenly_spread_rows_rarely_show_a_significant_valley(rng):
    scores, _ = valleys(rng.poisson(30, (20_000, 20)).astype(float))
    assert np.mean(scores >= SIGNIFICANT) < 1 / 400


def test_memory_grows_no_faster_than_the_sample(blobs, monkeypatch):
    judge, peaks = fitted.judge, []

    def traced(*arguments):
        judge(*arguments)
        tracemalloc.start()
        verdict = judge(*arguments)
        peaks.append(tracemalloc.get_traced_memory()[1] / verdict.sample_size)
        tracemalloc.stop()
        return verdict

    monkeypatch.setattr(fitted, "judge", traced)
    for n_rows in (5000, 20_000):
        result = dkselect.select_k(blobs(n_rows, 8, 3)[0], range(1, 6), criterion="gap")
        assert 5000 <= result.verdict.sample_size <= n_rows
    assert peaks[1] < 1.2 * peaks[0] < 2000

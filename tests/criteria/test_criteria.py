"""The classical criteria against their definitions, scikit-learn, and the cases of Pham et al. (2005)."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal
from sklearn import datasets, metrics
from sklearn.cluster import KMeans

import dkselect
from dkselect.core.options import CRITERIA
from dkselect.criteria import curve, sampled


@pytest.fixture(scope="module")
def iris():
    rows = datasets.load_iris().data
    return rows, dkselect.select_k(rows, range(1, 8), tol=0)


def along_ks(iris, name, oracle, first=2):
    rows, result = iris
    models = [result.models[k] for k in range(first, 8)]
    expected = [oracle(rows, model.predict(rows), model.centers) for model in models]
    np.testing.assert_allclose(result.verdict.scores[name][first - 1 :], expected, rtol=1e-6)
    return first + np.argmin(expected), first + np.argmax(expected)


def test_calinski_harabasz_matches_scikit_learn(iris):
    _, highest = along_ks(iris, "calinski_harabasz", lambda x, y, _: metrics.calinski_harabasz_score(x, y))
    assert iris[1].picks["calinski_harabasz"] == highest


def test_silhouette_matches_brute_force(iris):
    def oracle(rows, labels, centers):
        own, other = np.sort(cdist(rows, centers))[:, :2].T
        return np.mean((other - own) / other)

    assert iris[1].picks["silhouette"] == along_ks(iris, "silhouette", oracle)[1]


def test_bic_matches_a_likelihood_from_scipy(iris):
    def oracle(rows, labels, centers):
        (n, d), offsets = rows.shape, rows - centers[labels]
        density = multivariate_normal(np.zeros(d), np.mean(offsets**2)).logpdf(offsets)
        likelihood = np.sum(density + np.log(np.bincount(labels)[labels] / n))
        return -2 * likelihood + len(centers) * (d + 1) * np.log(n)

    assert iris[1].picks["bic"] == along_ks(iris, "bic", oracle, first=1)[0]


def test_davies_bouldin_matches_scikit_learn_where_mean_and_rms_radii_agree():
    rng = np.random.default_rng(0)
    centers, radii = rng.normal(size=(300, 3)), rng.uniform(0.01, 0.05, 300)
    corners = np.vstack([np.eye(3), -np.eye(3)])
    rows = (centers[:, None] + radii[:, None, None] * corners).reshape(-1, 3)
    expected = metrics.davies_bouldin_score(rows, np.repeat(np.arange(300), 6))
    assert curve.davies_bouldin(centers, np.full(300, 6.0), 6 * radii**2) == pytest.approx(expected)


def test_gap_matches_one_built_on_scikit_learn():
    rng = np.random.default_rng(0)
    # Symmetry makes the features the principal axes, so the reference box is the bounding box.
    rows = np.vstack([rng.normal([3, 0], 1, (100, 2)) * signs for signs in product([1, -1], repeat=2)])

    def log_sse(points):
        return np.log([KMeans(k, n_init=3, random_state=0).fit(points).inertia_ for k in (1, 2, 3)])

    references = [log_sse(rng.uniform(rows.min(axis=0), rows.max(axis=0), rows.shape)) for _ in range(10)]
    result = dkselect.select_k(rows, range(1, 4), criterion="gap")
    expected = np.mean(references, axis=0) - log_sse(rows)
    np.testing.assert_allclose(result.verdict.scores["gap"], expected, atol=0.05)
    assert result.k == 2


def test_gap_stops_at_the_first_k_within_an_error_of_the_next():
    ks, errors = np.arange(1, 5), np.full(4, 0.1)
    assert sampled.gap_pick(ks, np.array([0, 0.5, 0.55, 0.9]), errors) == 2
    assert sampled.gap_pick(ks, np.array([0, 0.5, 1, np.nan]), errors) == 3


def test_gap_is_computed_only_on_request(iris):
    assert set(iris[1].picks) == set(CRITERIA) - {"gap"}


@given(st.integers(1, 1000), st.lists(st.floats(0.05, 1), min_size=1, max_size=30))
def test_f_follows_the_papers_recurrence(n_features, ratios):
    sse = np.cumprod([1, *ratios])
    expected, alpha = [1.0], 1 - 3 / (4 * n_features)
    for ratio in ratios:
        expected.append(ratio / alpha)
        alpha += (1 - alpha) / 6
    f = curve.pham(np.arange(1, len(sse) + 1), sse, np.append(np.nan, sse[:-1]), n_features)
    np.testing.assert_allclose(f, expected)


def test_f_is_one_after_zero_sse_and_nan_after_a_gap():
    f = curve.pham([2, 3, 8], np.zeros(3), np.array([5, 0, np.nan]), 2)
    np.testing.assert_array_equal(f, [0, 1, np.nan])


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (datasets.load_iris().data, [2, 3]),
        (datasets.load_wine().data, [2, 3]),
        (datasets.load_breast_cancer().data, [2]),
        (np.array(list(product(range(5), repeat=4))), [1]),
    ],
    ids=["iris", "wine", "wdbc", "balance_scale"],
)
def test_f_on_the_papers_benchmark_sets(rows, expected):
    assert list(dkselect.select_k(rows, range(1, 20), scale="standard").pham_ks) == expected


@pytest.mark.parametrize("draw", ["uniform", "normal"])
def test_f_finds_one_cluster_in_a_cube_and_in_a_round_gaussian(draw):
    rows = getattr(np.random.default_rng(0), draw)(size=(5000, 3))
    result = dkselect.select_k(rows, range(1, 20), criterion="pham")
    assert (result.k, result.status, list(result.pham_ks)) == (1, "no_structure", [1])


@pytest.mark.parametrize("k", [2, 3])
def test_f_finds_separated_groups_however_often_rows_repeat(blobs, k):
    rows, _ = blobs(600, 2, k)
    once, thrice = (
        dkselect.select_k(np.repeat(rows, n, axis=0), range(1, 6), criterion="pham") for n in (1, 3)
    )
    assert once.k == thrice.k == k
    np.testing.assert_allclose(once.f, thrice.f, rtol=0.01)


BEND = [100, 80, 60, 40, 20, 19, 18, 17]


@pytest.mark.parametrize(
    ("sse", "expected"),
    [
        (BEND, 5),
        (BEND + [17] * 40, 5),
        (BEND + [17 - i / 10 for i in range(1, 100)], 5),
        ([1000, 500, 250, 110, 30, 28, 26.5, 25], 5),
        ([9, 4, 0, 0, 0], 3),
        (range(20, 0, -1), None),
        (range(20, -1, -1), None),
        ([7] * 10, None),
        ([0] * 10, None),
        ([9, 1], None),
        (1 / np.arange(1, 21), None),
        (1 / np.arange(1, 21) ** 2, None),
    ],
)
@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
def test_sharp_bends(sse, expected, unit):
    bends = np.nan_to_num(curve.bends(np.arange(1, len(sse) + 1), np.array(sse) * unit))
    assert (bends.argmax() + 1 if bends.max() > curve.ELBOW_MARGIN else None) == expected


@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
def test_only_a_straight_curve_has_no_knee(unit):
    ks = np.arange(1, 21)
    assert curve.knee(ks, (21 - ks) * unit) is curve.knee(ks, np.full(20, unit)) is None
    assert 3 <= curve.knee(ks, unit / ks) <= 7
    assert curve.knee(ks, np.maximum(13 - 2 * ks, 1.1 - ks / 100) * unit) == 6


def test_gaps_in_k_make_no_sharp_bend():
    ks = np.array([1, 2, 3, 50, 51, 400])
    assert np.nanmax(curve.bends(ks, 1 / ks)) < 0


@pytest.mark.parametrize("criterion", CRITERIA)
def test_every_criterion_finds_plain_groups(blobs, criterion):
    result = dkselect.select_k(blobs(600, 4, 3)[0], range(2, 7), criterion=criterion)
    assert (result.k, result.status, result.picks[criterion]) == (3, "clear", 3)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_the_first_exact_fit_wins(criterion):
    rows = np.repeat([[0, 0], [0.1, 0], [50, 0], [50, 0.1]], 25, axis=0)
    result = dkselect.select_k(rows, range(1, 5), criterion=criterion)
    assert (result.k, result.status) == (4, "clear")
    assert np.isfinite(result.f).all()


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("ks", [[1], [2], [1, 2, 3]])
def test_three_rows_are_never_clear(criterion, ks):
    result = dkselect.select_k(np.array([[0.0], [1], [5]]), ks, criterion=criterion)
    assert result.k in {1, *ks}
    assert result.status != "clear"


def test_a_pick_that_the_valleys_deny_is_ambiguous():
    rows = np.random.default_rng(0).normal(size=(2000, 2)) * [6, 1]
    result = dkselect.select_k(rows, range(1, 8), criterion="pham")
    assert (result.k, result.status) == (2, "ambiguous")
    assert 1 in result.candidates

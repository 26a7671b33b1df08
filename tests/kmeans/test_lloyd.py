"""Exactness of the fit, against scikit-learn and float64 brute force."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

import dkselect

INITS = ["search", "k-means||", "k-means++", "random"]


def true_sse(rows, centers):
    return cdist(rows, centers, "sqeuclidean").min(axis=1).sum()


@pytest.mark.parametrize("max_iter", [1, 3, 300])
@pytest.mark.parametrize("weighted", [False, True])
def test_fit_matches_scikit_learn_from_the_same_centres(max_iter, weighted):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3000, 5))
    weights = rng.random(3000) if weighted else None
    theirs = KMeans(7, init=rows[:7], tol=0, max_iter=max_iter).fit(rows, sample_weight=weights)
    ours = dkselect.fit(rows, 7, init=rows[:7], tol=0, max_iter=max_iter, weights=weights)
    np.testing.assert_allclose(ours.centers, theirs.cluster_centers_, atol=1e-12)
    np.testing.assert_array_equal(ours.predict(rows), theirs.labels_)
    assert ours.sse == pytest.approx(theirs.inertia_, rel=1e-12)
    assert (ours.n_iter, ours.converged) == (theirs.n_iter_, max_iter == 300)


def test_an_empty_cluster_moves_to_the_farthest_row_as_in_scikit_learn():
    rows = np.random.default_rng(1).normal(size=(500, 2))
    start = np.array([[0.0, 0], [1, 1], [100, 100]])
    ours, theirs = dkselect.fit(rows, 3, init=start, tol=0), KMeans(3, init=start, tol=0).fit(rows)
    np.testing.assert_allclose(ours.centers, theirs.cluster_centers_, atol=1e-12)


def test_many_empty_clusters_are_all_filled():
    rows = np.random.default_rng(1).integers(0, 4, (500, 2)).astype(float)
    assert dkselect.fit(rows, 12, init=np.zeros((12, 2))).sizes.min() > 0


@pytest.mark.parametrize("max_iter", [0, 1, 300])
@pytest.mark.parametrize("kind", ["offset", "tight"])
def test_reported_sse_is_that_of_the_returned_centres(kind, max_iter, blobs):
    rows = blobs(30_000, 4, 5, spread=0.3 if kind == "offset" else 1e-6)[0]
    rows = (rows + 1e6 if kind == "offset" else rows * 1e4).astype(np.float32)
    result = dkselect.select_k(rows, range(1, 9), max_iter=max_iter)
    for model in result.models.values():
        assert model.sse == pytest.approx(true_sse(rows, model.centers), rel=1e-9)
        np.testing.assert_array_equal(model.sizes, np.bincount(model.predict(rows)))


@pytest.mark.parametrize("init", INITS)
@pytest.mark.parametrize("seed", [0, 2**70])
def test_sse_never_rises_with_k(init, seed, blobs):
    rows = blobs(1500, 2, 9)[0]
    result = dkselect.select_k(rows, range(1, 16), init=init, n_init=1, seed=seed, max_iter=4)
    assert (np.diff(result.sse) <= 0).all()
    np.testing.assert_allclose(result.sse, [true_sse(rows, result.models[k].centers) for k in result.ks])
    assert result.model.training.settings["seed"] == seed


def test_a_list_of_k_with_gaps():
    rows = np.random.default_rng(0).random((10_000, 8))
    result = dkselect.select_k(rows, [1, 2, 4, 8])
    np.testing.assert_allclose(result.sse, [true_sse(rows, result.models[k].centers) for k in (1, 2, 4, 8)])
    assert (np.diff(result.sse) < 0).all()
    assert np.isnan(result.f).tolist() == [False, False, True, True]


@pytest.mark.parametrize("unit", [2.0**-20, 2.0**20])
def test_units_change_no_label(unit):
    rows = np.random.default_rng(0).gamma(2, size=(20_000, 3)).astype(np.float32)
    plain, scaled = (dkselect.select_k(rows * np.float32(u), range(1, 8)) for u in (1, unit))
    assert (plain.k, plain.passes) == (scaled.k, scaled.passes)
    for k in plain.ks:
        np.testing.assert_array_equal(plain.models[k].predict(rows), scaled.models[k].predict(rows * unit))


def test_weights_equal_repeats(blobs):
    rows = blobs(600, 3, 4)[0]
    counts = np.random.default_rng(0).integers(0, 4, 600)
    weighted = dkselect.fit(rows, 4, weights=counts, scale="standard")
    repeated = dkselect.fit(np.repeat(rows, counts, axis=0), 4, scale="standard")
    np.testing.assert_allclose(weighted.centers, repeated.centers)
    np.testing.assert_allclose(weighted.sizes, repeated.sizes)
    assert weighted.sse == pytest.approx(repeated.sse)


@pytest.mark.parametrize("scale", ["standard", "minmax"])
def test_scaling_measures_sse_in_the_scaled_space_and_returns_the_datas_units(scale, blobs):
    rows = np.column_stack([blobs(900, 2, 3)[0] * [1, 1000], np.full(900, 0.1)])
    model = dkselect.fit(rows, 3, scale=scale)
    spread = np.append((np.std if scale == "standard" else np.ptp)(rows[:, :2], axis=0), 1)
    assert model.sse == pytest.approx(true_sse(rows / spread, model.centers / spread))
    labels = model.predict(rows)
    np.testing.assert_allclose(model.centers, [rows[labels == label].mean(axis=0) for label in range(3)])


def test_cosine_follows_direction_only():
    rng = np.random.default_rng(0)
    groups = np.arange(900) % 3
    rows = (rng.normal(size=(3, 64))[groups] + rng.normal(0, 0.2, (900, 64))) * rng.uniform(
        0.1, 100, (900, 1)
    )
    rows[0] = 0
    model = dkselect.fit(rows, 3, metric="cosine")
    labels = model.predict(rows)
    assert (labels[0], model.n_skipped) == (-1, 1)
    assert len(set(zip(labels[1:], groups[1:], strict=True))) == 3
    np.testing.assert_allclose(np.linalg.norm(model.centers, axis=1), 1)
    units = rows[1:] / np.linalg.norm(rows[1:], axis=1, keepdims=True)
    assert model.sse == pytest.approx(true_sse(units, model.centers))


def test_clusters_are_numbered_largest_first_and_the_input_is_untouched():
    rows = np.repeat([[0.0], [10], [20]], [5, 50, 20], axis=0) + np.linspace(0, 1, 75)[:, None]
    before = rows.copy()
    assert dkselect.fit(rows, 3).sizes.tolist() == [50, 20, 5]
    assert dkselect.fit(rows, 3, init=[[0], [10], [20]]).sizes.tolist() == [5, 50, 20]
    np.testing.assert_array_equal(rows, before)

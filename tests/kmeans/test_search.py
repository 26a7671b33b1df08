"""How good the centres are, and what bad data gets instead."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import load_wine
from sklearn.preprocessing import normalize

import dkselect
from dkselect import DataError


def sse_of_groups(rows, groups):
    return sum(((rows[groups == g] - rows[groups == g].mean(axis=0)) ** 2).sum() for g in np.unique(groups))


@pytest.fixture(scope="module")
def grid():
    groups = np.arange(2500) % 25
    return np.column_stack(divmod(groups, 5)) + np.random.default_rng(0).normal(0, 0.1, (2500, 2)), groups


@pytest.mark.parametrize("seed", range(10))
def test_the_default_recovers_a_grid_and_restarts_never_hurt(seed, grid):
    rows, groups = grid
    assert dkselect.fit(rows, 25, seed=seed).sse <= sse_of_groups(rows, groups) * (1 + 1e-6)
    one, five = (dkselect.fit(rows, 25, init="random", n_init=n, seed=seed).sse for n in (1, 5))
    assert five <= one * (1 + 1e-12)


def test_restarts_are_different_runs(grid):
    one, twenty = (dkselect.fit(grid[0], 25, init="random", n_init=n).sse for n in (1, 20))
    assert twenty < one


@pytest.mark.parametrize(("n_features", "k"), [(2, 100), (40, 150), (400, 10), (400, 120), (32, 700)])
def test_every_group_is_found(n_features, k, blobs):
    rows, groups = blobs(20_000, n_features, k)
    assert dkselect.fit(rows, k).sse <= sse_of_groups(rows, groups) * 1.001


def test_a_sweep_is_no_worse_than_ten_starts_of_scikit_learn():
    rows = load_wine().data
    rows = rows / rows.std(axis=0)
    theirs = [KMeans(k, n_init=10, random_state=0).fit(rows).inertia_ for k in range(1, 13)]
    assert (dkselect.select_k(rows, range(1, 13)).sse <= np.multiply(theirs, 1.005)).all()


@pytest.mark.parametrize("n_rows", [300_000, 2_000_000])
@pytest.mark.parametrize("n_far", [3, 60_000])
def test_rows_that_a_uniform_sample_misses_get_their_centres(n_far, n_rows, blobs):
    """Few far rows; or so many, of so little weight, that one round of seeding cannot be enough."""
    rows, groups = blobs(n_rows, 2, 4)
    rows[:3], groups[:3] = [[1e4, 0], [0, 1e4], [-1e4, 0]], [4, 5, 6]
    rows[3:n_far], groups[3:n_far] = rows[3:n_far] * 0.01 + 500, 7
    k = len(np.unique(groups))
    assert dkselect.fit(rows, k).sse <= sse_of_groups(rows, groups) * 1.001


@pytest.mark.parametrize("seed", range(3))
def test_a_few_rows_between_the_others_are_found_though_no_range_shows_them(seed):
    rng = np.random.default_rng(seed)
    corners = np.array([[0, 0], [0, 1e3], [1e3, 0], [1e3, 1e3], [500, 500]])
    groups = rng.integers(4, size=2_000_000)
    groups[rng.integers(len(groups), size=2)] = 4
    rows = corners[groups] + rng.normal(0, 0.1, (len(groups), 2))
    assert dkselect.fit(rows, 5, seed=seed).sse <= sse_of_groups(rows, groups) * 1.001


def test_one_heavy_row_is_not_missed():
    rng = np.random.default_rng(0)
    rows, weights = rng.normal(size=(2_000_000, 2)), np.ones(2_000_000)
    rows[77], weights[77] = [0.5, 0.5], 1e9
    centers = dkselect.fit(rows, 3, weights=weights).centers
    assert np.abs(centers - 0.5).max(axis=1).min() < 1e-3


@pytest.mark.parametrize("tol", [None, 1e-2])
@pytest.mark.parametrize(("n_features", "metric"), [(3, "euclidean"), (96, "euclidean"), (96, "cosine")])
def test_many_centres_beat_a_start_of_scikit_learn(n_features, metric, tol):
    rng = np.random.default_rng(0)
    rows = rng.gamma(2, size=(12_000, n_features)) / np.arange(1, n_features + 1)
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True) if metric == "cosine" else rows
    model = dkselect.fit(rows, 300, metric=metric, tol=tol)
    theirs = KMeans(300, init="random", n_init=1, max_iter=3 if tol else 25, random_state=0).fit(rows)
    centers = normalize(theirs.cluster_centers_) if metric == "cosine" else theirs.cluster_centers_
    ours, theirs = (cdist(rows, found, "sqeuclidean").min(axis=1).sum() for found in (model.centers, centers))
    assert (model.sse, model.sizes.min() > 0) == (pytest.approx(ours), True)
    assert ours < theirs


def test_mostly_invalid_rows_still_give_a_full_sample(blobs):
    rows = np.full((400_000, 2), np.nan)
    rows[::400], groups = blobs(1000, 2, 6)
    result = dkselect.select_k(rows, range(1, 10), missing="skip")
    assert (result.n_rows, result.n_skipped, result.verdict.sample_size) == (1000, 399_000, 1000)
    assert result.models[6].sse == pytest.approx(sse_of_groups(rows[::400], groups))


@pytest.mark.parametrize("init", ["search", "k-means||", "k-means++", "random"])
def test_a_sweep_stops_at_the_number_of_distinct_rows(init):
    rows = np.repeat([[0.1, 0.7], [0.3, 0.2], [0.9, 0.9], [0.31, 0.2]], [40_000, 30_000, 20_000, 1], axis=0)
    with pytest.warns(UserWarning, match="stops at K = 4"):
        result = dkselect.select_k(rows, range(1, 21), init=init, scale="standard")
    assert (result.ks.tolist(), result.k, result.sse[-1]) == ([1, 2, 3, 4], 4, 0)
    assert np.isfinite(result.f).all()


def test_a_fit_beyond_the_distinct_rows_leaves_clusters_empty():
    with pytest.warns(UserWarning, match="only 2 distinct rows"):
        model = dkselect.fit(np.repeat([[0.0], [1.0]], 5, axis=0), 3)
    assert (model.sizes.tolist(), model.sse) == ([5, 5, 0], 0)


def test_three_valid_rows():
    rows = np.full((103, 2), np.nan)
    rows[[5, 50, 70]] = [[0, 0], [1, 0], [5, 5]]
    with pytest.raises(DataError, match="K = 5 is more than the 3 valid rows"):
        dkselect.fit(rows, 5, missing="skip")
    with pytest.warns(UserWarning, match="stops at K = 3"):
        assert dkselect.select_k(rows, range(1, 11), missing="skip").ks.tolist() == [1, 2, 3]


def test_an_earlier_model_is_a_start_that_cannot_hurt(blobs):
    rows = blobs(2000, 3, 8, spread=0.5)[0]
    earlier = dkselect.fit(rows, 6, n_init=4, tol=0)
    later = dkselect.select_k(rows, range(2, 9), init=earlier).models[6]
    assert later.sse <= cdist(rows, earlier.centers, "sqeuclidean").min(axis=1).sum() * (1 + 1e-12)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (np.full((5, 2), np.nan), {}, "no valid rows"),
        (np.empty((0, 2)), {}, "no rows"),
        (np.array([[1.0, 2], [3, np.inf], [4, 5]]), {"missing": "error"}, "1 of the 3 rows.*feature 1 in 1"),
        (np.eye(3), {"weights": [1, -2, 1]}, "Row 1 .* weight -2"),
        (np.eye(3), {"weights": [1, 1, np.nan]}, "Row 2 .* weight nan"),
        (np.eye(3), {"weights": [0, 0, 0]}, "weight of zero"),
        (np.eye(3) * 1.7e308, {}, "too large"),
        (np.eye(3) * 1e-200, {}, "too little"),
        (np.zeros((3, 2)), {"metric": "cosine"}, "zero vectors"),
    ],
)
def test_bad_data_is_refused_with_its_cause(rows, options, message):
    with pytest.raises(DataError, match=message):
        dkselect.fit(rows, 2, **options)


@pytest.mark.parametrize(
    ("shape", "k", "limit", "message"),
    [
        ((10**7, 2), 70_000, None, "K is limited to 65,536.*would need about"),
        ((10, 200_000), 2, None, "200,000 features, but inputs are limited to 131,072"),
        ((10**7, 1536), 20_000, "1GB", "would need about .* but the limit is"),
    ],
)
def test_limits_are_refused_before_any_read(shape, k, limit, message):
    import dask.array as da

    def unreadable(block):
        raise AssertionError

    rows = da.empty(shape, chunks=(10**5, -1)).map_blocks(unreadable, meta=np.empty((0, 0)))
    with pytest.raises(DataError, match=message):
        dkselect.fit(rows, k, memory_limit=limit)

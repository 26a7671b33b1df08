import pickle
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import dkselect
from dkselect import KMeans


def failed_checks(estimator):
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    assert len(results) > 40
    return {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}


@pytest.mark.filterwarnings("ignore")
def test_fails_no_check_that_scikit_learns_passes():
    theirs = failed_checks(cluster.KMeans(2))
    assert {name: error for name, error in failed_checks(KMeans(2)).items() if name not in theirs} == {}


def test_matches_scikit_learn_given_its_parameters():
    rng = np.random.default_rng(0)
    rows, fresh, weights = rng.normal(size=(600, 4)), rng.normal(size=(600, 4)), rng.uniform(size=600)
    theirs = cluster.KMeans(5, init=rows[:5], n_init=1, tol=0).fit(rows, sample_weight=weights)
    ours = KMeans(**theirs.get_params()).fit(rows, sample_weight=weights)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-9)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_array_equal(ours.predict(fresh), theirs.predict(fresh))
    np.testing.assert_allclose(ours.transform(fresh), theirs.transform(fresh))
    assert ours.inertia_ == pytest.approx(theirs.inertia_)
    assert ours.score(fresh, sample_weight=weights) == pytest.approx(
        theirs.score(fresh, sample_weight=weights)
    )


@pytest.mark.parametrize(
    ("dtype", "spread", "tolerance"), [(np.float32, 0.1, 1e-6), (np.float64, 1e-6, 1e-9)]
)
def test_transform_and_score_are_exact_for_tight_clusters_far_apart(blobs, dtype, spread, tolerance):
    rows = (blobs(900, 5, 3, spread=spread / 1e4)[0] * 1e4 + 1e5).astype(dtype)
    fitted = KMeans(3, random_state=0).fit(rows)
    exact = cdist(rows.astype(np.float64), fitted.cluster_centers_)
    assert fitted.transform(rows).dtype == dtype
    np.testing.assert_allclose(fitted.transform(rows), exact, rtol=tolerance)
    assert fitted.score(rows) == pytest.approx(-(exact.min(axis=1) ** 2).sum(), rel=1e-6)


@pytest.mark.parametrize("n_clusters", ["auto", range(2, 8), [3, 4, 5, 6]])
def test_chooses_k_in_a_pipeline(blobs, n_clusters):
    rows, groups = blobs(1200, 3, 4)
    frame = pd.DataFrame(rows * [1, 1000, 0.001], columns=["a", "b", "c"])
    pipeline = clone(make_pipeline(StandardScaler(), KMeans(n_clusters, random_state=0)))
    pipeline.set_output(transform="pandas")
    assert adjusted_rand_score(groups, pipeline.fit_predict(frame)) == 1
    assert pipeline[-1].n_clusters_ == pipeline[-1].selection_.k == 4
    assert list(pipeline[-1].feature_names_in_) == ["a", "b", "c"]
    assert list(pipeline.transform(frame).columns) == [f"kmeans{i}" for i in range(4)]


def test_named_columns_are_neither_scaled_nor_dropped():
    frame = pd.DataFrame({"id": np.arange(200), "x": np.arange(200) % 2})
    named, plain = (KMeans(2, random_state=0).fit(X) for X in (frame, frame.to_numpy()))
    np.testing.assert_array_equal(named.cluster_centers_, plain.cluster_centers_)
    with pytest.raises(ValueError, match="feature names"):
        named.predict(frame[["x", "id"]])


@pytest.mark.parametrize("kind", ["array", "unknown chunks", "frame", "zarr"])
def test_lazy_input_gives_lazy_results_and_a_small_pickle(blobs, kind):
    rows, _ = blobs(6000, 4, 3)
    weights = np.random.default_rng(0).uniform(size=len(rows))
    array = da.from_array(rows, chunks=(2500, 3))
    lazy = {
        "array": array,
        "unknown chunks": array[array[:, 0] > -100],
        "frame": dd.from_pandas(pd.DataFrame(rows, columns=list("abcd")), npartitions=3),
        "zarr": zarr.array(rows, chunks=(2500, 4)),
    }[kind]
    eager = KMeans(3, random_state=0).fit(rows, sample_weight=weights)
    fitted = KMeans(3, random_state=0).fit(lazy, sample_weight=weights)
    results = fitted.labels_, fitted.predict(lazy), fitted.transform(lazy)
    assert all(isinstance(result, da.Array) for result in results)
    for result, expected in zip(results, (eager.labels_, eager.labels_, eager.transform(rows)), strict=True):
        np.testing.assert_allclose(result.compute(), expected)
    assert fitted.score(lazy, sample_weight=weights) == pytest.approx(-eager.inertia_)
    assert len(pickle.dumps(fitted)) < 10_000
    assert hasattr(fitted, "labels_")


def test_predict_and_transform_compute_nothing(blobs):
    rows, _ = blobs(300, 2, 3)
    fitted = KMeans(3).fit(rows)
    lazy = da.from_delayed(dask.delayed(pytest.fail)("computed"), rows.shape, rows.dtype)
    assert fitted.predict(lazy).shape == (300,)
    assert fitted.transform(lazy).shape == (300, 3)


def test_fits_persisted_data_on_the_current_client(blobs, client):
    rows, groups = blobs(4000, 3, 3)
    with client.as_current():
        fitted = KMeans(3, random_state=0).fit(client.persist(da.from_array(rows, chunks=1000)))
        assert adjusted_rand_score(groups, client.compute(fitted.labels_).result()) == 1
    assert adjusted_rand_score(groups, pickle.loads(pickle.dumps(fitted)).predict(rows)) == 1


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
@pytest.mark.parametrize("method", ["fit", "predict", "transform", "score"])
def test_nan_is_refused(blobs, wrap, method):
    rows, _ = blobs(300, 2, 3)
    fitted = KMeans(3).fit(rows)
    rows[7, 1] = np.nan
    with pytest.raises(dkselect.DataError, match="NaN"):
        dask.compute(getattr(fitted, method)(wrap(rows)))


def test_every_kind_of_random_state_decides_the_draws():
    rows = np.random.default_rng(0).uniform(size=(200, 2))

    def sse(random_state):
        return KMeans(6, init="random", n_init=1, max_iter=1, random_state=random_state).fit(rows).inertia_

    for make in (int, np.random.RandomState, np.random.default_rng, np.random.seed):
        assert sse(make(1)) == sse(make(1)) != sse(make(2))


def test_reordered_centres_are_followed(blobs):
    rows, _ = blobs(300, 2, 3)
    fitted = KMeans(3).fit(rows)
    fitted.cluster_centers_ = fitted.cluster_centers_[::-1]
    np.testing.assert_array_equal(fitted.predict(rows), 2 - fitted.labels_)


def test_cosine_distances_are_between_unit_vectors(blobs):
    rows = blobs(300, 6, 3)[0] * np.linspace(0.1, 50, 300)[:, None]
    fitted = KMeans(3, metric="cosine").fit(rows)
    squares = 2 * cdist(rows, fitted.cluster_centers_, "cosine")
    np.testing.assert_allclose(fitted.transform(rows) ** 2, squares, rtol=1e-8)
    assert fitted.score(rows) == pytest.approx(-squares.min(axis=1).sum())


@pytest.mark.parametrize(
    "parameters",
    [
        {"algorithm": "elkan"},
        {"criterion": "bic"},
        {"init": print},
        {"n_clusters": 2.5},
        {"n_clusters": "best"},
    ],
)
def test_a_parameter_that_cannot_be_honoured_is_refused(parameters):
    with pytest.raises(dkselect.OptionError):
        KMeans(**parameters).fit(np.eye(10))


def test_says_how_to_get_scikit_learn(monkeypatch):
    monkeypatch.delitem(sys.modules, "dkselect.estimator")
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    with pytest.raises(ImportError, match=r"pip install .*scikit-learn"):
        dkselect.KMeans()

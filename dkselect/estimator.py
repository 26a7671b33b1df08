"""`dkselect.KMeans`: scikit-learn's estimator protocol in front of `fit` and `select_k`."""

from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from dask.base import is_dask_collection
from numpy.typing import NDArray

from dkselect import api
from dkselect.core.keywords import Criterion, Metric, PredictOptions
from dkselect.core.options import Options
from dkselect.errors import DataError, InvalidRowsError, OptionError
from dkselect.kernels.codebook import Codebook
from dkselect.passes.runner import Runner
from dkselect.results.model import Model
from dkselect.results.selection import Selection
from dkselect.sources import open_source
from dkselect.sweep.request import Request

try:
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
    from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data
except ImportError as error:
    raise ImportError(
        "dkselect.KMeans needs scikit-learn 1.6 or later: pip install -U scikit-learn. "
        "dkselect.fit and dkselect.select_k work without it."
    ) from error

# Slices of this many values stay in the cache from one NumPy call to the next.
_SLICE = 2**15
_INVALID = "X has a row with NaN or infinity, or of zero length under cosine. Impute or drop it."


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """K-means with the interface of scikit-learn's and dask-ml's: no scaling, and NaN is refused.

    Rows in memory give NumPy results. A Dask collection or zarr array is never loaded: it gives lazy Dask
    arrays. Work runs on the current `Client` if there is one.

    Parameters
    ----------
    n_clusters : int, range, list or "auto"
        K; or the K to choose among, which "auto" leaves to the data.
    init : "search", "k-means||", "k-means++", "random" or array of shape (n_clusters, n_features)
    n_init : int or "auto"
        Independent starts; the lowest SSE wins.
    max_iter : int
    tol : float or None
        The relative gain in SSE below which a fit stops; 0 runs to a fixed point, and None leaves it to
        `dkselect.fit`.
    verbose : int
        Show progress unless 0.
    random_state : int, RandomState, Generator or None
        None draws from NumPy's global state.
    copy_x : bool
        True asks that X stay unchanged, False that it not be copied to that end. Both always hold.
    algorithm : "lloyd", or dask-ml's name for it, "full"
    criterion, metric, memory_limit
        As for `dkselect.select_k`.

    Attributes
    ----------
    cluster_centers_ : float64 array of shape (n_clusters_, n_features_in_)
    labels_ : int32 array of shape (n_rows,)
    inertia_ : float
    n_iter_, n_clusters_, n_features_in_ : int
    feature_names_in_ : array of str, if X had names
    model_ : dkselect.Model
    selection_ : dkselect.Selection, or None if `n_clusters` is an int
    """

    def __init__(
        self,
        n_clusters: Any = 8,
        *,
        init: Any = "search",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float | None = None,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        criterion: Criterion = "auto",
        metric: Metric = "euclidean",
        memory_limit: str | int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.criterion = criterion
        self.metric = metric
        self.memory_limit = memory_limit

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster X (n_rows, n_features). `y` is there for pipelines."""
        options = self._options()
        rows, options["weights"] = _weighted(self._rows(X, reset=True), sample_weight)
        try:
            self.selection_, model = self._run(rows, options)
        except InvalidRowsError as error:
            # The engine would advise missing="skip", which is no parameter here.
            raise DataError(_INVALID) from error

        self.model_ = model
        self.cluster_centers_ = model.centers.copy()
        self.inertia_, self.n_iter_ = model.sse, model.n_iter
        self.n_clusters_ = self._n_features_out = model.k
        self.labels_ = self._labels(rows)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Cluster X, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Cluster X, and return its distances to the centres."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def predict(self, X: Any) -> Any:
        """(n_rows,) the index of each row's nearest centre."""
        return self._labels(self._rows(X))

    def transform(self, X: Any) -> Any:
        """(n_rows, n_clusters_) the distance from each row to each centre."""
        rows, model = self._rows(X), self._model()
        if isinstance(rows, np.ndarray):
            return _distances(rows, model)
        meta = _distances(np.empty((0, rows.shape[1]), rows.dtype), model)
        return rows.map_blocks(_distances, model, chunks=(rows.chunks[0], (model.k,)), meta=meta)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the SSE of X to the centres."""
        rows, weights = _weighted(self._rows(X), sample_weight)
        model = self._model()
        codebook = model.space.codebook(model.centers)
        if isinstance(rows, np.ndarray):
            squares = _squares(rows, codebook)
        else:
            squares = rows.map_blocks(_squares, codebook, drop_axis=1, meta=np.empty(0))
        return -float((squares if weights is None else squares * weights).sum())

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        # Lazy labels hold the graph of the training rows, and with it the rows or a client's futures.
        if is_dask_collection(state.get("labels_")):
            del state["labels_"]
        return state

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _run(self, rows: Any, options: dict[str, Any]) -> tuple[Selection | None, Model]:
        if isinstance(self.n_clusters, Real):
            if self.criterion != "auto":
                raise OptionError(f'criterion={self.criterion!r} needs n_clusters="auto" or a range of K.')
            # A report's projection would add a third to a small fit.
            return None, api.solve(rows, replace(Request.for_fit(self.n_clusters, options), projects=False))  # type: ignore[arg-type]
        searched: dict[str, Any] = {} if _is_auto(self.n_clusters) else {"k": self.n_clusters}
        selection = api.select_k(rows, criterion=self.criterion, **searched, **options)
        return selection, selection.model

    def _options(self) -> dict[str, Any]:
        if self.algorithm not in ("lloyd", "full"):
            raise OptionError(f'algorithm must be "lloyd", not {self.algorithm!r}.')
        if callable(self.init) or isinstance(self.init, Model):
            raise OptionError("init must be the name of a method or an array of centres.")
        return {
            "init": self.init if isinstance(self.init, str) else np.asarray(self.init),
            "n_init": None if _is_auto(self.n_init) else self.n_init,
            "max_iter": self.max_iter,
            "tol": self.tol,
            "seed": _seed(self.random_state),
            "scale": "none",
            "metric": self.metric,
            "missing": "error",
            "memory_limit": self.memory_limit,
            "progress": bool(self.verbose),
        }

    def _rows(self, X: Any, reset: bool = False) -> Any:
        """X as a NumPy or Dask matrix of the values that are clustered, checked against those of the fit."""
        if not reset:
            check_is_fitted(self)
        library = type(X).__module__.partition(".")[0]
        if not is_dask_collection(X) and library not in ("zarr", "xarray", "h5py", "netCDF4"):
            X = X.astype(np.float64).filled(np.nan) if np.ma.is_masked(X) else X
            # NaN is found by the passes, at no cost.
            rows = validate_data(self, X, reset=reset, ensure_all_finite=False)
            return rows.astype(np.float64) if rows.dtype == object else rows
        if X.ndim != 2:
            raise DataError(f"X must have 2 dimensions, rows and features, not {X.ndim}.")
        # scikit-learn would load X to look at it, so it gets an empty likeness.
        likeness = X.head(0, compute=False) if hasattr(X, "columns") else np.empty((0, X.shape[1]))
        validate_data(self, likeness, reset=reset, skip_check_array=True)
        if hasattr(X, "columns"):
            return _as_array(X)
        # Packed values, nodata and lost chunks are for the reader to tell.
        with Runner(options := Options(feature_dim=1)) as runner:
            source: Any = open_source(X, options, runner.context)
        return source.matrix() if library == "zarr" or is_dask_collection(X) else source.matrix().compute()

    def _model(self) -> Model:
        """The fitted model, with `cluster_centers_` as they are now: people reorder and replace them."""
        if np.array_equal(self.cluster_centers_, self.model_.centers):
            return self.model_
        return Model.from_centers(self.cluster_centers_, metric=self.metric)

    def _labels(self, rows: Any) -> Any:
        options: PredictOptions = {} if self.memory_limit is None else {"memory_limit": self.memory_limit}
        labels = self._model().predict(rows, **options)
        if isinstance(labels, np.ndarray):
            return _all_valid(labels)
        return labels.map_blocks(_all_valid, meta=np.empty(0, labels.dtype))


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _seed(random_state: Any) -> int:
    if isinstance(random_state, Integral):
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31 - 1))
    return int(check_random_state(random_state).randint(2**31 - 1))


def _as_array(lazy: Any) -> Any:
    """The array behind a Dask DataFrame or Series, or an xarray DataArray."""
    if hasattr(lazy, "to_dask_array"):
        return lazy.astype(np.float64).to_dask_array()
    return lazy.data if hasattr(lazy, "dims") else lazy


def _weighted(rows: Any, sample_weight: Any) -> tuple[Any, Any]:
    """The rows and their weights, with lengths that are known and agree."""
    if sample_weight is None:
        return rows, None
    lazy = is_dask_collection(sample_weight)
    weights: Any = _as_array(sample_weight) if lazy else np.asarray(sample_weight, np.float64)
    rows, weights = (a.copy().compute_chunk_sizes() if np.isnan(a.size) else a for a in (rows, weights))
    if weights.ndim == 0:
        weights = np.broadcast_to(weights, rows.shape[:1])
    if weights.shape != rows.shape[:1]:
        raise DataError(f"sample_weight has shape {weights.shape}, but X has {rows.shape[0]:,} rows.")
    return rows, weights


def _all_valid(values: NDArray[Any]) -> NDArray[Any]:
    """`values`, which are labels or distances, unless -1 or NaN marks an invalid row among them."""
    if not values.min(initial=0) >= 0:
        raise DataError(_INVALID)
    return values


def _squares(rows: NDArray[Any], codebook: Codebook) -> NDArray[np.float64]:
    """(n,) squared distances to the nearest centre."""
    return _all_valid(codebook.assign(rows)[1])


def _distances(rows: NDArray[Any], model: Model) -> NDArray[Any]:
    """(n, k), in float32 for float32 rows and else in float64."""
    distances = np.empty((len(rows), model.k), np.float32 if rows.dtype == np.float32 else np.float64)
    origin = model.centers.mean(axis=0)
    centers = model.centers - origin
    center_norms = np.einsum("ij,ij->i", centers, centers)
    pulls = -2 * centers.T
    step = max(256, _SLICE // max(centers.shape))
    for start in range(0, len(rows), step):
        with np.errstate(invalid="ignore"):
            points = model.space.as_centers(rows[start : start + step])
            shifted = points - origin
            norms = np.einsum("ij,ij->i", shifted, shifted)[:, None]
            squares = shifted @ pulls
        if not np.isfinite(norms).all() or (norms.max() > 1e70 and not model.space.valid(points).all()):
            raise DataError(_INVALID)
        squares += center_norms
        squares += norms
        # The dot-product form loses digits close to a centre, so those pairs are measured directly.
        row, center = np.divmod(np.flatnonzero(squares < 1e-5 * norms), model.k)
        squares[row, center] = ((points[row] - model.centers[center]) ** 2).sum(axis=1)
        np.sqrt(squares, out=distances[start : start + step], casting="same_kind")
    return distances

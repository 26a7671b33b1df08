"""The other tools, each in a process of its own, with all cores and the rows already in memory."""

import multiprocessing
import time
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np

from matrix.common import timed


class Result(NamedTuple):
    """If not `finished`, `seconds` is the time limit and `centers` holds the K done by then."""

    seconds: float
    centers: list
    finished: bool


def scikit_learn(rows, k, n_init=1):
    from sklearn.cluster import KMeans

    return KMeans(k, n_init=n_init, random_state=0).fit(rows).cluster_centers_


def intelex(rows, k):
    from sklearnex.cluster import KMeans

    return KMeans(k, n_init=1, random_state=0).fit(rows).cluster_centers_


def scikit_learn_sampled(rows, k):
    from sklearn.cluster import KMeans

    sample = rows[np.random.default_rng(0).choice(len(rows), min(len(rows), 16_384), replace=False)]
    model = KMeans(k, n_init=3, random_state=0).fit(sample)
    model.score(rows)
    return model.cluster_centers_


def faiss(rows, k):
    """Trains on its own subsample, then scores all rows, without which there is no SSE curve."""
    import faiss

    options = {"nredo": 3, "init_method": faiss.ClusteringInitMethod_KMEANS_PLUS_PLUS}
    model = faiss.Kmeans(rows.shape[1], k, seed=0, min_points_per_centroid=1, **options)
    model.train(rows)
    model.index.search(rows, 1)
    return model.centroids


def super_k_means(rows, k, **options):
    from superkmeans import SuperKMeans

    model = SuperKMeans(k, rows.shape[1], **options)
    centers = model.train(rows)
    model.assign_training_points(rows, centers)
    return centers


def dask_ml(rows, k):
    import dask.array as da
    from dask_ml.cluster import KMeans

    # Unnamed, so that no time goes to hashing. Two chunks a core suit it best.
    chunks = (-(-len(rows) // (2 * multiprocessing.cpu_count())), -1)
    return KMeans(k, random_state=0).fit(da.from_array(rows, chunks, name=False)).cluster_centers_


PEERS = {
    "scikit-learn": scikit_learn,
    "scikit-learn, 10 starts": partial(scikit_learn, n_init=10),
    "scikit-learn-intelex": intelex,
    "scikit-learn, sampled": scikit_learn_sampled,
    "faiss": faiss,
    "SuperKMeans, flat": partial(super_k_means, hierarchical=False, iters=25, sampling_fraction=1),
    "SuperKMeans, hierarchical": partial(super_k_means, hierarchical=True),
    "dask-ml": dask_ml,
}


def run(name, path, ks, limit, repeats=1):
    """Fit each of `ks` to the rows in the .npy file at `path`, giving up after `limit` seconds a repeat."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_work, args=(name, path, ks, repeats, sender))
    process.start()
    sender.close()
    try:
        receiver.recv()
        deadline, centers = time.perf_counter() + limit * repeats, []
        while len(centers) < len(ks) and receiver.poll(max(0, deadline - time.perf_counter())):
            centers.append(receiver.recv())
        return (
            Result(receiver.recv(), centers, True)
            if len(centers) == len(ks)
            else Result(limit, centers, False)
        )
    finally:
        process.kill()
        process.join()


def _work(name, path, ks, repeats, sender):
    warnings.simplefilter("ignore")
    fit, rows = PEERS[name], np.load(path)
    fit(rows[:: max(1, len(rows) // 4096)].copy(), min(256, ks[-1]))
    sender.send("ready")
    seconds = 0.0
    for k in ks:
        took, centers = timed(partial(fit, rows, k), repeats)
        seconds += took
        sender.send(np.asarray(centers, np.float64))
    sender.send(seconds)

"""The matrices that are clustered, as float32. docs/performance.md credits the real ones."""

import gzip
from functools import partial
from pathlib import Path

import numpy as np
import rasterio
from sklearn.datasets import load_sample_images
from sklearn.feature_extraction.image import extract_patches_2d

from matrix.common import blobs, chunk_rows, store_chunks

# Where Debian's dataset-fashion-mnist puts it.
FASHION = Path("/usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz")


def _landsat(folder):
    with rasterio.open(folder / "raw/L7_ETMs.tif") as scene:
        return scene.read().reshape(scene.count, -1).T


def _patches(folder, side):
    photos = [extract_patches_2d(photo, (side, side)) for photo in load_sample_images().images]
    return np.concatenate(photos).reshape(-1, 3 * side**2)


def _embeddings(folder):
    names = "banking77", "clinc150", "hwu64", "snips", "agnews"
    rows = np.concatenate([np.load(folder / f"labelled/{name}.npz")["X"] for name in names], dtype=np.float32)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def _fashion(folder):
    return np.frombuffer(gzip.decompress(FASHION.read_bytes()), np.uint8, offset=16).reshape(-1, 784)


def _tiles(folder, size, steps):
    windows = np.lib.stride_tricks.sliding_window_view(_fashion(folder).reshape(-1, 28, 28), size, (1, 2))
    return windows[:, :: steps[0], :: steps[1]].reshape(-1, size[0] * size[1])


REAL = {
    "Landsat pixels": _landsat,
    "skin colours": lambda folder: np.load(folder / "large/skin.npy"),
    "NYC flights": lambda folder: np.load(folder / "large/nyc_flights.npy"),
    "small photo patches": partial(_patches, side=3),
    "photo patches": partial(_patches, side=6),
    "sentence embeddings": _embeddings,
    "Fashion-MNIST": _fashion,
    "small Fashion tiles": partial(_tiles, size=(3, 3), steps=(5, 5)),
    "Fashion tiles": partial(_tiles, size=(5, 5), steps=(3, 3)),
    "large Fashion tiles": lambda folder: _tiles(folder, (8, 16), (4, 2))[:2_000_000],
}

GENERATED = {
    "blobs": partial(blobs, 4_000_000, 32),
    "wide blobs": partial(blobs, 200_000, 768, seed=4),
    "one Gaussian": lambda: np.random.default_rng(1).standard_normal((500_000, 16)),
    "heavy tails": lambda: np.random.default_rng(1).standard_t(2.5, (500_000, 8)),
    "uniform, narrow": lambda: np.random.default_rng(0).random((4_000_000, 3)),
    "uniform": lambda: np.random.default_rng(0).random((2_000_000, 16)),
}


def tile_chunks(size, n_rows):
    """The first of all Fashion-MNIST's windows of a `size`, too many for memory, as (first row, rows)."""
    windows = np.lib.stride_tricks.sliding_window_view(_fashion(None).reshape(-1, 28, 28), size, (1, 2))
    step, each = chunk_rows(size[0] * size[1]), windows.shape[1] * windows.shape[2]
    for start in range(0, n_rows, step):
        some = windows[start // each : (start + step) // each + 1].reshape(-1, size[0] * size[1])
        yield start, some[start % each :][: min(step, n_rows - start)].astype(np.float32)


def store_tiles(path, size, n_rows):
    return store_chunks(path, tile_chunks(size, n_rows), n_rows, size[0] * size[1])


def load(name, folder):
    return np.ascontiguousarray((REAL[name](folder) if name in REAL else GENERATED[name]()), np.float32)

"""The labelled sets that the criteria are scored on: a folder of public ones, and generated ones."""

import csv
import hashlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    name: str
    family: str
    accepted: tuple[int, ...]
    make: Callable[[np.random.Generator], np.ndarray]
    metric: str = "euclidean"

    @property
    def digest(self) -> int:
        return int.from_bytes(hashlib.sha256(self.name.encode()).digest()[:4])

    @property
    def half(self) -> str:
        """Fixed by the name alone. Constants may be set on "tuning" only."""
        return ("tuning", "held out")[self.digest % 2]

    @property
    def ks(self) -> range:
        return range(1, max(20, int(1.3 * max(self.accepted) + 2)) + 1)

    def rows(self, draw: int = 0) -> np.ndarray:
        return self.make(np.random.default_rng([self.digest, draw]))


def public(folder: Path) -> Iterator[Case]:
    """`folder` has index.tsv, with columns name and accepted_ks, and NAME.npz with the rows as X."""
    with (folder / "index.tsv").open() as index:
        for entry in csv.DictReader(index, delimiter="\t"):
            accepted = tuple(map(int, entry["accepted_ks"].split(",")))
            path = folder / f"{entry['name']}.npz"
            yield Case(entry["name"], "public", accepted, lambda _, path=path: np.load(path)["X"])


def rotation(rng, d):
    return np.linalg.qr(rng.normal(size=(d, d)))[0]


BLOBS = {
    "gaussian": lambda rng, n, d: rng.standard_normal((n, d), np.float32),
    "uniform": lambda rng, n, d: rng.random((n, d), np.float32),
    "stretched": lambda rng, n, d: rng.normal(size=(n, d)) * np.geomspace(8, 1, d) @ rotation(rng, d),
    "box": lambda rng, n, d: rng.random((n, d)) * np.geomspace(4, 1, d),
    "lognormal": lambda rng, n, d: rng.lognormal(0, 0.8, (n, d)),
    "exponential": lambda rng, n, d: rng.exponential(size=(n, d)),
    "student": lambda rng, n, d: rng.normal(size=(n, d)) / np.sqrt(rng.chisquare(4, (n, 1)) / 4),
    "counts": lambda rng, n, d: rng.poisson(2, (n, d)).astype(np.float32),
}


def mixture(rng, n, d, k, gap, unevenness=8, shape="gaussian"):
    """`k` groups whose sizes differ up to `unevenness` times and whose spreads differ up to twice.

    The closest two centres are `gap` times the sum of their groups' standard deviations apart.
    """
    spreads = 2 ** rng.random(k)
    centers = rng.random((1, d))
    while len(centers) < k:
        # The farthest of several tries, so that no one close pair sets the scale for all the others.
        tries = rng.random((6, d))
        room = np.linalg.norm(tries[:, None] - centers, axis=2).min(axis=1)
        centers = np.vstack([centers, tries[room.argmax()]])
    apart = np.linalg.norm(centers[:, None] - centers, axis=2) / (spreads[:, None] + spreads)
    centers *= gap / apart[np.triu_indices(k, 1)].min()
    shares = unevenness ** rng.random(k)
    groups = []
    for center, spread, size in zip(centers, spreads, (n * shares / shares.sum()).round(), strict=True):
        if shape == "oval":
            noise = rng.normal(size=(int(size), d)) * np.geomspace(1, 0.35, d) @ rotation(rng, d)
        else:
            noise = BLOBS[shape](rng, int(size), d)
            noise = (noise - noise.mean()) / noise.std()
        groups.append((center + spread * noise).astype(np.float32))
    return rng.permutation(np.vstack(groups))


def with_noise(rng, *, share, **settings):
    rows = mixture(rng, **settings)
    noise = rng.uniform(rows.min(axis=0), rows.max(axis=0), (int(share * len(rows)), rows.shape[1]))
    return np.vstack([rows, noise])


def directions(rng, n, d, k):
    """Like text embeddings: a shared direction, and noise whose variance decays over the axes."""
    topics = rng.normal(size=(k, d)) + rng.normal(size=d)
    decay = np.arange(1, d + 1) ** -0.35
    shares = 4 ** rng.random(k)
    noise = rng.normal(size=(n, d)) * decay / np.sqrt(np.mean(decay**2))
    return topics[rng.choice(k, n, p=shares / shares.sum())] + 1.2 * noise


def generated() -> Iterator[Case]:
    def case(family, make, metric="euclidean", **settings):
        name = "_".join([family, *(f"{key}={value}" for key, value in settings.items())])
        return Case(name, family, (settings.get("k", 1),), partial(make, **settings), metric)

    def blob(rng, shape, n, d):
        return BLOBS[shape](rng, n, d)

    for shape, (n, d) in product(
        BLOBS, [(200, 2), (2000, 2), (50_000, 3), (2000, 8), (20_000, 32), (2000, 128)]
    ):
        yield case("one blob", blob, shape=shape, n=n, d=d)
    for shape, n, d in [("gaussian", 5_000_000, 2), ("uniform", 5_000_000, 4), ("gaussian", 2000, 768)]:
        yield case("one blob", blob, shape=shape, n=n, d=d)

    for k, (n, d) in product(
        [5, 9, 16, 30], [(2000, 8), (30_000, 8), (5000, 32), (10_000, 128), (4000, 768)]
    ):
        # In many dimensions k-means itself can't find small groups unless they are farther apart.
        for gap in (3 + d // 128, 8 + d // 64):
            yield case("uneven", mixture, n=n, d=d, k=k, gap=gap)
    for n, d, k in [(5_000_000, 8, 12), (1_000_000, 32, 7), (200_000, 16, 25)]:
        yield case("uneven", mixture, n=n, d=d, k=k, gap=4)
    for k, d in product([4, 8, 14], [4, 24]):
        yield case("uneven", mixture, n=20_000, d=d, k=k, gap=10, unevenness=100)

    for k, d, gap in product([2, 3, 6, 15], [2, 4, 16], [1.6, 2]):
        yield case("overlapping", mixture, n=500 * k, d=d, k=k, gap=gap, unevenness=2)
    for k, d, size in product([2, 3, 5, 8], [2, 5], [20, 60]):
        yield case("small", mixture, n=size * k, d=d, k=k, gap=3, unevenness=2)
    for shape, k, d in product(["oval", "uniform", "student", "exponential"], [3, 7, 12], [2, 10]):
        yield case("not round", mixture, n=400 * k, d=d, k=k, gap=3, unevenness=3, shape=shape)
    for k, d, share in product([4, 10], [2, 6], [0.02, 0.1]):
        yield case("with noise", with_noise, share=share, n=4000, d=d, k=k, gap=4, unevenness=3)
    for k, d in product([6, 20], [64, 128, 384]):
        yield case("embeddings", directions, "cosine", n=6000, d=d, k=k)

"""How low the SSE is at default settings."""

import csv

import numpy as np

import dkselect
from matrix import peers
from matrix.common import KS, blobs, centers_of, excess, shape, true_sse
from matrix.inputs import load


def against_ten_starts(bench):
    rng = np.random.default_rng(2)
    flights, far = load("NYC flights", bench.data)[::3], blobs(100_000, 8, k=6, seed=8)
    far[:50] = rng.normal(0, 1000, (50, 8))
    inputs = {
        "NYC flights, z-scores": (flights - flights.mean(axis=0)) / flights.std(axis=0),
        "skin colours": load("skin colours", bench.data),
        "Landsat pixels": load("Landsat pixels", bench.data),
        "blobs and 50 far rows": far,
        "uniform": rng.random((30_000, 5), np.float32),
    }
    yield "Data", "Our SSE above scikit-learn's best of ten: mean over K and 5 seeds (range)"
    for name, rows in inputs.items():
        np.save(bench.scratch / "rows.npy", rows)
        theirs = true_sse(
            rows, peers.run("scikit-learn, 10 starts", bench.scratch / "rows.npy", KS, 3600).centers
        )
        found = [true_sse(rows, centers_of(dkselect.select_k(rows, KS, seed=seed))) for seed in range(5)]
        yield f"{name}, {shape(*rows.shape)}", excess(np.concatenate(found), np.tile(theirs, 5))


def known_optima(bench):
    with open(bench.data / "battery/index.tsv", encoding="utf-8") as file:
        index = {entry["name"]: entry for entry in csv.DictReader(file, delimiter="\t")}
    names, worst = ["S1", "S2", "S3", "S4", "A1", "A2", "A3", "Unbalance"], []
    for name in names:
        entry = index[f"sipu_{name.lower()}"]
        rows, k = np.load(bench.data / f"battery/{entry['name']}.npz")["X"], int(entry["accepted_ks"])
        models = [dkselect.fit(rows, k, seed=seed) for seed in range(10)]
        models += [dkselect.select_k(rows, range(1, k + 3), seed=seed).models[k] for seed in range(10)]
        sse = true_sse(rows, [model.centers for model in models]).max()
        worst.append(f"{(sse / float(entry['sse_from_true_centres']) - 1) * 100:+.3f}%")
    yield "Set", *names
    yield "Worst SSE", *worst

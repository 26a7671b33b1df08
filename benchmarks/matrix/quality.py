"""How low the SSE is at default settings."""

import csv

import numpy as np

import dkselect
from matrix import peers
from matrix.common import KS, blobs, centers_of, excess, shape, true_sse


def against_ten_starts(bench):
    rng = np.random.default_rng(2)
    flights, skin = (np.load(bench.data / "large" / name) for name in ("nyc_flights.npy", "skin.npy"))
    scattered, together = blobs(200_000, 8, k=6, seed=8), blobs(200_000, 8, k=6, seed=9)
    scattered[:50] = rng.normal(0, 1000, (50, 8))
    together[:50] += 1000
    inputs = {
        "NYC flights": flights,
        "NYC flights, z-scores": (flights - flights.mean(axis=0)) / flights.std(axis=0),
        "skin": skin,
        "blobs and 50 scattered far rows": scattered,
        "blobs and a far group of 50": together,
        "uniform": rng.random((100_000, 5), np.float32),
    }
    yield "Data", "Our SSE above scikit-learn's best of ten: mean over K and 5 seeds (range)"
    for name, rows in inputs.items():
        np.save(bench.scratch / "rows.npy", rows)
        theirs = true_sse(
            rows, peers.run("scikit-learn, 10 starts", bench.scratch / "rows.npy", KS, 3600).centers
        )
        found = [true_sse(rows, centers_of(dkselect.select_k(rows, seed=seed))) for seed in range(5)]
        yield f"{shape(*rows.shape)}, {name}", excess(np.concatenate(found), np.tile(theirs, 5))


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

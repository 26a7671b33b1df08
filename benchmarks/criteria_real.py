"""Score the choice of K on real sets with known classes, and print the tables of docs/choosing-k.md.

    python benchmarks/criteria_real.py LABELLED_FOLDER [--subsets SEED] [--steadiness]

The folder has index.tsv, with columns name, option and best_ari, and NAME.npz with the arrays X and labels.
A pick's score is the adjusted Rand index (ARI) of its model with the classes, as a share of the best K's.
"""

import argparse
import csv
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
from criteria import print_table
from sklearn.metrics import adjusted_rand_score as ari

import dkselect

# Below this, k-means can't find the classes at any K.
LEAST_ARI = 0.35


def sets(folder):
    with (folder / "index.tsv").open() as index:
        for entry in csv.DictReader(index, delimiter="\t"):
            stored, options = np.load(folder / f"{entry['name']}.npz"), dict([entry["option"].split("=")])
            classes = np.unique(stored["labels"], return_inverse=True)[1]
            yield entry["name"], stored["X"], classes, options, float(entry["best_ari"])


def subsets(folder, seed):
    """Of each set with several classes, up to 6,000 rows of between 2 and 50 of them."""
    rng = np.random.default_rng(seed)
    for name, rows, classes, options, _ in sets(folder):
        count = classes.max() + 1
        for _ in range(4 if count > 4 else int(count > 2)):
            chosen = rng.choice(count, int(2 * (min(count, 50) / 2) ** rng.random()), replace=False)
            kept = rng.permutation(np.flatnonzero(np.isin(classes, chosen)))[:6000]
            if len(kept) >= 40:
                yield f"{name}, {len(chosen)} classes", rows[kept], classes[kept], options, 0.0


def kneedle(ks, sse):
    """The point farthest below the chord."""
    return ks[np.argmax((sse[0] - sse) / (sse[0] - sse[-1]) - (ks - ks[0]) / (ks[-1] - ks[0]))]


def scores(name, rows, classes, options, best):
    """dkselect gets no range. The others are told one that ends at twice the number of classes, or at 20."""
    result, count = dkselect.select_k(rows, **options), len(np.unique(classes))
    ks = sorted({*range(1, 21), *np.geomspace(20, max(20, 2 * count), 24).round().astype(int), count})
    told = dkselect.select_k(rows, ks, **options)
    found = {k: ari(classes, model.predict(rows)) for k, model in told.models.items()}
    own = {k: ari(classes, result.models[k].predict(rows)) for k in (result.k, result.picks["elbow"] or 1)}
    best = best or max(*found.values(), *own.values())
    print(f"{name}: K = {result.k}, {own[result.k] / best:.2f}, {result.status}", file=sys.stderr)
    return best >= LEAST_ARI and {
        "`auto`": (result.k, own[result.k] / best),
        "`elbow`": (k := result.picks["elbow"] or 1, own[k] / best),
        "Kneedle": (k := kneedle(told.ks, told.sse), found[k] / best),
        "Simplified silhouette": (k := told.picks["silhouette"], found[k] / best),
        "The number of classes, if it were known": (count, found[count] / best),
    }


def steadiness(folder):
    for name, rows, _, options, _ in sets(folder):
        results = [dkselect.select_k(rows, seed=seed, **options) for seed in range(5)]
        labels = [result.model.predict(rows) for result in results]
        few = np.random.default_rng(0).permutation(len(rows))[:3000]
        fewer = dkselect.select_k(rows[few], **options).k if len(rows) > 3000 else ""
        agreement = np.mean([ari(*pair) for pair in combinations(labels, 2)])
        yield (
            name,
            [result.k for result in results],
            fewer,
            round(results[0].stability, 2),
            round(agreement, 2),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--subsets", type=int, metavar="SEED", help="score random subsets of the classes")
    parser.add_argument("--steadiness", action="store_true", help="compare seeds, and fewer rows with all")
    given = parser.parse_args()
    if given.steadiness:
        rows = list(steadiness(given.folder))
        rows.append(["Mean", "", "", *np.mean([row[3:] for row in rows], axis=0).round(2)])
        return print_table(["Set", "K by seed", "K on 3,000 rows", "Stability", "ARI between seeds"], rows)
    cases = sets(given.folder) if given.subsets is None else subsets(given.folder, given.subsets)
    results = list(filter(None, (scores(*case) for case in cases)))
    return print_table(
        [f"Rule, on {len(results)} sets", "Mean score", "No answer, or K = 1"],
        [
            [rule, f"{np.mean([r[rule][1] for r in results]):.3f}", sum(r[rule][0] == 1 for r in results)]
            for rule in results[0]
        ],
    )


if __name__ == "__main__":
    main()

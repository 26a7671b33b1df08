"""How many starts does k-means need? Measure it, and draw the answer beside the elbow of three blobs.

Lloyd's algorithm stops at a local minimum. If one start finds the best SSE with probability p, the best of
n independent starts finds it with probability 1 - (1 - p)^n.

python examples/restarts.py [--trials 100] [--out restarts.png]
"""

import argparse
from itertools import count, islice

import numpy as np
from matplotlib.figure import Figure

import dkselect

STARTS = (1, 2, 4, 8, 16)


def blobs(centers, rows_each, spread):
    rows = np.repeat(np.array(centers, float), rows_each, axis=0)
    return rows + np.random.default_rng(0).normal(0, spread, rows.shape)


def final_sse(rows, k, seeds, **options):
    # With tol=0 every fit runs to its local minimum, so equal solutions have equal SSE.
    return np.array([dkselect.fit(rows, k, seed=seed, tol=0, **options).sse for seed in seeds])


def measure(trials):
    """On a 5 x 5 grid of blobs: p, the success rate of each of STARTS, and that of the default search."""
    rows = blobs([(x, y) for x in range(5) for y in range(5)], 40, 0.2)
    # Every measurement has seeds of its own, so the formula is tested on fits that didn't give p.
    seeds = count()
    single = final_sse(rows, 25, islice(seeds, 4 * trials), init="k-means++", n_init=1)
    restarted = [final_sse(rows, 25, islice(seeds, trials), init="k-means++", n_init=n) for n in STARTS]
    searched = final_sse(rows, 25, islice(seeds, trials))

    results = [single, *restarted, searched]
    best = min(map(min, results))
    p, *rates, default_rate = (np.mean(sse <= 1.001 * best) for sse in results)
    return p, rates, default_rate


def draw(p, rates, three_blobs, path):
    figure = Figure(figsize=(13, 3.8), layout="constrained")
    success, *curves = figure.subplots(1, 3)
    n = np.linspace(1, max(STARTS))
    success.plot(n, 1 - (1 - p) ** n, color="black", linewidth=1.2, label=f"1 - (1 - p)^n, p = {p:.2f}")
    success.plot(STARTS, rates, "o", label="measured")
    success.set(xlabel="k-means++ starts, n", xticks=STARTS, ylim=(0, 1.06))
    success.set_title("Chance of the best SSE, 25 blobs", loc="left", size=10)
    success.spines[["top", "right"]].set_visible(False)
    success.legend(frameon=False, loc="lower right")
    three_blobs.plot(curves)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=100, help="fits behind each rate")
    parser.add_argument("--out", default="restarts.png")
    arguments = parser.parse_args()

    p, rates, default_rate = measure(arguments.trials)
    print(f"One k-means++ start finds the best SSE in {p:.0%} of {4 * arguments.trials} trials.\n")
    print("starts  measured  1 - (1 - p)^n")
    for n, rate in zip(STARTS, rates, strict=True):
        print(f"{n:6}  {rate:8.0%}  {1 - (1 - p) ** n:13.0%}")
    print(f"\nEach rate has a standard error of at most {0.5 / arguments.trials**0.5:.0%}.")
    print(f'The default, init="search", finds the best SSE in {default_rate:.0%}.')

    three_blobs = dkselect.select_k(blobs([(0, 0), (4, 0), (2, 3.5)], 500, 0.6), k=range(1, 11))
    print(f"Three blobs have their elbow at K = {three_blobs.picks['elbow']}.")
    draw(p, rates, three_blobs, arguments.out)
    print(f"The picture is in {arguments.out}.")


if __name__ == "__main__":
    main()

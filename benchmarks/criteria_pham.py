"""Repeat Table 2 of Pham, Dimov and Nguyen (2005) on z-scores, for docs/choosing-k.md.

    python benchmarks/criteria_pham.py UCI_FOLDER

The folder has NAME.csv for each set below, with a header row and only the numeric features.
"""

import sys
from pathlib import Path

import numpy as np

import dkselect

PAPER = {
    "australian": [1],
    "balance_scale": [1],
    "car": [2, 3, 4],
    "cmc": [1],
    "ionosphere": [2],
    "iris": [2, 3],
    "page_blocks": [2],
    "pima": [1],
    "wdbc": [2],
    "wine": [3],
    "yeast": [1],
    "zoo": [2],
}

if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print("| Set | Paper | `pham_ks` |\n|---|---|---|")
    for name, published in PAPER.items():
        rows = np.loadtxt(Path(sys.argv[1]) / f"{name}.csv", delimiter=",", skiprows=1)
        ours = dkselect.select_k(rows, range(1, 20), criterion="pham", scale="standard").pham_ks
        print("|", name, "|", ", ".join(map(str, published)), "|", ", ".join(map(str, ours)), "|")

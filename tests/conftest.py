import sys
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture(scope="session")
def client():
    """Two worker processes. Not the default client, so other tests stay on threads."""
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs the command line in this process."""
    from dkselect.cli import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["dkselect", *map(str, arguments)])
        capsys.readouterr()
        code = 0
        try:
            main()
        except SystemExit as stop:
            code = stop.code or 0
        return Outcome(code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def blobs():
    """Makes `k` round groups, no two centres closer than 1, and returns rows and each row's group."""

    def make(n_rows, n_features, k, seed=0, spread=0.08):
        rng = np.random.default_rng(seed)
        centers = np.empty((0, n_features))
        side = 2 * k ** (1 / n_features)
        while len(centers) < k:
            center = rng.uniform(0, side, n_features)
            if (np.linalg.norm(centers - center, axis=1) >= 1).all():
                centers = np.vstack([centers, center])
        groups = rng.permutation(n_rows) % k
        return centers[groups] + rng.normal(0, spread, (n_rows, n_features)), groups

    return make


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Runs the test in an empty folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def three(blobs):
    """A table of 1,200 rows, in three groups along the columns a, b and c."""
    import pandas as pd

    return pd.DataFrame(blobs(1200, 3, 3)[0] * 20 + 50, columns=list("abc"))


@pytest.fixture
def customers():
    """A table with a long tail, wild cells, gaps, categories and text."""
    import pandas as pd

    rng, n = np.random.default_rng(0), 3000
    group = rng.integers(3, size=n)
    table = pd.DataFrame(
        {
            "customer_id": np.arange(n) + 100,
            "spend": rng.lognormal(2 + 2 * group, 0.5),
            "age": rng.normal(30 + 15 * group, 3),
            "plan": np.array(["free", "pro", "team"])[(group + (rng.random(n) < 0.1)) % 3],
            "zone": rng.integers(1, 4, n),
            "churn": np.where(rng.random(n) < 0.6 - group / 4, "yes", "no"),
            "remark": [
                f"The {('card', 'loan', 'refund')[g]} was late on day {i}" for i, g in enumerate(group)
            ],
        }
    )
    table.loc[:2, "age"], table.loc[3:40, "age"], table.loc[30:60, "plan"] = 900, np.nan, None
    return table

import re
import runpy
import sys
from pathlib import Path

import pytest

import dkselect

ROOT = Path(__file__).parents[2]


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_quickstart_finds_its_groups_and_can_be_run_again(example):
    for n_rows in (3000, 5000):
        assert "K = 7 (clear)" in example("quickstart.py", "--rows", str(n_rows))
        assert dkselect.load("quickstart/run").n_rows == n_rows
    assert Path("quickstart/run/curves.png").read_bytes().startswith(b"\x89PNG")


def test_restarts_follow_the_formula(example):
    out = example("restarts.py", "--trials", "20")
    table = [(int(measured), int(formula)) for measured, formula in re.findall(r"\d +(\d+)% +(\d+)%", out)]
    assert len(table) == 5
    assert table[0][0] < table[-1][0]
    # A rate from 20 trials has a standard error of up to 11 points.
    assert sum(abs(measured - formula) for measured, formula in table) / len(table) <= 15
    assert "elbow at K = 3" in out
    assert Path("restarts.png").read_bytes().startswith(b"\x89PNG")

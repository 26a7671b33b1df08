"""Machine code on disk is used only for the source and the CPU that it was compiled for."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import dkselect

# The smallest kernel, which calls nothing in any other file.
SCRIPT = """
from dkselect.kernels import scan
scan.uniforms(1, 0, 4)
print(sum(scan._mix.stats.cache_misses.values()))
"""


@pytest.fixture
def compiles(tmp_path):
    """Runs a kernel from a copy of the package, and tells whether it had to be compiled."""
    shutil.copytree(Path(dkselect.__file__).parent, tmp_path / "dkselect", ignore=lambda *_: ["__pycache__"])

    def run(**variables):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), **variables}
        command = [sys.executable, "-c", SCRIPT]
        return int(subprocess.check_output(command, cwd=tmp_path, env=environment, timeout=120)) > 0

    return run


def test_editing_any_file_of_the_kernels_recompiles(compiles, tmp_path):
    assert (compiles(), compiles()) == (True, False)
    for file in (tmp_path / "dkselect/kernels").glob("*.py"):
        file.write_text(f"{file.read_text()}# edited\n")
        assert compiles(), file.name
    assert not compiles()


def test_two_cpu_types_share_no_file(compiles, tmp_path):
    other = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    assert compiles()
    first = {file: file.read_bytes() for file in (tmp_path / "cache").rglob("*.nb?")}
    assert (compiles(**other), compiles(**other), compiles()) == (True, False, False)
    assert len(first) == 2
    assert all(file.read_bytes() == content for file, content in first.items())

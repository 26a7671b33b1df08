"""A whole process, from its imports to its labels, within `memory_limit`."""

import json
import subprocess
import sys

import numpy as np
import pytest
import zarr

# Linux carries `ru_maxrss` over from the parent, but not this.
SCRIPT = """
import atexit, re, sys
from dkselect.cli import main
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]))
main()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_streamed_run_stays_within_the_limit(tmp_path, blobs):
    limit, chunk = 500_000_000, blobs(125_000, 32, 3)[0].astype(np.float32)
    data = zarr.create_array(
        tmp_path / "x.zarr", shape=(50 * len(chunk), 32), chunks=chunk.shape, dtype="f4", compressors=None
    )
    for number in range(50):
        data.blocks[number] = chunk + np.float32(number / 1e4)
    assert data.nbytes > 1.5 * limit

    job = f"select x.zarr --k 1-5 --out run --labels labels --json --memory-limit {limit}"
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT, *job.split()], cwd=tmp_path, timeout=200)
    result, peak_kib = map(json.loads, printed.splitlines())
    assert (result["k"], result["n_rows"]) == (3, data.shape[0])
    assert peak_kib * 1024 < limit

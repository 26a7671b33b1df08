"""Kill the command line at random moments, run it again, and compare with an undisturbed run.

    python benchmarks/kills.py --kills 50

Half the kills are aimed at the time from the start of label writing to the end, which is short and is
where outputs are published. Half of all jobs replace earlier outputs. Exits 1 if any check fails.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import zarr

import dkselect

BEGUN, LABELLING = "started", "Writing labels"


def start(folder, seed):
    words = f"--k 1-12 --criterion bic --tol 1e-6 --seed {seed} --distance --overwrite --json".split()
    paths = ["../data.zarr", "--out", "run", "--labels", "labels"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    folder.mkdir(exist_ok=True)
    return subprocess.Popen([sys.executable, "-m", "dkselect", "select", *paths, *words], cwd=folder, **pipes)


def read_until(process, words):
    log = ""
    while words not in log and (line := process.stderr.readline()):
        log += line
    return log


def finish(process):
    log = process.stderr.read()
    out = process.stdout.read()
    if process.wait():
        sys.exit(f"A run that was left alone failed:\n{log}")
    return json.loads(out), log


def outputs(folder):
    """The bits of the run and of the labels; None for one that plainly isn't there."""
    run = labels = None
    if (folder / "run").exists():
        models = dkselect.load(folder / "run").models
        run = [(model.centers.tobytes(), model.sse) for model in models.values()]
    if (folder / "labels").exists():
        group = zarr.open_group(folder / "labels", mode="r")
        labels = group["label"][:].tobytes(), group["distance"][:].tobytes()
    return run, labels


def steps(log):
    return [line for line in log.splitlines() if "Lloyd step" in line and "started" in line]


def undisturbed(folder):
    """The log of a run, and the seconds from its first line and from its labelling to its end."""
    process = start(folder, seed=0)
    log, began = read_until(process, BEGUN), time.monotonic()
    log, labelling = log + read_until(process, LABELLING), time.monotonic()
    log += finish(process)[1]
    return log, {BEGUN: time.monotonic() - began, LABELLING: time.monotonic() - labelling}


def killed(folder, mark, delay):
    """The log of a run killed `delay` seconds after it printed `mark`, or None if it ended first."""
    with start(folder, seed=0) as process:
        log = read_until(process, mark)
        time.sleep(delay)
        process.kill()
        log += process.stderr.read()
    return log if process.returncode and "Results are in" not in log else None


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    chance, stages, faults = random.Random(arguments.seed), Counter(), []

    with tempfile.TemporaryDirectory() as scratch:
        root, rng = Path(scratch), np.random.default_rng(arguments.seed)
        rows = rng.uniform(0, 8, (6, 8))[rng.integers(6, size=arguments.rows)]
        rows = (rows + rng.standard_normal(rows.shape)).astype(np.float32)
        zarr.create_array(root / "data.zarr", data=rows, chunks=(50_000, 8))
        finish(start(root / "earlier", seed=1))
        good_log, spans = undisturbed(root / "good")
        earlier, good = outputs(root / "earlier"), outputs(root / "good")

        while stages.total() < arguments.kills:
            folder, replacing = root / "job", chance.random() < 0.5
            shutil.rmtree(folder, ignore_errors=True)
            if replacing:
                shutil.copytree(root / "earlier", folder)
            mark = chance.choice(list(spans))
            if (log := killed(folder, mark, chance.uniform(0, spans[mark]))) is None:
                continue
            stage = log.splitlines()[-1].partition("] ")[2].partition(":")[0].rstrip(" 0123456789")
            stages[stage] += 1

            left = outputs(folder)
            result, rerun_log = finish(start(folder, seed=0))
            # A job killed after it dropped its checkpoint had finished, and --overwrite does it anew.
            repeated = 0 if left == good else len(steps(log + rerun_log)) - len(steps(good_log))
            before = earlier if replacing else (None, None)
            checks = {
                "partial or lost output": all(x in pair for x, *pair in zip(left, before, good, strict=True)),
                "wrong result": outputs(folder) == good,
                "more than one pass repeated": repeated <= 1,
                "scratch left behind": sorted(path.name for path in folder.iterdir()) == ["labels", "run"],
            }
            failed = [name for name, passed in checks.items() if not passed]
            faults += failed
            print(
                f"{stages.total():3} {stage:16} resumed={result['resumed']!s:5} {', '.join(failed) or 'ok'}"
            )

    print(f"{stages.total()} kills, by the last stage begun: {dict(stages)}. Faults: {len(faults)}.")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()

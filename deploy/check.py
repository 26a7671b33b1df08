"""Tries the files of this folder on real servers, which it starts on loopback or in namespaces of its own.

    python deploy/check.py [CHECK ...]

Needs dkselect[test,slurm], and what each check lists. Exits 1 if one fails or lacks what it needs.
"""

import argparse
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from typing import NamedTuple

from checks import clusters, containers, slurm
from checks.bench import Bench


class Check(NamedTuple):
    """isolated: runs in a new network namespace, as its servers would listen beyond loopback."""

    run: Callable[[Bench], None]
    programs: str = ""
    root: bool = False
    isolated: bool = False


CHECKS = {
    "s3": Check(clusters.plain),
    "tls": Check(clusters.encrypted, "openssl"),
    "namespaces": Check(clusters.apart, "ip ss mount openssl", root=True, isolated=True),
    "compose": Check(containers.compose, "docker-compose"),
    "kubernetes": Check(containers.kubernetes, "etcd kube-apiserver kubectl openssl"),
    "image": Check(containers.image, "setpriv", root=True),
    "slurm": Check(slurm.one_node, "ip munged mungekey slurmctld slurmd sbatch", root=True, isolated=True),
}


def outcome(name: str) -> str:
    check = CHECKS[name]
    missing = [program for program in check.programs.split() if not shutil.which(program)]
    if missing := missing + ["root"] * (check.root and os.geteuid() != 0):
        return f"not run: needs {', '.join(missing)}"
    with Bench() as bench:
        within = bench.namespace("hub") if check.isolated else []
        failed = subprocess.run([*within, sys.executable, __file__, "--here", name], check=False).returncode
    return "FAILED" if failed else "passed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="CHECK", help=f"{', '.join(CHECKS)} (default: all)")
    parser.add_argument("--here", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if unknown := set(given.names) - set(CHECKS):
        parser.error(f"no such check: {', '.join(unknown)}")
    if given.here:
        with Bench() as bench:
            CHECKS[given.here].run(bench)
        return
    outcomes = {name: outcome(name) for name in given.names or CHECKS}
    for name, result in outcomes.items():
        print(f"{name:12}{result}")
    sys.exit(set(outcomes.values()) != {"passed"})


if __name__ == "__main__":
    main()

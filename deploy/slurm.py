#!/usr/bin/env python3
# fmt: off
#SBATCH --job-name=dkselect
#SBATCH --cpus-per-task=1
#SBATCH --mem=4G
#SBATCH --time=04:00:00
# fmt: on
"""Runs a dkselect command on workers that are SLURM jobs, and exits with its code.

    sbatch deploy/slurm.py --interface ib0 --jobs 8 -- select data.zarr --out run

Submit it from a folder that all nodes share, with dkselect[slurm] in the active environment.
"""

import argparse
import sys

import dask
from dask_jobqueue import SLURMCluster
from distributed import Security

from dkselect.cli import main as dkselect


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add(
        "--interface", required=True, help="the nodes' private network, such as ib0; the only one listened on"
    )
    add("--jobs", type=int, default=4, help="worker jobs (default: %(default)s)")
    add("--cores", type=int, default=8, help="of each (default: %(default)s)")
    add("--memory", default="16GB", help="of each (default: %(default)s)")
    add("--walltime", default="04:00:00", help="of each (default: %(default)s)")
    add("--partition", help="for the workers")
    add("--account", help="for the workers")
    add("--queue-wait", default="1h", help="exit 4 after this long without a worker (default: %(default)s)")
    add("command", nargs="+", help="what follows dkselect, after --")
    given = parser.parse_args()

    # Other users share the nodes, and whoever reaches a scheduler can run code on it.
    security = Security.temporary()
    settings = {
        "distributed.comm.tls.ca-file": security.tls_ca_file,
        "distributed.comm.tls.client": {"cert": security.tls_client_cert, "key": security.tls_client_key},
        "dkselect.worker-timeout": given.queue_wait,
    }
    cluster = SLURMCluster(
        job_name="dkselect-worker",
        queue=given.partition,
        account=given.account,
        cores=given.cores,
        processes=1,
        memory=given.memory,
        walltime=given.walltime,
        interface=given.interface,
        security=security,
        # The workers read their key from a temporary file here, which only its owner can open.
        shared_temp_directory=".",
        scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )
    with cluster, dask.config.set(settings):
        # Unlike scale(), this replaces a job that is pre-empted or runs out of time.
        cluster.adapt(minimum_jobs=given.jobs, maximum_jobs=given.jobs)
        sys.argv[1:] = [*given.command, "--scheduler", cluster.scheduler_address]
        dkselect()


if __name__ == "__main__":
    main()

"""slurm.py on a SLURM of one node, with settings and keys of its own."""

import json
import socket

import zarr

from checks.bench import DEPLOY, GROUPS, Bench, blobs, check_labels, until

# The node claims more than it may have, so that the job and two workers fit on any machine.
SETTINGS = """
ClusterName=check
SlurmctldHost={node}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
NodeName={node} NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=closed Nodes=ALL State=DOWN
"""


def one_node(bench: Bench) -> None:
    folder = bench.folder
    (folder / "slurm.conf").write_text(
        SETTINGS.format(node=socket.gethostname().split(".")[0], folder=folder)
    )
    # No plugin above uses control groups. Naming a version keeps slurmd from looking for them.
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (folder / "spool").mkdir()
    bench.env["SLURM_CONF"] = str(folder / "slurm.conf")
    # SLURM resolves no name, not even 127.0.0.1, on a machine that has only loopback.
    for step in ("link add idle type bridge", "address add 10.77.0.1/32 dev idle", "link set idle up"):
        bench.run("ip", *step.split())
    bench.run("mungekey", "--create", "--keyfile=munge.key")
    files = {"key-file": "key", "socket": "socket", "pid-file": "pid", "seed-file": "seed"}
    bench.start("munged", "munged", "--foreground", *(f"--{k}={folder}/munge.{v}" for k, v in files.items()))
    until((folder / "munge.socket").exists, "munged")
    bench.start("slurmctld", "slurmctld", "-D")
    bench.start("slurmd", "slurmd", "-D")
    until(lambda: bench.run("sinfo", "--noheader", "--format=%T").stdout.strip() == "idle", "the node", 60)

    def queue(*flags: str) -> list[str]:
        return bench.run("squeue", "--noheader", "--format=%i", *flags).stdout.split()

    def empty() -> None:
        until(lambda: not queue(), "the jobs to end", 30)

    bench.callback(empty)
    bench.callback(bench.run, "scancel", "--user=root")

    rows, groups = blobs()
    zarr.create_array(folder / "x.zarr", data=rows, chunks=(10_000, GROUPS))
    script = [
        "sbatch",
        "--wait",
        "--output=job.out",
        "--error=job.log",
        DEPLOY / "slurm.py",
        "--interface=lo",
    ]
    script += ["--jobs=2", "--cores=1", "--memory=2GB"]
    select = ["--", "select", "x.zarr", "--k=1-8", "--labels=labels", "--json"]

    bench.run(*script, *select, "--out=run")
    assert json.loads((folder / "job.out").read_text())["k"] == GROUPS
    check_labels(zarr.open_group(folder / "labels", mode="r")["label"][:], groups)
    empty()
    assert not list(folder.glob(".dask-jobqueue*")), "a key was left behind"
    print("SLURM ran the sweep on worker jobs; no job or key is left")

    bench.run(*script, "--partition=closed", "--queue-wait=3s", *select, "--out=run", "--overwrite", code=4)
    print((folder / "job.log").read_text(), end="")
    empty()

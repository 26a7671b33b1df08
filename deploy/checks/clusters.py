"""The command line against a separate scheduler and two workers, with everything stored on S3."""

import json
import os
import sys
from typing import Any

import pandas as pd
import s3fs
import yaml
import zarr

from checks.bench import DEPLOY, GROUPS, Bench, blobs, check_labels, free_port, listening, until

QUIET = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def plain(bench: Bench) -> None:
    _sweep(bench, _store(bench, "127.0.0.1"), _on_loopback(bench, "tcp"), "zarr")


def encrypted(bench: Bench) -> None:
    for name in ("ours", "theirs"):
        bench.run(DEPLOY / "tls.sh", name)
    bare, bench.env = bench.env, {**bench.env, "DASK_CONFIG": str(bench.folder / "ours")}
    options, address = _store(bench, "127.0.0.1"), _on_loopback(bench, "tls")
    _sweep(bench, options, address, "zarr")

    fit = ["dkselect", "fit", "s3://bucket/x.zarr", "--k=2", "--out=refused", "--storage-options=s3.json"]
    bare |= {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "2s"}
    for settings, target, code in [
        ({"DASK_CONFIG": str(bench.folder / "theirs")}, address, 4),
        ({}, address.replace("tls:", "tcp:"), 4),
        ({}, address, 2),
    ]:
        refusal = bench.run(*fit, "--scheduler", target, env=bare | settings, code=code).stderr
        assert refusal.count("\n") == 1, refusal
        print(refusal, end="")


def apart(bench: Bench) -> None:
    """Compose's own commands, each worker with a network and a scratch folder to itself."""
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    scheduler, worker = (
        services[name]["entrypoint"] + services[name]["command"] for name in ("scheduler", "worker")
    )
    hub, private = "10.77.0.1", bench.folder / "private"
    private.mkdir()
    bench.run(DEPLOY / "tls.sh", "tls")
    bench.env |= {"DASK_CONFIG": str(bench.folder / "tls"), "TMPDIR": str(private)}
    # This process has a mount namespace of its own, so the machine's file stays as it is.
    (bench.folder / "hosts").write_text(f"127.0.0.1 localhost {os.uname().nodename}\n{hub} scheduler\n")
    bench.run("mount", "--bind", "hosts", "/etc/hosts")
    for step in ("link add hub type bridge", f"address add {hub}/24 dev hub", "link set hub up"):
        bench.run("ip", *step.split())

    bench.start("scheduler", *scheduler)
    hosts: dict[str, list[str]] = {hub: []}
    for name, address in (("one", "10.77.0.2"), ("two", "10.77.0.3")):
        within = hosts[address] = bench.namespace(name)
        for step in (
            f"link add {name} type veth peer name eth0 netns {within[-1]}",
            f"link set {name} master hub up",
        ):
            bench.run("ip", *step.split())
        for step in (f"address add {address}/24 dev eth0", "link set eth0 up"):
            bench.run(*within, "ip", *step.split())
        hide = ["sh", "-c", 'mount -t tmpfs none "$TMPDIR" && exec "$@"', "sh"]
        bench.start(name, *within, *hide, *worker)
    _await_workers(bench)
    for address, within in hosts.items():
        sockets = bench.run(*within, "ss", "--listening", "--tcp", "--numeric", "--no-header").stdout
        bound = {line.split()[3].split(":")[0] for line in sockets.splitlines()}
        assert bound == {address, "127.0.0.1"}, sockets

    options = _store(bench, hub)
    for kind in ("zarr", "parquet", "csv"):
        _sweep(bench, options, "tls://scheduler:8786", kind)

    # What the workers write to a folder that only seems shared must not pass for an output.
    common = ["--scheduler=tls://scheduler:8786", "--storage-options=s3.json", "--quiet"]
    for kind in ("zarr", "parquet"):
        predict = ["predict", f"s3://bucket/run-{kind}", f"s3://bucket/x.{kind}", "--out", private / "labels"]
        print(bench.run("dkselect", *predict, *common, code=3).stderr, end="")
        assert not (private / "labels").exists()


def _on_loopback(bench: Bench, protocol: str) -> str:
    address = f"{protocol}://127.0.0.1:{free_port()}"
    servers = [bench.start("scheduler", "dask", "scheduler", "--host", address, *QUIET)]
    for name in ("one", "two"):
        servers.append(
            bench.start(name, "dask", "worker", address, "--host=127.0.0.1", "--nthreads=1", *QUIET)
        )
    _await_workers(bench)
    assert all(listening(server) == {"127.0.0.1"} for server in servers)
    return address


def _await_workers(bench: Bench) -> None:
    logs = [bench.folder / f"{name}.log" for name in ("one", "two")]
    until(lambda: all("Registered to" in log.read_text() for log in logs), "the workers")


def _store(bench: Bench, host: str) -> dict[str, Any]:
    """Starts moto's S3 server, puts the same rows there in three formats, and returns the storage options."""
    port = free_port()
    server = bench.start("s3", sys.executable, "-m", "moto.server", "--host", host, "--port", port)
    until(lambda: listening(server), "the S3 server")
    options = {"key": "dummy-key", "secret": "dummy-secret", "endpoint_url": f"http://{host}:{port}"}
    (bench.folder / "s3.json").write_text(json.dumps(options))

    s3fs.S3FileSystem(**options).mkdir("bucket")
    rows, _ = blobs()
    zarr.create_array("s3://bucket/x.zarr", data=rows, chunks=(10_000, GROUPS), storage_options=options)
    table = pd.DataFrame(rows).add_prefix("x").rename_axis("id").reset_index()
    table.to_parquet("s3://bucket/x.parquet", row_group_size=30_000, storage_options=options)
    table.to_csv("s3://bucket/x.csv", index=False, storage_options=options)
    return options


def _sweep(bench: Bench, options: dict[str, Any], address: str, kind: str) -> None:
    """The cluster must find the groups, label every row, and give the bits that threads give."""
    select = ["dkselect", "select", f"s3://bucket/x.{kind}", "--k=1-8", "--json", "--storage-options=s3.json"]
    labels = f"s3://bucket/labels-{kind}"
    remote = [f"--out=s3://bucket/run-{kind}", f"--labels={labels}", f"--scheduler={address}"]
    found, expected = (json.loads(bench.run(*select, *flags).stdout) for flags in (remote, [f"--out={kind}"]))
    assert (found["k"], found["sse"]) == (GROUPS, expected["sse"]), found

    options = {**options, "use_listings_cache": False}
    if kind == "zarr":
        check_labels(zarr.open_group(labels, mode="r", storage_options=options)["label"][:], blobs()[1])
    else:
        table = pd.read_parquet(labels, storage_options=options)
        assert table["id"].tolist() == list(range(len(table)))
        check_labels(table["label"], blobs()[1])
    print(f"{kind} on S3 through {address}: K = {found['k']}, the SSE of threads, every label right")

"""What can be tried of the container files without a container engine."""

import importlib.util
import json
import os
import re
import secrets
import shutil
import subprocess
from pathlib import Path
from string import Template
from typing import Any

import pandas as pd
import yaml
import zarr

from checks.bench import DEPLOY, GROUPS, Bench, blobs, check_labels, free_port, until
from dkselect.cli.arguments import parse


def compose(bench: Bench) -> None:
    done = bench.run("docker-compose", "-f", DEPLOY / "compose.yaml", "config", "--format", "json")
    services = json.loads(done.stdout)["services"]
    assert not done.stderr, done.stderr
    assert not any("ports" in service for service in services.values())
    parse(services["job"]["command"])
    print(f"Compose accepts {', '.join(services)}; none publishes a port")


def kubernetes(bench: Bench) -> None:
    """Needs the dask-kubernetes package too, for the operator's resource definitions."""
    package = importlib.util.find_spec("dask_kubernetes")
    assert package and package.origin, "pip install --no-deps dask-kubernetes"
    kubectl = _api_server(bench)
    definitions = Path(package.origin).parent / "operator/deployment/helm/dask-kubernetes-operator/crds"
    bench.run(*kubectl, "create", "-f", definitions)
    bench.run(*kubectl, "wait", "--for=condition=Established", "crd", "--all")
    bench.run(*kubectl, "apply", "-f", DEPLOY / "kubernetes/namespace.yaml")
    bench.run(*kubectl, "create", "serviceaccount", "default", "--namespace=dkselect")

    def dry_run(manifests: list[Any], code: int = 0) -> None:
        flags = ["--dry-run=server", "--validate=strict", "--warnings-as-errors", "--namespace=dkselect"]
        done = bench.run(*kubectl, "apply", *flags, "-f", "-", input=yaml.dump_all(manifests), code=code)
        print(done.stdout, end="")

    manifests = list(yaml.safe_load_all(bench.run("kubectl", "kustomize", DEPLOY / "kubernetes").stdout))
    dry_run(manifests)

    # A pod's template is judged in full, Pod Security included, only when the pod is made.
    specs = {manifest["kind"]: manifest.get("spec") for manifest in manifests}
    cluster = specs["DaskJob"]["cluster"]["spec"]
    pods = {
        "job": specs["DaskJob"]["job"]["spec"],
        "nightly": specs["CronJob"]["jobTemplate"]["spec"]["template"]["spec"],
        **{role: cluster[role]["spec"] for role in ("scheduler", "worker")},
    }
    service = _object("Service", "scheduler", cluster["scheduler"]["service"])
    dry_run([service, *(_object("Pod", name, spec) for name, spec in pods.items())])
    dry_run([_object("Pod", "unsafe", {**pods["job"], "securityContext": {}})], code=1)
    for name in ("job", "nightly"):
        parse(pods[name]["containers"][0]["args"])


def _object(kind: str, name: str, spec: Any) -> dict[str, Any]:
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def _api_server(bench: Bench) -> list[str]:
    """Starts one, and returns the words that call it."""
    store, peers, port = (free_port() for _ in range(3))
    url = f"http://127.0.0.1:{store}"
    urls = f"--listen-client-urls={url} --advertise-client-urls={url} --listen-peer-urls=http://127.0.0.1:{peers}"
    bench.start("etcd", "etcd", "--data-dir=etcd", *urls.split())
    bench.run("openssl", "genrsa", "-out", "accounts.key", "2048")
    (bench.folder / "tokens.csv").touch(0o600)
    (bench.folder / "tokens.csv").write_text(f"{(token := secrets.token_hex())},checker,1,system:masters\n")
    flags = f"""
        --etcd-servers={url} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port}
        --endpoint-reconciler-type=none --cert-dir=certificates --token-auth-file=tokens.csv
        --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key
        --service-account-issuer=check --service-cluster-ip-range=10.96.0.0/24
    """
    bench.start("apiserver", "kube-apiserver", *flags.split())
    kubectl = [
        "kubectl",
        f"--kubeconfig={os.devnull}",
        f"--cache-dir={bench.folder}/cache",
        f"--server=https://127.0.0.1:{port}",
        f"--certificate-authority={bench.folder}/certificates/apiserver.crt",
        f"--token={token}",
    ]
    ready = [*kubectl, "get", "--raw=/readyz"]
    until(lambda: subprocess.run(ready, capture_output=True, check=False).returncode == 0, "the API server")
    return kubectl


def image(bench: Bench) -> None:
    """Replays the Dockerfile in a folder, on the system's Python, and runs the result as the image's user."""
    root = bench.folder
    (root / "tmp").mkdir()
    (root / "tmp").chmod(0o1777)
    text = re.sub(r"(?<![\w/])/(source|app|tmp)\b", rf"{root}/\1", (DEPLOY / "Dockerfile").read_text())
    env, given = {"PATH": os.defpath}, {}
    for step, _, rest in (line.partition(" ") for line in text.splitlines() if line and line[0] != "#"):
        if step == "COPY":
            *sources, target = rest.split()
            for source in (DEPLOY.parent / name for name in sources):
                Path(target).parent.mkdir(exist_ok=True)
                (Path(target) if source.is_file() else root).mkdir(exist_ok=True)
                (shutil.copy if source.is_file() else shutil.copytree)(source, target)
        elif step == "RUN":
            bench.run("sh", "-c", rest, env=os.environ | env, umask=0o022)
        elif step == "ENV":
            env |= dict(Template(pair).substitute(env).split("=", 1) for pair in rest.split())
        else:
            assert step in ("FROM", "USER", "WORKDIR", "ENTRYPOINT", "CMD"), f"cannot replay {step}"
            given[step] = rest

    user, group = given["USER"].split(":")
    inside = ["setpriv", f"--reuid={user}", f"--regid={group}", "--clear-groups", "--no-new-privs"]
    how = {"env": env, "cwd": given["WORKDIR"]}
    assert int(user) > 0
    assert not bench.run(*inside, "find", root / "app", "-writable", "!", "-type", "l", **how).stdout
    inside += json.loads(given["ENTRYPOINT"])
    assert "select" in bench.run(*inside, *json.loads(given["CMD"]), **how).stdout

    rows, groups = blobs()
    zarr.create_array(root / "x.zarr", data=rows, chunks=(10_000, GROUPS))
    bench.run(
        *inside, "select", root / "x.zarr", "--k=1-8", "--out=run", "--labels=labels", "--workers=2", **how
    )
    check_labels(zarr.open_group(root / "tmp/labels", mode="r")["label"][:], groups)
    assert any((root / "tmp/numba").rglob("*.nbi")), "no kernel was cached"

    pd.DataFrame(rows).add_prefix("x").to_csv(root / "x.csv", index=False)
    how["env"] = {"PATH": env["PATH"], "HOME": str(root / "app"), "TMPDIR": str(root / "tmp")}
    bench.run(*inside, "fit", root / "x.csv", f"--k={GROUPS}", "--out=fit", "--labels=table", **how)
    check_labels(pd.read_parquet(root / "tmp/table")["label"], groups)
    print(
        f"As user {user}, from a read-only install: a sweep on two workers, and a fit with no cache or home"
    )

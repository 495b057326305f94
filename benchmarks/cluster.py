"""Ranks on one machine, and three hosts as network namespaces, which needs root, iproute2 and socat.

python -m benchmarks.cluster [ranks hosts]
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet as pq

import pipeline
from benchmarks.measure import publish_table, run_python
from benchmarks.services import LOOPBACK, Services, wait_for
from benchmarks.sides.ranks import measure_steps
from benchmarks.workloads import DATA, LARGE, MEDIUM

ROOT, HOSTS, HUB = Path(__file__).parents[1], 3, "10.99.0.100"
ONE_CORE = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "NUMBA")} | {"PYTHONPATH": str(ROOT)}


def sage(workload, ranks, **sections):
    settings = {"model": {"kind": "sage", "layers": 3, "hidden": 256}, "sampler": {"fanouts": [10] * 3}}
    return workload.write().config(
        **settings, train={"precision": "fp32", "device": "cpu", "ranks": ranks}, **sections
    )


def ranks():
    ways = {"One rank": (1, False), "Two ranks": (2, False), "Two ranks, sharded": (2, True)}
    configs = {
        name: json.dumps(sage(LARGE, count, cluster={"sharded": sharded}))
        for name, (count, sharded) in ways.items()
    }
    found = dict.fromkeys(configs, np.inf)
    for name, config in [*configs.items()] * 3:  # in turns, and the best of three, against a noisy machine
        measured = run_python("-m", "benchmarks.sides.ranks", config, 15, environment=ONE_CORE)
        found[name] = min(found[name], measured.output["ms"])
    rows = [[name, f"{ms:.0f}", f"{found['One rank'] / ms:.2f}x"] for name, ms in found.items()]
    publish_table("ranks", ["SAGE on Large, one core a rank", "Step, ms", "Speed"], rows)


def _ip(*words, inside=()):
    subprocess.run([*inside, "ip", *map(str, words)], check=True)


def _add_host(services, number):
    """S3 and MLflow stay on loopback. Socket files relay them, apart from the ranks' traffic."""
    holder = services.start(f"host{number}", "unshare", "--net", "sleep", "infinity")
    wait_for(lambda: Path(f"/proc/{holder.pid}/ns/net").readlink() != Path("/proc/self/ns/net").readlink())
    inside, address = ("nsenter", f"--net=/proc/{holder.pid}/ns/net"), f"10.99.0.{number + 1}"
    _ip("link", "add", f"port{number}", "type", "veth", "peer", "name", "eth0", "netns", holder.pid)
    _ip("link", "set", f"port{number}", "master", "hub", "up")
    for words in (
        ("address", "add", f"{address}/24", "dev", "eth0"),
        ("link", "set", "eth0", "up"),
        ("link", "set", "lo", "up"),
    ):
        _ip(*words, inside=inside)
    for port in (services.s3_port, services.mlflow_port):
        file = services.folder / f"{number}-{port}"
        services.start("relays", "socat", "-b262144", f"UNIX-LISTEN:{file},fork", f"TCP:{LOOPBACK}:{port}")
        services.start(
            "relays",
            *inside,
            "socat",
            "-b262144",
            f"TCP-LISTEN:{port},bind={LOOPBACK},fork,reuseaddr",
            f"UNIX-CONNECT:{file}",
        )
    services.start_worker(address, inside, ["--memory-limit=6GB"])


def _on_disk(services):
    """The most of the graph that any host has in its cache."""
    files = [
        [
            *services.folder.glob(f"worker{at}/cache/*/stores/**/*"),
            *services.folder.glob(f"worker{at}/cache/*/features/**/*"),
        ]
        for at in range(HOSTS)
    ]
    return max(sum(512 * file.stat().st_blocks for file in group) for group in files)


def _whole_job(services):
    """Medium, with no folder in common."""
    local = MEDIUM.write().config(
        model={"hidden": 64}, train={"epochs": 2, "precision": "fp32"}, graph={"max_imbalance": 1.05}
    )
    config = json.loads(json.dumps(local).replace(str(MEDIUM.folder), "s3://bucket"))
    for name in ("nodes.parquet", "edges.parquet"):
        services.s3.put(str(MEDIUM.folder / name), f"bucket/{name}")
    tracking = {"tracking": {"uri": services.uri}}
    config |= tracking | {"cluster": {"address": services.address, "sharded": True}}
    (services.folder / "job.yaml").write_text(json.dumps(config))
    client = services.start("client", sys.executable, "-m", "pipeline", "run", "../job.yaml", "--json")
    held = 0
    log = services.folder / "client.log"
    while client.poll() is None:
        with suppress(OSError, psutil.Error, subprocess.TimeoutExpired):
            if sum("NUMBA_NUM_THREADS" in child.environ() for child in services.children()) == HOSTS:
                held = max(held, _on_disk(services))
            client.wait(0.5)
    assert client.returncode == 0, log.read_text()
    result = json.loads(log.read_text().splitlines()[-1])
    local = local | {"workdir": str(services.folder / "alone")}
    alone, trained = pipeline.predict(local | tracking), pipeline.train(local)
    tables = (
        pq.read_table(result["predictions"][5:], filesystem=services.s3),
        pq.read_table(alone["predictions"]),
    )
    theirs, ours = (
        np.asarray(table.sort_by("id")["probabilities"].combine_chunks().flatten()) for table in tables
    )
    accuracies = " and ".join(f"{100 * one['metrics']['test']['accuracy']:.2f}" for one in (result, trained))
    return [
        [
            "Medium from S3: largest share of the graph on a host's disk while ranks run",
            f"{held / pipeline.open_graph(local).view.nbytes:.2f}",
        ],
        [
            "Its largest difference from one machine's probabilities, with the same model",
            f"{np.abs(theirs - ours).max():.0e}",
        ],
        ["Its test accuracy, and that of training on one machine", accuracies],
    ]


def _traffic(services):
    """Large, in a shared folder. The stores are built first, outside the cluster."""
    found = {}
    for method in ("auto", "hash"):
        graph = {"partitions": 2 * HOSTS, "partitioner": method, "max_imbalance": 1.05}
        pipeline.inspect(sage(LARGE, HOSTS, graph=graph))
        found[method] = measure_steps(
            sage(LARGE, HOSTS, graph=graph, cluster={"address": services.address, "sharded": True}), 10
        )
    ours, hashed = found.values()
    return [
        [
            "Large: largest share of the graph in a rank's memory, hot rows included",
            f"{ours['held'] / ours['graph']:.2f}",
        ],
        ["Large: MB between hosts in a step, partitioned", f"{ours['bytes'] / 1e6:.0f}"],
        ["The same, hashed", f"{hashed['bytes'] / 1e6:.0f} ({hashed['bytes'] / ours['bytes']:.1f}x)"],
    ]


def hosts():
    if "IN_OWN_NETWORK" not in os.environ:  # so that the machine's own network is never touched
        command = "unshare", "--net", sys.executable, "-m", "benchmarks.cluster", "hosts"
        subprocess.run(command, env=os.environ | {"IN_OWN_NETWORK": "1"}, check=True)
        return
    for words in (
        ("link", "set", "lo", "up"),
        ("link", "add", "hub", "up", "type", "bridge"),
        ("address", "add", f"{HUB}/24", "dev", "hub"),
    ):
        _ip(*words)
    folder = tempfile.mkdtemp(dir=DATA)
    with Services(folder, {"PYTHONPATH": str(ROOT)}) as services:
        services.start_tracking()
        services.start_storage()
        services.start_scheduler(HUB)
        for number in range(HOSTS):
            _add_host(services, number)
        services.wait_for_workers()
        services.wait_for_tracking()
        publish_table("hosts", ["Three hosts, sharded", ""], [*_whole_job(services), *_traffic(services)])
    shutil.rmtree(folder)


if __name__ == "__main__":
    for wanted in sys.argv[1:] or ("ranks", "hosts"):
        {"ranks": ranks, "hosts": hosts}[wanted]()

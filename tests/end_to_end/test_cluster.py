"""The whole job on Dask workers, with S3 and an MLflow server, and no folder in common."""

import gzip
import json
import signal
import subprocess
import time
from pathlib import Path

import dask
import mlflow
import numpy as np
import pandas as pd
import psutil
import pyarrow.parquet as pq
import pytest
from distributed import Security

import pipeline
from benchmarks.services import SECRET, Services, end, wait_for
from pipeline import UserError
from pipeline.launch import cluster
from pipeline.store import mirror
from pipeline.store.artifact import publish
from pipeline.store.remote import local_root
from tests.conftest import ROOT
from tests.jobs import COMMAND, communities, job_at, node_job, save_config, typed_job, write

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    (folder / "traps").mkdir()
    environment = {"PYTHONPATH": f"{ROOT / 'tests' / 'faults'}:{ROOT}", "TRAPS": str(folder / "traps")}
    with Services(folder, environment) as services:
        services.start_tracking()
        services.start_scheduler()
        services.start_storage()
        services.wait_for_tracking()
        yield services


def with_workers(services, count):
    while len(services.living) < count:
        services.start_worker()
    services.wait_for_workers()


@pytest.fixture
def services(started, monkeypatch):
    with_workers(started, 2)
    for name, value in started.environment_of("client").items():
        if name.startswith(("AWS_", "GRAPHMILL_")):
            monkeypatch.setenv(name, value)
    yield started
    wait_for(lambda: not started.children(), 20)


def on_cluster(services, config, name):
    """The same job, with its tables and workdir in the bucket."""
    moved = json.loads(json.dumps(config))
    for table in moved["graph"].values():
        url = f"s3://bucket/{name}/inputs/{Path(table['path']).name}"
        services.s3.put(table["path"], url, recursive=True)
        table["path"] = url
    settings = {"cluster": {"address": services.address}, "tracking": {"uri": services.uri}}
    return moved | {"name": name, "workdir": f"s3://bucket/{name}/work", **settings}


def scores(services, result):
    where = result["predictions"]
    table = pq.read_table(where.removeprefix("s3://"), filesystem=services.s3 if "://" in where else None)
    frame = table.to_pandas()
    frame = frame.set_index([name for name in ("id", "src", "rank") if name in frame]).sort_index()
    assert frame.index.is_unique
    return pd.DataFrame(np.stack(frame.get("probabilities", frame["prediction"])), frame.index)


def in_text_files(folder):
    config, edges = node_job(folder), pd.DataFrame(communities()[1])
    for number in range(6):
        text = edges[number::6].to_csv(index=False).encode()
        write(
            folder / "edges" / f"{number}.csv{'.gz' * (number % 2)}",
            gzip.compress(text) if number % 2 else text,
        )
    config["graph"]["edges"]["path"] = str(folder / "edges")
    return config


@pytest.mark.parametrize(
    ("name", "job", "sharded"),
    [
        ("node", in_text_files, False),
        ("link", lambda folder: job_at("link", folder), True),
        ("typed", typed_job, True),
    ],
)
def test_the_whole_job_equals_one_machines(services, name, job, sharded, tmp_path):
    config, shorter = job(tmp_path), "train.epochs=4"
    result = pipeline.run(
        on_cluster(services, config, name), shorter, "train.ranks=2", f"cluster.sharded={sharded}"
    )
    assert not list((services.folder / "client").rglob("*.npy")), "the submitting machine holds no data"
    assert result["metrics"]["test"] == pytest.approx(
        pipeline.train(config, shorter)["metrics"]["test"], rel=2e-3
    )
    alone = pipeline.predict(config | {"name": name, "tracking": {"uri": services.uri}})
    pd.testing.assert_frame_equal(scores(services, result), scores(services, alone), atol=1e-5)
    run = mlflow.MlflowClient(services.uri).get_run(result["model"]["run_id"])
    written = [services.s3.cat(path).decode() for path in services.s3.find(f"bucket/{name}/work/manifests")]
    logs = [log.read_text() for log in services.folder.glob("*.log")]
    assert SECRET not in "".join([str(run.data), *written, *logs])


def test_retraining_and_the_pyfunc_on_object_storage(services, tmp_path, monkeypatch):
    monkeypatch.setattr(mirror, "LEASE_SECONDS", 0)
    config = on_cluster(services, in_text_files(tmp_path), "nights") | {
        "cluster": {},
        "retrain": {"keep": 1, "min_gain": -1},
    }
    for night in range(3):
        monkeypatch.setenv("GRAPHMILL_CACHE", str(tmp_path / f"host{night}"))  # each night on a new host
        services.s3.pipe(f"bucket/nights/inputs/edges/new{night}.csv", f"src,dst\nn1,new{night}\n".encode())
        result = pipeline.retrain(config, "train.epochs=2")
    assert (result["graph"]["files_read"], result["retrain"]["pruned"], len(scores(services, result))) == (
        1,
        1,
        303,
    )
    manifests = [
        json.loads(services.s3.cat(path)) for path in services.s3.find("bucket/nights/work/manifests")
    ]
    needed = {f"{digest}-{size}" for manifest in manifests for size, _, digest in manifest["files"].values()}
    assert {Path(path).name for path in services.s3.find("bucket/nights/work/objects")} == needed
    monkeypatch.setenv("GRAPHMILL_CACHE", str(tmp_path / "server"))
    mlflow.set_tracking_uri(services.uri)
    answer = mlflow.pyfunc.load_model("models:/nights@champion").predict(pd.DataFrame({"id": ["new2"]}))
    np.testing.assert_allclose(answer["probabilities"][0], scores(services, result).loc["new2"], atol=1e-5)


def test_of_two_hosts_that_build_one_artifact_the_first_wins(services, tmp_path, monkeypatch):
    def build_on(host, meanwhile=lambda: None):
        def build(folder):
            meanwhile()
            return {"by": write(folder / "file", host) and host}

        monkeypatch.setenv("GRAPHMILL_CACHE", str(tmp_path / host))
        return publish(local_root("s3://bucket/race") / "stores" / "x", build)

    slow = build_on("slow", lambda: build_on("quick"))
    assert (slow.facts["by"], (slow.path / "file").read_text()) == ("quick", "quick")


def test_what_is_missing_is_said_at_once(services, tmp_path, monkeypatch):
    config, began = on_cluster(services, node_job(tmp_path), "missing"), time.monotonic()
    with pytest.raises(UserError, match=r"train.ranks is 9, and the cluster has \d workers"):
        pipeline.run(config, "train.ranks=9")
    assert [
        check["name"]
        for check in pipeline.doctor(config, "workdir=s3://absent/x")["checks"]
        if not check["ok"]
    ] == ["storage"]
    # Each process has a working folder of its own, so this is no common folder.
    with pytest.raises(UserError, match="doesn't see"):
        pipeline.ingest(config, "workdir=/proc/self/cwd/work")
    ours = cluster.versions()
    monkeypatch.setattr(cluster, "versions", lambda: ours | {"torch": "1.0"})
    with pytest.raises(UserError, match=r"has torch 2\S+, and this machine has 1.0"):
        pipeline.run(config)
    assert time.monotonic() - began < 45


def is_rank(process):
    return process.environ().get("NUMBA_NUM_THREADS") == "1"


def test_faults(services, tmp_path):
    """One run meets them all in turn, and must end with the model of a run that met none."""
    train = {"epochs": 8, "batch_size": 2, "ranks": 2, "checkpoint_every": "0.1s", "lr": 0.001}
    config = in_text_files(tmp_path) | {"train": train}
    path = save_config(tmp_path, on_cluster(services, config, "faults"))
    command, log = [*COMMAND, "run", path, "cluster.timeout=10s", "--json"], tmp_path / "log"
    traps = {
        "ingest": "*/dask-scratch-space/*/ingested/*",
        "partition": "*/stores/*/nodes/0",
        "score": "*/states/*/.locks",
    }
    for name, pattern in traps.items():
        write(services.folder / "traps" / name, pattern)
    with_workers(services, 5)

    def submit():
        with log.open("a") as output:
            return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=output)

    def saves_again():
        seen = set()

        def has_changed():
            assert client.poll() is None, log.read_text()
            listed = services.s3.find("bucket/faults/work/checkpoints", detail=True)
            seen.update(about["ETag"] for about in listed.values())
            return len(seen) > 1

        wait_for(has_changed)

    def hit_a_rank(how, said):
        saves_again()
        rank = next(filter(is_rank, services.children()))
        rank.send_signal(how)
        wait_for(lambda: said in log.read_text(), 30)
        wait_for(lambda: not rank.is_running(), 30)
        wait_for(lambda: "Resuming" in log.read_text().rpartition(said)[2])

    client = submit()
    try:
        hit_a_rank(signal.SIGKILL, "Starting the ranks again")
        assert "The coordinator was lost" in log.read_text()
        hit_a_rank(signal.SIGSTOP, "silent for 10 s")
        saves_again()
        client.send_signal(signal.SIGINT)
        assert client.wait(20) == 130
        wait_for(lambda: not services.children(), 30)

        client = submit()
        saves_again()
        end(services.tracking)
        services.start_tracking()
        next(filter(is_rank, services.children())).parent().kill()
        client.communicate(timeout=240)
    finally:
        client.kill()
    assert client.returncode == 0 or "MLflow at" in log.read_text(), log.read_text()
    services.wait_for_tracking()
    result = pipeline.run(path, "train.ranks=1")
    assert not list((services.folder / "traps").iterdir())
    assert "Scoring resumes" in log.read_text()
    assert "Ranks: 1" in log.read_text()
    unbroken = pipeline.run(config, "train.ranks=1")
    pd.testing.assert_frame_equal(scores(services, result), scores(services, unbroken), atol=5e-3)
    run_id, tracking = result["model"]["run_id"], mlflow.MlflowClient(services.uri)
    assert sorted(metric.step for metric in tracking.get_metric_history(run_id, "train_loss")) == list(
        range(8)
    )
    assert (result["model"]["version"], tracking.get_run(run_id).info.status) == (1, "FINISHED")
    ours = [
        one
        for one in psutil.process_iter(["cmdline", "cwd"])
        if "pipeline.launch.child" in str(one.info["cmdline"])
    ]
    wait_for(
        lambda: (
            not [one for one in ours if str(services.folder) in str(one.info["cwd"]) and one.is_running()]
        ),
        20,
    )


def test_tls_a_shared_folder_and_trials_side_by_side(tmp_path):
    keys = Security.temporary()
    cert = write(tmp_path / "cert.pem", keys.tls_ca_file)
    key = write(tmp_path / "key.pem", keys.tls_worker_key)
    options = f"--tls-ca-file={cert}", f"--tls-cert={cert}", f"--tls-key={key}"
    with Services(tmp_path, {"PYTHONPATH": str(ROOT)}) as services:
        services.start_scheduler(protocol="tls", options=options)
        for _ in range(2):
            services.start_worker(options=options)
        services.wait_for_workers(
            security=Security(tls_ca_file=cert, tls_client_cert=cert, tls_client_key=key)
        )
        config = node_job(tmp_path, cluster={"address": services.address}, tune={"trials": 2})
        with pytest.raises(UserError, match="TLS"):
            pipeline.partition(config)
        settings = {"ca-file": cert, "client.cert": cert, "client.key": key}
        with dask.config.set({f"distributed.comm.tls.{name}": value for name, value in settings.items()}):
            tuned = pipeline.tune(config)["tune"]
    assert (tuned["trials"], tuned["best"] > 0.8) == (2, True)

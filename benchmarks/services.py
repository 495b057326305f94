"""A cluster of real processes for tests and benchmarks: S3 (moto), MLflow, a Dask scheduler and workers."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import fsspec
import psutil
from distributed import Client

LOOPBACK, SECRET = "127.0.0.1", "dummy-secret-key"


def free_port():
    with socket.create_server((LOOPBACK, 0)) as server:
        return server.getsockname()[1]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.05)
    return found


def is_listening(port, host=LOOPBACK):
    with suppress(OSError), socket.create_connection((host, port), 1):
        return True
    return False


def end(process):
    """With all that it started."""
    with suppress(psutil.NoSuchProcess):
        for one in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                one.kill()
    process.wait()


class Services:
    """Each process has a folder of its own, and its output goes to a log beside that."""

    def __init__(self, folder, environment=()):
        self.folder, self.processes, self.workers = Path(folder), [], []
        self.s3_port, self.mlflow_port, self.tracking = free_port(), free_port(), None
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://{LOOPBACK}:{self.s3_port}",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            **dict(environment),
        }
        self.uri = f"http://{LOOPBACK}:{self.mlflow_port}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in reversed(self.processes):
            end(process)

    def environment_of(self, name):
        (self.folder / name).mkdir(parents=True, exist_ok=True)
        own = {"GRAPHMILL_CACHE": str(self.folder / name / "cache"), "TMPDIR": str(self.folder / name)}
        return os.environ | self.environment | own

    def start(self, name, *command):
        environment = self.environment_of(name)
        with (self.folder / f"{name}.log").open("a") as log:
            process = subprocess.Popen(
                list(map(str, command)), cwd=self.folder / name, env=environment, stdout=log, stderr=log
            )
        self.processes.append(process)
        return process

    def start_storage(self):
        self.start("s3", sys.executable, "-m", "moto.server", "-H", LOOPBACK, "-p", self.s3_port)
        wait_for(lambda: is_listening(self.s3_port))
        keys = {"key": "dummy", "secret": SECRET, "endpoint_url": self.environment["AWS_ENDPOINT_URL"]}
        self.s3 = fsspec.filesystem("s3", use_listings_cache=False, **keys)
        self.s3.mkdir("bucket")

    def start_tracking(self):
        options = (
            f"--host={LOOPBACK}",
            f"--port={self.mlflow_port}",
            "--workers=1",
            "--backend-store-uri=sqlite:///db",
        )
        self.tracking = self.start("mlflow", sys.executable, "-m", "mlflow", "server", *options)

    def wait_for_tracking(self):
        wait_for(lambda: is_listening(self.mlflow_port))

    def start_scheduler(self, host=LOOPBACK, protocol="tcp", options=()):
        port = free_port()
        self.address = f"{protocol}://{host}:{port}"
        quiet = "--no-dashboard", f"--dashboard-address={LOOPBACK}:0"
        where = f"--host={host}", f"--port={port}", f"--protocol={protocol}"
        self.start(
            "scheduler", sys.executable, "-m", "distributed.cli.dask_scheduler", *where, *quiet, *options
        )
        wait_for(lambda: is_listening(port, host))

    def start_worker(self, host=LOOPBACK, prefix=(), options=("--memory-limit=4GB",)):
        quiet = (
            "--no-dashboard",
            f"--dashboard-address={host}:0",
            "--no-nanny",
            "--nthreads=1",
            f"--host={host}",
        )
        command = *prefix, sys.executable, "-m", "distributed.cli.dask_worker", self.address, *quiet, *options
        self.workers.append(self.start(f"worker{len(self.workers)}", *command))

    @property
    def living(self):
        return [worker for worker in self.workers if worker.poll() is None]

    def wait_for_workers(self, **options):
        with Client(self.address, set_as_default=False, **options) as client:
            wait_for(lambda: len(client.nthreads()) == len(self.living))

    def children(self):
        """The workers' ranks and coordinators."""
        found = []
        for worker in self.living:
            with suppress(psutil.NoSuchProcess):
                found += psutil.Process(worker.pid).children(recursive=True)
        return found

"""Reaching a Dask scheduler, and what its workers have to offer."""

import asyncio
import logging
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pipeline.config.operation import ClusterConfig
from pipeline.errors import UserError
from pipeline.launch.child import Host
from pipeline.machine import machine_memory

_PACKAGES = ("graphmill", "torch", "numpy", "numba", "pyarrow", "pydantic", "distributed")
_ANSWER_SECONDS = 10


@dataclass(frozen=True)
class Worker:
    address: str
    ip: str
    threads: int
    memory: int  # its own limit
    host_memory: int
    gpus: tuple[str, ...]  # as CUDA_VISIBLE_DEVICES names them, in its order
    versions: dict[str, str]


def versions() -> dict[str, str]:
    found = {name: version(name).partition("+")[0] for name in _PACKAGES}
    return found | {"Python": "{}.{}".format(*sys.version_info)}


def visible_gpus() -> tuple[str, ...]:
    """Without importing torch, which a worker would then hold for ever."""
    if not shutil.which("nvidia-smi") or version("torch").endswith("+cpu"):
        return ()
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return tuple(name for name in visible.split(",") if name not in ("", "-1"))
    command = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
    listing = subprocess.run(command, capture_output=True, text=True, check=False)
    return () if listing.returncode else tuple(listing.stdout.split())


def _describe(dask_worker: Any) -> Worker:
    limit, threads = dask_worker.memory_manager.memory_limit, dask_worker.state.nthreads
    memory = machine_memory()
    return Worker(
        dask_worker.address, dask_worker.ip, threads, limit or memory, memory, visible_gpus(), versions()
    )


class Cluster:
    def __init__(self, client: Any, config: ClusterConfig) -> None:
        self.client, self.timeout = client, config.timeout.total_seconds()
        self.lost: set[str] = set()  # workers that froze, which Dask may list for minutes more

    def _ask(self, question: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """Each worker's answer or error. Those that don't answer in time are left out."""
        asked = sorted(set(self.client.nthreads()) - self.lost)

        async def ask(address: str) -> Any:
            answer = self.client.run(question, *arguments, workers=[address], asynchronous=True)
            return (await asyncio.wait_for(answer, min(self.timeout, _ANSWER_SECONDS)))[address]

        async def ask_all() -> list[Any]:
            return await asyncio.gather(*map(ask, asked), return_exceptions=True)

        answers = zip(asked, self.client.sync(ask_all), strict=True)
        return {address: answer for address, answer in answers if not isinstance(answer, OSError | KeyError)}

    def check_shared(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, prefix=".probe-") as probe:
            for address, is_seen in self._ask(os.path.exists, probe.name).items():
                if not is_seen:
                    raise UserError(
                        f"The worker {address} doesn't see {folder}. "
                        "Set workdir to a folder that all hosts share, or to a URL such as s3://bucket/work."
                    )

    def workers(self) -> list[Worker]:
        """Those that answer, by host. Refuses any with other versions than this process has."""
        found, ours = [], versions()
        for address, theirs in self._ask(_describe).items():
            if isinstance(theirs, Exception):
                raise UserError(f"The worker {address} can't run Graphmill {ours['graphmill']}: {theirs}.")
            for name in (name for name in ours if theirs.versions.get(name) != ours[name]):
                raise UserError(
                    f"The worker {address} has {name} {theirs.versions.get(name)}, and this machine has "
                    f"{ours[name]}. Install the same versions everywhere."
                )
            found.append(theirs)
        if not found:
            raise UserError(
                f"The Dask scheduler at {self.client.scheduler.address} has no workers that answer. "
                "Start some, then run again."
            )
        return sorted(found, key=lambda worker: (worker.ip, worker.address))


def _as_client(security: Any) -> Any:
    """A worker's certificate, for the client that its child opens."""
    from distributed import Security

    return Security(
        require_encryption=security.require_encryption,
        tls_ca_file=security.tls_ca_file,
        tls_ciphers=security.tls_ciphers,
        tls_client_cert=security.tls_client_cert or security.tls_worker_cert,
        tls_client_key=security.tls_client_key or security.tls_worker_key,
    )


@contextmanager
def reach(config: ClusterConfig, host: Host | None = None) -> Iterator[Cluster]:
    """TLS settings come from Dask's configuration or, in a worker's child, from that worker."""
    from distributed import Client, Security

    logging.getLogger("distributed").setLevel(logging.ERROR)
    address, security = (host.scheduler, _as_client(host.security)) if host else (str(config.address), None)
    try:
        security = security or Security()
        if address.startswith("tls://") and security.get_connection_args("client")["ssl_context"] is None:
            raise UserError(f"{address} needs TLS settings: distributed.comm.tls in Dask's configuration.")
        client = Client(address, timeout=_ANSWER_SECONDS, set_as_default=False, security=security)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise UserError(f"No Dask scheduler answers at cluster.address, {address}: {error}") from error
    with client:
        yield Cluster(client, config)

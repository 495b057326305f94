"""Whether this machine, and all that a config names, is ready."""

import shutil
import sys
import uuid
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Any

from dask.system import CPU_COUNT

from pipeline.config.job import Config
from pipeline.config.load import ConfigSource, load_config
from pipeline.launch.cluster import reach
from pipeline.launch.seats import check_room
from pipeline.machine import machine_memory
from pipeline.store.files import commit, discard
from pipeline.store.remote import check_storage, is_url
from pipeline.tables.files import find_files, without_secrets


def _versions() -> str:
    from gnn.dgl_import import dgl

    names = "graphmill", "torch", "numba", "pyarrow", "dask", "mlflow"
    found = [f"{name} {version(name)}" for name in names]
    return ", ".join(["Python {}.{}.{}".format(*sys.version_info), *found, f"dgl {dgl.__version__}"])


def _devices() -> str:
    import torch

    from gnn.kernels.dense import has_bf16

    found = [f"{CPU_COUNT} cores" + " with bf16" * has_bf16(torch.device("cpu"))]
    for number in range(torch.cuda.device_count()):
        card = torch.cuda.get_device_properties(number)
        found.append(f"{card.name} with {card.total_memory / 1e9:.0f} GB")
    if len(found) > 1 and not any(map(shutil.which, ("cc", "gcc", "clang"))):
        raise OSError("Triton needs a C compiler for the GPU. Install gcc.")
    return ", ".join(found if len(found) > 1 else [*found, "no GPU that torch can use"])


def _cluster(config: Config) -> str:
    with reach(config.cluster) as cluster:
        check_room(workers := cluster.workers(), config.train)
    gpus, hosts = {(one.ip, gpu) for one in workers for gpu in one.gpus}, {one.ip for one in workers}
    return f"{len(workers)} workers on {len(hosts)} hosts, {len(gpus)} GPUs, and the same versions"


def _inputs(config: Config) -> str:
    tables = [*config.graph.nodes, *config.graph.edges, config.graph.graphs, config.task.labels]
    files = [file for table in tables if table for file in find_files(table.path)]
    return f"{len(files):,} files, {sum(file.size for file in files) / 1e6:,.1f} MB"


def _storage(config: Config) -> str:
    if is_url(config.workdir):
        check_storage(config.workdir)
    commit(probe := config.root / f"doctor-{uuid.uuid4().hex}", b"")
    discard(probe)
    return f"{config.workdir} is writable; {shutil.disk_usage(config.root).free / 1e9:,.0f} GB are free here"


def _tracking(config: Config) -> str:
    from pipeline.tracking.client import connect, tracking_uri

    with connect(config):
        return f"{without_secrets(tracking_uri(config))} answers"


def doctor(config: ConfigSource | None = None, *overrides: str) -> dict[str, Any]:
    """The `checks`, each with its `name`, whether it is `ok` and a `detail`, and whether all are `ok`."""
    probes: dict[str, Callable[[], str]] = {
        "versions": _versions,
        "devices": _devices,
        "memory": lambda: f"{machine_memory() / 1e9:.1f} GB",
    }
    if config is not None:
        loaded = load_config(config, overrides)
        named = {"inputs": _inputs, "storage": _storage, "tracking": _tracking}
        named |= {"cluster": _cluster} if loaded.cluster.address else {}
        probes |= {name: partial(probe, loaded) for name, probe in named.items()}
    checks = []
    for name, probe in probes.items():
        try:
            checks.append({"name": name, "ok": True, "detail": probe()})
        except Exception as error:  # whatever is wrong is the finding
            checks.append({"name": name, "ok": False, "detail": str(error)})
    return {"ok": all(check["ok"] for check in checks), "checks": checks}

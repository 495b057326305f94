"""One command's way through the stages, on this machine or as the coordinator on a cluster."""

import logging
import resource
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from pipeline.config.job import Config
from pipeline.config.load import ConfigSource, load_config
from pipeline.ingestion.plan import Kinds, Plan
from pipeline.launch.cluster import Cluster, reach
from pipeline.launch.coordinator import coordinate
from pipeline.stages import graph as graph_stages
from pipeline.stages.types import resolve_types
from pipeline.store.artifact import sweep
from pipeline.store.graph_store import Store, graph_summary
from pipeline.store.ingested import Ingested
from pipeline.store.remote import check_storage, is_url
from pipeline.workers import Workers

# What needs torch and MLflow is imported where it runs: building a graph needs neither.
if TYPE_CHECKING:
    from pipeline.launch.ranks import Launcher

Result = dict[str, Any]
log = logging.getLogger("graphmill")


class Job:
    def __init__(self, config: Config, cluster: Cluster | None, started: float) -> None:
        if is_url(config.workdir):
            check_storage(config.workdir)
        elif cluster:
            cluster.check_shared(config.root)
        sweep(config.root)
        self.config, self.cluster, self.started = config, cluster, started
        self.workers = Workers.of(config.cluster, cluster, config.root)
        self.result: Result = {"seconds": {}}
        self.peaks: dict[str, int] = {}  # this process's largest resident size by the end of each stage

    @property
    def launcher(self) -> "Launcher":
        from pipeline.launch.ranks import Launcher

        config = self.config
        return Launcher(
            config.train, config.cluster, self.cluster, config.code if config.model.is_custom else None
        )

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        started, seconds = time.perf_counter(), self.result["seconds"]
        yield
        seconds[name] = round(seconds.get(name, 0) + time.perf_counter() - started, 3)
        self.peaks[name] = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        log.info(f"{name}: {seconds[name]:.1f} s")

    def ingest(self, kinds: Kinds | None = None) -> tuple[Plan, Ingested | Store]:
        with self.stage("ingest"):
            self.config = resolve_types(self.config, self.workers, kinds)
            plan, graph = graph_stages.ingest(self.config, self.workers, kinds)
        self.result["graph"] = graph_summary(graph)
        return plan, graph

    def partition(self, kinds: Kinds | None = None) -> Store:
        ingested = self.ingest(kinds)
        with self.stage("partition"):
            store = graph_stages.partition(self.config, *ingested, self.workers)
        self.result["graph"] = graph_summary(store)
        return store


def _perform(
    work: Callable[[Job], object], started: float, config: Config, cluster: Cluster | None
) -> Result:
    job = Job(config, cluster, started)
    work(job)
    return job.result


def perform(
    work: Callable[[Job], object], source: ConfigSource, overrides: tuple[str, ...], needs_ranks: bool = False
) -> Result:
    """On a cluster, `work` is pickled."""
    started = time.time()
    config = load_config(source, overrides)
    if config.cluster.address is None:
        return _perform(work, started, config, None)
    return coordinate(partial(_perform, work, started), config, needs_ranks)


@contextmanager
def start(source: ConfigSource, overrides: tuple[str, ...] = ()) -> Iterator[Job]:
    """A job that this process coordinates, even on a cluster."""
    config = load_config(source, overrides)
    with ExitStack() as stack:
        yield Job(
            config,
            stack.enter_context(reach(config.cluster)) if config.cluster.address else None,
            time.time(),
        )

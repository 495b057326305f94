"""The commands as functions. Each returns what the command prints with `--json`.

`config` is a path, a mapping or a `Config`, and each override is `"a.b=value"`.
"""

import logging
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.config.job import Config
from pipeline.config.load import ConfigSource, load_config
from pipeline.ingestion.plan import Kinds
from pipeline.stages import graph as graph_stages
from pipeline.stages.types import resolve_types
from pipeline.store.artifact import sweep
from pipeline.store.graph_store import Store, graph_summary
from pipeline.store.ingested import Ingested
from pipeline.workers import Workers, connect

# The stages that need torch and MLflow are imported where they run: building a graph needs neither.
if TYPE_CHECKING:
    from pipeline.models.saved import SavedModel

Result = dict[str, Any]
log = logging.getLogger("graphmill")
_ARTIFACTS = ("by_type", "ingested", "stores", "datasets", "features", "models", "scores")


class Job:
    """One command's way through the stages, and its result so far."""

    def __init__(self, config: Config, workers: Workers) -> None:
        self.config, self.workers = config, workers
        self.result: Result = {"seconds": {}}

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.result["seconds"][name] = round(time.perf_counter() - started, 3)
        log.info(f"{name}: {self.result['seconds'][name]:.1f} s")

    def ingest(self, kinds: Kinds | None = None) -> Ingested:
        with self.stage("ingest"):
            self.config = resolve_types(self.config, self.workers, kinds)
            graph = graph_stages.ingest(self.config, self.workers, kinds)
        self.result["graph"] = graph_summary(graph)
        return graph

    def partition(self, kinds: Kinds | None = None) -> Store:
        graph = self.ingest(kinds)
        with self.stage("partition"):
            store = graph_stages.partition(self.config, graph, self.workers)
        self.result["graph"] = graph_summary(store)
        return store

    def train(self, store: Store, will_predict: bool = False) -> "SavedModel":
        with self.stage("train"):
            from pipeline.stages.predict import check_outputs
            from pipeline.stages.train import train

            if will_predict:
                check_outputs(self.config, store)
            saved, result = train(self.config, store, self.workers)
        self.result |= result
        return saved

    def predict(self, store: Store, saved: "SavedModel") -> None:
        from pipeline.stages.predict import predict

        with self.stage("predict"):
            self.result |= predict(self.config, store, saved, self.result["model"], self.workers)


@contextmanager
def start(source: ConfigSource, overrides: tuple[str, ...]) -> Iterator[Job]:
    config = load_config(source, overrides)
    sweep(config.root, _ARTIFACTS)
    with connect(config.cluster) as workers:
        yield Job(config, workers)


def ingest(config: ConfigSource, *overrides: str) -> Result:
    """Read the tables, map the ids and sort the edges."""
    with start(config, overrides) as job:
        job.ingest()
    return job.result


def partition(config: ConfigSource, *overrides: str) -> Result:
    """Ingest, then partition and publish the graph store."""
    with start(config, overrides) as job:
        job.partition()
    return job.result


def train(config: ConfigSource, *overrides: str) -> Result:
    """Build the store, then train, track and register a model."""
    with start(config, overrides) as job:
        job.train(job.partition())
    return job.result


def run(config: ConfigSource, *overrides: str) -> Result:
    """Ingest, partition, train, register and predict. Finished stages are reused."""
    with start(config, overrides) as job:
        store = job.partition()
        job.predict(store, job.train(store, will_predict=True))
    return job.result


def predict(config: ConfigSource, *overrides: str, model: str | None = None) -> Result:
    """Score the config's graph with a registered model, by default its champion. Labels are not needed."""
    with start(config, overrides) as job, tempfile.TemporaryDirectory() as temporary:
        from pipeline.models.saved import SavedModel
        from pipeline.tracking.client import connect as connect_to_mlflow
        from pipeline.tracking.registry import CHAMPION, fetch

        with connect_to_mlflow(job.config) as client:
            uri = model or f"models:/{job.config.name}@{CHAMPION}"
            folder, job.result["model"] = fetch(client, job.config, uri, Path(temporary))
        saved = SavedModel.open(folder, [job.config.model.kind])
        job.predict(job.partition(saved.kinds), saved)
    return job.result

"""The ingest and partition stages."""

import logging
from functools import partial
from pathlib import Path

from pipeline.config.job import Config
from pipeline.features.encoders import stored_features
from pipeline.ingestion.build import build_ingest
from pipeline.ingestion.plan import Kinds, Plan, make_plan
from pipeline.partitioning.build import build_store
from pipeline.store.artifact import Artifact, fingerprint, publish
from pipeline.store.graph_store import Store
from pipeline.store.ingested import Ingested
from pipeline.workers import Workers

log = logging.getLogger("graphmill")


def _reads_as(graph: Ingested, kinds: Kinds) -> bool:
    return all(
        kinds[owner].get(name, kind) == kind
        for owner in kinds
        if owner in graph.nodes or owner in graph.relations
        for name, (_, kind) in stored_features(graph.rows(owner).schema).items()
    )


def ingest(config: Config, workers: Workers, kinds: Kinds | None = None) -> Ingested:
    """With a model's `kinds`, for scoring: labels needn't exist, though an ingest that has them is reused."""

    def locate(plan: Plan) -> tuple[Plan, Path]:
        name = fingerprint([source.describe() for source in (*plan.nodes, *plan.edges)])
        return plan, config.root / "ingested" / name

    plan, path = locate(make_plan(config))
    if kinds is not None and not (path.exists() and _reads_as(Ingested(Artifact.open(path)), kinds)):
        plan, path = locate(make_plan(config, kinds))
    graph = Ingested(publish(path, partial(build_ingest, plan, workers)))
    facts = graph.artifact.facts
    if facts["set_aside"]:
        log.warning(f"{facts['set_aside']:,} bad rows were set aside in {path / 'set_aside'}")
    if facts["added_nodes"]:
        log.warning(f"{facts['added_nodes']:,} nodes that only edges name were added, with missing features")
    return graph


def partition(config: Config, graph: Ingested, workers: Workers) -> Store:
    settings = (
        config.graph.model_dump(include={"partitions", "partitioner", "max_imbalance"}),
        config.task.model_dump(mode="json", include={"split", "split_seed"}),
    )
    path = config.root / "stores" / fingerprint(graph.artifact.name, settings)
    return Store(publish(path, partial(build_store, graph, config, workers)))

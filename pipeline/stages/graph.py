"""The ingest and partition stages. Where an earlier store can be updated, that does the work of both."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.config.job import Config
from pipeline.features.encoders import stored_features
from pipeline.ingestion.build import build_ingest
from pipeline.ingestion.plan import Kinds, Plan, make_plan
from pipeline.partitioning.build import build_store
from pipeline.store.artifact import find, fingerprint, publish
from pipeline.store.current import follow, point
from pipeline.store.graph_store import Store
from pipeline.store.ingested import GraphArtifact, Ingested
from pipeline.store.remote import shown
from pipeline.updating.build import update_store
from pipeline.updating.changes import RebuildError
from pipeline.workers import Workers

log = logging.getLogger("graphmill")


def _reads_as(graph: GraphArtifact, kinds: Kinds) -> bool:
    return all(
        kinds[owner].get(name, kind) == kind
        for owner in kinds
        if owner in graph.nodes or owner in graph.relations
        for name, (_, kind) in stored_features(graph.rows(owner).schema).items()
    )


def _settings(config: Config) -> tuple[Any, ...]:
    return (
        config.graph.model_dump(include={"partitions", "partitioner", "max_imbalance"}),
        config.task.model_dump(mode="json", include={"split", "split_seed"}),
    )


def _store_path(config: Config, data: str) -> Path:
    return config.root / "stores" / fingerprint(data, _settings(config))


def _latest(config: Config, plan: Plan) -> Path:
    """The file that names the last store of these tables, whatever files they had."""
    tables = [source.settings for source in plan.sources]
    return config.root / "latest" / fingerprint(config.name, tables, _settings(config))


def _built(config: Config, plan: Plan) -> Ingested | Store | None:
    if found := find(_store_path(config, plan.name)):
        return Store(found)
    found = find(config.root / "ingested" / plan.name)
    return Ingested(found) if found else None


def _updated(config: Config, plan: Plan, workers: Workers) -> Store | None:
    old = follow(_latest(config, plan))
    if old is None or any(table.partition is not None for table in config.graph.nodes):
        return None
    try:
        build = partial(update_store, Store(old), plan, config, workers)
        return Store(publish(_store_path(config, plan.name), build))
    except RebuildError as reason:
        log.info(f"Building the graph anew: {reason}")
        return None


def ingest(config: Config, workers: Workers, kinds: Kinds | None = None) -> tuple[Plan, Ingested | Store]:
    """With a model's `kinds`, for scoring: labels needn't exist, though a graph that has them is reused."""
    plan = make_plan(config)
    graph = _built(config, plan)
    if kinds is not None and not (graph and _reads_as(graph, kinds)):
        plan = make_plan(config, kinds)
        graph = _built(config, plan)
    graph = (
        graph
        or _updated(config, plan, workers)
        or Ingested(publish(config.root / "ingested" / plan.name, partial(build_ingest, plan, workers)))
    )
    facts = graph.artifact.facts
    if facts["set_aside"]:
        log.warning(
            f"{facts['set_aside']:,} bad rows were set aside in {shown(graph.artifact.path)}/set_aside"
        )
    if facts["added_nodes"]:
        log.warning(f"{facts['added_nodes']:,} nodes that only edges name were added, with missing features")
    return plan, graph


def partition(config: Config, plan: Plan, graph: Ingested | Store, workers: Workers) -> Store:
    if isinstance(graph, Ingested):
        graph = Store(publish(_store_path(config, plan.name), partial(build_store, graph, config, workers)))
    point(_latest(config, plan), graph.artifact)
    return graph

"""The updated store, and whether its partitions are still good enough."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from pipeline.config.job import Config
from pipeline.ingestion.build import build_ingest
from pipeline.ingestion.id_index import MAX_NODES
from pipeline.ingestion.plan import Plan
from pipeline.partitioning.assign import default_partitions
from pipeline.partitioning.build import finish_store
from pipeline.store.artifact import Artifact
from pipeline.store.graph_store import Store
from pipeline.store.ingested import Ingested
from pipeline.store.mirror import share
from pipeline.updating.changes import Changes, RebuildError, find_changes
from pipeline.updating.edges import update_edges
from pipeline.updating.nodes import update_nodes
from pipeline.updating.placing import place_nodes
from pipeline.workers import Workers

# Against the figures when the graph was last partitioned:
_MOST_CUT, _CUT_SLACK = 1.25, 0.02
_MOST_IMBALANCE = 1.15
_MOST_ADDED = 0.5  # nodes, which are not ordered by community


def _decay(facts: dict[str, Any], config: Config) -> Iterator[str]:
    then, now = facts["partitioned"], facts["partitioning"]
    edges = sum(relation["count"] for relation in facts["relations"])
    if config.graph.partitions is None and default_partitions(edges) > now["partitions"]:
        yield "the graph has outgrown its partitions"
    if now["partitioner"] != "hash":
        if now["edge_cut"] > _MOST_CUT * then["edge_cut"] + _CUT_SLACK:
            yield f"the cut has grown from {then['edge_cut']:.1%} to {now['edge_cut']:.1%}"
        for name in ("edge_balance", "training_balance"):
            if now[name] > _MOST_IMBALANCE * then[name]:
                yield f"{name} has grown from {then[name]:.2f} to {now[name]:.2f}"


def _check_listing(store: Store, plan: Plan) -> None:
    """A full ingest then says which column is wrong."""
    listed = {source.id_types["id"] for source in plan.nodes}
    for relation in store.relations:
        stored = store.adjacency(relation)
        for name, degrees in ((relation.src, stored.out_degree), (relation.dst, stored.in_degree)):
            if name in listed and degrees.sum(where=~store.array(name, "listed")) > degrees.sum() / 2:
                raise RebuildError("most edges name nodes that the node table lacks")


def _set_aside(old: Store, added: Ingested, changes: Changes, name: str, folder: Path) -> int:
    """The skipped rows of the kept tables and of the files just read. Returns how many they are."""
    plan, reports = changes.unread, folder / "set_aside"
    tables = [
        f"{what}{at}"
        for what, sources in (("nodes", plan.nodes), ("edges", plan.edges))
        for at in range(len(sources))
    ]
    for file in old.artifact.path.glob("set_aside/*"):
        if changes.kept[tables.index(file.name.partition("-")[0])]:
            share(file, reports / file.name)
    for file in added.artifact.path.glob("set_aside/*"):
        share(file, reports / f"{file.stem}-{name}.parquet")
    return sum(pq.read_metadata(file).num_rows for file in reports.glob("*"))


def update_store(old: Store, plan: Plan, config: Config, workers: Workers, folder: Path) -> dict[str, Any]:
    """Gives the graph of a full ingest, in the old partitions."""
    changes, unread, before = find_changes(plan, old), folder / "scratch" / "unread", old.artifact.facts
    (unread / "scratch").mkdir(parents=True)
    added = Ingested(Artifact.unsealed(unread, build_ingest(changes.unread, workers, unread)))
    if any(
        added.nodes[name][key] != old.nodes[name][key]
        for name in old.nodes
        for key in ("id_type", "whole_floats")
    ):
        raise RebuildError("the ids are of another type")
    placings, then = place_nodes(old, added, changes), before["partitioned"]
    then = then | {"added": then["added"] + sum(int(np.sum(placing.is_new)) for placing in placings.values())}
    if (
        then["added"] > _MOST_ADDED * then["nodes"]
        or not 0 < sum(one.count for one in placings.values()) <= MAX_NODES
    ):
        raise RebuildError("too many nodes have come or gone")
    nodes = [
        update_nodes(old, added, name, placing, name in changes.replaced_types, workers, folder)
        for name, placing in placings.items()
    ]
    relations = [
        update_edges(old, added, relation, placings, relation in changes.kept_relations, workers, folder)
        for relation in old.relations
    ]
    listed = {source.id_types["id"] for source in plan.nodes}
    facts = added.artifact.facts | {
        "nodes": nodes,
        "relations": relations,
        "data": plan.name,
        "tables": [
            table | {"files": source.versions}
            for table, source in zip(added.artifact.facts["tables"], plan.sources, strict=True)
        ],
        "set_aside": _set_aside(old, added, changes, plan.name, folder),
        "added_nodes": sum(about["count"] - about["listed"] for about in nodes if about["type"] in listed),
        "partitioned": then,
        "updated_from": old.artifact.name,
    }
    facts = finish_store(facts, then["partitioner"], config, workers, folder)
    _check_listing(Store(Artifact.unsealed(folder, facts)), plan)
    if reason := next(_decay(facts, config), None):
        raise RebuildError(reason)
    return facts

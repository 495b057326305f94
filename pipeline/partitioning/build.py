"""The store: nodes ordered by partition and then by community, and everything moved to match."""

import shutil
import time
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.config.job import Config
from pipeline.features.splits import TRAIN, assign_splits
from pipeline.partitioning.assign import assign
from pipeline.partitioning.measure import measure_partitions, write_degrees
from pipeline.partitioning.move_edges import move_edges
from pipeline.partitioning.move_nodes import move_nodes
from pipeline.store.artifact import Artifact
from pipeline.store.ingested import GraphArtifact, Ingested
from pipeline.store.radix import order_of
from pipeline.store.shards import read_table
from pipeline.workers import Workers


def _training_flags(graph: GraphArtifact, config: Config) -> np.ndarray:
    flags = np.zeros(graph.num_nodes, bool)
    for name in graph.nodes:
        for start, path in graph.rows(name):
            table = read_table(path)
            if "label" in table.column_names:
                nodes = graph.numbers(name, start, len(table))
                splits = assign_splits(table, graph.array(name, "keys")[nodes], config.task)
                flags[graph.offsets[name] + nodes] = splits == TRAIN
    return flags


def _balance(sizes: Any) -> float:
    """The largest partition over the mean one."""
    return round(float(np.max(sizes) / np.mean(sizes)), 4) if np.any(sizes) else 1.0


def finish_store(
    facts: dict[str, Any], method: str, config: Config, workers: Workers, folder: Path
) -> dict[str, Any]:
    """Adds the degrees to a store whose nodes and edges are in place, and its figures to its facts."""
    store = GraphArtifact(Artifact.unsealed(folder, facts))
    for relation, about in store.relations.items():
        if not (folder / store.place(relation) / "in_degree.npy").exists():
            write_degrees(
                folder / store.place(relation), store.nodes[relation.src]["count"], about["undirected"]
            )
    parts, training = len(facts["nodes"][0]["bounds"]) - 1, np.flatnonzero(_training_flags(store, config))
    starts = [store.offsets[name] + np.array(about["bounds"]) for name, about in store.nodes.items()]
    sizes = measure_partitions(store, parts, workers)
    sizes["training_nodes"] = np.diff(np.searchsorted(training, starts)).sum(axis=0).tolist()
    partitioning = {
        "partitions": parts,
        "partitioner": method,
        "edge_cut": sum(sizes["cut"]) / max(sum(sizes["edges"]), 1),
        "edge_balance": _balance(sizes["edges"]),
        "training_balance": _balance(sizes["training_nodes"]),
        "halo_nodes": sum(sizes["halo"]),
    }
    return facts | {
        "partitioning": partitioning,
        "partition_sizes": sizes,
        "name": config.name,
        "made": time.time(),
    }


def build_store(graph: Ingested, config: Config, workers: Workers, folder: Path) -> dict[str, Any]:
    assignment = assign(graph, config.graph, _training_flags(graph, config), workers, folder / "scratch")
    shutil.rmtree(folder / "scratch" / "union", ignore_errors=True)
    method, parts = assignment.method, assignment.parts
    positions, bounds = {}, {}
    for name, facts in graph.nodes.items():
        mine = slice(graph.offsets[name], graph.offsets[name] + facts["count"])
        order = order_of((assignment.part[mine].astype(np.int64) << 32) | assignment.community[mine])
        positions[name] = np.empty(len(order), np.int32)
        positions[name][order] = np.arange(len(order), dtype=np.int32)
        bounds[name] = np.cumsum([0, *np.bincount(assignment.part[mine], minlength=parts)]).tolist()
    del assignment, order
    nodes = [
        facts | {"bounds": bounds[name], "shards": move_nodes(graph, name, positions[name], workers, folder)}
        for name, facts in graph.nodes.items()
    ]
    relations = [
        facts
        | {"shards": move_edges(graph, relation, positions, workers, folder, len(positions[relation.dst]))}
        for relation, facts in graph.relations.items()
    ]
    if graph.artifact.facts["set_aside"]:
        shutil.copytree(graph.artifact.path / "set_aside", folder / "set_aside")
    facts = graph.artifact.facts | {"nodes": nodes, "relations": relations}
    facts = finish_store(facts, method, config, workers, folder)
    return facts | {"partitioned": facts["partitioning"] | {"nodes": graph.num_nodes, "added": 0}}

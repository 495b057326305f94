"""The store: nodes ordered by partition and then by community, and everything moved to match."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.config.job import Config
from pipeline.features.splits import TRAIN, assign_splits
from pipeline.partitioning.assign import assign
from pipeline.partitioning.measure import measure_partitions, write_degrees
from pipeline.partitioning.renumber import move_edges, move_nodes
from pipeline.store.ingested import Ingested
from pipeline.store.shards import read_table
from pipeline.workers import Workers


def _training_flags(graph: Ingested, config: Config) -> np.ndarray:
    flags = np.zeros(graph.num_nodes, bool)
    for name in graph.nodes:
        for start, path in graph.rows(name):
            table = read_table(path)
            if "label" in table.column_names:
                ranks = graph.array(name, "ranks")[start : start + len(table)]
                splits = assign_splits(table, graph.array(name, "keys")[ranks], config.task)
                flags[graph.offsets[name] + ranks] = splits == TRAIN
    return flags


def _balance(sizes: Any) -> float:
    """The largest partition over the mean one."""
    return round(float(np.max(sizes) / np.mean(sizes)), 4) if np.any(sizes) else 1.0


def build_store(graph: Ingested, config: Config, workers: Workers, folder: Path) -> dict[str, Any]:
    training = _training_flags(graph, config)
    assignment = assign(graph, config.graph, training, workers, folder / "scratch")
    shutil.rmtree(folder / "scratch" / "union", ignore_errors=True)
    method, parts = assignment.method, assignment.parts
    training_counts = np.bincount(assignment.part[training], minlength=parts).tolist()
    positions, bounds = {}, {}
    for name, facts in graph.nodes.items():
        mine = slice(graph.offsets[name], graph.offsets[name] + facts["count"])
        order = np.argsort((assignment.part[mine].astype(np.int64) << 32) | assignment.community[mine])
        positions[name] = np.empty(len(order), np.int32)
        positions[name][order] = np.arange(len(order), dtype=np.int32)
        bounds[name] = np.cumsum([0, *np.bincount(assignment.part[mine], minlength=parts)]).tolist()
    del assignment, order
    nodes = [
        facts | {"bounds": bounds[name], "shards": move_nodes(graph, name, positions[name], workers, folder)}
        for name, facts in graph.nodes.items()
    ]
    relations = []
    for relation, facts in graph.relations.items():
        shards = move_edges(graph, relation, positions, workers, folder)
        write_degrees(graph, relation, positions, folder / graph.place(relation))
        relations.append(
            facts | {"shards": shards, "weighted": "weight" in graph.rows(relation).schema.names}
        )
    if graph.artifact.facts["set_aside"]:
        shutil.copytree(graph.artifact.path / "set_aside", folder / "set_aside")
    sizes = measure_partitions(graph, bounds, folder) | {"training_nodes": training_counts}
    partitioning = {
        "partitions": parts,
        "partitioner": method,
        "edge_cut": sum(sizes["cut"]) / max(sum(sizes["edges"]), 1),
        "edge_balance": _balance(sizes["edges"]),
        "training_balance": _balance(training_counts),
        "halo_nodes": sum(sizes["halo"]),
    }
    changed = {"nodes": nodes, "relations": relations, "partitioning": partitioning, "partition_sizes": sizes}
    return graph.artifact.facts | changed | {"data": graph.artifact.name}

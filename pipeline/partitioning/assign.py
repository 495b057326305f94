"""Choosing each node's partition, and its community within it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn.hashing import mix
from pipeline.config.graph import MAX_PARTITIONS, GraphConfig
from pipeline.errors import UserError
from pipeline.partitioning import multilevel
from pipeline.partitioning.balance import TOLERANCE, Balancer
from pipeline.partitioning.communities import find_communities
from pipeline.partitioning.streaming import CoarseGraph
from pipeline.partitioning.union import union
from pipeline.store.csc import Csc
from pipeline.store.ingested import Ingested
from pipeline.store.shards import read_table
from pipeline.workers import Workers

_EDGES_PER_PARTITION = 1 << 24
_COMMUNITIES_PER_PARTITION = 32
# Below this the whole graph stays in the processor's cache, and the order of its nodes doesn't matter.
_ORDER_FROM_NODES = 50_000


@dataclass(frozen=True)
class Assignment:
    """By node, with all types numbered together."""

    method: str
    parts: int
    part: np.ndarray  # int16
    community: np.ndarray  # int32


def default_partitions(edges: int) -> int:
    return min(1 << (max(edges - 1, 0) // _EDGES_PER_PARTITION).bit_length(), MAX_PARTITIONS)


def hashed_parts(keys: np.ndarray, parts: int) -> np.ndarray:
    return (mix(keys) % parts).astype(np.int16)


def _hashed(graph: Ingested, parts: int) -> np.ndarray:
    return np.concatenate([hashed_parts(graph.array(name, "keys"), parts) for name in graph.nodes])


def _from_column(graph: Ingested, types: list[str], wanted: int | None) -> tuple[int, np.ndarray]:
    """The column's distinct values, in order, name the partitions. A node with none is placed by hash."""
    shards = [(name, start, path) for name in types for start, path in graph.rows(name)]
    shards = [shard for shard in shards if "partition" in read_table(shard[2]).column_names]
    values: set[str] = set()
    for *_, path in shards:
        values.update(pc.unique(read_table(path)["partition"]).drop_null().to_pylist())
        if len(values) > MAX_PARTITIONS:
            raise UserError(
                f"The `partition` column has more than {MAX_PARTITIONS} values, which is the limit."
            )
    if not values or wanted not in (None, len(values)):
        raise UserError(f"The `partition` column has {len(values)} values, and graph.partitions is {wanted}.")
    names = pa.array(sorted(values, key=lambda value: (len(value), value)), pa.large_string())
    part = _hashed(graph, len(names))
    for name, start, path in shards:
        given = np.asarray(pc.index_in(read_table(path)["partition"], names).fill_null(-1))
        ranks = graph.array(name, "ranks")[start : start + len(given)]
        part[graph.offsets[name] + ranks[given >= 0]] = given[given >= 0]
    return len(names), part


def assign(
    graph: Ingested, config: GraphConfig, training: np.ndarray, workers: Workers, scratch: Path
) -> Assignment:
    """`training` flags the training nodes, which are spread evenly, as are the edges."""
    nodes, edges = graph.num_nodes, sum(facts["count"] for facts in graph.relations.values())
    parts, method, part = config.partitions or default_partitions(edges), str(config.partitioner), None
    community = np.zeros(nodes, np.int32)
    if with_column := [table.type for table in config.nodes if table.partition is not None]:
        method, (parts, part) = "column", _from_column(graph, with_column, config.partitions)
    elif method == "hash" or not edges or nodes < 2 * parts:
        return Assignment("hash", parts, _hashed(graph, parts), community)
    elif parts == 1:
        method, part = "single", np.zeros(nodes, np.int16)
    if part is not None and nodes < _ORDER_FROM_NODES:
        return Assignment(method, parts, part, community)

    whole = union(graph, workers, scratch)
    loads = np.stack([training, np.ones(nodes, bool)]).astype(np.int32)
    for relation in graph.relations:  # a partition stores its nodes' incoming edges
        counts, first = np.diff(graph.csc(relation).indptr), graph.offsets[relation.dst]
        loads[1, first : first + len(counts)] += counts.clip(max=2**30).astype(np.int32)
    if method == "auto":
        needed = multilevel.BYTES_PER_EDGE * len(whole.rows) + multilevel.BYTES_PER_NODE * nodes
        method = "kaminpar" if needed <= 0.8 * workers.memory else "streaming"
    cap = int(loads[1].sum()) // (parts * _COMMUNITIES_PER_PARTITION)
    if method == "streaming":
        community = find_communities(whole, loads[1], cap, rounds=10, voters=128)
    elif nodes >= _ORDER_FROM_NODES:
        community = find_communities(whole, loads[1], cap, rounds=4, voters=24)
    if part is None:
        if method == "streaming":
            divide = CoarseGraph(whole, community, workers.memory).partition
        else:
            divide = partial(multilevel.partition_graph, whole)
        part = _balanced(
            whole,
            partial(divide, parts, workers.cores, scratch),
            parts,
            loads,
            config.max_imbalance,
            method == "streaming",
        )
    return Assignment(method, parts, part, community)


def _cut(graph: Csc, part: np.ndarray) -> float:
    crossing = (
        np.count_nonzero(
            part.take(sources) != np.repeat(part[start : start + len(offsets) - 1], np.diff(offsets))
        )
        for start, offsets, sources in graph.blocks()
    )
    return sum(crossing) / len(graph.rows)


def _balanced(
    graph: Csc,
    divide: Callable[[np.ndarray], np.ndarray],
    parts: int,
    loads: np.ndarray,
    max_imbalance: float,
    is_rough: bool,
) -> np.ndarray:
    """Even in edges and in training nodes, unless that means slicing through a dense core.

    A core with more edges than a partition shows as partitions with few nodes. It is then left
    whole, if that saves most of the cut and stays within `max_imbalance`.
    """

    def attempt(weights: np.ndarray, edge_tolerance: float) -> np.ndarray:
        part = divide(weights)
        balancer = Balancer(graph, part, parts, loads, (TOLERANCE, edge_tolerance))
        if balancer.even_out() or is_rough:
            balancer.refine(rounds=6)
        return part

    even = attempt(loads[1], TOLERANCE)
    if max_imbalance <= TOLERANCE or np.bincount(even, minlength=parts).min() > len(even) / parts / 2:
        return even
    # A row counts as an edge in the loads, so the cap on edges alone is a little lower.
    relaxed = attempt(loads[1] + 4 * np.int64(loads[1].mean()), max_imbalance * (1 - 1 / loads[1].mean()))
    return relaxed if _cut(graph, relaxed) < _cut(graph, even) / 3 else even

"""The rows that a task is about: their nodes, keys, splits and labels."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pyarrow as pa

from gnn.graph import row_ranges
from gnn.hashing import draw
from gnn.schema import Relation, membership
from pipeline.config.task import TaskConfig
from pipeline.errors import UserError
from pipeline.features.splits import NONE, assign_splits, pair_keys
from pipeline.store.graph_store import Store
from pipeline.store.shards import read_table

_BLOCK_EDGES = 1 << 21
NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Rows:
    nodes: np.ndarray  # [rows, 1 or 2]
    keys: np.ndarray
    splits: np.ndarray
    stored: np.ndarray  # each row's position among its type's nodes or its relation's edges
    times: np.ndarray | None

    def take(self, rows: np.ndarray) -> "Rows":
        times = None if self.times is None else self.times[rows]
        return Rows(self.nodes[rows], self.keys[rows], self.splits[rows], self.stored[rows], times)

    @staticmethod
    def join(parts: list["Rows"]) -> "Rows":
        columns: list[Any] = [[getattr(part, field.name) for part in parts] for field in fields(Rows)]
        joined: list[Any] = [None if column[0] is None else np.concatenate(column) for column in columns]
        return Rows(*joined)


def times_of(table: pa.Table) -> np.ndarray | None:
    """In microseconds. A blank one is later than any other."""
    if "time" not in table.column_names:
        return None
    return table["time"].cast(pa.int64()).fill_null(NEVER).to_numpy()


@dataclass(frozen=True)
class EdgeBlock:
    start: int
    src: np.ndarray
    dst: np.ndarray
    values: pa.Table  # with no columns, where edges have no values of their own
    pairs: np.ndarray  # a key that all copies of a pair share

    @property
    def times(self) -> np.ndarray:
        times = times_of(self.values)
        assert times is not None
        return times

    def given(self) -> np.ndarray:
        """Which edges are rows of the user's table, and not their mirror images."""
        return (
            ~np.asarray(self.values["mirrored"]) if self.values.num_columns else np.ones(len(self.src), bool)
        )


def edge_blocks(store: Store, relation: Relation, size: int = _BLOCK_EDGES) -> Iterator[EdgeBlock]:
    stored, rows = store.adjacency(relation), store.rows(relation)
    for first, last in row_ranges(stored.indptr, size, size) or [(0, 0)]:
        start, stop = stored.indptr[first], stored.indptr[last]
        src = stored.indices[start:stop]
        dst = np.repeat(np.arange(first, last, dtype=np.int32), np.diff(stored.indptr[first : last + 1]))
        ends = [store.array(relation.src, "keys")[src], store.array(relation.dst, "keys")[dst]]
        if store.relations[relation]["reverse_of"]:
            ends.reverse()
        yield EdgeBlock(
            int(start),
            src,
            dst,
            rows.slice(start, stop),
            pair_keys(ends[0], ends[1], relation.src == relation.dst),
        )


def node_rows(store: Store, name: str, task: TaskConfig, fold: int | None) -> Rows:
    keys, parts = store.array(name, "keys"), []
    for start, path in store.rows(name):
        table = read_table(path)
        nodes = np.arange(start, start + len(table), dtype=np.int32)
        splits = assign_splits(table, keys[nodes], task, fold)
        parts.append(Rows(nodes[:, None], keys[nodes], splits, nodes, times_of(table)).take(splits != NONE))
    rows = Rows.join(parts)
    if rows.times is not None and len(undated := rows.stored[rows.times == NEVER]):
        raise UserError(
            f"{len(undated):,} labelled nodes have no time, "
            f"such as {store.ids(name, undated[:1])[0].as_py()!r}. "
            "Give each a time, or blank its label."
        )
    return rows


def edge_rows(store: Store, relation: Relation, task: TaskConfig, fold: int | None) -> Rows:
    parts, keys = [], store.array(relation.src, "keys")
    for block in edge_blocks(store, relation):
        splits = assign_splits(block.values, block.pairs, task, fold)
        # Parallel edges are neighbours in the store. Each gets a key of its own, from its place among them.
        places = np.arange(len(splits))
        first = np.maximum.accumulate(
            np.where(np.diff(block.src, prepend=-1) | np.diff(block.dst, prepend=-1), places, 0)
        )
        own_keys = draw(block.pairs ^ keys[block.src], places - first)
        rows = Rows(
            np.stack([block.src, block.dst], axis=1),
            own_keys,
            splits,
            block.start + places,
            times_of(block.values),
        )
        parts.append(rows.take(block.given() & (splits != NONE)))
    return Rows.join(parts)


def graphs_of_nodes(store: Store) -> dict[str, np.ndarray]:
    """By type, each node's graph, or -1."""
    graph_of = {}
    for name in store.nodes:
        if membership(name) in store.relations:
            down = store.adjacency(membership(name).reversed())
            graph_of[name] = np.full(len(down.indptr) - 1, -1, np.int32)
            graph_of[name][np.diff(down.indptr) > 0] = down.indices
    return graph_of


def refuse_edges_between_graphs(store: Store) -> None:
    graph_of = graphs_of_nodes(store)
    for relation in store.relations:
        for block in edge_blocks(store, relation) if {relation.src, relation.dst} <= set(graph_of) else ():
            a, b = graph_of[relation.src][block.src], graph_of[relation.dst][block.dst]
            if len(crossing := np.flatnonzero((a != b) & (a >= 0) & (b >= 0))[:1]):
                src = store.ids(relation.src, block.src[crossing])[0]
                dst = store.ids(relation.dst, block.dst[crossing])[0]
                raise UserError(
                    f"The edge from {src.as_py()!r} to {dst.as_py()!r} joins two graphs. "
                    "Node ids must be distinct over all graphs, and each edge must stay within one."
                )

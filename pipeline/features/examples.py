"""The rows that a task is about: their nodes, keys, splits and labels."""

from collections.abc import Iterator
from dataclasses import dataclass, fields

import numpy as np
import pyarrow as pa

from gnn.graph import row_ranges
from gnn.hashing import draw, mix
from gnn.schema import GRAPH, Relation, membership
from pipeline.config.job import TaskConfig
from pipeline.errors import UserError
from pipeline.features.splits import NONE, TRAIN, assign_splits, pair_keys
from pipeline.store.graph_store import Store
from pipeline.store.shards import read_table

_BLOCK_EDGES = 1 << 21
_MAX_DENSITY = 0.95


@dataclass(frozen=True)
class Rows:
    nodes: np.ndarray  # [rows, 1 or 2]
    keys: np.ndarray
    splits: np.ndarray
    stored: np.ndarray  # each row's position among its type's nodes or its relation's edges

    def take(self, rows: np.ndarray) -> "Rows":
        return Rows(*(getattr(self, field.name)[rows] for field in fields(self)))

    @staticmethod
    def join(parts: list["Rows"]) -> "Rows":
        return Rows(
            *(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Rows))
        )


@dataclass(frozen=True)
class EdgeBlock:
    start: int
    src: np.ndarray
    dst: np.ndarray
    values: pa.Table  # with no columns, where edges have no values of their own
    pairs: np.ndarray  # a key that all copies of a pair share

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


def _node_rows(store: Store, name: str, task: TaskConfig, fold: int | None) -> Rows:
    keys, parts = store.array(name, "keys"), []
    for start, path in store.rows(name):
        table = read_table(path)
        nodes = np.arange(start, start + len(table), dtype=np.int32)
        splits = assign_splits(table, keys[nodes], task, fold)
        parts.append(Rows(nodes[:, None], keys[nodes], splits, nodes).take(splits != NONE))
    return Rows.join(parts)


def _edge_rows(store: Store, relation: Relation, task: TaskConfig, fold: int | None) -> Rows:
    parts, keys = [], store.array(relation.src, "keys")
    for block in edge_blocks(store, relation):
        splits = assign_splits(block.values, block.pairs, task, fold)
        # Parallel edges are neighbours in the store. Each gets a key of its own, from its place among them.
        places = np.arange(len(splits))
        first = np.maximum.accumulate(
            np.where(np.diff(block.src, prepend=-1) | np.diff(block.dst, prepend=-1), places, 0)
        )
        own_keys = draw(block.pairs ^ keys[block.src], places - first)
        rows = Rows(np.stack([block.src, block.dst], axis=1), own_keys, splits, block.start + places)
        parts.append(rows.take(block.given() & (splits != NONE)))
    return Rows.join(parts)


class LinkSplits:
    """The split of any pair. Where a column gives copies of a pair different ones, the latest wins."""

    def __init__(self, store: Store, relation: Relation, task: TaskConfig) -> None:
        self.task = task
        if task.split_column is not None:
            blocks = [
                (block.pairs, assign_splits(block.values, block.pairs, task))
                for block in edge_blocks(store, relation)
            ]
            pairs, splits = map(np.concatenate, zip(*blocks, strict=True))
            self._pairs, places = np.unique(pairs, return_inverse=True)
            self._splits = np.full(len(self._pairs), NONE, np.int8)
            np.maximum.at(self._splits, places, splits)

    def of(self, block: EdgeBlock) -> np.ndarray:
        if self.task.split_column is None:
            return assign_splits(block.values, block.pairs, self.task)
        return self._splits[np.searchsorted(self._pairs, block.pairs)]

    def visible(self, block: EdgeBlock) -> np.ndarray:
        """Which edges may carry messages."""
        return self.of(block) <= TRAIN


def _link_rows(store: Store, relation: Relation, task: TaskConfig) -> Rows:
    splitter, parts, links = LinkSplits(store, relation, task), [], 0
    keys, within_type = store.array(relation.src, "keys"), relation.src == relation.dst
    for block in edge_blocks(store, relation):
        wanted = (np.diff(block.src, prepend=-1) != 0) | (np.diff(block.dst, prepend=-1) != 0)
        wanted &= (block.src != block.dst) | (not within_type)
        links += int(wanted.sum())
        if store.relations[relation]["undirected"]:
            # One direction, by a coin: any rule on the ends themselves would be there for a model to learn.
            wanted &= (keys[block.src] < keys[block.dst]) == (mix(block.pairs) < 0)
        splits = splitter.of(block)
        rows = Rows(
            np.stack([block.src, block.dst], axis=1),
            block.pairs ^ keys[block.src],
            splits,
            block.start + np.arange(len(splits)),
        )
        parts.append(rows.take(wanted & (splits != NONE)))
    possible = len(keys) * (store.nodes[relation.dst]["count"] - within_type)
    if links and links > _MAX_DENSITY * possible:
        raise UserError(
            f"{links:,} of the {possible:,} possible pairs are links, "
            "which leaves no negatives to learn from. "
            "To predict a value for each pair, use task.level: edge."
        )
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


def _refuse_edges_between_graphs(store: Store) -> None:
    graph_of = graphs_of_nodes(store)
    for relation in store.relations:
        for block in edge_blocks(store, relation) if {relation.src, relation.dst} <= set(graph_of) else ():
            a, b = graph_of[relation.src][block.src], graph_of[relation.dst][block.dst]
            if len(crossing := np.flatnonzero((a != b) & (a >= 0) & (b >= 0))[:1]):
                src, dst = (
                    store.ids(relation.src, block.src[crossing])[0],
                    store.ids(relation.dst, block.dst[crossing])[0],
                )
                raise UserError(
                    f"The edge from {src.as_py()!r} to {dst.as_py()!r} joins two graphs. "
                    "Node ids must be distinct over all graphs, and each edge must stay within one."
                )


def task_rows(store: Store, target: str | Relation, task: TaskConfig, fold: int | None) -> Rows:
    """Those that are in a split, in stored order."""
    if target == GRAPH:
        _refuse_edges_between_graphs(store)
    if not isinstance(target, Relation):
        return _node_rows(store, target, task, fold)
    return _link_rows(store, target, task) if task.level == "link" else _edge_rows(store, target, task, fold)

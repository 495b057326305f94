"""The dataset artifact: a task's examples by split, its fitted encoders and, for links, the visible graph."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gnn.hashing import lowest
from gnn.options import Options
from gnn.schema import GRAPH, Relation
from pipeline.config.job import Config
from pipeline.config.tables import Table
from pipeline.errors import UserError
from pipeline.features.encoders import Encoder, fit_encoder, stored_features
from pipeline.features.examples import (
    Rows,
    edge_blocks,
    edge_rows,
    graphs_of_nodes,
    node_rows,
    refuse_edges_between_graphs,
)
from pipeline.features.label_table import label_rows
from pipeline.features.labels import Labels, fit_labels, unlabelled
from pipeline.features.links import LinkSplits, coarse_moments, link_rows
from pipeline.features.splits import TRAIN, split_by_time
from pipeline.features.subgraph import Subgraph, write_visible
from pipeline.store.arrays import map_array, save_array
from pipeline.store.graph_store import Store
from pipeline.tables.times import iso
from pipeline.tables.values import SPLITS

_FIT_ROWS, _FIT_BYTES = 200_000, 1 << 26
# Each is ranked against 100 negatives. This many put the metrics within a few thousandths.
_MAX_EVALUATED_LINKS = {"val": 20_000, "test": 200_000}
_MAX_TIMED_LINKS = {"val": 5_000, "test": 50_000}  # their negatives are encoded anew for each moment


class TableEncoders(Options):
    owner: str | Relation
    columns: tuple[Encoder, ...]


class Encoding(Options):
    """How users' values become numbers and back. A node type that is not listed gets structural features."""

    tables: tuple[TableEncoders, ...]
    labels: Labels | None

    @property
    def by_owner(self) -> dict[str | Relation, tuple[Encoder, ...]]:
        return {table.owner: table.columns for table in self.tables}


@dataclass(frozen=True)
class Dataset(Subgraph):
    @property
    def encoding(self) -> Encoding:
        return Encoding.model_validate_json((self.artifact.path / "encoding.json").read_bytes())

    def array(self, split: str, name: str) -> np.ndarray | None:
        path = self.artifact.path / split / f"{name}.npy"
        return map_array(path) if path.exists() else None


def _fit_table(
    store: Store, owner: str | Relation, table: Table, allowed: np.ndarray | None
) -> TableEncoders:
    """Fitted on the `allowed` rows or, where they are very many, on a sample of them."""
    shards = store.rows(owner)
    count = int(np.clip(_FIT_BYTES * len(shards) // max(shards.nbytes, 1), 10_000, _FIT_ROWS))
    if isinstance(owner, Relation):
        blocks = ((block.start, block.pairs, block.given()) for block in edge_blocks(store, owner))
    else:
        blocks = ((0, keys, np.ones(len(keys), bool)) for keys in [store.array(owner, "keys")])
    rows, keys = np.empty(0, np.int64), np.empty(0, np.int64)
    for start, block_keys, usable in blocks:
        places = np.flatnonzero(usable if allowed is None else usable & allowed[start : start + len(usable)])
        rows, keys = np.append(rows, start + places), np.append(keys, block_keys[places])
        chosen = lowest(keys, count)
        rows, keys = rows[chosen], keys[chosen]
    stored = stored_features(shards.schema)
    sample = shards.take(rows, [column for column, _ in stored.values()])
    columns = []
    for feature in table.features:
        column, kind = stored[feature.name.casefold()]
        columns.append(fit_encoder(feature, kind, sample[column].combine_chunks()))
    return TableEncoders(owner=owner, columns=tuple(columns))


def _not_held_out(store: Store, target: str | Relation, rows: Rows) -> dict[str | Relation, np.ndarray]:
    """The rows that statistics may see. A held-out graph takes its nodes and edges with it."""
    shards = store.rows(target)
    flags = np.ones(len(shards), bool)
    flags[rows.stored[rows.splits != TRAIN]] = False
    flags[rows.stored[rows.splits == TRAIN]] = True  # a node may have labels at several times
    if "split" in shards.schema.names:  # a test row is one even before its label is known
        flags &= shards.slice(0, len(shards))["split"].fill_null(TRAIN).to_numpy() == TRAIN
    allowed = {target: flags}
    if target == GRAPH:
        allowed |= {name: flags[graphs] | (graphs < 0) for name, graphs in graphs_of_nodes(store).items()}
        for relation in store.relations:
            if relation.src in allowed and GRAPH not in relation:
                allowed[relation] = allowed[relation.src][store.array(relation, "indices")]
    return allowed


def _labelled(
    config: Config, rows: Rows, values: pa.Array, given_type: str | None
) -> tuple[Rows, Labels, np.ndarray]:
    labels = fit_labels(values, given_type, config.task.objective, config.task.label)
    known = np.flatnonzero(~unlabelled(values, labels))
    encoded = labels.encode(values.take(known))
    if labels.objective == "regression" and not np.isfinite(encoded).all():
        raise UserError(
            f"The label {config.task.label!r} mixes numbers with other values. Set task.objective."
        )
    return rows.take(known), labels, encoded


def _labelled_rows(
    store: Store, config: Config, fold: int | None, folder: Path
) -> tuple[Rows, pa.Array, str | None]:
    """The rows that are in a split, their labels, and the type that those came in."""
    target, task = config.target, config.task
    if target == GRAPH:
        refuse_edges_between_graphs(store)
    if isinstance(target, Relation):
        rows = edge_rows(store, target, task, fold)
    elif task.labels:
        return label_rows(store, target, task, fold, folder)
    else:
        rows = node_rows(store, target, task, fold)
    values = store.rows(target).take(rows.stored, ["label"])["label"].combine_chunks()
    return rows, values, store.artifact.facts["label_type"]


def _leave_out_later_edges(store: Store, allowed: dict[str | Relation, np.ndarray], moment: int) -> None:
    for relation in store.dated:
        early = np.concatenate([block.times <= moment for block in edge_blocks(store, relation)])
        allowed[relation] = early & allowed.get(relation, True)


def build_dataset(store: Store, config: Config, fold: int | None, folder: Path) -> dict[str, Any]:
    target, task = config.target, config.task
    labels, encoded = None, None
    allowed: dict[str | Relation, np.ndarray]
    if task.level == "link" and isinstance(target, Relation):
        splitter = LinkSplits(store, target, task, config.splits_by_time)
        rows = link_rows(store, target, splitter)
        allowed = {target: write_visible(store, target, splitter.visible, folder)}
        if target.reversed() in store.relations:
            write_visible(store, target.reversed(), splitter.visible, folder)
    else:
        rows, values, given_type = _labelled_rows(store, config, fold, folder)
        if config.splits_by_time and rows.times is not None:
            rows = replace(rows, splits=split_by_time(rows.times, task))
        allowed = _not_held_out(store, target, rows)
    if not (rows.splits == TRAIN).any():
        raise UserError(
            f"No row is left for training: of {len(rows.splits):,} usable rows, none is in the train split."
        )
    if task.level != "link":
        rows, labels, encoded = _labelled(config, rows, values, given_type)
    moments = None
    if config.is_timed and rows.times is not None:
        _leave_out_later_edges(store, allowed, rows.times[rows.splits == TRAIN].max())
        # An edge must see neither itself nor what came with it.
        moments = coarse_moments(rows) if task.level == "link" else rows.times - (task.level == "edge")
    counts, starts, most = {}, {}, _MAX_TIMED_LINKS if config.is_timed else _MAX_EVALUATED_LINKS
    for code, split in enumerate(SPLITS):
        mine = np.flatnonzero(rows.splits == code)
        counts[split] = len(mine)
        if config.splits_by_time and rows.times is not None and len(mine):
            starts[split] = iso(rows.times[mine].min())
        if task.level == "link" and split in most:
            mine = np.sort(mine[lowest(rows.keys[mine], most[split])])
        columns = {
            "nodes": rows.nodes,
            "keys": rows.keys,
            "stored": rows.stored,
            "labels": encoded,
            "times": moments,
        }
        for name, column in columns.items():
            if column is not None:
                save_array(folder / split / f"{name}.npy", column[mine])
    tables = [
        _fit_table(store, owner, table, allowed.get(owner))
        for owner, table in config.graph.tables.items()
        if table.features
    ]
    (folder / "encoding.json").write_text(Encoding(tables=tuple(tables), labels=labels).model_dump_json())
    return {"splits": counts, "starts": starts, "store": store.artifact.name}

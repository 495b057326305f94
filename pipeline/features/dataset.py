"""The dataset artifact: a task's examples by split, its fitted encoders and, for links, the visible graph."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gnn.hashing import mix
from gnn.options import Options
from gnn.schema import GRAPH, Relation
from pipeline.config.graph import Table
from pipeline.config.job import Config
from pipeline.errors import UserError
from pipeline.features.encoders import Encoder, fit_encoder, stored_features
from pipeline.features.examples import LinkSplits, Rows, edge_blocks, graphs_of_nodes, task_rows
from pipeline.features.labels import Labels, fit_labels, unlabelled
from pipeline.features.splits import TRAIN
from pipeline.store.arrays import create_array, map_array, save_array, write_rows
from pipeline.store.artifact import Artifact
from pipeline.store.graph_store import Store
from pipeline.tables.values import SPLITS

_FIT_ROWS, _FIT_BYTES = 200_000, 1 << 26
# Each is ranked against 100 negatives. This many put the metrics within a few thousandths.
_MAX_EVALUATED_LINKS = {"val": 20_000, "test": 200_000}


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
class Dataset:
    artifact: Artifact

    @property
    def encoding(self) -> Encoding:
        return Encoding.model_validate_json((self.artifact.path / "encoding.json").read_bytes())

    def array(self, split: str, name: str) -> np.ndarray | None:
        path = self.artifact.path / split / f"{name}.npy"
        return map_array(path) if path.exists() else None

    def visible(self, store: Store, relation: Relation) -> Path | None:
        """The folder with a relation's edges less the held-out links, if it has any such."""
        folder = self.artifact.path / store.place(relation)
        return folder if folder.exists() else None


def _write_visible(store: Store, relation: Relation, splitter: LinkSplits, folder: Path) -> np.ndarray:
    """Returns which of the stored edges were kept."""
    stored = store.adjacency(relation)
    kept = np.concatenate([splitter.visible(block) for block in edge_blocks(store, relation)])
    save_array(folder / "kept.npy", kept)
    columns = {"indices": stored.indices} | ({} if stored.weights is None else {"weights": stored.weights})
    for name, values in columns.items():
        create_array(folder / f"{name}.npy", (int(kept.sum()),), values.dtype)
    counts, written = np.zeros(len(stored.indptr), np.int64), 0
    incoming, outgoing = np.zeros(len(stored.in_degree)), np.zeros(len(stored.out_degree))
    for block in edge_blocks(store, relation):
        rows = np.flatnonzero(kept[block.start : block.start + len(block.src)])
        for name, values in columns.items():
            write_rows(folder / f"{name}.npy", written, values[block.start + rows])
        written += len(rows)
        weights = 1.0 if stored.weights is None else stored.weights[block.start + rows].astype(np.float64)
        np.add.at(counts, block.dst[rows] + 1, 1)
        np.add.at(incoming, block.dst[rows], weights)
        np.add.at(outgoing, block.src[rows], weights)
    save_array(folder / "indptr.npy", np.cumsum(counts))
    save_array(folder / "in_degree.npy", incoming.astype(np.float32))
    save_array(folder / "out_degree.npy", outgoing.astype(np.float32))
    return kept


def _lowest(keys: np.ndarray, count: int) -> np.ndarray:
    """The places of a sample that depends on the keys alone, in the order of its keys."""
    keys = mix(keys)
    chosen = np.argpartition(keys, count)[:count] if len(keys) > count else np.arange(len(keys))
    return chosen[np.argsort(keys[chosen], kind="stable")]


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
        chosen = _lowest(keys, count)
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
    if "split" in shards.schema.names:  # a test row is one even before its label is known
        flags &= shards.slice(0, len(shards))["split"].fill_null(TRAIN).to_numpy() == TRAIN
    allowed = {target: flags}
    if target == GRAPH:
        allowed |= {name: flags[graphs] | (graphs < 0) for name, graphs in graphs_of_nodes(store).items()}
        for relation in store.relations:
            if relation.src in allowed and GRAPH not in relation:
                allowed[relation] = allowed[relation.src][store.array(relation, "indices")]
    return allowed


def _labelled(store: Store, config: Config, rows: Rows) -> tuple[Rows, Labels, np.ndarray]:
    values: pa.Array = store.rows(config.target).take(rows.stored, ["label"])["label"].combine_chunks()
    labels = fit_labels(values, store.artifact.facts["label_type"], config.task.objective, config.task.label)
    known = np.flatnonzero(~unlabelled(values, labels))
    encoded = labels.encode(values.take(known))
    if labels.objective == "regression" and not np.isfinite(encoded).all():
        raise UserError(
            f"The label {config.task.label!r} mixes numbers with other values. Set task.objective."
        )
    return rows.take(known), labels, encoded


def build_dataset(store: Store, config: Config, fold: int | None, folder: Path) -> dict[str, Any]:
    target, task = config.target, config.task
    rows = task_rows(store, target, task, fold)
    if not (rows.splits == TRAIN).any():
        raise UserError(
            f"No row is left for training: of {len(rows.splits):,} usable rows, none is in the train split."
        )
    labels, encoded = None, None
    allowed: dict[str | Relation, np.ndarray]
    if task.level == "link" and isinstance(target, Relation):
        splitter = LinkSplits(store, target, task)
        allowed = {target: _write_visible(store, target, splitter, folder / store.place(target))}
        if target.reversed() in store.relations:
            _write_visible(store, target.reversed(), splitter, folder / store.place(target.reversed()))
    else:
        allowed = _not_held_out(store, target, rows)
        rows, labels, encoded = _labelled(store, config, rows)
    counts = {}
    for code, split in enumerate(SPLITS):
        mine = np.flatnonzero(rows.splits == code)
        counts[split] = len(mine)
        if task.level == "link" and split in _MAX_EVALUATED_LINKS:
            mine = np.sort(mine[_lowest(rows.keys[mine], _MAX_EVALUATED_LINKS[split])])
        for name, values in (
            ("nodes", rows.nodes),
            ("keys", rows.keys),
            ("stored", rows.stored),
            ("labels", encoded),
        ):
            if values is not None:
                save_array(folder / split / f"{name}.npy", values[mine])
    tables = [
        _fit_table(store, owner, table, allowed.get(owner))
        for owner, table in config.graph.tables.items()
        if table.features
    ]
    (folder / "encoding.json").write_text(Encoding(tables=tuple(tables), labels=labels).model_dump_json())
    return {"splits": counts, "store": store.artifact.name}

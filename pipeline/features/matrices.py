"""The features artifact: a store's columns through given encoders, as a matrix for each type and relation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gnn.graph import Adjacency, Graph
from gnn.options import Level, ModelOptions
from gnn.schema import Relation
from pipeline.errors import UserError, suggest
from pipeline.features.dataset import Dataset, Encoding
from pipeline.features.encoders import Encoder, stored_features
from pipeline.features.structural import structural_features
from pipeline.store.arrays import create_array, map_array, write_rows
from pipeline.store.artifact import Artifact, fingerprint, publish
from pipeline.store.graph_store import Store, open_adjacency
from pipeline.store.shards import read_table
from pipeline.workers import Workers

_BLOCK_VALUES = 1 << 21


@dataclass(frozen=True)
class View:
    """A store as a model sees it. With a link task's `dataset`, the held-out links are not there."""

    store: Store
    features: Artifact
    dataset: Dataset | None

    def matrix(self, owner: str | Relation) -> np.ndarray | None:
        path = self.features.path / f"{self.store.place(owner)}.npy"
        return map_array(path) if path.exists() else None

    @property
    def graph(self) -> Graph:
        edges = _edges(self.store, self.dataset)
        return Graph(
            {name: self.store.array(name, "keys") for name in self.store.nodes},
            {name: rows for name in self.store.nodes if (rows := self.matrix(name)) is not None},
            {relation: replace(stored, features=self.matrix(relation)) for relation, stored in edges.items()},
        )


def _edges(store: Store, dataset: Dataset | None) -> dict[Relation, Adjacency]:
    folders = {relation: dataset and dataset.visible(store, relation) for relation in store.relations}
    return {
        relation: open_adjacency(folder) if folder else store.adjacency(relation)
        for relation, folder in folders.items()
    }


def _encode_shard(
    job: tuple[int, Path, np.ndarray | None], encoders: Sequence[Encoder], path: Path
) -> np.ndarray:
    """Returns how many values of each feature were imputed."""
    start, shard, kept = job
    table, imputed = read_table(shard), np.zeros(len(encoders), np.int64)
    table, stored = table if kept is None else table.filter(kept), stored_features(table.schema)
    ends = np.cumsum([0, *(encoder.width for encoder in encoders)])
    step = max(1, _BLOCK_VALUES // ends[-1])
    for first in range(0, len(table), step):
        rows = table.slice(first, step)
        out = np.empty((len(rows), ends[-1]), np.float32)
        for number, encoder in enumerate(encoders):
            column = rows[stored[encoder.name.casefold()][0]].combine_chunks()
            imputed[number] += encoder.encode(column, out[:, ends[number] : ends[number + 1]])
        write_rows(path, start + first, out)
    return imputed


def _check_columns(store: Store, owner: str | Relation, encoders: Sequence[Encoder]) -> None:
    stored = stored_features(store.rows(owner).schema)
    for encoder in encoders:
        if encoder.name.casefold() not in stored:
            raise UserError(
                f"The model needs the feature {encoder.name!r}, which the config doesn't list. "
                f"{suggest(encoder.name, stored)}"
            )
        if (kind := stored[encoder.name.casefold()][1]) != encoder.kind:
            raise UserError(
                f"The model reads {encoder.name!r} as a {encoder.kind}, and here it is a {kind}. "
                "Set its `kind`."
            )


def _build(
    store: Store,
    encoding: Encoding,
    uses_edges: bool,
    dtype: str,
    dataset: Dataset | None,
    workers: Workers,
    folder: Path,
) -> dict[str, Any]:
    encoders = encoding.by_owner
    imputed: dict[str, int] = {}
    # A relation's reverse has the same columns.
    encoders |= {
        relation: encoders[Relation(*facts["reverse_of"])]
        for relation, facts in store.relations.items()
        if facts["reverse_of"] and Relation(*facts["reverse_of"]) in encoders
    }
    for owner, columns in encoders.items():
        _check_columns(store, owner, columns)
        shards, path = store.rows(owner), folder / f"{store.place(owner)}.npy"
        visible = dataset.visible(store, owner) if dataset and isinstance(owner, Relation) else None
        jobs, written = [], 0
        for (start, shard), count in zip(shards, shards.counts, strict=True):
            kept = map_array(visible / "kept.npy")[start : start + count] if visible else None
            jobs.append((written, shard, kept))
            written += count if kept is None else int(kept.sum())
        create_array(path, (written, sum(encoder.width for encoder in columns)), dtype)
        counts = np.sum(workers.map("Encoding features", _encode_shard, jobs, columns, path), axis=0)
        imputed |= {encoder.name: int(count) for encoder, count in zip(columns, counts, strict=True) if count}
    keys = {name: store.array(name, "keys") for name in store.nodes}
    bare = [name for name in store.nodes if name not in encoders]
    edges = _edges(store, dataset) if uses_edges else {}
    for name, rows, values in structural_features(keys, edges, bare, folder / "scratch"):
        path = folder / f"{store.place(name)}.npy"
        if not rows.start:
            create_array(path, (len(keys[name]), values.shape[1]), dtype)
        write_rows(path, rows.start, values)
    return {"imputed": imputed}


def encode_store(
    store: Store,
    encoding: Encoding,
    options: ModelOptions,
    level: Level,
    dtype: str,
    workers: Workers,
    dataset: Dataset | None = None,
) -> View:
    """It lies beside the store, and is reused by every model with the same encoders."""
    dataset = dataset if level == "link" else None
    # `mlp` is the baseline with no graph, so its structural features mustn't come from the edges either.
    uses_edges = options.kind != "mlp" and bool(set(store.nodes) - set(encoding.by_owner))
    settings = (
        encoding.model_dump(mode="json")["tables"],
        uses_edges,
        dtype,
        dataset and dataset.artifact.name,
    )
    path = store.artifact.path.parent.parent / "features" / fingerprint(store.artifact.name, settings)
    return View(
        store, publish(path, partial(_build, store, encoding, uses_edges, dtype, dataset, workers)), dataset
    )

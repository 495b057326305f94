"""The features artifact: a store's columns through given encoders, as a matrix for each type and relation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gnn.graph import Graph
from gnn.options import Level, ModelOptions
from gnn.schema import GRAPH, Relation
from pipeline.errors import UserError, suggest
from pipeline.features.dataset import Encoding
from pipeline.features.encoders import Encoder, stored_features
from pipeline.features.structural import Strengths, structural_features
from pipeline.features.subgraph import Subgraph, bare_graph, visible_edges
from pipeline.features.timelines import open_timed, write_timelines
from pipeline.store.arrays import create_array, map_array, write_rows
from pipeline.store.artifact import Artifact, fingerprint, publish
from pipeline.store.graph_store import Store
from pipeline.store.mirror import size_of
from pipeline.store.shards import read_table
from pipeline.workers import Workers

_BLOCK_VALUES = 1 << 21


@dataclass(frozen=True)
class View:
    """A store as a model sees it: with only a `subgraph`'s edges, if there is one."""

    store: Store
    features: Artifact
    subgraph: Subgraph | None

    @property
    def latest(self) -> int | None:
        """For a timed model, the last time in the store."""
        return self.features.facts["latest"]

    def _path(self, owner: str | Relation) -> Path:
        return self.features.path / f"{self.store.place(owner)}.npy"

    def matrix(self, relation: Relation) -> Any:
        """The edges' own features, if they have any."""
        folder = self.subgraph.visible(self.store, relation) if self.subgraph else None
        return self.store.by_edge(
            self._path(relation), relation.dst, self.store.adjacency(relation, folder).indptr
        )

    @property
    def nbytes(self) -> int:
        """Of the arrays that a model reads."""
        arrays = (*self.features.path.rglob("*.npy"), *self.store.artifact.path.rglob("*.npy"))
        return sum(map(size_of, arrays))

    def outline(self) -> "View":
        return replace(self, store=self.store.outline())

    def graph(self, with_master: bool = False, window: int | None = None) -> Graph:
        """The arrays are mapped anew on each call."""
        store, graph = self.store, bare_graph(self.store, self.subgraph)
        edges = {
            relation: replace(stored, features=self.matrix(relation))
            for relation, stored in graph.adjacency.items()
        }
        if self.latest is not None:
            edges |= {
                relation: open_timed(store, relation, self.features.path, window) for relation in store.dated
            }
        features = {name: store.by_node(self._path(name), name) for name in store.nodes}
        graph = Graph(graph.keys, features, edges)
        return graph.with_master() if with_master else graph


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


class _Reading(NamedTuple):
    uses_edges: bool  # for structural features
    strengths: Strengths
    timed: bool
    dtype: str


def _build(
    store: Store,
    encoding: Encoding,
    reading: _Reading,
    subgraph: Subgraph | None,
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
        visible = subgraph.visible(store, owner) if subgraph and isinstance(owner, Relation) else None
        jobs, written = [], 0
        for (start, shard), count in zip(shards, shards.counts, strict=True):
            kept = map_array(visible / "kept.npy")[start : start + count] if visible else None
            jobs.append((written, shard, kept))
            written += count if kept is None else int(kept.sum())
        create_array(path, (written, sum(encoder.width for encoder in columns)), reading.dtype)
        counts = np.sum(workers.map("Encoding features", _encode_shard, jobs, columns, path), axis=0)
        imputed |= {encoder.name: int(count) for encoder, count in zip(columns, counts, strict=True) if count}
    keys = {name: store.array(name, "keys") for name in store.nodes}
    bare = [name for name in store.nodes if name not in encoders]
    edges = visible_edges(store, subgraph) if reading.uses_edges else {}
    for name, rows, values in structural_features(keys, edges, bare, reading.strengths, folder / "scratch"):
        path = folder / f"{store.place(name)}.npy"
        if not rows.start:
            create_array(path, (len(keys[name]), values.shape[1]), reading.dtype)
        write_rows(path, rows.start, values)
    latest = write_timelines(store, workers, folder) if reading.timed else None
    return {"imputed": imputed, "latest": latest, "store": store.artifact.name}


def encode_store(
    store: Store,
    encoding: Encoding,
    options: ModelOptions,
    level: Level,
    dtype: str,
    timed: bool,
    workers: Workers,
    subgraph: Subgraph | None = None,
) -> View:
    """It lies beside the store, and is reused by every model with the same encoders."""
    # `mlp` is the baseline with no graph, so its structural features mustn't come from the edges either.
    uses_edges = options.kind != "mlp" and bool(set(store.nodes) - set(encoding.by_owner))
    has_features = any(name in encoding.by_owner for name in store.nodes if name != GRAPH)
    reading = _Reading(uses_edges, Strengths.of(level, timed, has_features), timed, dtype)
    settings = encoding.model_dump(mode="json")["tables"], reading, subgraph and subgraph.artifact.content
    path = store.workdir / "features" / fingerprint(store.artifact.content, settings)
    return View(store, publish(path, partial(_build, store, encoding, reading, subgraph, workers)), subgraph)

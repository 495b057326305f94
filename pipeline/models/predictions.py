"""The tables that `predict` writes: a row for each node, edge, pair or top link."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from gnn.encoder import OUTPUT
from gnn.graph import Graph
from gnn.schema import Relation, Slot
from gnn.top_links import top_links
from pipeline.config.tables import IdTable, PairTable, Table
from pipeline.errors import UserError
from pipeline.features.examples import edge_blocks
from pipeline.features.matrices import View
from pipeline.ingestion.plan import pair_fields
from pipeline.models.predictor import (
    Predictor,
    find_all,
    just_before,
    node_moments,
    pair_inputs,
    vectors,
)
from pipeline.models.saved import SavedModel
from pipeline.store.graph_store import Store
from pipeline.tables.blocks import Cutting
from pipeline.tables.converting import convert_batch, open_table
from pipeline.tables.fields import Field

ROWS = 1 << 16
_TOP_ROWS = 2048
# Exact search compares every pair. These are about an hour on a few cores.
_MAX_PAIRS = {"mlp": 10**10, "product": 2 * 10**12}


def check_top_links(store: Store, relation: Relation, scorer: str | None) -> None:
    pairs = store.nodes[relation.src]["count"] * store.nodes[relation.dst]["count"]
    if pairs > (limit := _MAX_PAIRS["mlp" if scorer == "mlp" else "product"]):
        raise UserError(
            f"Finding every node's top links would score {pairs:.1e} pairs, and the limit is {limit:.0e}. "
            "Give candidates in predict.pairs, "
            "or set predict.embeddings and search those with a vector index."
        )


def class_order(saved: SavedModel) -> dict[str, str]:
    """For a file's metadata."""
    labels = saved.card.encoding.labels
    return {"classes": json.dumps(labels.classes.to_pylist())} if labels and labels.names else {}


def _node_blocks(
    store: Store, node_type: str, size: int, nodes: np.ndarray | None = None
) -> Iterator[tuple[np.ndarray, pa.ChunkedArray]]:
    """Positions and ids: of these nodes, or of all."""
    rows = store.rows(node_type)
    for start in range(0, max(len(rows if nodes is None else nodes), 1), size):
        if nodes is None:
            ids = rows.slice(start, start + size)["id"]
            yield np.arange(start, start + len(ids)), ids
        else:
            yield nodes[start : start + size], store.ids(node_type, nodes[start : start + size])


def _asked(
    store: Store, table: Table, fields: list[Field], types: Sequence[str], scratch: Path
) -> Iterator[list[np.ndarray]]:
    """The nodes that each batch of a user's table names."""
    fields, batches = open_table(table, fields, Cutting(16 * ROWS, scratch))
    yield [np.empty(0, np.int32)] * len(types)
    for piece, batch in batches:
        ends = zip(types, convert_batch(batch, piece, fields, table)[0].columns, strict=True)
        yield [find_all(store, name, ids.combine_chunks(), str(piece.file)) for name, ids in ends]


def listed_nodes(store: Store, node_type: str, table: IdTable, scratch: Path) -> np.ndarray:
    return np.concatenate(
        [nodes for [nodes] in _asked(store, table, [Field("id", table.id, "id")], [node_type], scratch)]
    )


def node_tables(
    predictor: Predictor, store: Store, node_type: str, wanted: np.ndarray | None = None
) -> Iterator[pa.Table]:
    size = max(1, min(ROWS, (1 << 24) // predictor.model.spec.objective.width))
    for nodes, ids in _node_blocks(store, node_type, size, wanted):
        times = node_moments(store, node_type, nodes, predictor.as_of)
        yield pa.table({"id": ids, **predictor.columns([nodes], None, times)})


def embedding_tables(predictor: Predictor, store: Store) -> Iterator[pa.Table]:
    """With two types there is a `type` column, and ids are text unless both types' are alike."""
    types = list(dict.fromkeys(predictor.model.spec.ends))
    alike = len({store.nodes[name]["id_type"] for name in types}) == 1
    for name in types:
        for nodes, ids in _node_blocks(store, name, ROWS):
            rows = predictor.states[Slot(name, OUTPUT)].numpy()[nodes]
            table = pa.table(
                {"id": ids if alike else ids.cast(pa.large_string()), "embedding": vectors(rows)}
            )
            yield table.append_column("type", pa.repeat(name, len(table))) if len(types) > 1 else table


def edge_tables(predictor: Predictor, view: View, relation: Relation) -> Iterator[pa.Table]:
    """A row for each row of the edge table, with its time if it has one, which tells parallel edges apart."""
    store, features = view.store, view.matrix(relation)
    for block in edge_blocks(store, relation, ROWS):
        given = np.flatnonzero(block.given())
        for start in range(0, max(len(given), 1), ROWS):
            rows = given[start : start + ROWS]
            src, dst = block.src[rows], block.dst[rows]
            ends = {"src": store.ids(relation.src, src), "dst": store.ids(relation.dst, dst)}
            time = {"time": block.values["time"].take(rows)} if "time" in block.values.column_names else {}
            inputs = None if features is None else features[block.start + rows]
            moments = None if predictor.as_of is None else just_before(pa.table(time), predictor.as_of)
            yield pa.table(ends | time | predictor.columns([src, dst], inputs, moments))


def pair_tables(
    predictor: Predictor, view: View, relation: Relation, table: PairTable, scratch: Path
) -> Iterator[pa.Table]:
    """A row for each of the user's pairs, in their order."""
    store, spec = view.store, predictor.model.spec
    for src, dst in _asked(store, table, pair_fields(table.src, table.dst), spec.ends, scratch):
        ends = {"src": store.ids(relation.src, src), "dst": store.ids(relation.dst, dst)}
        yield pa.table(
            ends | predictor.columns([src, dst], *pair_inputs(spec, view, [src, dst], predictor.as_of))
        )


def top_link_tables(
    predictor: Predictor, store: Store, graph: Graph, relation: Relation, count: int
) -> Iterator[pa.Table]:
    """`graph` has the links that are not new."""
    model = predictor.model
    src_states, dst_states = (predictor.states[Slot(name, OUTPUT)] for name in model.spec.ends)
    for nodes, ids in _node_blocks(store, relation.src, _TOP_ROWS):
        targets, outputs = top_links(model, graph, relation, nodes, src_states, dst_states, count)
        rows, ranks = (targets >= 0).nonzero()
        predicted, _ = model.spec.objective.decode(torch.from_numpy(outputs[rows, ranks, None]))
        dst = store.ids(relation.dst, targets[rows, ranks])
        yield pa.table(
            {"src": ids.take(rows), "dst": dst, "prediction": predicted, "rank": (ranks + 1).astype(np.int32)}
        )

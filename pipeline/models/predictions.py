"""A model's outputs as tables, under the user's ids and label values."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from gnn.encoder import OUTPUT
from gnn.graph import Graph
from gnn.hop import States
from gnn.infer import Source
from gnn.model import Model, ModelSpec
from gnn.sampling.search import find_edges
from gnn.schema import Relation, Slot
from gnn.top_links import top_links
from pipeline.config.graph import IdTable, PairTable, Table
from pipeline.errors import RunError, UserError
from pipeline.features.examples import edge_blocks, times_of
from pipeline.features.labels import Labels
from pipeline.features.matrices import View
from pipeline.features.subgraph import bare_graph
from pipeline.ingestion.plan import pair_fields
from pipeline.models.saved import SavedModel
from pipeline.store.graph_store import Store
from pipeline.tables.blocks import Cutting
from pipeline.tables.fields import Field, convert_batch, settle_fields
from pipeline.tables.files import find_files
from pipeline.tables.reader import open_pieces, read_batches

AsOf = int | np.ndarray | None  # for all rows or for each, and None for a model that reads no times
ROWS = 1 << 16
_TOP_ROWS = 2048
# Exact search compares every pair. These are about an hour on a few cores.
_MAX_PAIRS = {"mlp": 10**10, "product": 2 * 10**12}


def _vectors(rows: np.ndarray) -> pa.Array:
    return pa.ListArray.from_arrays(np.arange(len(rows) + 1, dtype=np.int32) * rows.shape[1], rows.ravel())


def find_all(store: Store, node_type: str, ids: pa.Array, where: str) -> np.ndarray:
    positions = store.find(node_type, ids)
    if len(unknown := np.flatnonzero(positions < 0)):
        raise UserError(
            f"{where} has {len(unknown):,} ids that are not in the graph, "
            f"such as {ids[unknown[0]].as_py()!r}."
        )
    return positions


def node_moments(store: Store, node_type: str, nodes: np.ndarray, as_of: AsOf) -> np.ndarray | None:
    """What a timed model sees of these nodes: up to `as_of`, or to a node's own time if that is earlier."""
    if as_of is None:
        return None
    rows = store.rows(node_type)
    own = times_of(rows.take(nodes, ["time"])) if "time" in rows.schema.names else None
    return np.full(len(nodes), as_of) if own is None else np.minimum(own, as_of)


def pair_inputs(
    spec: ModelSpec, view: View, ends: Sequence[np.ndarray], as_of: AsOf
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Each pair's own features and moment. A model that reads features takes both from the stored edge."""
    relation, store = spec.target, view.store
    if (
        spec.level != "edge"
        or not isinstance(relation, Relation)
        or (features := view.matrix(relation)) is None
    ):
        return None, None if as_of is None else np.full(len(ends[0]), as_of)
    edges, copies = find_edges(bare_graph(store), relation, ends[0], ends[1])
    if len(unclear := np.flatnonzero(copies != 1)[:1]):
        pair = tuple(
            store.ids(name, end[unclear])[0].as_py() for name, end in zip(spec.ends, ends, strict=True)
        )
        raise UserError(
            f"This model reads an edge's own features, and the graph has no edge {pair}, or several. "
            "Put the edge in the edge table, and score the table with `graphmill predict`."
        )
    return features[edges], None if as_of is None else _before(
        store.rows(relation).take(edges, ["time"]), as_of
    )


def _before(edges: pa.Table, as_of: int | np.ndarray) -> np.ndarray:
    times = times_of(edges)
    assert times is not None
    return np.minimum(times - 1, as_of)


def check_top_links(store: Store, relation: Relation, scorer: str | None) -> None:
    pairs = store.nodes[relation.src]["count"] * store.nodes[relation.dst]["count"]
    if pairs > (limit := _MAX_PAIRS["mlp" if scorer == "mlp" else "product"]):
        raise UserError(
            f"Finding every node's top links would score {pairs:.1e} pairs, and the limit is {limit:.0e}. "
            "Give candidates in predict.pairs, "
            "or set predict.embeddings and search those with a vector index."
        )


@dataclass(frozen=True)
class Predictor:
    model: Model
    labels: Labels | None
    source: Source
    embeddings: bool = False
    as_of: int | None = None  # for a timed model

    @property
    def states(self) -> States:
        """Where the source has a row for every node."""
        return self.source([], None)[0]

    @torch.no_grad()
    def columns(
        self, nodes: Sequence[np.ndarray], inputs: np.ndarray | None, times: np.ndarray | None
    ) -> dict[str, pa.Array]:
        """For the examples with these nodes at each end."""
        states, rows = self.source(nodes, times)
        spec, index = self.model.spec, [torch.tensor(end) for end in rows]
        own = None if inputs is None else torch.tensor(inputs, dtype=torch.float32)
        outputs = self.model.read_out(
            states, [end[:, None] for end in index] if spec.level == "link" else index, own
        )
        if not torch.isfinite(outputs).all():
            raise RunError(
                "The model's outputs are not finite on this graph, so no predictions were written."
            )
        predicted, probabilities = spec.objective.decode(outputs)
        columns = {"prediction": self.labels.decode(predicted) if self.labels else pa.array(predicted)}
        if probabilities is not None:
            columns["probabilities"] = _vectors(probabilities)
        if self.embeddings:
            ends = [
                states[Slot(name, self.model.embedding)][end]
                for name, end in zip(spec.ends, index, strict=True)
            ]
            columns["embedding"] = _vectors(torch.cat(ends, dim=1).numpy())
        return columns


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
    wanted, cutting = [field.column for field in fields], Cutting(16 * ROWS, scratch)
    pieces = [piece for file in find_files(table.path) for piece in open_pieces(file, table, wanted, cutting)]
    fields = settle_fields(fields, pieces)
    yield [np.empty(0, np.int32)] * len(types)
    for piece in pieces:
        for batch in read_batches(piece, wanted):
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
                {"id": ids if alike else ids.cast(pa.large_string()), "embedding": _vectors(rows)}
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
            moments = None if predictor.as_of is None else _before(pa.table(time), predictor.as_of)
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

"""Given examples' predictions as columns, in the user's label values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch

from gnn.hop import States
from gnn.infer import Source
from gnn.model import Model, ModelSpec
from gnn.sampling.search import find_edges
from gnn.schema import Relation, Slot
from pipeline.errors import RunError, UserError
from pipeline.features.examples import times_of
from pipeline.features.labels import Labels
from pipeline.features.matrices import View
from pipeline.features.subgraph import bare_graph
from pipeline.store.graph_store import Store

AsOf = int | np.ndarray | None  # for all rows or for each, and None for a model that reads no times


def vectors(rows: np.ndarray) -> pa.Array:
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
    assert isinstance(relation, Relation)
    if spec.level != "edge" or (features := view.matrix(relation)) is None:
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
    moments = None if as_of is None else just_before(store.rows(relation).take(edges, ["time"]), as_of)
    return features[edges], moments


def example_inputs(
    spec: ModelSpec, view: View, ends: Sequence[np.ndarray], as_of: AsOf
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """As `pair_inputs`, at any level."""
    if len(ends) == 1:
        return None, node_moments(view.store, spec.ends[0], ends[0], as_of)
    return pair_inputs(spec, view, ends, as_of)


def just_before(edges: pa.Table, as_of: int | np.ndarray) -> np.ndarray:
    times = times_of(edges)
    assert times is not None
    return np.minimum(times - 1, as_of)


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
            columns["probabilities"] = vectors(probabilities)
        if self.embeddings:
            ends = [
                states[Slot(name, self.model.embedding)][end]
                for name, end in zip(spec.ends, index, strict=True)
            ]
            columns["embedding"] = vectors(torch.cat(ends, dim=1).numpy())
        return columns

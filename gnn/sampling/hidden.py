"""Hiding a batch's own links from it."""

from dataclasses import dataclass

import numpy as np

from gnn.arrays import Array, search, take
from gnn.graph import Graph
from gnn.sampling.search import find_edges, runs
from gnn.schema import Relation


@dataclass(frozen=True)
class Losses:
    """How much degree a few nodes lose."""

    nodes: Array
    amounts: Array

    @classmethod
    def of(cls, ends: np.ndarray, weights: np.ndarray | None) -> "Losses":
        nodes, places = np.unique(ends, return_inverse=True)
        return cls(nodes, np.bincount(places, weights).astype(np.float32))

    def at(self, ids: Array) -> Array:
        places = search(self.nodes, ids).clip(max=len(self.nodes) - 1)
        return take(self.amounts, places) * (take(self.nodes, places) == ids)


@dataclass(frozen=True)
class Hidden:
    """Edges of one relation that a batch must not see, neither as messages nor in degrees."""

    edge_ids: Array  # sorted
    incoming: Losses
    outgoing: Losses

    def remaining(self, degrees: Array, ids: Array, incoming: bool) -> Array:
        return (degrees - (self.incoming if incoming else self.outgoing).at(ids)).clip(min=0)


def hide_links(graph: Graph, relation: Relation, src: np.ndarray, dst: np.ndarray) -> dict[Relation, Hidden]:
    """Every copy of these links, in both directions."""
    searches = {relation: (src, dst), relation.reversed(): (dst, src)}
    if relation.src == relation.dst:
        searches = dict.fromkeys(searches, (np.concatenate([src, dst]), np.concatenate([dst, src])))
    hidden = {}
    for name, ends in searches.items():
        stored = graph.adjacency.get(name)
        if stored and len(ids := np.unique(runs(*find_edges(graph, name, *ends)))):
            weights = None if stored.weights is None else stored.weights.take(ids)
            destinations = np.searchsorted(stored.indptr, ids, side="right") - 1
            hidden[name] = Hidden(
                ids, Losses.of(destinations, weights), Losses.of(stored.indices.take(ids), weights)
            )
    return hidden

"""What a node's degrees say of it, as features for a type that has none."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Protocol

import numpy as np

from gnn.graph import Adjacency
from gnn.schema import GRAPH, Relation, Schema
from gnn.timeline import log_age

_CENTRES = np.log1p(np.array([0, 1, 2, 3, 4, 8, 32, 256], np.float32))


class Hidden(Protocol):
    def remaining(self, degrees: np.ndarray, ids: np.ndarray, incoming: bool) -> np.ndarray: ...


def _ways(relations: Iterable[Relation], node_type: str) -> Iterator[tuple[Relation, bool]]:
    """Each relation into the type and, within the type, out of it. The flag says which."""
    for relation in relations:
        if relation.dst == node_type and GRAPH not in relation:
            yield relation, True
            if relation.src == node_type:
                yield relation, False


def degree_width(schema: Schema, node_type: str) -> int:
    ways = _ways(schema.relations, node_type)
    return sum(1 + len(_CENTRES) + (relation in schema.timed) for relation, _ in ways)


def degree_features(
    edges: Mapping[Relation, Adjacency],
    node_type: str,
    nodes: np.ndarray,
    moments: np.ndarray | None = None,
    hidden: Mapping[Relation, Hidden] | None = None,
) -> np.ndarray:
    """For each way: the degree's logarithm, its nearness to typical degrees, and the last edge's age."""
    columns = [np.empty((len(nodes), 0), np.float32)]
    for relation, is_incoming in _ways(edges, node_type):
        stored = edges[relation]
        if line := stored.incoming if is_incoming else stored.outgoing:
            assert moments is not None
            starts, stops = line.span(nodes, moments)
            degrees, ages = line.degree(nodes, starts, stops), np.full(len(nodes), 2, np.float32)
            heard = stops > starts
            ages[heard] = log_age(moments[heard] - line.times.take(stops[heard] - 1))
            columns.append(ages[:, None])
        else:
            degrees = (stored.in_degree if is_incoming else stored.out_degree).take(nodes)
            if hidden and relation in hidden:
                degrees = hidden[relation].remaining(degrees, nodes, is_incoming)
        size = np.log1p(degrees)[:, None]
        # The floor keeps clear of denormal numbers, on which matrix products crawl.
        columns += [size / 2 - 1, np.exp(np.maximum(-4 * (size - _CENTRES) ** 2, -20))]
    return np.hstack(columns)

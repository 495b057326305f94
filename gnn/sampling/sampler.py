"""Hops around a set of seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from gnn.block import Block
from gnn.graph import Graph
from gnn.hashing import salt
from gnn.hop import Hop
from gnn.kernels.edges import Edges
from gnn.options import ALL_NEIGHBOURS
from gnn.sampling.neighbours import Drawn, renumber, sample_neighbours
from gnn.sampling.search import Hidden
from gnn.schema import Relation

CPU = torch.device("cpu")
Fanouts = Mapping[Relation, int]  # what one hop reads


class Sampler:
    """It owns scratch arrays, so each thread needs its own.

    With `nested`, a node draws the same edges in every hop, which lets edges carry states.
    """

    def __init__(
        self, graph: Graph, device: torch.device = CPU, kind: str = "uniform", nested: bool = False
    ) -> None:
        self.graph, self.device, self.kind, self.nested = graph, device, kind, nested
        self._slots = {name: np.zeros(graph.num_nodes(name), np.int32) for name in graph.keys}

    def sample(
        self,
        seeds: Mapping[str, np.ndarray],
        plan: Sequence[Fanouts],
        purpose: int = 0,
        fuse: bool = True,
        hidden: Mapping[Relation, Hidden] | None = None,
    ) -> list[Hop]:
        """Hops in the order that a model takes them, the input hop first.

        Seeds are distinct, and `plan` starts nearest them. What a node draws depends only on
        `purpose`, the hop and keys.
        """
        hops: list[Hop] = []
        nodes = {name: np.array(ids, np.int32) for name, ids in seeds.items()}
        for depth, fanouts in enumerate(plan):
            hop_salt = salt(purpose, depth)
            if (
                depth
                and fanouts == plan[depth - 1]
                and set(fanouts.values()) <= {ALL_NEIGHBOURS}
                and hops[-1].is_closed
            ):
                blocks = {
                    relation: replace(block, salt=hop_salt) for relation, block in hops[-1].blocks.items()
                }
                hops.append(replace(hops[-1], blocks=blocks, salt=hop_salt))
                continue
            drawn = self._draw(nodes, fanouts, purpose if self.nested else hop_salt, hidden or {})
            # Stored tables stay on the host, so other devices get gathered rows.
            fused = fuse and depth == len(plan) - 1 and self.device.type == "cpu"
            hops.append(self._hop(nodes, drawn, fused, hop_salt, hidden or {}))
            nodes = hops[-1].sources or {}
        return hops[::-1]

    def _draw(
        self,
        destinations: dict[str, np.ndarray],
        fanouts: Fanouts,
        purpose: int,
        hidden: Mapping[Relation, Hidden],
    ) -> dict[Relation, Drawn]:
        keys, drawn = self.graph.keys, {}
        for number, (relation, stored) in enumerate(self.graph.adjacency.items()):
            if relation in fanouts and relation.dst in destinations:
                nodes = destinations[relation.dst]
                unseen = hidden[relation].edge_ids if relation in hidden else np.empty(0, np.int64)
                ends = keys[relation.dst].take(nodes), keys[relation.src]
                drawn[relation] = sample_neighbours(
                    stored, nodes, *ends, fanouts[relation], salt(purpose, number), self.kind, unseen
                )
        return drawn

    def _hop(
        self,
        destinations: dict[str, np.ndarray],
        drawn: dict[Relation, Drawn],
        fused: bool,
        hop_salt: int,
        hidden: Mapping[Relation, Hidden],
    ) -> Hop:
        graph, sources, blocks = self.graph, None, {}
        indices = {relation: edges.neighbours for relation, edges in drawn.items()}
        if not fused:
            sources, indices = self._renumber(destinations, indices)
        for relation, chosen in drawn.items():
            edges = Edges(
                torch.from_numpy(chosen.offsets).to(self.device),
                torch.from_numpy(indices[relation]).to(self.device),
                graph.num_nodes(relation.src) if sources is None else len(sources[relation.src]),
            )
            blocks[relation] = Block(
                edges, graph, relation, destinations[relation.dst], chosen, hidden.get(relation), hop_salt
            )
        return Hop(graph, blocks, destinations, sources, self.device, hop_salt)

    def _renumber(
        self, destinations: dict[str, np.ndarray], neighbours: dict[Relation, np.ndarray]
    ) -> tuple[dict[str, np.ndarray], dict[Relation, np.ndarray]]:
        sources = {}
        indices: dict[Relation, np.ndarray] = {}
        for name, slots in self._slots.items():
            relations = [relation for relation in neighbours if relation.src == name]
            if name in destinations or relations:
                parts = [destinations.get(name, slots[:0]), *(neighbours[relation] for relation in relations)]
                sources[name], places = renumber(np.concatenate(parts), slots)
                ends = np.cumsum([len(part) for part in parts])
                indices.update(zip(relations, np.split(places, ends)[1:-1], strict=True))
        return sources, indices

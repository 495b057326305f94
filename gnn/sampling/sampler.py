"""Hops around a set of seeds, over every relation that leads to them."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from gnn.block import Block
from gnn.graph import Graph
from gnn.hashing import salt
from gnn.hop import Hop
from gnn.kernels.edges import Edges
from gnn.sampling.neighbours import renumber, sample_neighbours
from gnn.schema import Relation

CPU = torch.device("cpu")


class Sampler:
    """GraphSAGE sampling. It owns scratch arrays, so each thread needs its own."""

    def __init__(self, graph: Graph, device: torch.device = CPU) -> None:
        self.graph = graph
        self.device = device
        self._slots = {name: np.zeros(graph.num_nodes(name), np.int32) for name in graph.keys}

    def sample(
        self, seeds: Mapping[str, np.ndarray], fanouts: Sequence[int], purpose: int = 0, fuse: bool = True
    ) -> list[Hop]:
        """Hops in the order that a model takes them, the input hop first.

        Seeds are distinct. `fanouts` start nearest the seeds, and 0 gives a hop with no blocks.
        What a node draws depends only on `purpose`, the hop and the node's key.
        """
        hops = []
        nodes = {name: np.array(ids, np.int32) for name, ids in seeds.items()}
        for depth, fanout in enumerate(fanouts):
            # Stored tables stay on the host, so other devices get gathered rows.
            fused = fuse and depth == len(fanouts) - 1 and self.device.type == "cpu"
            hops.append(self._hop(nodes, fanout, salt(purpose, depth), fused))
            nodes = hops[-1].sources or {}
        return hops[::-1]

    def _hop(self, destinations: dict[str, np.ndarray], fanout: int, hop_salt: int, fused: bool) -> Hop:
        graph = self.graph
        drawn = {}
        for number, (relation, stored) in enumerate(graph.adjacency.items()):
            if fanout and relation.dst in destinations:
                nodes = destinations[relation.dst]
                keys = graph.keys[relation.dst].take(nodes)
                drawn[relation] = sample_neighbours(
                    stored.indptr, stored.indices, nodes, keys, fanout, salt(hop_salt, number)
                )
        indices = {relation: neighbours for relation, (_, _, neighbours) in drawn.items()}
        sources = None
        if not fused:
            sources, indices = self._renumber(destinations, indices)
        blocks = {}
        for relation, (offsets, edge_ids, neighbours) in drawn.items():
            edges = Edges(
                torch.from_numpy(offsets).to(self.device),
                torch.from_numpy(indices[relation]).to(self.device),
                graph.num_nodes(relation.src) if sources is None else len(sources[relation.src]),
            )
            stored, nodes = graph.adjacency[relation], destinations[relation.dst]
            blocks[relation] = Block(edges, stored, nodes, neighbours, edge_ids, relation.src == relation.dst)
        return Hop(graph, blocks, destinations, sources, self.device, hop_salt)

    def _renumber(
        self, destinations: dict[str, np.ndarray], neighbours: dict[Relation, np.ndarray]
    ) -> tuple[dict[str, np.ndarray], dict[Relation, np.ndarray]]:
        sources, indices = {}, {}
        for name, slots in self._slots.items():
            relations = [relation for relation in neighbours if relation.src == name]
            if name in destinations or relations:
                parts = [destinations.get(name, slots[:0]), *(neighbours[relation] for relation in relations)]
                sources[name], places = renumber(np.concatenate(parts), slots)
                ends = np.cumsum([len(part) for part in parts])
                indices.update(zip(relations, np.split(places, ends)[1:-1], strict=True))
        return sources, indices

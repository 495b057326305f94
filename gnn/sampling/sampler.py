"""Hops around a set of seeds."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from gnn.graph import Graph
from gnn.hashing import salt
from gnn.hop import Hop
from gnn.options import ALL_NEIGHBOURS
from gnn.sampling.hidden import Hidden
from gnn.sampling.neighbours import Drawn, sample_neighbours
from gnn.sampling.renumber import renumber, renumber_timed
from gnn.schema import Relation

CPU = torch.device("cpu")
Fanouts = Mapping[Relation, int]  # what one hop reads
Times = Mapping[str, np.ndarray]


class Sampler:
    """It owns scratch arrays, so each thread needs its own.

    With `nested`, a node draws the same edges in every hop, which lets edges carry states.
    """

    def __init__(
        self, graph: Graph, device: torch.device = CPU, kind: str = "uniform", nested: bool = False
    ) -> None:
        self.graph, self.device, self.kind, self.nested = graph, device, kind, nested
        self._slots = {name: np.zeros(graph.num_nodes(name), np.int32) for name in graph.keys}

    def salts(self, purpose: int, depth: int) -> list[int]:
        """A hop's own, and one for each relation's draws."""
        own = salt(purpose, depth)
        return [
            own,
            *(salt(purpose if self.nested else own, number) for number in range(len(self.graph.adjacency))),
        ]

    def sample(
        self,
        seeds: Mapping[str, np.ndarray],
        plan: Sequence[Fanouts],
        purpose: int = 0,
        fused: Collection[str] = (),
        hidden: Mapping[Relation, Hidden] | None = None,
        times: Times | None = None,
        first_depth: int = 0,
    ) -> list[Hop]:
        """Hops in the order that a model takes them, the input hop first. It reads `fused` types in place.

        Seeds are distinct, or distinct with their `times`, and `plan` starts nearest them. What a node
        draws depends only on `purpose`, the depth and keys.
        """
        hops: list[Hop] = []
        nodes, times = {name: np.array(ids, np.int32) for name, ids in seeds.items()}, times or {}
        for depth, fanouts in enumerate(plan):
            hop_salt, *salts = self.salts(purpose, first_depth + depth)
            if (
                depth
                and fanouts == plan[depth - 1]
                and set(fanouts.values()) <= {ALL_NEIGHBOURS}
                and hops[-1].is_closed
                and not self.graph.is_spread  # the other ranks may still be asking
            ):
                blocks = {
                    relation: replace(block, salt=hop_salt) for relation, block in hops[-1].blocks.items()
                }
                hops.append(replace(hops[-1], blocks=blocks, salt=hop_salt))
                continue
            drawn = self._draw(nodes, times, fanouts, salts, hidden or {})
            in_place = fused if depth == len(plan) - 1 else ()
            hops.append(self._hop(nodes, times, drawn, in_place, hop_salt, hidden or {}))
            nodes, times = hops[-1].sources, hops[-1].times
        return hops[::-1]

    def _draw(
        self,
        destinations: dict[str, np.ndarray],
        times: Times,
        fanouts: Fanouts,
        salts: Sequence[int],
        hidden: Mapping[Relation, Hidden],
    ) -> dict[Relation, Drawn]:
        keys, drawn = self.graph.keys, {}
        for number, (relation, stored) in enumerate(self.graph.adjacency.items()):
            if relation in fanouts and relation.dst in destinations:
                nodes = destinations[relation.dst]
                unseen = hidden[relation].edge_ids if relation in hidden else np.empty(0, np.int64)
                ends = keys[relation.dst].take(nodes), keys[relation.src]
                drawn[relation] = sample_neighbours(
                    stored,
                    nodes,
                    *ends,
                    fanouts[relation],
                    salts[number],
                    self.kind,
                    unseen,
                    times.get(relation.dst),
                )
        return drawn

    def _hop(
        self,
        destinations: dict[str, np.ndarray],
        times: Times,
        drawn: dict[Relation, Drawn],
        fused: Collection[str],
        hop_salt: int,
        hidden: Mapping[Relation, Hidden],
    ) -> Hop:
        graph = self.graph
        hop = Hop(graph, {}, destinations, {}, dict(times), hidden, self.device, hop_salt)
        indices = {relation: edges.neighbours for relation, edges in drawn.items()}
        for name in graph.keys:
            relations = {relation: edges for relation, edges in drawn.items() if relation.src == name}
            if name not in fused and (name in destinations or relations):
                indices |= self._add_sources(hop, name, relations, times)
        for relation, chosen in drawn.items():
            hop.add_block(relation, chosen, indices[relation])
        return hop

    def _add_sources(
        self, hop: Hop, name: str, drawn: dict[Relation, Drawn], times: Times
    ) -> dict[Relation, np.ndarray]:
        """Lists a type's sources in the hop. Returns where each relation's neighbours are among them."""
        parts = [
            hop.destinations.get(name, np.empty(0, np.int32)),
            *(edges.neighbours for edges in drawn.values()),
        ]
        if times:  # a neighbour is seen at the time of the node that drew it
            moments = [
                np.repeat(times[relation.dst], np.diff(edges.offsets)) for relation, edges in drawn.items()
            ]
            moments.insert(0, times.get(name, np.empty(0, np.int64)))
            hop.sources[name], hop.times[name], places = renumber_timed(
                np.concatenate(parts), np.concatenate(moments)
            )
        else:
            hop.sources[name], places = renumber(np.concatenate(parts), self._slots[name])
        ends = np.cumsum([len(part) for part in parts])
        return dict(zip(drawn, np.split(places, ends)[1:-1], strict=True))

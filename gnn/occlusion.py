"""What one prediction owes to each edge and column: how far it falls when that alone is taken away."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnn.graph import Graph
from gnn.hop import Hop, States
from gnn.kernels.edges import Edges
from gnn.loader import Seeds, distinct_seeds
from gnn.model import Model
from gnn.placement import place
from gnn.sampling.neighbours import Drawn
from gnn.sampling.sampler import CPU, Fanouts, Sampler
from gnn.schema import FEATURES, GRAPH, Relation, Slot

_MOST_EDGES = 30_000  # in the neighbourhood, beyond which it is sampled
_MOST_TRIED = 200


class Edge(NamedTuple):
    relation: Relation
    number: int
    src: int
    dst: int
    depth: int  # 1 for an edge into the example's own nodes


def _without(hop: Hop, edge: Edge) -> Hop:
    """The edge's message is left out. Stored degrees stay as they are."""
    block = hop.blocks.get(edge.relation)
    if block is None or (kept := block.drawn.edge_ids != edge.number).all():
        return hop
    drawn = block.drawn
    offsets = np.append(0, np.cumsum(kept))[drawn.offsets]
    available = drawn.available - np.diff(drawn.offsets - offsets)
    edges = Edges(torch.from_numpy(offsets), block.edges.indices[kept], block.edges.num_src)
    left = Drawn(offsets, drawn.edge_ids[kept], drawn.neighbours[kept], available, None)
    return replace(hop, blocks=hop.blocks | {edge.relation: replace(block, edges=edges, drawn=left)})


class Occlusion:
    """Effects are in the model's own scale: log-odds of what was predicted, or the standardised value."""

    def __init__(
        self,
        model: Model,
        graph: Graph,
        ends: Sequence[np.ndarray],
        inputs: np.ndarray | None,
        times: np.ndarray | None,
    ) -> None:
        self.model, spec, (kind, plan) = model.eval(), model.spec, model.scoring
        ends = [end[:, None] if spec.level == "link" else end for end in ends]
        seeds = distinct_seeds(spec.ends, ends, times)
        sampler = Sampler(graph, CPU, kind, spec.options.has_edge_states)
        # The widest fanout at which the neighbourhood stays small. Most need no limit at all.
        self.hops, widest = self._sample(sampler, seeds, plan, 2), 2
        while self.is_sampled and widest < _MOST_EDGES:
            widest *= 2
            wider = self._sample(sampler, seeds, plan, widest)
            if sum(len(block.edges) for block in wider[0].blocks.values()) > _MOST_EDGES:
                break
            self.hops = wider
        self.seeds, self._rows = seeds.nodes, [torch.from_numpy(rows) for rows in seeds.rows]
        self._features = self.hops[0].read(place(graph, CPU).features)
        self._inputs = None if inputs is None else torch.tensor(inputs, dtype=torch.float32)
        with torch.no_grad():
            self.outputs = model(self.hops, self._features, self._rows, self._inputs)
        self._chosen = int(self.outputs[0].argmax())
        self._whole = float(self._strength(self.outputs))

    @staticmethod
    def _sample(sampler: Sampler, seeds: Seeds, plan: Sequence[Fanouts], widest: int) -> list[Hop]:
        capped = [
            {
                name: fanout if GRAPH in name or 0 < fanout < widest else widest
                for name, fanout in fanouts.items()
            }
            for fanouts in plan
        ]
        return sampler.sample(seeds.nodes, capped, 0, (), None, seeds.times)

    @property
    def is_sampled(self) -> bool:
        """Whether some edges were left out that scoring reads."""
        return any(
            np.minimum(block.drawn.available, np.inf if fanouts[name] < 0 else fanouts[name]).sum()
            > len(block.edges)
            for hop, fanouts in zip(reversed(self.hops), self.model.scoring[1], strict=True)
            for name, block in hop.blocks.items()
        )

    def _strength(self, outputs: Tensor) -> Tensor:
        row = outputs[0]
        if self.model.spec.objective.kind != "classification":
            return row[self._chosen]
        return row[self._chosen] - row[torch.arange(len(row)) != self._chosen].logsumexp(0)

    @torch.no_grad()
    def _fall(self, hops: Sequence[Hop], features: States, inputs: Tensor | None) -> float:
        return self._whole - float(self._strength(self.model(hops, features, self._rows, inputs)))

    def _candidates(self) -> list[Edge]:
        """The edges most likely to matter, by how much the gradient says that their ends do."""
        features = {slot: rows.clone().requires_grad_() for slot, rows in self._features.items()}
        strength = self._strength(self.model(self.hops, features, self._rows, self._inputs))
        gradients = torch.autograd.grad(
            strength, list(features.values()), allow_unused=True, materialize_grads=True
        )
        weights = {
            slot.owner: (gradient.norm(dim=1) * (1e-3 + rows.detach().norm(dim=1))).numpy()
            for (slot, rows), gradient in zip(features.items(), gradients, strict=True)
        }
        found: dict[tuple[Relation, int], tuple[float, Edge]] = {}
        linked = (hop for hop in reversed(self.hops) if any(GRAPH not in name for name in hop.blocks))
        for depth, hop in enumerate(linked, 1):
            for relation, block in ((name, one) for name, one in hop.blocks.items() if GRAPH not in name):
                src, dst = block.edges.indices.numpy(), block.edges.destinations.numpy()
                scores = weights[relation.src][src] * weights[relation.dst][dst] * 10.0**-depth
                for at in np.argsort(-scores)[:_MOST_TRIED].tolist():
                    ends = int(block.drawn.neighbours[at]), int(block.destination_ids[dst[at]])
                    edge = Edge(relation, int(block.drawn.edge_ids[at]), *ends, depth)
                    found.setdefault((relation, edge.number), (scores[at], edge))
        return [edge for _, edge in sorted(found.values(), key=lambda pair: -pair[0])[:_MOST_TRIED]]

    def edges(self) -> list[tuple[Edge, float]]:
        return [
            (edge, self._fall([_without(hop, edge) for hop in self.hops], self._features, self._inputs))
            for edge in self._candidates()
        ]

    def node_columns(self, node_type: str, columns: slice, own: bool) -> float | None:
        """With the columns at zero, their usual value: in the example's own nodes, or in all others."""
        slot, count = Slot(node_type, FEATURES), len(self.seeds.get(node_type, ()))
        rows = slice(count) if own else slice(count, None)
        if node_type not in self.hops[0].sources or not len(self._features[slot][rows]):
            return None
        blanked = self._features[slot].clone()
        blanked[rows, columns] = 0
        return self._fall(self.hops, self._features | {slot: blanked}, self._inputs)

    def edge_columns(self, relations: Sequence[Relation], columns: slice, own: bool) -> float | None:
        def blanked(rows: Tensor) -> Tensor:
            return rows.index_fill(1, torch.arange(columns.start, columns.stop), 0)

        if own:
            is_read = self._inputs is not None and self.model.spec.target in relations
            return (
                self._fall(self.hops, self._features, blanked(self._inputs))
                if is_read and self._inputs is not None
                else None
            )
        hops = [replace(hop, blocks=dict(hop.blocks)) for hop in self.hops]
        for hop in hops:
            for relation in hop.blocks.keys() & set(relations):
                block = hop.blocks[relation] = replace(hop.blocks[relation])
                block.features = blanked(block.features)
        return self._fall(hops, self._features, self._inputs)

    def graph_columns(self, columns: slice) -> float:
        """A graph's own, which pooling reads from the stored table."""
        graph, own = self.hops[-1].graph, self.seeds.get(GRAPH, np.empty(0, int))
        table = np.zeros(graph.features[GRAPH].shape, np.float32)  # only touched pages take memory
        table[own] = graph.features[GRAPH][own]
        table[own, columns] = 0
        blanked = replace(graph, features={**graph.features, GRAPH: table})
        return self._fall([replace(hop, graph=blanked) for hop in self.hops], self._features, self._inputs)

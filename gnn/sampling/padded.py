"""Sampling on the device, with the host sampler's draws.

Every array has room for all that could be drawn, so no shape depends on the data: nothing waits for the
host, and a step can be replayed as a CUDA graph. Padding nodes have no edges, and no edge reads them.
"""

# mypy: disable-error-code="no-untyped-def"

from collections.abc import Collection, Mapping, Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

from gnn import hashing
from gnn.arrays import Array
from gnn.graph import Graph
from gnn.hop import Hop
from gnn.kernels.device import draw, launch, mix, shared_with_numba
from gnn.sampling import neighbours
from gnn.sampling.hidden import Hidden
from gnn.sampling.neighbours import Drawn
from gnn.sampling.sampler import Fanouts
from gnn.schema import Relation

pick = shared_with_numba(neighbours.pick, draw=draw, below=shared_with_numba(hashing.below))
_PROGRAM = 512  # samples


@triton.jit(do_not_specialize=["count"], do_not_specialize_on_alignment=["salt"])
def _choose(
    starts, degrees, keys, salt, offsets, edge_ids, ends, count, ROWS: tl.constexpr, SPAN: tl.constexpr
):
    rows = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    slots, real = tl.arange(0, SPAN).to(tl.int64)[None, :], rows < count
    first = tl.load(offsets + rows, real, 0)
    wanted, degree = tl.load(offsets + rows + 1, real, 0) - first, tl.load(degrees + rows, real, 0)
    positions = pick(mix(tl.load(keys + rows, real, 0) ^ tl.load(salt)), slots, tl.maximum(wanted, 1), degree)
    tl.store(edge_ids + first + slots, tl.load(starts + rows, real, 0) + positions, slots < wanted)
    tl.store(ends + first + slots, rows + tl.zeros([ROWS, SPAN], tl.int32), slots < wanted)


def capacity(graph: Graph, seeds: Mapping[str, int], plan: Sequence[Fanouts]) -> int:
    """The most edges in any hop."""
    rows, most = dict(seeds), 0
    for fanouts in plan:
        drawn = {relation: rows.get(relation.dst, 0) * fanout for relation, fanout in fanouts.items()}
        most = max(most, sum(drawn.values()))
        for name in graph.keys:
            heard = sum(count for relation, count in drawn.items() if relation.src == name)
            rows[name] = rows.get(name, 0) + min(heard, graph.num_nodes(name))
    return most


class PaddedSampler:
    def __init__(self, resident: Graph, device: torch.device) -> None:
        self.graph, self.device = resident, device
        # The last slot of each is for padding.
        self._slots = {name: self._count_to(resident.num_nodes(name) + 1) for name in resident.keys}

    def _count_to(self, stop: int) -> Tensor:
        return torch.arange(stop, dtype=torch.int32, device=self.device)

    def _draw(
        self,
        relation: Relation,
        nodes: Tensor,
        real: Tensor,
        fanout: int,
        salt: Tensor,
        hidden: Hidden | None,
    ) -> tuple[Drawn, Tensor]:
        """And each edge's destination."""
        stored: Array = self.graph.adjacency[relation]
        keys: Array = self.graph.keys[relation.dst]
        starts, stops = stored.indptr.index_select(0, nodes), stored.indptr[1:].index_select(0, nodes)
        if hidden:
            starts, stops = (end - torch.searchsorted(hidden.edge_ids, end) for end in (starts, stops))
        degrees, room = (stops - starts) * real, len(nodes) * min(fanout, len(stored.indices))
        offsets = pad(degrees.clamp(max=fanout).cumsum(0), (1, 0))
        edge_ids, ends = offsets.new_zeros(room), self._count_to(room) % max(len(nodes), 1)
        span = triton.next_power_of_2(fanout)
        rows = max(1, _PROGRAM // span)
        arguments = starts, degrees, keys.index_select(0, nodes), salt, offsets, edge_ids, ends, len(nodes)
        launch(
            _choose, (triton.cdiv(len(nodes), rows) * bool(room),), *arguments, warps=4, ROWS=rows, SPAN=span
        )
        if hidden:
            gaps = hidden.edge_ids - self._count_to(len(hidden.edge_ids))
            edge_ids = (edge_ids + torch.searchsorted(gaps, edge_ids, right=True)).clamp(
                max=len(stored.indices) - 1
            )
        return Drawn(offsets, edge_ids, stored.indices.index_select(0, edge_ids), degrees, None), ends

    def _renumber(
        self, name: str, own: Tensor, own_real: Tensor, drawn: Sequence[Drawn]
    ) -> tuple[Tensor, Tensor, Sequence[Tensor]]:
        """The sources in order of first appearance, which of them are real, and each relation's places."""
        parts = [own, *(edges.neighbours for edges in drawn)]
        real = torch.cat(
            [own_real, *(self._count_to(len(edges.neighbours)) < edges.offsets[-1] for edges in drawn)]
        )
        ids, slots = torch.cat(parts), self._slots[name]
        order, keys = self._count_to(len(ids)), torch.where(real, ids, len(slots) - 1).long()
        firsts = slots.scatter_reduce_(0, keys, order, "amin", include_self=False).index_select(0, keys)
        is_new = (firsts == order) & real
        is_new[: len(own)] = True
        counts = is_new.cumsum(0, dtype=torch.int32)
        room = len(own) + min(len(ids) - len(own), len(slots) - 1)
        sources = ids.new_zeros(room + 1).scatter_(0, (counts * is_new).long(), ids)[1:]
        places = (counts.index_select(0, firsts) - 1).clamp_(min=0)
        kept = self._count_to(room) < counts[-1:] if room else real
        kept[: len(own)] = own_real
        return sources, kept, [part.clone() for part in places.split([len(part) for part in parts])[1:]]

    def sample(
        self,
        seeds: Mapping[str, Tensor],
        plan: Sequence[Fanouts],
        salts: Tensor,
        fused: Collection[str],
        hidden: Mapping[Relation, Hidden],
    ) -> list[Hop]:
        """As `Sampler.sample`, with `salts` from `Sampler.salts`.

        Fanouts are positive, and seeds may repeat.
        """
        graph, hops, nobody = self.graph, [], self._count_to(0)
        nodes = dict(seeds)
        real = {name: torch.ones_like(ids, dtype=torch.bool) for name, ids in seeds.items()}
        for depth, fanouts in enumerate(plan):
            hop = Hop(graph, {}, nodes, {}, {}, hidden, self.device, salts[depth, 0])
            drawn = {
                relation: self._draw(
                    relation,
                    nodes[relation.dst],
                    real[relation.dst],
                    fanouts[relation],
                    salts[depth, 1 + number],
                    hidden.get(relation),
                )
                for number, relation in enumerate(graph.adjacency)
                if relation in fanouts and relation.dst in nodes
            }
            indices = {relation: edges.neighbours for relation, (edges, _) in drawn.items()}
            for name in graph.keys:
                heard = {relation: edges for relation, (edges, _) in drawn.items() if relation.src == name}
                if (name in nodes or heard) and not (name in fused and depth == len(plan) - 1):
                    own = nodes.get(name, nobody), real.get(name, nobody.bool())
                    hop.sources[name], real[name], places = self._renumber(name, *own, list(heard.values()))
                    indices.update(zip(heard, places, strict=True))
            for relation, (chosen, ends) in drawn.items():
                hop.add_block(relation, chosen, indices[relation], ends)
            hops.append(hop)
            nodes = hop.sources
        return hops[::-1]

"""Inference for every node, one step at a time, walking the nodes in stored order a bounded chunk at once."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from gnn.arrays import fetch, send, shared
from gnn.distributed import Ranks
from gnn.graph import Graph, row_ranges
from gnn.hop import Hop
from gnn.kernels.dense import linear
from gnn.model import Model
from gnn.options import ALL_NEIGHBOURS
from gnn.placement import Features, Placed
from gnn.sampling.neighbours import Drawn
from gnn.sampling.sampler import Fanouts, Sampler
from gnn.schema import Relation, Slot
from gnn.steps import Step

CHUNK_EDGES = 1 << 20
_CHUNK_VALUES = 1 << 22
_GPU_CHUNKS = 32  # times as large


class Tables(Protocol):
    """Where states live that don't fit in memory, or that others read: a float32 table for each slot."""

    def create(self, slot: Slot, shape: tuple[int, int]) -> None: ...
    def write(self, slot: Slot, start: int, rows: np.ndarray) -> None: ...
    def read(self, slot: Slot) -> np.ndarray: ...
    def release(self, slot: Slot) -> None: ...


class _Room:
    """States on the device while its budget lasts, and in `tables` otherwise."""

    def __init__(self, tables: Tables, device: torch.device, budget: int) -> None:
        self.tables, self.device, self.budget = tables, device, budget
        self._held: dict[Slot, Tensor] = {}
        self._owned: set[Slot] = set()

    def _fits(self, shape: tuple[int, ...]) -> bool:
        return 4 * shape[0] * shape[1] <= self.budget - sum(table.nbytes for table in self._held.values())

    def create(self, slot: Slot, shape: tuple[int, int], is_private: bool) -> None:
        if not (is_private and self._fits(shape)):
            self.tables.create(slot, shape)
            self._owned.add(slot)
        elif self.device.type == "cpu":  # NumPy asks for huge pages, which scattered reads need
            self._held[slot] = torch.from_numpy(np.empty(shape, np.float32))
        else:
            self._held[slot] = torch.empty(shape, device=self.device)

    def write(self, slot: Slot, start: int, rows: Tensor) -> None:
        if slot in self._held:
            self._held[slot][start : start + len(rows)] = rows
        else:
            self.tables.write(slot, start, fetch(rows))

    def read(self, slot: Slot) -> Tensor:
        if slot in self._held:
            return self._held[slot]
        table = shared(self.tables.read(slot))
        if self.device.type == "cuda" and self._fits(table.shape):
            table = self._held[slot] = table.to(self.device)
        return table

    def release(self, slot: Slot) -> None:
        self._held.pop(slot, None)
        if slot in self._owned:
            self._owned.remove(slot)
            self.tables.release(slot)


class _Products:
    """One step's products of whole tables, each computed when its first chunk asks for it."""

    def __init__(self, room: _Room, ranks: Ranks) -> None:
        self.room, self.rank, self.share = room, ranks.rank, 1 / ranks.size
        self.known: dict[Slot, tuple[int, Tensor, Tensor]] = {}

    def __call__(self, x: Tensor, weight: Tensor) -> Tensor:
        for address, known_weight, product in self.known.values():
            if address == x.data_ptr() and torch.equal(known_weight, weight):
                return product
        slot, step = (
            Slot(f"rank {self.rank}", f"product {len(self.known)}"),
            max(1, _CHUNK_VALUES // x.shape[1]),
        )
        self.room.create(slot, (len(x), len(weight)), is_private=True)
        for start in range(0, len(x), step):
            self.room.write(slot, start, linear(x[start : start + step], weight))
        self.known[slot] = x.data_ptr(), weight, self.room.read(slot).to(x.device)
        return self.known[slot][2]


def _chunks(
    graph: Graph, step: Step, max_edges: int, values: int, is_fused: bool
) -> Iterator[tuple[str, range]]:
    widest = max(*step.writes.values(), *graph.schema.widths.values(), 64)
    if not is_fused:  # then each edge may bring a row of its own
        max_edges = min(max_edges, max(1, 8 * values // widest))
    for name in dict.fromkeys(slot.node_type for slot in step.writes):
        incoming = (graph.adjacency[relation].indptr for relation in step.relations if relation.dst == name)
        indptr = sum(incoming, np.zeros(graph.num_nodes(name) + 1, np.int64))
        for start, stop in row_ranges(indptr, max_edges, max(1, values // widest)):
            yield name, range(start, stop)


def _rows(graph: Graph, owner: str | Relation, nodes: range) -> range:
    """Those of these nodes, or of their edges."""
    if not isinstance(owner, Relation):
        return nodes
    return range(*graph.adjacency[owner].indptr[[nodes.start, nodes.stop]].tolist())


def _whole_hop(placed: Placed, name: str, nodes: range, fanouts: Fanouts, products: _Products) -> Hop:
    """Consecutive nodes' edges are a slice of the stored ones, so nothing is drawn or copied."""
    graph = placed.resident or placed.graph
    hop = Hop(graph, {}, {name: nodes}, {}, {}, {}, placed.device, 0)
    for relation in (relation for relation in fanouts if relation.dst == name):
        stored, edges = graph.adjacency[relation], _rows(placed.graph, relation, nodes)
        offsets, sources = (
            stored.indptr[nodes.start : nodes.stop + 1] - edges.start,
            stored.indices[edges.start : edges.stop],
        )
        hop.add_block(relation, Drawn(offsets, edges, sources, offsets[1:] - offsets[:-1], None), sources)
        hop.blocks[relation].products = products
    return hop


def _write(room: _Room, graph: Graph, hop: Hop, nodes: range, states: Mapping[Slot, Tensor]) -> None:
    for slot, rows in states.items():
        places = _rows(graph, slot.owner, nodes)
        if isinstance(slot.owner, Relation) and len(rows) < len(places):  # only some edges were drawn
            drawn = send(hop.blocks[slot.owner].drawn.edge_ids - places.start, rows.device)
            rows = rows.new_zeros(len(places), rows.shape[1]).index_copy_(0, drawn, rows)
        room.write(slot, places.start, rows)


@torch.no_grad()
def infer_layerwise(
    model: Model,
    placed: Placed,
    tables: Tables,
    keep: Collection[Slot],
    ranks: Ranks,
    budget: int = 0,
    moment: int | None = None,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
    max_edges: int = CHUNK_EDGES,
) -> None:
    """Leaves the states in `keep` in `tables`, and no others. The ranks share each step's chunks.

    `budget` is the bytes of the device's memory that states may take. A timed graph needs a `moment`.
    """
    graph, device = placed.graph, ranks.device
    encoder, (kind, plan) = model.to(device).eval().encoder, model.scoring
    steps, larger = [encoder.complete, *encoder.steps], _GPU_CHUNKS if device.type == "cuda" else 1
    sampler = Sampler(graph, device, kind, nested=model.spec.options.kind == "graphnet")
    room, states, written = _Room(tables, device, budget), Features(placed.features), set[Slot]()
    for number, (step, fanouts) in enumerate(zip(steps, [{}, *reversed(plan)], strict=True)):
        for slot, width in step.writes.items() if ranks.rank == 0 else ():
            count = len(_rows(graph, slot.owner, range(graph.num_nodes(slot.node_type))))
            room.create(slot, (count, width), is_private=ranks.size == 1 and slot not in keep)
        ranks.wait()
        inputs, products = (
            {slot: states[slot] for slot in step.reads if slot in states},
            _Products(room, ranks),
        )
        is_fused = step.fusable and all(
            isinstance(table, Tensor) and table.device.type == device.type for table in inputs.values()
        )
        is_whole = is_fused and fanouts and set(fanouts.values()) == {ALL_NEIGHBOURS} and moment is None
        chunks = list(_chunks(graph, step, larger * max_edges, larger * _CHUNK_VALUES, is_fused))
        mine = ranks.share(np.arange(len(chunks)))
        for done, (name, nodes) in enumerate(chunks[place] for place in mine):
            if is_whole:
                hop = _whole_hop(placed, name, nodes, fanouts, products)
            else:
                seeds, fused = {name: np.arange(nodes.start, nodes.stop)}, graph.keys if is_fused else ()
                times = {} if moment is None else {name: np.full(len(nodes), moment)}
                [hop] = sampler.sample(seeds, [fanouts], 0, fused, None, times, len(plan) - number)
            _write(room, graph, hop, nodes, step(hop, hop.read(inputs)))
            on_progress(
                100 * max(number - 1, 0) + 100 * bool(number) * (done + 1) // len(mine), 100 * len(plan)
            )
        ranks.wait()
        wanted = {slot for later in steps[number + 1 :] for slot in later.reads}
        written |= {*step.writes, *products.known}
        for slot in written - wanted - set(keep):
            written.remove(slot)
            states.pop(slot, None)
            room.release(slot)
        inputs.clear()
        products.known.clear()
        states |= {slot: room.read(slot) for slot in step.writes if slot in wanted}

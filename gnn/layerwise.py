"""Inference for every node, one step at a time, walking the nodes in stored order a bounded chunk at once."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from gnn.arrays import send, shared
from gnn.distributed import Ranks
from gnn.graph import Graph, row_ranges
from gnn.held_rows import HeldRows
from gnn.hop import Hop
from gnn.model import Model
from gnn.options import ALL_NEIGHBOURS
from gnn.placement import Features, Placed, is_in_place
from gnn.room import CHUNK_VALUES, Products, Room, Tables
from gnn.sampling.neighbours import Drawn
from gnn.sampling.sampler import Fanouts, Sampler
from gnn.schema import Relation, Slot
from gnn.spread import Spread
from gnn.steps import Step

CHUNK_EDGES = 1 << 20
_ROW_COST = 32  # edges
_GPU_CHUNKS = 32  # times as large


def _chunks(
    graph: Graph, step: Step, max_edges: int, values: int, is_fused: bool, ranks: Ranks
) -> Iterator[tuple[str, list[range]]]:
    """For each type, this rank's consecutive chunks. In a spread graph all ranks get equally many."""
    widest = max(*step.writes.values(), *graph.schema.widths.values(), 64)
    if not is_fused:  # then each edge may bring a row of its own
        max_edges = min(max_edges, max(1, 8 * values // widest))
    for name in dict.fromkeys(slot.node_type for slot in step.writes):
        incoming = (graph.adjacency[relation].indptr for relation in step.relations if relation.dst == name)
        indptr, own = sum(incoming, np.zeros(graph.num_nodes(name) + 1, np.int64)), _own(graph, name)
        if own is None:
            work = indptr + np.arange(len(indptr)) * _ROW_COST
            own = range(
                *np.searchsorted(work, work[-1] * np.array([ranks.rank, ranks.rank + 1]) // ranks.size)
            )
        ranges = row_ranges(indptr[own.start : own.stop + 1], max_edges, max(1, values // widest))
        chunks = [range(own.start + start, own.start + stop) for start, stop in ranges]
        if graph.is_spread:
            chunks += [range(own.stop, own.stop)] * (max(ranks.gather(len(chunks))) - len(chunks))
        yield name, chunks


def _own(graph: Graph, name: str) -> range | None:
    """In a spread graph, this rank's nodes."""
    features: object = graph.features[name]
    return features.own if isinstance(features, Spread) else None


def _read(room: Room, graph: Graph, slot: Slot) -> Tensor | HeldRows:
    like: object = graph.features[slot.node_type]
    if not isinstance(like, Spread):
        return room.read(slot)
    table = room.tables.read(slot, _rows(graph, slot.owner, like.own))
    # An edge's state is read only by its own destination.
    return shared(table) if isinstance(slot.owner, Relation) else HeldRows(replace(like, local=table))


def _rows(graph: Graph, owner: str | Relation, nodes: range) -> range:
    """Those of these nodes, or of their edges."""
    if not isinstance(owner, Relation):
        return nodes
    return range(*graph.adjacency[owner].indptr[[nodes.start, nodes.stop]].tolist())


def _whole_hop(placed: Placed, name: str, nodes: range, fanouts: Fanouts, products: Products) -> Hop:
    """Consecutive nodes' edges are a slice of the stored ones, so nothing is drawn or copied."""
    graph = placed.resident or placed.graph
    hop = Hop(graph, {}, {name: nodes}, {}, {}, {}, placed.device, 0)
    for relation in (relation for relation in fanouts if relation.dst == name):
        stored, edges = graph.adjacency[relation], _rows(placed.graph, relation, nodes)
        offsets = stored.indptr[nodes.start : nodes.stop + 1] - edges.start
        sources = stored.indices[edges.start : edges.stop]
        hop.add_block(relation, Drawn(offsets, edges, sources, offsets[1:] - offsets[:-1], None), sources)
        hop.blocks[relation].products = products
    return hop


def _write(room: Room, graph: Graph, hop: Hop, nodes: range, states: Mapping[Slot, Tensor]) -> None:
    for slot, rows in states.items():
        places = _rows(graph, slot.owner, nodes)
        if isinstance(slot.owner, Relation) and len(rows) < len(places):  # only some edges were drawn
            drawn = send(hop.blocks[slot.owner].drawn.edge_ids - places.start, rows.device)
            rows = rows.new_zeros(len(places), rows.shape[1]).index_copy_(0, drawn, rows)
        room.write(slot, places.start, rows)


def _hop(
    placed: Placed, sampler: Sampler, fanouts: Fanouts, is_fused: bool, moment: int | None, depth: int,
    products: Products, name: str, nodes: range,
) -> Hop:  # fmt: skip
    graph = placed.graph
    if is_fused and set(fanouts.values()) == {ALL_NEIGHBOURS} and moment is None and not graph.is_spread:
        return _whole_hop(placed, name, nodes, fanouts, products)
    seeds, times = {name: np.arange(nodes.start, nodes.stop)}, {}
    if moment is not None:
        times = {name: np.full(len(nodes), moment)}
    return sampler.sample(seeds, [fanouts], 0, graph.keys if is_fused else (), None, times, depth)[0]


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
    is_private: bool = True,
) -> None:
    """Leaves the states in `keep` in `tables`, and no others. Each rank computes a range of the nodes.

    `budget` is the bytes of the device's memory that states may take. Unless they are private, they go to
    `tables` all the same. A timed graph needs a `moment`.
    """
    graph, device = placed.graph, ranks.device
    encoder, (kind, plan) = model.to(device).eval().encoder, model.scoring
    steps, larger = [encoder.complete, *encoder.steps], _GPU_CHUNKS if device.type == "cuda" else 1
    sampler = Sampler(graph, device, kind, nested=model.spec.options.has_edge_states)
    room, states, written = Room(tables, device, budget), Features(placed.features), set[Slot]()

    def compute(number: int, step: Step, fanouts: Fanouts) -> None:
        for slot, width in step.writes.items():
            count = len(_rows(graph, slot.owner, range(graph.num_nodes(slot.node_type))))
            room.create(slot, (count, width), is_private and ranks.size == 1 and slot not in keep)
        inputs = {slot: states[slot] for slot in step.reads if slot in states}
        products = Products(room, ranks)
        is_fused = step.fusable and all(is_in_place(table, device) for table in inputs.values())
        # One table at a time can be held for a type.
        is_fused &= not graph.is_spread or len({slot.owner for slot in inputs}) == len(inputs)
        hop_for = partial(_hop, placed, sampler, fanouts, is_fused, moment, len(plan) - number, products)
        by_type = dict(_chunks(graph, step, larger * max_edges, larger * CHUNK_VALUES, is_fused, ranks))
        mine = [(name, nodes) for name, chunks in by_type.items() for nodes in chunks]
        for done, (name, nodes) in enumerate(mine, 1):
            hop = hop_for(name, nodes)
            _write(room, graph, hop, nodes, step(hop, hop.read(inputs)))
            on_progress(100 * max(number - 1, 0) + 100 * bool(number) * done // len(mine), 100 * len(plan))
        spans = {name: range(chunks[0].start, chunks[-1].stop) for name, chunks in by_type.items() if chunks}
        for slot in products.known:
            room.release(slot)
        tables.settle(
            number,
            {slot: _rows(graph, slot.owner, spans.get(slot.node_type, range(0))) for slot in step.writes},
        )

    for number, (step, fanouts) in enumerate(zip(steps, [{}, *reversed(plan)], strict=True)):
        if number >= tables.finished:
            compute(number, step, fanouts)
        written |= set(step.writes)
        wanted = {slot for later in steps[number + 1 :] for slot in later.reads}
        for slot in written - wanted - set(keep):
            written.remove(slot)
            states.pop(slot, None)
            room.release(slot)
        for slot in step.writes:
            states.pop(slot, None)
        if number + 1 >= tables.finished:
            states |= {slot: _read(room, graph, slot) for slot in (written & wanted) - set(states)}

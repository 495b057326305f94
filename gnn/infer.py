"""Exact inference with all neighbours: for every node layer by layer, or for a few nodes."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Protocol

import numpy as np
import torch

from gnn.distributed import Ranks
from gnn.examples import Batches
from gnn.graph import Graph, row_ranges
from gnn.hop import States
from gnn.loader import as_tensors, feature_tables
from gnn.model import Model
from gnn.sampling.sampler import Sampler
from gnn.schema import FEATURES, Relation, Slot
from gnn.steps import Step
from gnn.tasks.objectives import evaluate

CHUNK_EDGES = 1 << 20
_CHUNK_VALUES = 1 << 23


class Tables(Protocol):
    """Where states live between layers: a float32 table for each slot, shared by the ranks."""

    def create(self, slot: Slot, shape: tuple[int, int]) -> None: ...
    def write(self, slot: Slot, start: int, rows: np.ndarray) -> None: ...
    def read(self, slot: Slot) -> np.ndarray: ...
    def release(self, slot: Slot) -> None: ...


def _chunks(graph: Graph, step: Step, max_edges: int, on_host: bool) -> Iterator[tuple[str, int, int]]:
    widest = max(*step.writes.values(), *graph.schema.widths.values(), 64)
    if not (step.fusable and on_host):  # then each edge may bring a row of its own
        max_edges = min(max_edges, max(1, 8 * _CHUNK_VALUES // widest))
    for name in dict.fromkeys(slot.node_type for slot in step.writes):
        incoming = (graph.adjacency[relation].indptr for relation in step.relations if relation.dst == name)
        indptr = sum(incoming, np.zeros(graph.num_nodes(name) + 1, np.int64))
        for start, stop in row_ranges(indptr, max_edges, max(1, _CHUNK_VALUES // widest)):
            yield name, start, stop


def _first_row(graph: Graph, slot: Slot, node: int) -> int:
    return int(graph.adjacency[slot.owner].indptr[node]) if isinstance(slot.owner, Relation) else node


@torch.no_grad()
def infer_layerwise(
    model: Model,
    graph: Graph,
    tables: Tables,
    keep: Collection[Slot],
    ranks: Ranks,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
    max_edges: int = CHUNK_EDGES,
) -> None:
    """Fill `tables` one step at a time, walking the nodes in stored order, a bounded chunk at once.

    Every table but those in `keep` is released once no later step reads it.
    """
    encoder = model.to(ranks.device).eval().encoder
    sampler, states = Sampler(graph, ranks.device), feature_tables(graph)
    chunks = [list(_chunks(graph, step, max_edges, ranks.device.type == "cpu")) for step in encoder.steps]
    shares = [[every[number] for number in ranks.share(np.arange(len(every)))] for every in chunks]
    done, total = 0, sum(map(len, shares))
    for depth, (step, fanouts) in enumerate(zip(encoder.steps, reversed(encoder.plan()), strict=True)):
        for slot, width in step.writes.items() if ranks.rank == 0 else ():
            tables.create(slot, (_first_row(graph, slot, graph.num_nodes(slot.node_type)), width))
        ranks.wait()
        inputs = {slot: states[slot] for slot in step.reads if slot in states}
        for name, start, stop in shares[depth]:
            [hop] = sampler.sample({name: np.arange(start, stop)}, [fanouts], fuse=step.fusable)
            for slot, rows in step(hop, hop.read(inputs)).items():
                tables.write(slot, _first_row(graph, slot, start), rows.cpu().numpy())
            done += 1
            on_progress(done, total)
        ranks.wait()
        states |= as_tensors({slot: tables.read(slot) for slot in step.writes})
        for slot in set(states) - {
            *keep,
            *(slot for later in encoder.steps[depth + 1 :] for slot in later.reads),
        }:
            del states[slot]
            if ranks.rank == 0 and slot.name != FEATURES:
                tables.release(slot)


@torch.no_grad()
def infer_nodes(model: Model, graph: Graph, seeds: Mapping[str, np.ndarray]) -> States:
    """States whose first rows are those of these distinct nodes, at the cost of their neighbourhoods."""
    encoder = model.eval().encoder
    return encoder(Sampler(graph).sample(seeds, encoder.plan(), fuse=encoder.fusable), feature_tables(graph))


@torch.no_grad()
def evaluate_states(model: Model, states: States, batches: Batches) -> dict[str, float]:
    """Metrics from the encoder's output for every node."""
    outputs, labels = [], []
    for share in batches.epoch(0, Ranks()):
        inputs = None if share.inputs is None else torch.from_numpy(share.inputs).float()
        outputs.append(
            model.read_out(states, [torch.from_numpy(np.array(end)) for end in share.ends], inputs)
        )
        labels.append(torch.from_numpy(share.labels))
    return evaluate(model.spec.objective, torch.cat(outputs), torch.cat(labels))

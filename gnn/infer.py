"""Inference: for every node layer by layer, or for given examples."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Protocol

import numpy as np
import torch

from gnn.arrays import send
from gnn.distributed import Ranks
from gnn.examples import Batches
from gnn.graph import Graph, row_ranges
from gnn.hop import States
from gnn.loader import as_tensors, distinct_seeds, feature_tables
from gnn.model import Model
from gnn.sampling.sampler import CPU, Sampler
from gnn.schema import Relation, Slot
from gnn.steps import Step
from gnn.tasks.objectives import evaluate

CHUNK_EDGES = 1 << 20
_CHUNK_VALUES = 1 << 23
_MOST_REACH = 1 << 18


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
    moment: int | None = None,
) -> None:
    """Fill `tables` one step at a time, walking the nodes in stored order, a bounded chunk at once.

    Every table but those in `keep` is released once no later step reads it. A timed graph needs a `moment`.
    """
    encoder, (kind, plan) = model.to(ranks.device).eval().encoder, model.scoring
    steps = [encoder.complete, *encoder.steps]
    sampler = Sampler(graph, ranks.device, kind, nested=model.spec.options.kind == "graphnet")
    states, written = feature_tables(graph), set[Slot]()
    chunks = [list(_chunks(graph, step, max_edges, ranks.device.type == "cpu")) for step in steps]
    shares = [[every[number] for number in ranks.share(np.arange(len(every)))] for every in chunks]
    done, total = 0, sum(map(len, shares))
    for number, (step, fanouts) in enumerate(zip(steps, [{}, *reversed(plan)], strict=True)):
        for slot, width in step.writes.items() if ranks.rank == 0 else ():
            tables.create(slot, (_first_row(graph, slot, graph.num_nodes(slot.node_type)), width))
        ranks.wait()
        inputs = {slot: states[slot] for slot in step.reads if slot in states}
        for name, start, stop in shares[number]:
            times = {} if moment is None else {name: np.full(stop - start, moment)}
            fused = graph.keys if step.fusable else ()
            [hop] = sampler.sample(
                {name: np.arange(start, stop)}, [fanouts], 0, fused, None, times, len(plan) - number
            )
            for slot, rows in step(hop, hop.read(inputs)).items():
                first, last = (_first_row(graph, slot, node) for node in (start, stop))
                if isinstance(slot.owner, Relation) and len(rows) < last - first:  # only some were drawn
                    places = send(hop.blocks[slot.owner].drawn.edge_ids - first, rows.device)
                    rows = rows.new_zeros(last - first, rows.shape[1]).index_copy_(0, places, rows)
                tables.write(slot, first, rows.cpu().numpy())
            done += 1
            on_progress(done, total)
        ranks.wait()
        states |= as_tensors({slot: tables.read(slot) for slot in step.writes})
        written |= set(step.writes)
        for slot in written - {*keep, *(slot for later in steps[number + 1 :] for slot in later.reads)}:
            written.remove(slot)
            del states[slot]
            if ranks.rank == 0:
                tables.release(slot)


class Neighbourhoods:
    """Scores given examples, at the cost of what they can see. One thread may use it at a time."""

    def __init__(self, model: Model, graph: Graph, device: torch.device = CPU) -> None:
        self.model, self._tables, (kind, self._plan) = (
            model.to(device).eval(),
            feature_tables(graph),
            model.scoring,
        )
        self._sampler = Sampler(graph, device, kind, nested=model.spec.options.kind == "graphnet")

    def _seeds_at_once(self) -> int:
        """As many as keep the widest hop to a few million edges, were every fanout filled."""
        graph, reach = self._sampler.graph, 1.0
        usual = 2 * graph.num_edges / max(sum(map(len, graph.keys.values())), 1)
        for fanouts in self._plan:
            reach *= 1 + max((usual if fanout < 0 else fanout for fanout in fanouts.values()), default=0)
        return max(1, int(8 * CHUNK_EDGES / min(reach, _MOST_REACH)))

    @torch.no_grad()
    def states(
        self, ends: Sequence[np.ndarray], times: np.ndarray | None = None, embeddings: bool = False
    ) -> tuple[States, list[np.ndarray]]:
        """The states that the readout needs, and each end's rows in them."""
        model = self.model
        seeds, parts = distinct_seeds(model.spec.ends, ends, times), defaultdict(list)
        most = max(1, *map(len, seeds.nodes.values()))
        step = self._seeds_at_once() if seeds.times else most  # at one time, seeds share their neighbours
        for start in range(0, most, step):
            nodes, moments = (
                {name: values[start : start + step] for name, values in group.items()} for group in seeds[:2]
            )
            hops = self._sampler.sample(nodes, self._plan, 0, model.encoder.fused, None, moments)
            states = model.encoder(hops, hops[0].read(self._tables))
            for slot in model.outputs(embeddings):
                parts[slot].append(states[slot][: len(nodes[slot.node_type])].cpu())
        return {slot: torch.cat(rows) for slot, rows in parts.items()}, seeds.rows


Source = Callable[[Sequence[np.ndarray], np.ndarray | None], tuple[States, Sequence[np.ndarray]]]


def whole_tables(states: States) -> Source:
    """Where every node has a row."""
    return lambda ends, times: (states, ends)


@torch.no_grad()
def evaluate_states(model: Model, source: Source, batches: Batches) -> dict[str, float]:
    outputs, labels = [], []
    for share in batches.epoch(0, Ranks()):
        states, rows = source(share.ends, share.times)
        inputs = None if share.inputs is None else torch.from_numpy(share.inputs).float()
        outputs.append(model.read_out(states, [torch.from_numpy(np.array(end)) for end in rows], inputs))
        labels.append(torch.from_numpy(share.labels))
    return evaluate(model.spec.objective, torch.cat(outputs), torch.cat(labels))

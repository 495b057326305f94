"""Exact inference with all neighbours: for every node layer by layer, or for a few nodes."""

from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from gnn.distributed import Ranks
from gnn.encoder import Step
from gnn.graph import Graph, row_ranges
from gnn.loader import as_tensors
from gnn.model import Model
from gnn.options import ALL_NEIGHBOURS
from gnn.sampling.sampler import Sampler

CHUNK_EDGES = 1 << 20
_CHUNK_VALUES = 1 << 23


class Tables(Protocol):
    """Where states live between layers: a float32 table for each (depth, node type), shared by the ranks."""

    def create(self, depth: int, node_type: str, shape: tuple[int, int]) -> None: ...
    def write(self, depth: int, node_type: str, start: int, rows: np.ndarray) -> None: ...
    def read(self, depth: int, node_type: str) -> np.ndarray: ...
    def release(self, depth: int, node_type: str) -> None: ...


def _chunks(graph: Graph, step: Step, max_edges: int) -> Iterator[tuple[str, int, int]]:
    widest = max(step.out_width, step.options.hidden, *graph.schema.widths.values())
    for name in step.types:
        incoming = (graph.adjacency[relation].indptr for relation in step.relations if relation.dst == name)
        indptr = sum(incoming, np.zeros(graph.num_nodes(name) + 1, np.int64))
        for start, stop in row_ranges(indptr, max_edges, max(1, _CHUNK_VALUES // widest)):
            yield name, start, stop


@torch.no_grad()
def infer_layerwise(
    model: Model,
    graph: Graph,
    tables: Tables,
    ranks: Ranks,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
    max_edges: int = CHUNK_EDGES,
) -> None:
    """Fill `tables` one layer at a time, walking the nodes in stored order, a bounded chunk at once.

    The last depth holds the logits. Every earlier table is released once it has been read.
    """
    steps = model.to(ranks.device).eval().encoder.steps
    sampler, states = Sampler(graph, ranks.device), as_tensors(graph.features)
    plans = [list(_chunks(graph, step, max_edges)) for step in steps]
    shares = [[plan[number] for number in ranks.share(np.arange(len(plan)))] for plan in plans]
    done, total = 0, sum(map(len, shares))
    for depth, step in enumerate(steps):
        if ranks.rank == 0:
            for name in step.types:
                tables.create(depth, name, (graph.num_nodes(name), step.out_width))
        ranks.wait()
        for name, start, stop in shares[depth]:
            [hop] = sampler.sample({name: np.arange(start, stop)}, [ALL_NEIGHBOURS if step.relations else 0])
            tables.write(depth, name, start, step(hop, hop.read(states))[name].cpu().numpy())
            done += 1
            on_progress(done, total)
        ranks.wait()
        states = as_tensors({name: tables.read(depth, name) for name in step.types})
        if depth and ranks.rank == 0:
            for name in steps[depth - 1].types:
                tables.release(depth - 1, name)


@torch.no_grad()
def infer_nodes(model: Model, sampler: Sampler, nodes: np.ndarray) -> tuple[Tensor, Tensor]:
    """Logits and embeddings of distinct nodes, at the cost of their neighbourhoods."""
    encoder, target = model.eval().encoder, model.spec.target
    hops = sampler.sample({target: nodes}, encoder.fanouts([ALL_NEIGHBOURS] * len(encoder.steps)))
    states = hops[0].read(as_tensors(sampler.graph.features))
    for step, hop in zip(encoder.steps[:-1], hops, strict=False):
        states = step(hop, states)
    return encoder.steps[-1](hops[-1], states)[target], hops[-1].split(states)[1][target]

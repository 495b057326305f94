"""Inference for given examples, and their metrics."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnn.distributed import Ranks
from gnn.examples import Batches
from gnn.hop import States
from gnn.loader import distinct_seeds
from gnn.model import Model
from gnn.placement import Placed
from gnn.sampling.sampler import Sampler

_BATCH_EDGES, _MOST_REACH = 1 << 23, 1 << 18


class Neighbourhoods:
    """Scores given examples, at the cost of what they can see. One thread may use it at a time."""

    def __init__(self, model: Model, placed: Placed) -> None:
        graph, device = placed.graph, placed.device
        self.model, self._placed, (kind, self._plan) = model.to(device).eval(), placed, model.scoring
        self._sampler = Sampler(graph, device, kind, nested=model.spec.options.has_edge_states)

    def _seeds_at_once(self) -> int:
        """As many as keep the widest hop to a few million edges, were every fanout filled."""
        graph, reach = self._sampler.graph, 1.0
        usual = 2 * graph.num_edges / max(graph.total_nodes, 1)
        for fanouts in self._plan:
            reach *= 1 + max((usual if fanout < 0 else fanout for fanout in fanouts.values()), default=0)
        return max(1, int(_BATCH_EDGES / min(reach, _MOST_REACH)))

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
            hops = self._sampler.sample(
                nodes, self._plan, 0, model.encoder.fused & self._placed.in_place, None, moments
            )
            states = model.encoder(hops, hops[0].read(self._placed.features))
            for slot in model.outputs(embeddings):
                parts[slot].append(states[slot][: len(nodes[slot.node_type])].cpu())
        return {slot: torch.cat(rows) for slot, rows in parts.items()}, seeds.rows


class Judged(NamedTuple):
    outputs: Tensor
    labels: Tensor
    rows: np.ndarray  # among the examples


Source = Callable[[Sequence[np.ndarray], np.ndarray | None], tuple[States, Sequence[np.ndarray]]]


def whole_tables(states: States) -> Source:
    """Where every node has a row."""
    return lambda ends, times: (states, ends)


@torch.no_grad()
def judge(model: Model, source: Source, batches: Batches) -> Judged:
    outputs, labels, order = [], [], []
    for share in batches.epoch(0, Ranks()):
        states, rows = source(share.ends, share.times)
        inputs = None if share.inputs is None else torch.from_numpy(share.inputs).float()
        outputs.append(model.read_out(states, [torch.from_numpy(np.array(end)) for end in rows], inputs))
        labels.append(torch.from_numpy(share.labels))
        order.append(share.rows)
    return Judged(torch.cat(outputs), torch.cat(labels), np.concatenate(order))

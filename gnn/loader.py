"""Mini-batches of examples with their sampled hops."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gnn.distributed import Ranks
from gnn.examples import Batches
from gnn.graph import Graph
from gnn.hop import Hop, States
from gnn.model import Model
from gnn.sampling.sampler import Sampler
from gnn.sampling.search import hide_links
from gnn.schema import FEATURES, Relation, Slot


def as_tensors(tables: Mapping[Slot, np.ndarray]) -> States:
    """The same memory as tensors, which must only be read."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return {slot: torch.from_numpy(rows) for slot, rows in tables.items()}


def feature_tables(graph: Graph) -> States:
    return as_tensors({Slot(name, FEATURES): rows for name, rows in graph.features.items()})


def distinct_seeds(
    types: Sequence[str], ends: Sequence[np.ndarray]
) -> tuple[dict[str, np.ndarray], list[np.ndarray]]:
    """The distinct nodes of each type, and where each end's nodes are among them."""
    seeds = {
        name: np.unique(
            np.concatenate([end.ravel() for kind, end in zip(types, ends, strict=True) if kind == name])
        )
        for name in types
    }
    return seeds, [np.searchsorted(seeds[name], end) for name, end in zip(types, ends, strict=True)]


@dataclass(frozen=True)
class Batch:
    hops: list[Hop]
    rows: list[Tensor]  # for each end, its nodes' places among the seeds
    inputs: Tensor | None
    labels: Tensor
    global_size: int  # examples over all ranks


class Loader:
    """For a model in the mode, training or not, that it has now."""

    def __init__(
        self,
        model: Model,
        graph: Graph,
        batches: Batches,
        fanouts: Sequence[int] | None,
        ranks: Ranks,
        kind: str = "uniform",
    ) -> None:
        spec = model.spec
        self.batches, self.ranks, self._types = batches, ranks, spec.ends
        self._plan, self._fuse = model.encoder.plan(fanouts), model.encoder.fusable
        self._sampler = Sampler(graph, ranks.device, kind, nested=spec.options.kind == "graphnet")
        self._hidden = spec.target if spec.level == "link" and model.training else None

    def __len__(self) -> int:
        return len(self.batches)

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.ranks.device)

    def epoch(self, epoch: int) -> Iterator[Batch]:
        sampler = self._sampler
        for share in self.batches.epoch(epoch, self.ranks):
            seeds, rows = distinct_seeds(self._types, share.ends)
            hidden = None
            if isinstance(self._hidden, Relation):  # the whole batch's links, whichever rank has them
                hidden = hide_links(sampler.graph, self._hidden, *np.ascontiguousarray(share.everyone.T))
            hops = sampler.sample(seeds, self._plan, share.salt, self._fuse, hidden)
            inputs = None if share.inputs is None else self._tensor(share.inputs).float()
            yield Batch(
                hops, list(map(self._tensor, rows)), inputs, self._tensor(share.labels), len(share.everyone)
            )

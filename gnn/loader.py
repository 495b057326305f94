"""Mini-batches of examples with their sampled hops."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from gnn.arrays import send, shared
from gnn.distributed import Ranks
from gnn.examples import Batches
from gnn.graph import Graph
from gnn.hop import Hop, States
from gnn.model import Model
from gnn.sampling.sampler import Sampler
from gnn.sampling.search import hide_links
from gnn.schema import FEATURES, Relation, Slot


def as_tensors(tables: Mapping[Slot, np.ndarray]) -> States:
    return {slot: shared(rows) for slot, rows in tables.items()}


def feature_tables(graph: Graph) -> States:
    return as_tensors({Slot(name, FEATURES): rows for name, rows in graph.features.items()})


class Seeds(NamedTuple):
    nodes: dict[str, np.ndarray]  # distinct, or distinct with their times
    times: dict[str, np.ndarray]
    rows: list[np.ndarray]  # for each end, its nodes' places among those of its type


def distinct_seeds(
    types: Sequence[str], ends: Sequence[np.ndarray], times: np.ndarray | None = None
) -> Seeds:
    """Each end has a row for each example, as `times` has."""
    moments = np.unique(times) if times is not None else np.zeros(1, np.int64)
    turns = np.searchsorted(moments, times) if times is not None else 0
    pairs = [((end.astype(np.int64).T << 32) | turns).T for end in ends]
    distinct = {
        name: np.unique(
            np.concatenate([end.ravel() for kind, end in zip(types, pairs, strict=True) if kind == name])
        )
        for name in types
    }
    return Seeds(
        {name: both >> 32 for name, both in distinct.items()},
        {name: moments[both & 0xFFFFFFFF] for name, both in distinct.items() if times is not None},
        [np.searchsorted(distinct[name], end) for name, end in zip(types, pairs, strict=True)],
    )


@dataclass(frozen=True)
class Batch:
    hops: list[Hop]
    features: States  # what the first hop read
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
        fanouts: Mapping[Relation, Sequence[int]] | None,
        ranks: Ranks,
        kind: str = "uniform",
    ) -> None:
        spec = model.spec
        self.batches, self.ranks, self._types = batches, ranks, spec.ends
        self._plan, self._fused = model.encoder.plan(fanouts), model.encoder.fused
        self._sampler = Sampler(graph, ranks.device, kind, nested=spec.options.kind == "graphnet")
        self._tables = feature_tables(graph)
        # A timed link comes after all that it may see.
        self._hidden = spec.target if spec.level == "link" and model.training and not spec.recall else None

    def __len__(self) -> int:
        return len(self.batches)

    def epoch(self, epoch: int) -> Iterator[Batch]:
        sampler, device = self._sampler, self.ranks.device
        for share in self.batches.epoch(epoch, self.ranks):
            seeds = distinct_seeds(self._types, share.ends, share.times)
            hidden = None
            if isinstance(self._hidden, Relation):  # the whole batch's links, whichever rank has them
                hidden = hide_links(sampler.graph, self._hidden, *np.ascontiguousarray(share.everyone.T))
            hops = sampler.sample(seeds.nodes, self._plan, share.salt, self._fused, hidden, seeds.times)
            yield Batch(
                hops,
                hops[0].read(self._tables),
                [send(rows, device) for rows in seeds.rows],
                None if share.inputs is None else send(share.inputs, device).float(),
                send(share.labels, device),
                len(share.everyone),
            )

"""Mini-batches of examples with their sampled hops."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from gnn.distributed import Ranks
from gnn.graph import Graph
from gnn.hashing import mix, salt
from gnn.hop import Hop, States
from gnn.sampling.sampler import Sampler


def as_tensors(tables: Mapping[str, np.ndarray]) -> States:
    """The same memory as tensors, which must only be read."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return {name: torch.from_numpy(rows) for name, rows in tables.items()}


@dataclass(frozen=True)
class Examples:
    """Nodes of one type, in increasing order, and their labels."""

    node_type: str
    nodes: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.nodes)


@dataclass(frozen=True)
class Batch:
    hops: list[Hop]
    labels: torch.Tensor
    global_size: int  # examples over all ranks


class Loader:
    """Each rank takes a share of the same global batches, so the rank count doesn't change the result."""

    def __init__(
        self,
        graph: Graph,
        examples: Examples,
        fanouts: Sequence[int],
        batch_size: int,
        seed: int,
        ranks: Ranks,
        fuse: bool = True,
    ) -> None:
        self.examples, self.fanouts, self.seed, self.ranks, self.fuse = examples, fanouts, seed, ranks, fuse
        self.batch_size = batch_size
        self._sampler = Sampler(graph, ranks.device)
        self._keys = graph.keys[examples.node_type].take(examples.nodes)

    def __len__(self) -> int:
        return -(-len(self.examples) // self.batch_size)

    def epoch(self, epoch: int) -> Iterator[Batch]:
        examples = self.examples
        order = np.argsort(mix(self._keys ^ salt(self.seed, epoch)))
        # Batches of equal size: a last batch of a few examples would take a full, noisy step.
        for step, rows in enumerate(np.array_split(order, len(self)) if len(self) else []):
            # Sorted ids follow partitions, so each rank's share comes from the same few of them.
            mine = self.ranks.share(np.sort(rows))
            seeds = {examples.node_type: examples.nodes[mine]}
            hops = self._sampler.sample(seeds, self.fanouts, salt(self.seed, epoch, step), self.fuse)
            yield Batch(hops, torch.from_numpy(examples.labels[mine]).to(self.ranks.device), len(rows))

"""Mini-batches of examples with their sampled hops."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnn.arrays import send
from gnn.distributed import Ranks
from gnn.examples import Batches, Share
from gnn.hop import Hop, States
from gnn.model import Model
from gnn.paging import read_ahead
from gnn.placement import Placed
from gnn.sampling.hidden import Hidden, Losses, hide_links
from gnn.sampling.sampler import Sampler
from gnn.schema import Relation

_MOST_FANOUT, _MOST_EDGES = 512, 1 << 24  # for sampling on the device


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
    weight: Tensor | float  # of an example: one over their number on all ranks


Order = dict[Any, np.ndarray]  # a batch that the device is still to sample


def _padded(values: np.ndarray, filler: float) -> np.ndarray:
    """To a power of two, so that few shapes occur."""
    return np.append(
        values, np.full(max(64, 1 << len(values).bit_length()) - len(values), filler, values.dtype)
    )


class Loader:
    """For a model in the mode, training or not, that it has now.

    It yields orders where the device can sample, and `build` turns those into batches.
    """

    def __init__(
        self,
        model: Model,
        placed: Placed,
        batches: Batches,
        fanouts: Mapping[Relation, Sequence[int]] | None,
        ranks: Ranks,
        kind: str = "uniform",
    ) -> None:
        spec = model.spec
        self.batches, self.ranks, self._types, self._features = batches, ranks, spec.ends, placed.features
        self._plan, self._fused = model.encoder.plan(fanouts), model.encoder.fused & placed.in_place
        self._sampler = Sampler(placed.graph, ranks.device, kind, nested=spec.options.has_edge_states)
        # A timed link comes after all that it may see.
        self._hidden = spec.target if spec.level == "link" and model.training and not spec.recall else None
        self._on_device, self._is_paged = None, placed.is_paged
        if placed.resident and kind == "uniform" and _takes_padding(model):
            from gnn.sampling.padded import PaddedSampler, capacity

            each = 2 + batches.negatives.count if batches.negatives else len(spec.ends)
            seeds = dict.fromkeys(
                spec.ends, each * -(-min(batches.size, len(batches.examples)) // ranks.size)
            )
            is_bounded = all(
                0 < fanout <= _MOST_FANOUT for fanouts in self._plan for fanout in fanouts.values()
            )
            most = _MOST_EDGES if self._fused == set(placed.graph.keys) else _MOST_EDGES // 8
            if is_bounded and capacity(placed.graph, seeds, self._plan) <= most:
                self._on_device = PaddedSampler(placed.resident, ranks.device)

    def __len__(self) -> int:
        return len(self.batches)

    def _hide(self, share: Share) -> dict[Relation, Hidden]:
        """The whole batch's links, whichever rank has them."""
        if not isinstance(self._hidden, Relation):
            return {}
        return hide_links(self._sampler.graph, self._hidden, *np.ascontiguousarray(share.everyone.T))

    def _batch(self, share: Share) -> Batch:
        seeds, device = distinct_seeds(self._types, share.ends, share.times), self.ranks.device
        hops = self._sampler.sample(
            seeds.nodes, self._plan, share.salt, self._fused, self._hide(share), seeds.times
        )
        for name, table in self._sampler.graph.features.items() if self._is_paged else ():
            drawn = [
                block.drawn.neighbours for relation, block in hops[0].blocks.items() if relation.src == name
            ]
            read_ahead(table, np.concatenate([hops[0].destinations.get(name, np.empty(0, np.int32)), *drawn]))
        inputs = None if share.inputs is None else send(share.inputs, device).float()
        rows, labels = [send(places, device) for places in seeds.rows], send(share.labels, device)
        return Batch(hops, hops[0].read(self._features), rows, inputs, labels, 1 / len(share.everyone))

    def _order(self, share: Share) -> Order:
        order: Order = {
            "labels": share.labels,
            "weight": np.array(1 / len(share.everyone), np.float32),
            "salts": np.array([self._sampler.salts(share.salt, depth) for depth in range(len(self._plan))]),
            **{("end", number): np.ascontiguousarray(end) for number, end in enumerate(share.ends)},
            **({} if share.inputs is None else {"inputs": share.inputs}),
        }
        for relation, hidden in self._hide(share).items():
            order[relation, "edges"] = _padded(hidden.edge_ids, 1 << 62)
            for side, losses in enumerate((hidden.incoming, hidden.outgoing)):
                extra = len(order[relation, "edges"]) - len(losses.nodes)
                order[relation, side, "nodes"] = np.pad(losses.nodes.astype(np.int32), (0, extra), "edge")
                order[relation, side, "amounts"] = np.pad(losses.amounts, (0, extra), "edge")
        return order

    def build(self, order: Mapping[Any, Tensor]) -> Batch:
        """From an order's arrays on the device."""
        assert self._on_device
        seeds: dict[str, Tensor] = {}
        rows = []
        for number, name in enumerate(self._types):
            end = order["end", number]
            before = seeds.get(name, end.flatten()[:0])
            rows.append(
                torch.arange(len(before), len(before) + end.numel(), device=end.device).view(end.shape)
            )
            seeds[name] = torch.cat([before, end.flatten()])
        hidden = {
            relation: Hidden(
                order[relation, "edges"],
                *(
                    Losses(order[relation, side, "nodes"], order[relation, side, "amounts"])
                    for side in (0, 1)
                ),
            )
            for relation in self._sampler.graph.adjacency
            if (relation, "edges") in order
        }
        hops = self._on_device.sample(seeds, self._plan, order["salts"], self._fused, hidden)
        inputs = order["inputs"].float() if "inputs" in order else None
        return Batch(hops, hops[0].read(self._features), rows, inputs, order["labels"], order["weight"])

    def epoch(self, epoch: int, first_step: int = 0) -> Iterator[Batch | Order]:
        shares, device = self.batches.epoch(epoch, self.ranks, first_step), self.ranks.device
        if self._on_device:
            return map(self._order, shares)
        batches = map(self._batch, shares)
        if device.type == "cuda":
            return _one_ahead_on_gpu(batches, device)
        is_slow = self._is_paged or self._sampler.graph.is_spread
        return _one_ahead(lambda: next(batches, None)) if is_slow else batches


def _takes_padding(model: Model) -> bool:
    """Whether padding changes no result, and the model needs nothing from the host."""
    options = model.spec.options
    is_unusual = options.is_custom or options.kind == "graphnet" or options.aggregator == "lstm"
    return not (is_unusual or options.normalize == "batch" or model.spec.graph.counted)


def _one_ahead(
    fetch: Callable[[], Batch | None], hand_over: Callable[[], None] = lambda: None
) -> Iterator[Batch]:
    """A thread prepares the next batch while this one is worked on."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(fetch)
        while batch := coming.result():
            hand_over()
            coming = pool.submit(fetch)
            yield batch


def _one_ahead_on_gpu(batches: Iterator[Batch], device: torch.device) -> Iterator[Batch]:
    """Its copies have a stream of their own."""
    stream, current = torch.cuda.Stream(device), torch.cuda.current_stream(device)

    def fetch() -> Batch | None:
        with torch.cuda.stream(stream):
            return next(batches, None)

    def hand_over() -> None:
        current.wait_stream(stream)
        stream.wait_stream(current)  # the memory of earlier batches may then be used again

    stream.wait_stream(current)
    return _one_ahead(fetch, hand_over)

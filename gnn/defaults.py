"""The training options that a config leaves open, chosen for the task and its size."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch

from gnn.kernels.dense import has_bf16
from gnn.model import ModelSpec
from gnn.options import Metric, SamplerOptions, TrainOptions
from gnn.schema import Relation

_BATCH, _LARGEST_BATCH, _FEW_STEPS, _WITHIN_REACH = 1024, 1 << 16, 16, 500_000
_FEW_TO_VALIDATE = 100
_LARGE_STEP = 1 << 29  # multiply-adds in its widest layer


class Sizes(NamedTuple):
    train: int  # examples
    val: int
    nodes: int


def _usual_metric(spec: ModelSpec, validated: int) -> Metric:
    """AUC is blind to the threshold, and on a few rows an untrained model may have the best by luck."""
    is_binary = spec.objective.kind == "classification" and spec.objective.width == 2
    return "loss" if is_binary and validated < _FEW_TO_VALIDATE else spec.objective.default_metric


def _usual_batch(spec: ModelSpec, sampler: SamplerOptions, examples: int, nodes: int) -> int:
    if spec.level == "graph":
        return 32
    if sampler.kind == "full":
        return examples
    if len(spec.ends) == 2 and not spec.recall and nodes <= _WITHIN_REACH:
        # A batch of pairs reaches most of such a graph anyway. With a fixed size, an epoch's cost would
        # grow as edges times nodes.
        return min(max(_BATCH, -(-examples // _FEW_STEPS)), _LARGEST_BATCH)
    return _BATCH


def settle(options: TrainOptions, spec: ModelSpec, sampler: SamplerOptions, sizes: Sizes) -> TrainOptions:
    """The options, with those left open chosen for this task."""
    examples = sizes.train
    size = options.batch_size or _usual_batch(spec, sampler, examples, sizes.nodes)
    if spec.level == "link":
        size = min(size, max(examples // 5, 1))  # a batch's links are hidden, and most must stay
    chosen = {
        "batch_size": size,
        "lr": options.lr or (0.01 if examples <= _FEW_STEPS * size and spec.level != "graph" else 0.003),
        # As a Gaussian prior does, it counts for less the more examples there are.
        "weight_decay": min(0.1 / examples, 1e-3) if options.weight_decay is None else options.weight_decay,
        "metric": options.metric or _usual_metric(spec, sizes.val),
    }
    return options.model_copy(update=chosen)


def repays_bf16(
    spec: ModelSpec, degree: float, fanouts: Mapping[Relation, Sequence[int]], size: int, device: torch.device
) -> bool:
    """The CPU sets up each 16-bit product anew for each batch's shape, which makes a small step slower."""
    rows = float(size * len(spec.ends))
    for hop in list(zip(*fanouts.values(), strict=True))[:-1]:
        rows *= 1 + min(degree, sum(degree if fanout < 0 else fanout for fanout in hop))
    return has_bf16(device) and (device.type == "cuda" or rows * spec.options.hidden**2 >= _LARGE_STEP)

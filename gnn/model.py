"""Encoder, level and objective, composed."""

from collections.abc import Mapping, Sequence
from datetime import timedelta

import torch
from torch import Tensor, nn

from gnn.encoder import OUTPUT, Encoder
from gnn.hop import Hop, States
from gnn.options import Level, ModelOptions, Options, SamplerOptions
from gnn.sampling.sampler import Fanouts
from gnn.schema import Relation, Schema, Slot
from gnn.tasks.objectives import Objective
from gnn.tasks.readouts import Own, PairMlp, Product

_WIDER = 3


class Recall(Options):
    """How much of the past a timed model reads when it scores.

    Examples at different times share no work, so all neighbours would cost without bound.
    """

    recent: bool
    window: int | None
    fanouts: tuple[tuple[Relation, tuple[int, ...]], ...]

    @classmethod
    def of(cls, sampler: SamplerOptions, fanouts: Mapping[Relation, Sequence[int]]) -> "Recall":
        recent = sampler.kind == "recent"
        wider = {
            relation: tuple(fanout if recent or fanout < 0 else _WIDER * fanout for fanout in by_hop)
            for relation, by_hop in fanouts.items()
        }
        window = sampler.window and sampler.window // timedelta(microseconds=1)
        return cls(recent=recent, window=window or None, fanouts=tuple(wider.items()))


class ModelSpec(Options):
    """All that is needed to build a model, weights aside."""

    options: ModelOptions
    graph: Schema
    level: Level
    target: str | Relation  # a node type (GRAPH at graph level), or a relation
    objective: Objective
    symmetric: bool = False  # the target relation is undirected
    recall: Recall | None = None  # where the graph is timed

    @property
    def ends(self) -> tuple[str, ...]:
        """The node type of each of an example's nodes."""
        return (self.target.src, self.target.dst) if isinstance(self.target, Relation) else (self.target,)

    @property
    def id_columns(self) -> list[str]:
        """What tables call them."""
        return ["src", "dst"] if isinstance(self.target, Relation) else ["id"]


def _readout(spec: ModelSpec) -> nn.Module:
    options, target = spec.options, spec.target
    if not isinstance(target, Relation):
        return Own()
    if spec.level == "edge":
        return PairMlp(options, spec.graph.links[target], spec.objective.width, spec.symmetric)
    if options.scorer == "mlp":
        return PairMlp(options, 0, 1, spec.symmetric)
    # A dot product cannot tell u -> v from v -> u.
    is_directed = target.src == target.dst and not spec.symmetric
    return Product(
        options.hidden, options.scorer == "bilinear" or (is_directed and not options.scorer), spec.symmetric
    )


class Model(nn.Module):
    """It knows nothing of ranks, or of where features are kept."""

    def __init__(self, spec: ModelSpec, seed: int = 0) -> None:
        super().__init__()
        self.spec = spec
        by_pair = len(spec.ends) == 2
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            width = spec.options.hidden if by_pair else spec.objective.width
            self.encoder = Encoder(spec.graph, spec.options, sorted(set(spec.ends)), width)
            self.readout = _readout(spec)
        self.embedding = OUTPUT if by_pair else self.encoder.embedding

    def outputs(self, embeddings: bool = False) -> set[Slot]:
        """The states that the readout needs, and those that users get as embeddings."""
        return {
            Slot(end, name) for end in self.spec.ends for name in (OUTPUT, *[self.embedding] * embeddings)
        }

    @property
    def scoring(self) -> tuple[str, list[Fanouts]]:
        """The sampler's kind and plan for scoring."""
        recall = self.spec.recall
        kind = "recent" if recall and recall.recent else "uniform"
        return kind, self.encoder.plan(dict(recall.fanouts) if recall else None)

    def read_out(self, states: States, rows: Sequence[Tensor], inputs: Tensor | None = None) -> Tensor:
        """Outputs for examples whose nodes are these rows of the encoder's output."""
        ends = [
            states[Slot(name, OUTPUT)].index_select(0, index.flatten()).unflatten(0, index.shape)
            for name, index in zip(self.spec.ends, rows, strict=True)
        ]
        return self.readout(ends, inputs).float()

    def forward(
        self, hops: Sequence[Hop], features: States, rows: Sequence[Tensor], inputs: Tensor | None = None
    ) -> Tensor:
        return self.read_out(self.encoder(hops, features), rows, inputs)

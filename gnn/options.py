"""Frozen settings of the model, the sampler and the training loop. docs/config.md is generated from them."""

import re
from collections.abc import Collection
from datetime import timedelta
from typing import Annotated, Literal, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from gnn.schema import Relation

Rate = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Activation = Literal["relu", "elu", "gelu", "sigmoid"]
Pooling = Literal["sum", "mean", "max"]
Level = Literal["node", "edge", "link", "graph"]
Metric = Literal[
    "loss", "accuracy", "macro_f1", "micro_f1", "roc_auc", "average_precision",
    "rmse", "mae", "r2", "mrr", "hits_at_10",
]  # fmt: skip
Route = Literal[
    "nodes_to_edges", "edges_to_nodes",
    "nodes_to_master", "edges_to_master", "master_to_nodes", "master_to_edges",
]  # fmt: skip

ALL_NEIGHBOURS = -1
AUTO = "auto"
LOWER_IS_BETTER = ("loss", "rmse", "mae")
KINDS = ("gcn", "gat", "gin", "sage", "poly", "cheb", "mpnn", "graphnet", "mlp")
ROUTES: tuple[Route, ...] = get_args(Route)
_UNITS = {
    name: f"{names[-1]}s"
    for names in (("s", "second"), ("min", "minute"), ("h", "hour"), ("d", "day"), ("w", "week"))
    for name in names
}
# The kinds that read each of these options. On any other kind, changing it would do nothing.
_READ_BY = {
    "norm": ("gcn",),
    "attention": ("gat",),
    "output_heads": ("gat",),
    "attention_dropout": ("gat",),
    "aggregator": ("sage", AUTO),
    "order": ("poly", "cheb"),
    "laplacian": ("poly", "cheb"),
    "lambda_max": ("cheb",),
    "routes": ("graphnet",),
}


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class ModelOptions(Options):
    kind: str = AUTO
    """See [Models](models.md). `auto` is `sage`; `gin` at graph level; or `gcn` for nodes of one type with
    at least four feature values for each training label."""
    layers: PositiveInt = 2
    """How many."""
    hidden: PositiveInt = 128
    """The width of their states."""
    activation: Activation = "relu"
    """After each hidden layer."""
    dropout: Rate = 0.5
    """After each hidden layer."""
    input_dropout: Rate = 0.0
    """On the features."""
    residual: bool = False
    """Adds a layer's input to its output, where their widths agree."""
    normalize: Literal["layer", "batch"] | None = None
    """Before each activation."""
    jumping: bool = False
    """The output reads every layer, not only the last."""
    pooling: Pooling | None = None
    """At graph level, and within `graphnet`. By default `sum` for `gin`, else `mean`."""
    scorer: Literal["dot", "bilinear", "mlp"] | None = None
    """Of links: by default `dot`, or `bilinear` for directed links within a type."""
    norm: Literal["symmetric", "mean"] = "symmetric"
    """Of `gcn`."""
    heads: PositiveInt = 4
    """Of `gat`. They share `hidden`."""
    output_heads: PositiveInt = 1
    """Of `gat`'s last layer, which averages them."""
    attention: Literal["additive", "gatv2", "dot"] = "additive"
    """Of `gat`."""
    attention_dropout: Rate = 0.0
    """Of `gat`."""
    aggregator: Literal["mean", "mean_self", "max", "lstm"] = "mean"
    """Of `sage`."""
    order: PositiveInt = 1
    """Of `poly` and `cheb`."""
    laplacian: Literal["normalized", "combinatorial"] = "normalized"
    """Of `poly` and `cheb`."""
    lambda_max: PositiveFloat | None = None
    """Of `cheb`: by default 2 for the normalised Laplacian, else computed once."""
    routes: tuple[Route, ...] | None = None
    """Of [`graphnet`](models.md#routes-of-graphnet)."""
    embeddings: tuple[str, ...] | None = None
    """The types that get [learned embeddings](types.md#types-with-no-features): by default those with no
    features, in a graph of several types."""
    embedding_width: PositiveInt = 32
    """Their width."""
    arguments: dict[str, JsonValue] = Field(default_factory=dict)
    """For [your own layer](models.md#your-own-layer)."""

    @field_validator("kind")
    @classmethod
    def _known_kind(cls, kind: str) -> str:
        module, _, name = kind.partition(":")
        if kind not in (*KINDS, AUTO) and not all(part.isidentifier() for part in (*module.split("."), name)):
            raise ValueError(f"{kind!r} is none of {', '.join(KINDS)}, nor of the form package.module:Class")
        return kind

    @model_validator(mode="after")
    def _meaningful(self) -> Self:
        if self.kind == "gat" and self.hidden % self.heads:
            raise ValueError(f"hidden ({self.hidden}) must be a multiple of heads ({self.heads})")
        for name, kinds in _READ_BY.items():
            if self.kind not in kinds and getattr(self, name) != type(self).model_fields[name].default:
                raise ValueError(f"{name} is an option of {' and '.join(kinds)}, not of {self.kind}")
        if self.arguments and not self.is_custom:
            raise ValueError(f"arguments go to your own class, and {self.kind} is built in")
        return self

    @property
    def is_custom(self) -> bool:
        return self.kind not in (*KINDS, AUTO)

    def settled(self, level: Level, is_short_of_labels: bool) -> Self:
        """`auto` is SAGE, which can tell a node from its neighbours. With few labels that freedom is used
        to memorise them, and GCN does better. Whole graphs differ in what they count, which takes GIN's sums.
        """
        if self.kind != AUTO:
            return self
        kind = "gin" if level == "graph" else "gcn" if is_short_of_labels else "sage"
        return self.model_copy(update={"kind": kind if self.aggregator == "mean" else "sage"})

    @property
    def hops(self) -> int:
        """How far a node sees, and so how many fanouts the sampler needs."""
        return 0 if self.kind == "mlp" else self.layers * self.order

    @property
    def pool(self) -> Pooling:
        return self.pooling or ("sum" if self.kind == "gin" else "mean")

    @property
    def has_edge_states(self) -> bool:
        """Then a node must draw the same edges in every hop."""
        return self.kind == "graphnet"

    @property
    def has_master(self) -> bool:
        return any("master" in route for route in self.routes or ())


def _duration(value: object) -> object:
    if isinstance(value, str) and (found := re.fullmatch(r"([0-9]+\.?[0-9]*) ?([a-z]+)", value.lower())):
        if (unit := _UNITS.get(found[2]) or _UNITS.get(found[2].removesuffix("s"))) is None:
            raise ValueError(f"{found[2]!r} is none of s, min, h, d and w. Give months and years in days")
        return timedelta(**{unit: float(found[1])})
    return value


Duration = Annotated[timedelta, BeforeValidator(_duration), Field(gt=timedelta(0), le=timedelta(days=10**6))]
ByHop = tuple[Annotated[int, Field(ge=ALL_NEIGHBOURS)], ...]


class SamplerOptions(Options):
    kind: Literal["uniform", "weighted", "labor", "recent", "full"] = "uniform"
    """See [Sampling](training.md#sampling)."""
    fanouts: ByHop | dict[str, ByHop] | None = None
    """One a hop, nearest the seeds first, or a mapping from relation to such a list. -1 takes all. By
    default 15, 10, 5, 5, ...; 10s for `graphnet`; all at graph level."""
    time_safe: bool = True
    """Where examples and edges have times, an example sees only [its past](time.md)."""
    window: Duration | None = None
    """How far back it sees, such as `90min`, `12h`, `30d` or `2w`."""
    negatives: Literal["uniform", "in_batch", "degree"] = "uniform"
    """Of links. `degree` is to the power 0.75."""
    negatives_per_link: PositiveInt = 5
    """In training."""

    @model_validator(mode="after")
    def _meaningful(self) -> Self:
        given = {fanout for fanouts in self.given_fanouts for fanout in fanouts}
        if 0 in given:
            raise ValueError("fanouts must be positive, or -1 for all neighbours")
        if self.kind == "full" and given - {ALL_NEIGHBOURS}:
            raise ValueError("kind `full` takes all neighbours, so it has no use for fanouts")
        return self

    @property
    def given_fanouts(self) -> list[ByHop]:
        if isinstance(self.fanouts, dict):
            return list(self.fanouts.values())
        return [] if self.fanouts is None else [self.fanouts]

    def fanouts_for(
        self, model: ModelOptions, level: Level, relations: Collection[Relation]
    ) -> dict[Relation, ByHop]:
        """One fanout a hop, nearest the seeds first. A reverse that isn't named follows its relation."""
        usual = (10,) * model.hops if model.kind == "graphnet" else (15, 10, *[5] * model.hops)[: model.hops]
        if self.kind == "full" or level == "graph":
            usual = (ALL_NEIGHBOURS,) * model.hops
        if not isinstance(self.fanouts, dict):
            return dict.fromkeys(relations, self.fanouts or usual)
        forward = {relation.reversed(): relation.names for relation in relations}
        chosen = {}
        for relation in relations:
            names = (*relation.names[::-1], *forward.get(relation, ())[::-1])
            chosen[relation] = next((self.fanouts[name] for name in names if name in self.fanouts), usual)
        return chosen


class TrainOptions(Options):
    epochs: PositiveInt = 100
    """At most."""
    batch_size: PositiveInt | None = None
    """Over all ranks: by default 1024, 32 graphs, or everything with the `full` sampler. Undated edges and
    links among up to 500,000 nodes take a sixteenth, from 1,024 to 65,536. At most a fifth of the training
    links."""
    lr: PositiveFloat | None = None
    """Adam's: by default 0.003, or 0.01 up to 16 steps an epoch except at graph level."""
    weight_decay: NonNegativeFloat | None = None
    """By default 0.1 over the number of training examples, and at most 0.001."""
    patience: PositiveInt = 20
    """Training stops after so many epochs with neither a better validation score nor a lower loss."""
    metric: Metric | None = None
    """What picks the best epoch: by default [the task's own](tasks.md#objectives)."""
    ranks: PositiveInt | None = None
    """Processes, a GPU each where there are GPUs. By default 1 or, on a cluster, [as many as
    help](cluster.md#ranks)."""
    checkpoint_every: Duration = timedelta(minutes=10)
    """Within a long epoch."""
    seed: Seed = 0
    """Of the weights, batches, samples and dropout."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """`auto` is `bf16` on hardware that has it, above a million stored edges, and on the CPU only
    for large steps. Sums and scoring are always in 32 bits."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes a GPU if there is one."""

"""Frozen settings of the model, the sampler and the training loop."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

Rate = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Activation = Literal["relu", "elu", "gelu", "sigmoid"]
Metric = Literal["loss", "accuracy", "macro_f1", "micro_f1", "roc_auc", "average_precision"]

ALL_NEIGHBOURS = -1


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class ModelOptions(Options):
    kind: Literal["gcn", "gat", "gin", "sage", "mlp"] = "sage"
    layers: PositiveInt = 2
    hidden: PositiveInt = 128
    heads: PositiveInt = 4
    activation: Activation = "relu"
    dropout: Rate = 0.5
    input_dropout: Rate = 0.0

    @model_validator(mode="after")
    def _heads_share_hidden(self) -> Self:
        if self.kind == "gat" and self.hidden % self.heads:
            raise ValueError(f"hidden ({self.hidden}) must be a multiple of heads ({self.heads})")
        return self


class SamplerOptions(Options):
    fanouts: tuple[Annotated[int, Field(ge=ALL_NEIGHBOURS)], ...] | None = None

    @model_validator(mode="after")
    def _no_empty_hop(self) -> Self:
        if self.fanouts and 0 in self.fanouts:
            raise ValueError("fanouts must be positive, or -1 for all neighbours")
        return self

    def for_layers(self, layers: int) -> tuple[int, ...]:
        """One fanout a hop, nearest the seeds first."""
        return self.fanouts or (15, 10, *[5] * layers)[:layers]


class TrainOptions(Options):
    epochs: PositiveInt = 100
    batch_size: PositiveInt = 1024
    lr: PositiveFloat = 0.01
    weight_decay: NonNegativeFloat = 0.0
    patience: PositiveInt = 20
    metric: Metric | None = None
    ranks: PositiveInt = 1
    seed: Seed = 0
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    device: Literal["auto", "cpu", "cuda"] = "auto"

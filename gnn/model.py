"""An encoder and an objective, composed."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gnn.encoder import Encoder
from gnn.hop import Hop, States
from gnn.options import ModelOptions
from gnn.schema import Schema
from gnn.tasks.classification import Classification


@dataclass(frozen=True)
class ModelSpec:
    """All that is needed to build a model, weights aside."""

    options: ModelOptions
    schema: Schema
    target: str
    objective: Classification


class Model(nn.Module):
    """Logits for the target type's seeds. It knows nothing of ranks or of where features are kept."""

    def __init__(self, spec: ModelSpec, seed: int = 0) -> None:
        super().__init__()
        self.spec = spec
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.encoder = Encoder(spec.schema, spec.options, [spec.target], spec.objective.width)

    def forward(self, hops: Sequence[Hop], features: States) -> Tensor:
        return self.encoder(hops, features)[self.spec.target]

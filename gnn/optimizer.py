"""Adam, through torch's functional form: building a `torch.optim.Adam` imports the compiler, which
takes 2 s.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam


class Adam:
    def __init__(self, model: nn.Module, lr: float, weight_decay: float) -> None:
        self.parameters: dict[str, Tensor] = dict(model.named_parameters())
        self.lr, self.weight_decay = lr, weight_decay
        self.state: dict[str, dict[str, Tensor]] = {
            "mean": {name: torch.zeros_like(value) for name, value in self.parameters.items()},
            "square": {name: torch.zeros_like(value) for name, value in self.parameters.items()},
            "steps": {name: value.new_zeros(()) for name, value in self.parameters.items()},
        }

    @torch.no_grad()
    def step(self) -> None:
        gradients = {name: value.grad for name, value in self.parameters.items() if value.grad is not None}
        values, means, squares, steps = (
            [group[name] for name in gradients] for group in (self.parameters, *self.state.values())
        )
        settings: dict[str, Any] = {
            "beta1": 0.9,
            "beta2": 0.999,
            "eps": 1e-8,
            "lr": self.lr,
            "weight_decay": self.weight_decay,
        }
        adam(
            values,
            list(gradients.values()),
            means,
            squares,
            [],
            steps,
            fused=True,
            amsgrad=False,
            maximize=False,
            **settings,
        )

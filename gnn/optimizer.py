"""Adam, through torch's functional form: building a `torch.optim.Adam` imports the compiler, which
takes 2 s.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam


class Adam:
    """All gradients are views of `gradient`, which never moves: ranks add it up at once, and recordings
    fill it.
    """

    def __init__(self, model: nn.Module, lr: float, weight_decay: float) -> None:
        parameters = dict(model.named_parameters())
        self.lr, self.weight_decay = lr, weight_decay
        self.state: dict[str, dict[str, Tensor]] = {
            "mean": {name: torch.zeros_like(value) for name, value in parameters.items()},
            "square": {name: torch.zeros_like(value) for name, value in parameters.items()},
            "steps": {name: value.new_zeros(()) for name, value in parameters.items()},
        }
        trained = {name: value for name, value in parameters.items() if value.requires_grad}
        self._values: list[Tensor] = list(trained.values())
        sizes = [value.numel() for value in self._values]
        self.gradient = self._values[0].new_zeros(sum(sizes))
        self._gradients = [
            part.view_as(value) for value, part in zip(self._values, self.gradient.split(sizes), strict=True)
        ]
        for value, part in zip(self._values, self._gradients, strict=True):
            value.grad = part
        self._moments = [[group[name] for name in trained] for group in self.state.values()]

    @torch.no_grad()
    def step(self) -> None:
        means, squares, steps = self._moments
        settings: dict[str, Any] = {
            "beta1": 0.9,
            "beta2": 0.999,
            "eps": 1e-8,
            "amsgrad": False,
            "maximize": False,
        }
        settings |= {"lr": self.lr, "weight_decay": self.weight_decay, "fused": True}
        adam(self._values, self._gradients, means, squares, [], steps, **settings)

"""Bias, activation and dropout. A row's dropout mask is a function of its node, not of its batch."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gnn import kernels
from gnn.options import Activation

ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "elu": functional.elu,
    "gelu": functional.gelu,
    "sigmoid": torch.sigmoid,
}


def _threshold_and_scale(rate: float) -> tuple[int, float]:
    """A value is kept if its 16 random bits reach the threshold."""
    dropped = min(round(rate * 65536), 65535)
    return dropped - 32768, 65536 / (65536 - dropped)


class _ReluDropout(torch.autograd.Function):
    """One pass in place. The output is its own mask: a gradient passes where it is positive."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor, streams: Tensor, rate: float) -> Tensor:
        threshold, ctx.scale = _threshold_and_scale(rate)
        kernels.backend(x).rectify(x, bias, 0.0, streams, threshold, ctx.scale)
        ctx.mark_dirty(x)
        ctx.save_for_backward(x)
        return x

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        [y] = ctx.saved_tensors
        return *kernels.backend(y).rectify_backward(gradient.contiguous(), y, ctx.scale), None, None


def _drop(x: Tensor, streams: Tensor, rate: float) -> Tensor:
    no_bias = x.new_zeros(x.shape[1], dtype=torch.float32)
    kernels.backend(x).rectify(x, no_bias, -math.inf, streams, *_threshold_and_scale(rate))
    return x


class _Dropout(torch.autograd.Function):
    """The mask is drawn again for the gradient, and never stored."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, streams: Tensor, rate: float) -> Tensor:
        ctx.streams, ctx.rate = streams, rate
        return _drop(x.clone(memory_format=torch.contiguous_format), streams, rate)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _drop(gradient.clone(memory_format=torch.contiguous_format), ctx.streams, ctx.rate), None, None


def dropout(x: Tensor, streams: Tensor, rate: float) -> Tensor:
    """Drop values of each row by its own random stream. May overwrite `x`."""
    if not rate:
        return x
    return _Dropout.apply(x, streams, rate) if x.requires_grad else _drop(x.contiguous(), streams, rate)


def activate(x: Tensor, bias: Tensor, activation: Activation, streams: Tensor, rate: float) -> Tensor:
    """dropout(activation(x + bias)). May overwrite `x`."""
    if activation == "relu":
        return _ReluDropout.apply(x.contiguous(), bias, streams, rate)
    return dropout(ACTIVATIONS[activation](x + bias), streams, rate)

"""Bias, activation and dropout. A row's dropout mask is a function of its node, not of its batch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor
from torch.nn import functional

from gnn import kernels
from gnn.hashing import draw
from gnn.kernels import portable
from gnn.options import Activation

ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "elu": functional.elu,
    "gelu": functional.gelu,
    "sigmoid": torch.sigmoid,
}
_ROWS = 256  # rows that share one buffer of random bits


@njit(parallel=True, cache=True)
def _forward(
    x: np.ndarray, bias: np.ndarray, floor: np.float32, streams: np.ndarray, threshold: int, scale: np.float32
) -> None:
    rows, width = x.shape
    for group in prange((rows + _ROWS - 1) // _ROWS):
        words = np.zeros((width + 3) // 4, np.int64)
        bits, least = words.view(np.int16), np.int16(threshold)
        for row in range(group * _ROWS, min(group * _ROWS + _ROWS, rows)):
            if scale != 1:
                for word in range(len(words)):
                    words[word] = draw(streams[row], word)
            values = x[row]
            for column in range(width):
                value = values[column] + bias[column]
                value = floor if value < floor else value  # a NaN stays, so that divergence shows
                values[column] = value * (scale if bits[column] >= least else np.float32(0))


@njit(parallel=True, cache=True)
def _backward(
    gradient: np.ndarray, y: np.ndarray, scale: np.float32, out: np.ndarray, bias_parts: np.ndarray
) -> None:
    rows, width = y.shape
    for group in prange(len(bias_parts)):
        total = bias_parts[group]
        for row in range(group * _ROWS, min(group * _ROWS + _ROWS, rows)):
            given, kept, passed = gradient[row], y[row], out[row]
            for column in range(width):
                value = given[column] * (scale if kept[column] > 0 else np.float32(0))
                passed[column] = value
                total[column] += value


def _threshold_and_scale(rate: float) -> tuple[int, np.float32]:
    dropped = min(round(rate * 65536), 65535)
    return dropped - 32768, np.float32(65536 / (65536 - dropped))


class _ReluDropout(torch.autograd.Function):
    """One pass in place. The output is its own mask: a gradient passes where it is positive."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor, streams: Tensor, rate: float) -> Tensor:
        threshold, ctx.scale = _threshold_and_scale(rate)
        _forward(
            x.detach().numpy(), bias.detach().numpy(), np.float32(0), streams.numpy(), threshold, ctx.scale
        )
        ctx.mark_dirty(x)
        ctx.save_for_backward(x)
        return x

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        y = ctx.saved_tensors[0].detach()
        out, bias_parts = torch.empty_like(y), torch.zeros(-(-len(y) // _ROWS), y.shape[1])
        _backward(gradient.contiguous().numpy(), y.numpy(), ctx.scale, out.numpy(), bias_parts.numpy())
        return out, bias_parts.sum(0), None, None


def dropout(x: Tensor, streams: Tensor, rate: float) -> Tensor:
    """Drop values of each row by its own random stream. May overwrite `x`."""
    if not rate:
        return x
    threshold, scale = _threshold_and_scale(rate)
    if kernels.on_host(x) and not x.requires_grad:
        x = x.float().contiguous()
        no_bias = np.zeros(x.shape[1], np.float32)
        _forward(x.numpy(), no_bias, np.float32(-np.inf), streams.numpy(), threshold, scale)
        return x
    return x * (portable.dropout_mask(streams, x.shape[1], threshold) * float(scale))


def activate(x: Tensor, bias: Tensor, activation: Activation, streams: Tensor, rate: float) -> Tensor:
    """dropout(activation(x + bias)). May overwrite `x`."""
    if activation == "relu" and kernels.on_host(x):
        return _ReluDropout.apply(x.float().contiguous(), bias, streams, rate)
    return dropout(ACTIVATIONS[activation](x + bias), streams, rate)

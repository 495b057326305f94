"""A graph's arrays are NumPy's on the host and torch's on a GPU. These work on both."""

import warnings
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from gnn import kernels

Array = Any


def take(table: Array, ids: Array) -> Array:
    """`ids` may be a range."""
    if isinstance(ids, range):
        return table[ids.start : ids.stop]
    return table.index_select(0, ids) if isinstance(table, Tensor) else table.take(ids, axis=0)


def shared(values: np.ndarray) -> Tensor:
    """The same memory as a tensor, which must only be read."""
    if values.flags.writeable:
        return torch.from_numpy(values)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(values)


def send(values: Array, device: torch.device) -> Tensor:
    """As a tensor on `device`. A copy from pinned memory doesn't wait for the GPU."""
    if isinstance(values, range):
        return torch.arange(values.start, values.stop, device=device)
    tensor = shared(values) if isinstance(values, np.ndarray) else values
    if device.type == "cuda" and tensor.device.type == "cpu":
        tensor = tensor.contiguous().pin_memory()
    return tensor.to(device, non_blocking=device.type == "cuda")


def fetch(values: Tensor) -> np.ndarray:
    """To the host, through pinned memory."""
    host = values.to("cpu", non_blocking=True)
    if values.is_cuda:
        torch.cuda.current_stream(values.device).synchronize()
    return host.numpy()


def rows_of(table: Tensor, ids: Array, dtype: torch.dtype = torch.float32) -> Tensor:
    """A matrix's rows, by ids from anywhere."""
    ids = ids if isinstance(ids, range) else send(ids, table.device)
    if isinstance(ids, range) or table.requires_grad:
        return take(table, ids).to(dtype)
    return kernels.backend(table).copy_rows(table, ids, dtype)


def search(ordered: Array, values: Array, side: Literal["left", "right"] = "left") -> Array:
    if isinstance(ordered, np.ndarray):
        return np.searchsorted(ordered, values, side)
    return torch.searchsorted(ordered, values, side=side)


class _SplitHead(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rows: int) -> tuple[Tensor, Tensor]:
        return x.view_as(x), x[:rows]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, head: Tensor) -> tuple[Tensor, None]:
        gradient = gradient.contiguous()
        gradient[: len(head)] += head
        return gradient, None


def split_head(x: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    """(x, x[:rows]). A plain slice's backward would fill and add a second gradient of x's full size."""
    return (x, x) if rows == len(x) else _SplitHead.apply(x, rows)

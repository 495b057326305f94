"""A graph's arrays are NumPy's on the host and torch's on a GPU. These work on both."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

Array = Any


def take(table: Array, ids: Array) -> Array:
    return table.take(ids, axis=0) if isinstance(table, np.ndarray) else table.index_select(0, ids)


def shared(values: np.ndarray) -> Tensor:
    """The same memory as a tensor, which must only be read."""
    if values.flags.writeable:
        return torch.from_numpy(values)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(values)


def send(values: Array, device: torch.device) -> Tensor:
    """As a tensor on `device`. A copy from pinned memory doesn't wait for the GPU."""
    tensor = shared(values) if isinstance(values, np.ndarray) else values
    if device.type == "cuda" and tensor.device.type == "cpu":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=device.type == "cuda")

"""What a block's primitives run on.

`host` (Numba) and `device` (Triton) offer the same functions on plain tensors. `reductions`, `activation`
and `dense` pick between them, and have the derivatives.
"""

from importlib import import_module
from typing import Any

import torch


def on_host(x: torch.Tensor) -> bool:
    """Whether the CPU's kernels may run on `x`."""
    return x.device.type == "cpu"


def backend(x: torch.Tensor) -> Any:
    return import_module("gnn.kernels.host" if on_host(x) else "gnn.kernels.device")


def working_type(x: torch.Tensor) -> torch.dtype:
    """What states are held in. Sums always accumulate in float32."""
    kind = "cuda" if x.is_cuda else "cpu"
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else torch.float32

"""What a block's primitives run on.

| Module | Used for |
|---|---|
| `fused` | CPU states that need no gradient, such as stored features: Numba, reading rows in place |
| `message_passing` | CPU states that need a gradient: DGL |
| `portable` | every other device: plain torch operations |

`activation` and `dense` make the same choice for the work on single rows.
"""

import torch


def on_host(x: torch.Tensor) -> bool:
    """Whether the CPU-only kernels may run on `x`."""
    return x.device.type == "cpu"

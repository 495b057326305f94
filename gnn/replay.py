"""CUDA graphs: a step is a few hundred short kernels, and launching each from Python takes longer than
it runs.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from gnn.arrays import send, shared

T = TypeVar("T")
_WARM_UP = 2  # calls that compile kernels and set up libraries, which a recording cannot do


class Replayed(Generic[T]):
    """Calls a function of tensors with host arrays. Once their shapes recur, it replays a recording instead.

    The function's shapes must follow from theirs alone. Its result holds until the next call.
    """

    def __init__(self, function: Callable[[Mapping[Any, Tensor]], T], device: torch.device) -> None:
        self.function, self.device = function, device
        self._calls = Counter[tuple]()
        self._recorded: dict[tuple, tuple[torch.cuda.CUDAGraph, Mapping[Any, Tensor], T]] = {}
        if device.type == "cuda":
            self._stream, self._pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()

    def __call__(self, arrays: Mapping[Any, np.ndarray]) -> T:
        shapes = tuple((name, values.shape) for name, values in arrays.items())
        self._calls[shapes] += 1
        if shapes not in self._recorded:
            inputs = {name: send(values, self.device) for name, values in arrays.items()}
            if self.device.type != "cuda":
                return self.function(inputs)
            current = torch.cuda.current_stream(self.device)
            if self._calls[shapes] <= _WARM_UP:
                self._stream.wait_stream(current)
                with torch.cuda.stream(self._stream):
                    result = self.function(inputs)
                current.wait_stream(self._stream)
                return result
            graph = torch.cuda.CUDAGraph()
            # NCCL's own threads go on calling CUDA meanwhile.
            with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                self._recorded[shapes] = graph, inputs, self.function(inputs)
        graph, recorded_inputs, result = self._recorded[shapes]
        for name, values in arrays.items():
            recorded_inputs[name].copy_(shared(values).pin_memory(), non_blocking=True)
        graph.replay()
        return result

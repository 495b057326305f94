"""Compiles each Triton kernel that a training step launches, with no GPU, and prints its name and targets."""

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

from gnn import kernels
from gnn.kernels import device, reductions
from gnn.kernels.activation import activate
from gnn.kernels.edges import Edges
from gnn.placement import place
from gnn.sampling import padded
from tests.graphs import CPU, EDGE, awkward


def compile_only(kernel, grid, *arguments, warps=1, **constants):
    given = dict(zip(kernel.arg_names, arguments, strict=False))
    constants |= {name: None for name, value in given.items() if value is None}
    signature = {
        name: "constexpr" if name in constants else mangle_type(given[name]) for name in kernel.arg_names
    }
    for number in (80, 90):
        compiled = triton.compile(
            ASTSource(kernel, signature, constants), GPUTarget("cuda", number, 32), {"num_warps": warps}
        )
        assert compiled.asm["cubin"]
        print(kernel.__name__, f"sm_{number}")


if __name__ == "__main__":
    device.launch = padded.launch = compile_only
    kernels.on_host = lambda x: False
    ids = torch.arange(2, dtype=torch.int32)
    padded.PaddedSampler(place(awkward().graph, CPU, 1 << 20).resident, CPU).sample(
        {"node": ids}, [{EDGE: 10}], torch.zeros(1, 2, dtype=torch.int64), ["node"], {}
    )
    edges = Edges(torch.arange(3), ids, 2)
    x = torch.ones(2, 100, dtype=torch.bfloat16, requires_grad=True)
    scores = torch.ones(2, 4, requires_grad=True)
    alpha, own_alpha = reductions.softmax(edges, scores, scores)
    total = reductions.weighted_sum(edges, x[:, None], alpha, None, x[:, None], own_alpha, torch.bfloat16)
    activate(total.flatten(1) * 1, torch.zeros(400), "relu", ids.long(), 0.5).sum().backward()
    reductions.of_sources(edges, x)
    reductions.maximum(edges, x.detach())

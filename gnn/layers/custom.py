"""A user's own layer, on DGL blocks."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from torch import Tensor, nn

from gnn.block import Block


class CustomLayerError(Exception):
    """The user's class cannot be used as a layer."""


class Custom(nn.Module):
    """`Class(in_width, out_width, **arguments)`, called as `layer(dgl_block, (sources, destinations))`.

    The block's `edata` has `weight` and `feat` where the graph has them. Its `in_degree` and
    `out_degree`, by edge, are those of the stored graph.
    """

    fusable = False

    def __init__(self, kind: str, width: int, out_width: int, arguments: Mapping[str, Any]) -> None:
        super().__init__()
        import gnn.dgl_import  # noqa: F401  (so that the user's own `import dgl` works)

        module, name = kind.split(":")
        try:
            self.layer = getattr(import_module(module), name)(width, out_width, **arguments)
        except (ImportError, AttributeError, TypeError) as error:
            raise CustomLayerError(
                f"Cannot build {kind}(in_width, out_width, **model.arguments): {error}"
            ) from error
        self.kind, self.out_width = kind, out_width

    def forward(self, block: Block, x: Tensor, own: Tensor) -> Tensor:
        from gnn.dgl_import import dgl

        # Read even by a rank with no rows, since in a spread graph the others wait for it.
        stored = block.graph.adjacency[block.relation]
        values = {
            "in_degree": block.spread(block.in_degree)[:, 0],
            "out_degree": block.source_out_degree[:, 0],
            **({} if block.weights is None else {"weight": block.weights[:, 0]}),
            **({"feat": block.features} if stored.features is not None or stored.incoming else {}),
        }
        if not len(own):
            return own.new_zeros(0, self.out_width)
        try:
            graph = block.edges.dgl.local_var()
        except dgl.DGLError as error:
            raise CustomLayerError(
                f"{self.kind} runs on DGL's kernels, which need a CUDA build of DGL on a GPU. "
                "Install one, or set train.device=cpu."
            ) from error
        graph.edata.update(values)
        # The products are copies: we overwrite outputs and gradients that the user's layer may share.
        out = self.layer(graph, (x * 1, own)).flatten(1)
        if out.shape != (len(own), self.out_width):
            raise CustomLayerError(
                f"{self.kind} returned shape {tuple(out.shape)}, not {(len(own), self.out_width)}."
            )
        return out * 1

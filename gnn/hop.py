"""One hop over every relation: (source states) -> (destination states)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnn.block import Block
from gnn.graph import Graph
from gnn.hashing import mix
from gnn.schema import Relation

States = dict[str, Tensor]


class _SplitHead(torch.autograd.Function):
    """(x, x[:rows]). A plain slice's backward would fill and add a second gradient of x's full size."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, rows: int) -> tuple[Tensor, Tensor]:
        return x.view_as(x), x[:rows]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, head: Tensor) -> tuple[Tensor, None]:
        gradient = gradient.contiguous()
        gradient[: len(head)] += head
        return gradient, None


@dataclass
class Hop:
    """Blocks by relation, and the stored ids of their nodes by type.

    As in DGL, a type's destinations are its first sources. In a fused hop `sources` is None: the
    blocks index whole stored tables, so nothing is renumbered or copied.
    """

    graph: Graph
    blocks: dict[Relation, Block]
    destinations: dict[str, np.ndarray]
    sources: dict[str, np.ndarray] | None
    device: torch.device
    salt: int

    def read(self, tables: States) -> States:
        """This hop's source states, out of host tables with a row for every node."""
        if self.sources is None:
            return tables
        return {name: _rows(tables[name], ids).to(self.device).float() for name, ids in self.sources.items()}

    def split(self, states: States) -> tuple[States, States]:
        """The source states, and the destinations' own."""
        sources, own = dict(states), {}
        for name, ids in self.destinations.items():
            if self.sources is None:
                own[name] = _rows(states[name], ids).float()
            else:
                sources[name], own[name] = _SplitHead.apply(states[name], len(ids))
        return sources, own

    def streams(self, node_type: str, ids: np.ndarray, purpose: int) -> Tensor:
        """A random stream for each of these nodes, for dropout."""
        keys = self.graph.keys[node_type].take(ids)
        return torch.from_numpy(mix(keys ^ (self.salt ^ purpose))).to(self.device)

    def to_dgl(self) -> Any:
        """A DGL block with `dgl.NID`, `dgl.EID` and, where the graph has them, edge `weight`s."""
        from gnn.dgl_import import dgl

        if self.sources is None:
            raise ValueError("a fused hop has no list of sources; sample with fuse=False")
        block = dgl.create_block(
            {tuple(relation): part.edges.as_csc() for relation, part in self.blocks.items()},
            num_src_nodes={name: len(ids) for name, ids in self.sources.items()},
            num_dst_nodes={name: len(ids) for name, ids in self.destinations.items()},
        )
        for view, nodes in ((block.srcnodes, self.sources), (block.dstnodes, self.destinations)):
            for name, ids in nodes.items():
                view[name].data[dgl.NID] = torch.from_numpy(ids).long()
        for relation, part in self.blocks.items():
            data = block.edges[tuple(relation)].data
            data[dgl.EID] = torch.from_numpy(part.edge_ids)
            if part.weights is not None:
                data["weight"] = part.weights[:, 0]
        return block


def _rows(table: Tensor, ids: np.ndarray) -> Tensor:
    return table.index_select(0, torch.from_numpy(ids))

"""One hop over every relation: (source states) -> (destination states)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnn.block import Block
from gnn.graph import Graph
from gnn.hashing import mix
from gnn.schema import Relation, Slot

States = dict[Slot, Tensor]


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

    @property
    def is_closed(self) -> bool:
        """Whether every source is a destination too."""
        sizes = [
            {name: len(ids) for name, ids in nodes.items()}
            for nodes in (self.sources or {}, self.destinations)
        ]
        return sizes[0] == sizes[1]

    def read(self, tables: States) -> States:
        """This hop's states, out of host tables with a row for every node or edge."""
        states = {}
        for slot, table in tables.items():
            if isinstance(slot.owner, Relation):
                if slot.owner in self.blocks:
                    states[slot] = self._rows(table, self.blocks[slot.owner].drawn.edge_ids)
            elif self.sources is None:
                states[slot] = table
            elif slot.owner in self.sources:
                states[slot] = self._rows(table, self.sources[slot.owner])
        return states

    def _rows(self, table: Tensor, ids: np.ndarray) -> Tensor:
        return table.index_select(0, torch.from_numpy(ids)).to(self.device).float()

    # A state from an earlier hop has more rows than this hop needs, and the ones it needs come first.

    def sending(self, node_type: str, x: Tensor) -> Tensor:
        """The sources' rows of a state."""
        if self.sources is None or len(x) == len(self.sources[node_type]):
            return x
        return x[: len(self.sources[node_type])]

    def own(self, node_type: str, x: Tensor) -> Tensor:
        """The destinations' rows of a state."""
        ids = self.destinations[node_type]
        return self._rows(x, ids) if self.sources is None else x if len(x) == len(ids) else x[: len(ids)]

    def split(self, node_type: str, x: Tensor) -> tuple[Tensor, Tensor]:
        """Both of these, for less than the cost of each alone."""
        if self.sources is None or len(x) == len(self.destinations[node_type]):
            return x, self.own(node_type, x)
        return _SplitHead.apply(self.sending(node_type, x), len(self.destinations[node_type]))

    def features(self, node_type: str) -> Tensor:
        """The destinations' stored features."""
        rows = self.graph.features[node_type].take(self.destinations[node_type], axis=0)
        return torch.from_numpy(rows).to(self.device).float()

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
            data[dgl.EID] = torch.from_numpy(part.drawn.edge_ids)
            if part.weights is not None:
                data["weight"] = part.weights[:, 0]
        return block

"""One hop over every relation: (source states) -> (destination states)."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnn import kernels
from gnn.arrays import Array, rows_of, send, split_head, take
from gnn.block import Block
from gnn.graph import Graph
from gnn.hashing import mix
from gnn.held_rows import HeldRows
from gnn.kernels.edges import Edges
from gnn.placement import Features, HotRows
from gnn.sampling.hidden import Hidden
from gnn.sampling.neighbours import Drawn
from gnn.schema import Relation, Slot

States = dict[Slot, Tensor]
_NOBODY = np.empty(0, np.int32)


@dataclass
class Hop:
    """Blocks by relation, and the stored ids of their nodes by type.

    As in DGL, a type's destinations are its first sources. A type that `sources` lacks is fused: its
    blocks index the whole stored table, so nothing is renumbered or copied.
    """

    graph: Graph
    blocks: dict[Relation, Block]
    destinations: dict[str, Array]
    sources: dict[str, Array]
    times: dict[str, np.ndarray]  # in a timed graph, the moment at which each of `nodes` is seen
    hidden: Mapping[Relation, Hidden]
    device: torch.device
    salt: Array
    held: dict[str, np.ndarray] = field(default_factory=dict)  # the destinations' places in `HeldRows`

    def nodes(self, node_type: str) -> Array:
        """The sources or, of a fused type, the destinations."""
        return self.sources[node_type] if node_type in self.sources else self.destinations[node_type]

    @property
    def is_closed(self) -> bool:
        """Whether every source is a destination too."""
        sizes = [
            {name: len(ids) for name, ids in nodes.items()} for nodes in (self.sources, self.destinations)
        ]
        return sizes[0] == sizes[1]

    def add_block(self, relation: Relation, drawn: Drawn, indices: Array, ends: Tensor | None = None) -> None:
        """`indices` are the edges' places among the sources, which must be listed already."""
        src, dst = relation.src, relation.dst
        count = len(self.sources.get(src, self.graph.keys[src]))
        edges = Edges(send(drawn.offsets, self.device), send(indices, self.device), count, ends)
        nodes = self.destinations[dst]
        times = self.times[dst][: len(nodes)] if self.times else None
        self.blocks[relation] = Block(
            edges,
            self.graph,
            relation,
            nodes,
            times,
            drawn,
            self.hidden.get(relation),
            self.salt,
            None if src in self.sources else nodes,
        )

    def read(self, tables: Features) -> States:
        """This hop's states, out of tables with a row for every node or edge."""
        states = {}
        for slot, table in tables.items():
            if isinstance(slot.owner, Relation):
                if slot.owner in self.blocks:
                    states[slot] = self._rows(table, self.blocks[slot.owner].drawn.edge_ids)
            elif slot.owner in self.sources:
                states[slot] = self._rows(table, self.sources[slot.owner])
            elif isinstance(table, Tensor):
                states[slot] = table
            elif isinstance(table, HeldRows):
                states[slot] = self._hold(slot.owner, table)
        return states

    def _hold(self, node_type: str, held: HeldRows) -> Tensor:
        """Fetches a fused type's remote rows, and points the blocks at the table that now has them."""
        blocks = [block for relation, block in self.blocks.items() if relation.src == node_type]
        parts = [self.destinations.get(node_type, _NOBODY), *(block.drawn.neighbours for block in blocks)]
        table, rows = held.hold(np.concatenate(parts))
        self.held[node_type], *sources = np.split(
            rows, np.cumsum([len(part) for part in parts[:-1]], dtype=int)
        )
        for block, indices in zip(blocks, sources, strict=True):
            block.edges = Edges(block.edges.indptr, torch.from_numpy(indices), len(table))
            block.fused_rows = self.held[node_type]
        return table

    def _rows(self, table: Tensor | HotRows | HeldRows, ids: Array) -> Tensor:
        return send(
            rows_of(table, ids) if isinstance(table, Tensor) else table.rows(ids), self.device
        ).float()

    # A state from an earlier hop has more rows than this hop needs, and the ones it needs come first.

    def sending(self, node_type: str, x: Tensor) -> Tensor:
        """The sources' rows of a state."""
        if node_type not in self.sources or len(x) == len(self.sources[node_type]):
            return x
        return x[: len(self.sources[node_type])]

    def own(self, node_type: str, x: Tensor) -> Tensor:
        """The destinations' rows of a state."""
        ids = self.destinations[node_type]
        if node_type not in self.sources:
            return rows_of(x, self.held.get(node_type, ids), kernels.working_type(x))
        return x if len(x) == len(ids) else x[: len(ids)]

    def split(self, node_type: str, x: Tensor) -> tuple[Tensor, Tensor]:
        """Both of these, for less than the cost of each alone."""
        if node_type not in self.sources or len(x) == len(self.destinations[node_type]):
            return x, self.own(node_type, x)
        return split_head(self.sending(node_type, x), len(self.destinations[node_type]))

    def features(self, node_type: str) -> Tensor:
        """The destinations' stored features."""
        return send(take(self.graph.features[node_type], self.destinations[node_type]), self.device).float()

    def streams(self, node_type: str, ids: Array, purpose: int) -> Tensor:
        """A random stream for each of these nodes, for dropout."""
        return send(mix(take(self.graph.keys[node_type], ids) ^ (self.salt ^ purpose)), self.device)

    def to_dgl(self) -> Any:
        """A DGL block with `dgl.NID`, `dgl.EID` and, where the graph has them, edge `weight`s.

        No type may be fused.
        """
        from gnn.dgl_import import dgl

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

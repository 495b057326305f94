"""A model's first states: the stored features, and beside them what cannot be stored."""

import torch
from torch import Tensor, nn

from gnn.arrays import send
from gnn.degrees import degree_features, degree_width
from gnn.embeddings import Embeddings
from gnn.hop import Hop, States
from gnn.options import ModelOptions
from gnn.schema import FEATURES, Schema, Slot
from gnn.steps import Step

_FORGETTING = 3


class Complete(Step):
    """Appends degrees as the batch may know them, and learned embeddings, for the types that have them.

    Layer-wise inference runs it as a step. A batch runs it on its first hop's sources.
    """

    def __init__(self, schema: Schema, options: ModelOptions) -> None:
        self.counted, self.learned = schema.counted, list(schema.learned)
        widths = {
            Slot(name, FEATURES): width
            + degree_width(schema, name) * (name in self.counted)
            + options.embedding_width * (name in self.learned)
            for name, width in schema.widths.items()
            if name in (*self.counted, *self.learned)
        }
        super().__init__(widths, widths)
        self.tables = nn.ModuleList(
            Embeddings(count, options.embedding_width) for count in schema.learned.values()
        )

    @property
    def embeddings(self) -> dict[str, Embeddings]:
        tables = (table for table in self.tables if isinstance(table, Embeddings))
        return dict(zip(self.learned, tables, strict=True))

    def rows(self, hop: Hop, name: str, stored: Tensor) -> Tensor:
        """For the hop's first nodes of this type, whose features are `stored`."""
        nodes, parts = hop.nodes(name)[: len(stored)], [stored]
        if name in self.counted:
            moments = hop.times[name][: len(nodes)] if hop.times else None
            parts.append(
                send(degree_features(hop.graph.adjacency, name, nodes, moments, hop.hidden), hop.device)
            )
        if name in self.learned:
            streams = hop.streams(name, nodes if self.training else nodes[:0], _FORGETTING)
            parts.append(self.embeddings[name](hop.graph.keys[name], nodes, streams))
        return torch.cat(parts, dim=1)

    def forward(self, hop: Hop, states: States) -> States:
        return {
            slot: self.rows(hop, name, hop.own(name, states[slot]))
            for slot in self.writes
            if (name := slot.node_type) in hop.destinations
        }

"""Steps: what an encoder computes in one hop. Every driver runs the same ones."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from gnn.hop import Hop, States
from gnn.kernels.activation import activate
from gnn.options import ModelOptions
from gnn.schema import GRAPH, Relation, Slot, membership

_DROPOUT = 2


class Step(nn.Module):
    """Reads the states in `reads` over `relations`, and returns those in `writes` for the hop's
    destinations.
    """

    fusable = True  # whether it reads its sources only through the block's reductions

    def __init__(
        self, reads: Iterable[Slot], writes: dict[Slot, int], relations: Iterable[Relation] = ()
    ) -> None:
        super().__init__()
        self.reads, self.writes, self.relations = list(reads), writes, list(relations)

    def restrict(self, node_types: set[str]) -> None:
        """Forget the types that nothing after this step needs."""
        self.writes = {slot: width for slot, width in self.writes.items() if slot.node_type in node_types}
        self.relations = [relation for relation in self.relations if relation.dst in node_types]


class Finish(nn.Module):
    """What ends a layer: its bias and, unless it gives the output, norm, activation, dropout and residual."""

    def __init__(self, width: int, options: ModelOptions, is_output: bool = False) -> None:
        super().__init__()
        self.options, self.is_output = options, is_output
        self.bias = nn.Parameter(torch.zeros(width))
        self.norm: nn.Module | None = None
        if options.normalize == "layer" and not is_output:
            self.norm = nn.LayerNorm(width, bias=False)
        elif options.normalize == "batch" and not is_output:
            self.norm = nn.BatchNorm1d(width)

    def _normalize(self, x: Tensor) -> Tensor:
        norm = self.norm
        if isinstance(norm, nn.BatchNorm1d) and len(x) < 2:  # one row has no variance
            return functional.batch_norm(x, norm.running_mean, norm.running_var, norm.weight, norm.bias)
        return x if norm is None else norm(x)

    def forward(self, hop: Hop, node_type: str, x: Tensor, before: Tensor | None = None) -> Tensor:
        """May overwrite `x`. `before` is the layer's input, for the residual."""
        if self.is_output:
            return x + self.bias
        ids, rate = hop.destinations[node_type], self.options.dropout if self.training else 0.0
        streams = hop.streams(node_type, ids if rate else ids[:0], _DROPOUT)
        x = activate(self._normalize(x), self.bias, self.options.activation, streams, rate)
        return x + before if self.options.residual and before is not None and before.shape == x.shape else x


class Jump(Step):
    """Jumping knowledge (Xu et al. 2018): one linear map of every layer's output."""

    def __init__(self, reads: Sequence[str], types: Sequence[str], hidden: int, write: str, out: int) -> None:
        super().__init__(
            (Slot(name, read) for name in types for read in reads), {Slot(name, write): out for name in types}
        )
        self.linears = nn.ModuleList(nn.Linear(hidden * len(reads), out) for _ in types)
        self.slots = list(self.writes)

    def forward(self, hop: Hop, states: States) -> States:
        return {
            slot: linear(
                torch.cat([hop.own(name, states[read]) for read in self.reads if read.owner == name], 1)
            )
            for slot, linear in zip(self.slots, self.linears, strict=True)
            if (name := slot.node_type) in hop.destinations
        }


class Pool(Step):
    """A dense layer on each graph's pooled node states, its own states and its own features."""

    def __init__(self, reads: Sequence[Slot], feature_width: int, write: str, options: ModelOptions) -> None:
        members = dict.fromkeys(membership(slot.node_type) for slot in reads if slot.owner != GRAPH)
        super().__init__(reads, {Slot(GRAPH, write): options.hidden}, members)
        self.how = options.pool
        self.linear = nn.Linear(options.hidden * len(reads) + feature_width, options.hidden, bias=False)
        self.finish = Finish(options.hidden, options)

    def forward(self, hop: Hop, states: States) -> States:
        parts = [hop.features(GRAPH)]
        for slot in self.reads:
            name, x = slot.node_type, states[slot]
            parts.append(
                hop.own(name, x)
                if name == GRAPH
                else hop.blocks[membership(name)].pool(hop.sending(name, x), self.how)
            )
        return dict.fromkeys(self.writes, self.finish(hop, GRAPH, self.linear(torch.cat(parts, 1))))

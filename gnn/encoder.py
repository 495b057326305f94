"""A stack of hops over a typed graph."""

from collections.abc import Iterable, Sequence
from functools import reduce

import torch
from torch import nn

from gnn.hop import Hop, States
from gnn.kernels.activation import activate, dropout
from gnn.layers import LAYERS
from gnn.options import ModelOptions
from gnn.schema import Relation, Schema

_INPUT_DROPOUT, _DROPOUT = 1, 2


class Step(nn.Module):
    """One hop's computation: a layer for each relation, summed by destination type, then activated.

    A type that no relation leads to gets a linear map of its own state.
    """

    def __init__(
        self, widths: dict[str, int], relations: Iterable[Relation], out: int, options: ModelOptions, last: bool
    ) -> None:
        super().__init__()
        self.options, self.out_width, self.last = options, out, last
        self.types = list(widths)
        self.relations = [relation for relation in relations if relation.dst in widths]
        self.unreached = [name for name in widths if all(relation.dst != name for relation in self.relations)]
        self.layers = nn.ModuleList(
            LAYERS[options.kind](widths[relation.dst], out, options, last) for relation in self.relations
        )
        self.linears = nn.ModuleList(nn.Linear(widths[name], out, bias=False) for name in self.unreached)
        self.biases = nn.ParameterList(torch.zeros(out) for _ in self.types)

    def forward(self, hop: Hop, states: States) -> States:
        sources, own = hop.split(states)
        out = {}
        for name, ids in hop.destinations.items():
            terms = [
                layer(hop.blocks[relation], sources[relation.src], own[name])
                for relation, layer in zip(self.relations, self.layers, strict=True)
                if relation.dst == name
            ] or [self.linears[self.unreached.index(name)](own[name])]
            total, bias = reduce(torch.add, terms), self.biases[self.types.index(name)]
            if self.last:
                out[name] = total + bias
            else:
                rate = self.options.dropout if self.training else 0.0
                streams = hop.streams(name, ids if rate else ids[:0], _DROPOUT)
                out[name] = activate(total, bias, self.options.activation, streams, rate)
        return out


class Encoder(nn.Module):
    """Features to `out_width` values for the nodes of the `targets` types."""

    def __init__(self, schema: Schema, options: ModelOptions, targets: Sequence[str], out_width: int) -> None:
        super().__init__()
        self.options = options
        hops = [() if options.kind == "mlp" else schema.relations] * options.layers
        if len(schema.widths) > 1 and options.kind != "mlp":
            hops.insert(0, ())  # a hop with no edges brings every type to one width
        # Built from the output back, so that every parameter can reach the loss, as DDP requires.
        steps: list[Step] = []
        needed = set(targets)
        for depth, relations in reversed(list(enumerate(hops))):
            widths = {name: options.hidden if depth else schema.widths[name] for name in sorted(needed)}
            steps.insert(0, Step(widths, relations, options.hidden if steps else out_width, options, not steps))
            needed |= {relation.src for relation in steps[0].relations}
        self.steps = steps
        self.stack = nn.ModuleList(steps)

    def fanouts(self, wanted: Sequence[int]) -> list[int]:
        """A fanout for each step, nearest the seeds first: 0 for a step that reads no edges."""
        return [wanted[depth] if step.relations else 0 for depth, step in enumerate(reversed(self.steps))]

    @property
    def reads_stored_rows(self) -> bool:
        """Whether the input hop can be fused. Input dropout needs a copy of the rows."""
        return not (self.training and self.options.input_dropout)

    def forward(self, hops: Sequence[Hop], features: States) -> States:
        first = hops[0]
        states = first.read(features)
        if not self.reads_stored_rows:
            assert first.sources is not None
            rate = self.options.input_dropout
            for name, ids in first.sources.items():
                states[name] = dropout(states[name], first.streams(name, ids, _INPUT_DROPOUT), rate)
        for step, hop in zip(self.steps, hops, strict=True):
            states = step(hop, states)
        return states

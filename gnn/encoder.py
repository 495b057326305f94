"""A stack of steps over a typed graph."""

from collections.abc import Sequence
from functools import partial

from torch import nn

from gnn.hop import Hop, States
from gnn.kernels.activation import dropout
from gnn.layers import make_layer
from gnn.layers.graphnet import Master, Weave
from gnn.layers.polynomial import polynomial_steps
from gnn.options import ALL_NEIGHBOURS, ModelOptions
from gnn.sampling.sampler import Fanouts
from gnn.schema import FEATURES, GRAPH, Schema, Slot, membership
from gnn.steps import Conv, Finish, Jump, Pool, Step

OUTPUT = "output"
_INPUT_DROPOUT = 1


def _layer(
    schema: Schema, options: ModelOptions, read: str, widths: dict[str, int], write: str, out: int, depth: int
) -> list[Step]:
    is_output = write == OUTPUT
    finish = partial(Finish, out, options, is_output)
    if options.kind in ("poly", "cheb"):
        [relation] = schema.links
        name, residual = relation.dst, options.residual and read != FEATURES
        return polynomial_steps(
            relation, Slot(name, read), widths[name], Slot(name, write), finish(), options, residual
        )
    if options.kind == "graphnet":
        [(relation, edge_width)] = schema.links.items()
        weave = Weave(
            relation, read, None if depth else edge_width, write, options, depth + 1 == options.layers
        )
        return [weave, Master(relation.dst, read, write, options)] if GRAPH in widths else [weave]
    links = {} if options.kind == "mlp" else schema.links
    layers = {
        relation: make_layer(options, widths[relation.dst], out, width, is_output)
        for relation, width in links.items()
    }
    return [Conv(read, widths, write, finish, layers)]


class Encoder(nn.Module):
    """Features to `out_width` values, named OUTPUT, for the nodes of the `targets` types."""

    def __init__(self, schema: Schema, options: ModelOptions, targets: Sequence[str], out_width: int) -> None:
        super().__init__()
        self.options = options
        hidden, pools = options.hidden, GRAPH in targets
        with_master = options.kind == "graphnet" and (pools or options.has_master)
        widths = {name: schema.widths[name] for name in (*schema.node_types, *[GRAPH] * with_master)}
        steps: list[Step] = []
        read, written = FEATURES, []
        if options.kind == "graphnet" or (len(widths) > 1 and options.kind != "mlp"):
            steps.append(
                Conv(read, widths, "input", partial(Finish, hidden, options), {})
            )  # all types at one width
            read, widths = "input", dict.fromkeys(widths, hidden)
        # As in the papers, the last layer gives the output itself wherever it can.
        has_head = pools or options.jumping or options.residual or options.kind == "graphnet"
        for depth in range(options.layers):
            write, out = (
                (f"layer{depth}", hidden) if has_head or depth + 1 < options.layers else (OUTPUT, out_width)
            )
            steps += _layer(schema, options, read, widths, write, out, depth)
            read, widths = write, dict.fromkeys(widths, out)
            written.append(write)
        reads = written if options.jumping else written[-1:]
        self.embedding = next((name for name in reversed(written) if name != OUTPUT), OUTPUT)
        if pools:
            members = [name for name in widths if name == GRAPH or membership(name) in schema.relations]
            steps.append(
                Pool(
                    [Slot(name, read) for name in members for read in reads],
                    schema.widths[GRAPH],
                    "pooled",
                    options,
                )
            )
            reads, self.embedding = ["pooled"], "pooled"
        if has_head:
            steps.append(Jump(reads, targets, hidden, OUTPUT, out_width))
        needed = set(targets)
        for step in reversed(steps):
            step.restrict(needed)
            needed |= {relation.src for relation in step.relations}
        self.steps = [step for step in steps if step.writes]
        self.stack = nn.ModuleList(self.steps)

    def plan(self, fanouts: Sequence[int] | None = None) -> list[Fanouts]:
        """What each step reads, nearest the seeds first. With no fanouts, all neighbours."""
        remaining = list(fanouts or ())
        plan: list[Fanouts] = []
        for step in reversed(self.steps):
            links = [relation for relation in step.relations if GRAPH not in (relation.src, relation.dst)]
            fanout = remaining.pop(0) if links and remaining else ALL_NEIGHBOURS
            plan.append(
                {relation: fanout if relation in links else ALL_NEIGHBOURS for relation in step.relations}
            )
        return plan

    @property
    def fusable(self) -> bool:
        """Whether the input hop can read stored rows in place. Input dropout needs a copy of them."""
        return self.steps[0].fusable and not (self.training and self.options.input_dropout)

    def forward(self, hops: Sequence[Hop], features: States) -> States:
        """Every state computed. The seeds' rows come first in each."""
        first = hops[0]
        states = first.read(features)
        if self.training and (rate := self.options.input_dropout):
            assert first.sources is not None
            for name, ids in first.sources.items():
                slot = Slot(name, FEATURES)
                states[slot] = dropout(states[slot], first.streams(name, ids, _INPUT_DROPOUT), rate)
        for step, hop in zip(self.steps, hops, strict=True):
            states |= step(hop, states)
        return states

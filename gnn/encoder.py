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


def _body(
    schema: Schema, options: ModelOptions, with_master: bool, out_width: int | None
) -> tuple[list[Step], list[str]]:
    """The layers' steps, and the names of the layers' states. With an `out_width` the last is the OUTPUT."""
    hidden, read = options.hidden, FEATURES
    widths = {name: schema.widths[name] for name in (*schema.node_types, *[GRAPH] * with_master)}
    steps: list[Step] = []
    if options.kind == "graphnet" or (len(widths) > 1 and options.kind != "mlp"):
        # All types at one width first.
        steps.append(Conv(read, widths, "input", partial(Finish, hidden, options), {}))
        read, widths = "input", dict.fromkeys(widths, hidden)
    outputs = [(f"layer{depth}", hidden) for depth in range(options.layers)]
    if out_width is not None:
        outputs[-1] = OUTPUT, out_width
    for depth, (write, out) in enumerate(outputs):
        steps += _layer(schema, options, read, widths, write, out, depth)
        read, widths = write, dict.fromkeys(widths, out)
    return steps, [name for name, _ in outputs]


class Encoder(nn.Module):
    """Features to `out_width` values, named OUTPUT, for the nodes of the `targets` types."""

    def __init__(self, schema: Schema, options: ModelOptions, targets: Sequence[str], out_width: int) -> None:
        super().__init__()
        self.options = options
        pools, is_graphnet = GRAPH in targets, options.kind == "graphnet"
        with_master = is_graphnet and (pools or options.has_master)
        # As in the papers, the last layer gives the output itself wherever it can.
        has_head = pools or options.jumping or options.residual or is_graphnet
        steps, written = _body(schema, options, with_master, None if has_head else out_width)
        reads = written if options.jumping else written[-1:]
        self.embedding = next((name for name in reversed(written) if name != OUTPUT), OUTPUT)
        if pools:
            members = [name for name in schema.node_types if membership(name) in schema.relations]
            slots = [Slot(name, read) for name in (*members, *[GRAPH] * with_master) for read in reads]
            steps.append(Pool(slots, schema.widths[GRAPH], "pooled", options))
            reads, self.embedding = ["pooled"], "pooled"
        if has_head:
            steps.append(Jump(reads, targets, options.hidden, OUTPUT, out_width))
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

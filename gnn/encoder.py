"""A stack of steps over a typed graph."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from torch import nn

from gnn.hop import Hop, States
from gnn.inputs import Complete
from gnn.kernels.activation import dropout
from gnn.layers.graphnet import Master, Weave
from gnn.layers.lifted import Conv
from gnn.layers.polynomial import polynomial_steps
from gnn.options import ALL_NEIGHBOURS, ModelOptions
from gnn.sampling.sampler import Fanouts
from gnn.schema import FEATURES, GRAPH, TIME_WIDTH, Relation, Schema, Slot, membership
from gnn.steps import Finish, Jump, Pool, Step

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
    links = {
        relation: width + TIME_WIDTH * (relation in schema.timed) for relation, width in schema.links.items()
    }
    if options.kind == "graphnet":
        [(relation, edge_width)] = links.items()
        weave = Weave(
            relation, read, None if depth else edge_width, write, options, depth + 1 == options.layers
        )
        return [weave, Master(relation.dst, read, write, options)] if GRAPH in widths else [weave]
    return [Conv(read, widths, write, finish, {} if options.kind == "mlp" else links)]


def _body(
    schema: Schema, options: ModelOptions, with_master: bool, out_width: int | None
) -> tuple[list[Step], list[str]]:
    """The layers' steps, and the names of the layers' states. With an `out_width` the last is the OUTPUT."""
    hidden, read = options.hidden, FEATURES
    widths = {name: schema.widths[name] for name in (*schema.node_types, *[GRAPH] * with_master)}
    steps: list[Step] = []
    if options.kind == "graphnet":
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
        self.options, self.complete, self.types = options, Complete(schema, options), list(schema.widths)
        completed = {slot.node_type: width for slot, width in self.complete.writes.items()}
        schema = replace(schema, widths=schema.widths | completed)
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
        self.complete.restrict(needed)
        self.steps = [step for step in steps if step.writes]
        self.stack = nn.ModuleList(self.steps)

    def plan(self, fanouts: Mapping[Relation, Sequence[int]] | None = None) -> list[Fanouts]:
        """What each step reads, nearest the seeds first. With no fanouts, all neighbours."""
        plan: list[Fanouts] = []
        depth = 0
        for step in reversed(self.steps):
            links = [relation for relation in step.relations if GRAPH not in (relation.src, relation.dst)]
            plan.append(
                {
                    relation: fanouts[relation][depth] if fanouts and relation in links else ALL_NEIGHBOURS
                    for relation in step.relations
                }
            )
            depth += bool(links)
        return plan

    @property
    def fused(self) -> set[str]:
        """The types whose stored rows the input hop can read in place. Input dropout needs a copy."""
        if not self.steps[0].fusable or (self.training and self.options.input_dropout):
            return set()
        return set(self.types) - {slot.node_type for slot in self.complete.writes}

    def forward(self, hops: Sequence[Hop], features: States) -> States:
        """Every state computed, from the features that the first hop read. The seeds' rows come first."""
        first, states = hops[0], dict(features)
        for name, ids in first.sources.items():
            slot = Slot(name, FEATURES)
            if slot in self.complete.writes:
                states[slot] = self.complete.rows(first, name, states[slot])
            if self.training and (rate := self.options.input_dropout):
                states[slot] = dropout(states[slot], first.streams(name, ids, _INPUT_DROPOUT), rate)
        for step, hop in zip(self.steps, hops, strict=True):
            states |= step(hop, states)
        return states

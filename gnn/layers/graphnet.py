"""Graph network (Battaglia et al. 2018; Sanchez-Lengeling et al. 2021).

    e' = MLP(e + [W h_u + W h_v] + [W g])
    h' = MLP(h + [W pool of e' into v] + [W g])
    g' = MLP(g + [W pool of h'] + [W pool over v of the pool of e' into v])

Each bracket is a route that can be switched off. The master node g is the GRAPH node that a node
belongs to, and takes a hop of its own after the nodes'.
"""

import torch
from torch import Tensor, nn

from gnn.hop import Hop, States
from gnn.kernels.activation import ACTIVATIONS
from gnn.kernels.dense import Linear, linear
from gnn.layers.weights import MlpTail
from gnn.options import ModelOptions
from gnn.schema import GRAPH, Relation, Slot, membership
from gnn.steps import Finish, Step


def _routes(options: ModelOptions, *names: str) -> nn.ModuleDict:
    hidden = options.hidden
    widths = {name: 2 * hidden if name == "nodes_to_edges" else hidden for name in names}
    return nn.ModuleDict(
        {name: Linear(widths[name], hidden, bias=False) for name in names if name in (options.routes or ())}
    )


def _pooled(node_type: str, name: str) -> Slot:
    return Slot(node_type, f"{name}.edges")


class Weave(Step):
    """Updates edges, then nodes. In the first layer the edges' states are their features."""

    fusable = False

    def __init__(
        self,
        relation: Relation,
        read: str,
        edge_width: int | None,
        write: str,
        options: ModelOptions,
        is_last: bool,
    ) -> None:
        name, hidden = relation.dst, options.hidden
        routes = _routes(options, "nodes_to_edges", "edges_to_nodes", "master_to_nodes", "master_to_edges")
        reads, writes, relations = [Slot(name, read)], [Slot(name, write)], [relation]
        if "master_to_nodes" in routes or "master_to_edges" in routes:
            reads.append(Slot(GRAPH, read))
            relations.append(membership(name).reversed())
        reads += [Slot(relation, read)] * (edge_width is None)
        writes += [Slot(relation, write)] * (not is_last) + [_pooled(name, write)] * (
            "edges_to_master" in (options.routes or ())
        )
        super().__init__(reads, dict.fromkeys(writes, hidden), relations)
        self.read, self.write, self.options, self.routes = read, write, options, routes
        self.edge = Linear(hidden if edge_width is None else max(edge_width, 1), hidden, bias=False)
        self.node = Linear(hidden, hidden, bias=False)
        self.edge_tail, self.node_tail = (MlpTail(hidden, hidden, options.activation) for _ in range(2))
        self.finish = Finish(hidden, options)

    def forward(self, hop: Hop, states: States) -> States:
        relation, routes, options = self.relations[0], self.routes, self.options
        name, block = relation.dst, hop.blocks[relation]
        x, own = hop.split(name, states[Slot(name, self.read)])
        carried = states.get(Slot(relation, self.read))
        edges = self.edge(block.features if carried is None else carried[: len(block.edges)])
        nodes = self.node(own)
        if "nodes_to_edges" in routes:
            sending, receiving = routes["nodes_to_edges"].get_parameter("weight").chunk(2, dim=1)
            edges = edges + block.gather(linear(x, sending)) + block.spread(linear(own, receiving))
        if len(self.relations) > 1:
            master = hop.blocks[self.relations[1]].mean(hop.sending(GRAPH, states[Slot(GRAPH, self.read)]))
            if "master_to_edges" in routes:
                edges = edges + block.spread(routes["master_to_edges"](master))
            if "master_to_nodes" in routes:
                nodes = nodes + routes["master_to_nodes"](master)
        edges = ACTIVATIONS[options.activation](self.edge_tail(edges)).float()
        if options.residual and carried is not None:
            edges = edges + carried[: len(edges)]
        pooled = block.by_edge.pool(edges, options.pool)
        if "edges_to_nodes" in routes:
            nodes = nodes + routes["edges_to_nodes"](pooled)
        nodes = self.finish(hop, name, self.node_tail(nodes), own)
        out = {
            Slot(name, self.write): nodes,
            Slot(relation, self.write): edges,
            _pooled(name, self.write): pooled,
        }
        return {slot: out[slot] for slot in self.writes}


class Master(Step):
    def __init__(self, node_type: str, read: str, write: str, options: ModelOptions) -> None:
        routes = _routes(options, "nodes_to_master", "edges_to_master")
        senders = {"nodes_to_master": Slot(node_type, write), "edges_to_master": _pooled(node_type, write)}
        reads = [Slot(GRAPH, read), *(senders[route] for route in routes)]
        super().__init__(reads, {Slot(GRAPH, write): options.hidden}, [membership(node_type)] * bool(routes))
        self.options, self.routes = options, routes
        self.linear = Linear(options.hidden, options.hidden, bias=False)
        self.tail = MlpTail(options.hidden, options.hidden, options.activation)
        self.finish = Finish(options.hidden, options)

    def forward(self, hop: Hop, states: States) -> States:
        own = hop.own(GRAPH, states[self.reads[0]])
        total: Tensor = self.linear(own)
        for slot, route in zip(self.reads[1:], self.routes.values(), strict=True):
            members = hop.blocks[self.relations[0]]
            total = torch.add(
                total, route(members.pool(hop.sending(slot.node_type, states[slot]), self.options.pool))
            )
        return dict.fromkeys(self.writes, self.finish(hop, GRAPH, self.tail(total), own))

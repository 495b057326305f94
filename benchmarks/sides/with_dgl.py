"""DGL's DataLoader with `dgl.nn`."""

import dgl
import torch
from dgl import dataloading
from dgl import function as fn
from dgl import nn as layers
from torch import nn
from torch.nn.functional import cross_entropy

from benchmarks.sides.common import (
    HEADS,
    finish,
    gin_mlp,
    layer_widths,
    link_loss,
    load,
    main,
    median_step,
    stepper,
    timed,
)


class MPNN(nn.Module):
    """DGL has none, so this is Graphmill's formula on its built-in functions."""

    def __init__(self, width, hidden, out):
        super().__init__()
        self.source, self.destination, self.own = (nn.Linear(width, hidden) for _ in range(3))
        self.tail = gin_mlp(hidden, hidden, out)

    def forward(self, block, x):
        own = x[: block.num_dst_nodes()]
        block.edata["m"] = dgl.ops.u_add_v(block, self.source(x), self.destination(own)).relu()
        block.update_all(fn.copy_e("m", "m"), fn.sum("m", "h"))
        return self.tail[1:](self.tail[0](block.dstdata["h"]) + self.own(own))


def make_layer(case, width, out):
    heads = HEADS if out == case.hidden else 1
    if case.kind == "sage":
        return layers.SAGEConv(
            width, out, {"max": "pool", "mean_self": "gcn"}.get(case.variant, case.variant or "mean")
        )
    if case.kind == "gcn":
        return layers.GraphConv(width, out, allow_zero_in_degree=True)
    if case.kind == "gin":
        return layers.GINConv(gin_mlp(width, case.hidden, out), "sum", learn_eps=True)
    if case.kind == "mpnn":
        return MPNN(width, case.hidden, out)
    attention = {None: layers.GATConv, "gatv2": layers.GATv2Conv, "dot": layers.DotGatConv}[case.variant]
    return attention(width, out // heads, heads, allow_zero_in_degree=True)


class Stack(nn.Module):
    def __init__(self, case, width):
        super().__init__()
        self.layers = nn.ModuleList(make_layer(case, *widths) for widths in layer_widths(case, width))

    def layer(self, number, block, x):
        x = self.layers[number](block, x).flatten(1)
        return x if number + 1 == len(self.layers) else finish(x)

    def forward(self, blocks, x):
        for number, block in enumerate(blocks):
            x = self.layer(number, block, x)
        return x


def open_graph(case):
    features, edges = {name: load(path) for name, path in case.arrays["features"].items()}, {}
    for relation, files in case.arrays["relations"]:
        indices = load(files["indices"]).long()
        edges[tuple(relation)] = "csc", (load(files["indptr"]), indices, torch.arange(len(indices)))
    graph = dgl.heterograph(edges, {name: len(rows) for name, rows in features.items()})
    for name, rows in features.items():
        graph.nodes[name].data["feat"] = rows
    if weights := case.arrays["relations"][0][1].get("weights"):
        graph.edata["weight"] = load(weights)
    return graph


def examples(case, graph, split):
    """The nodes, and a label for every node of their type."""
    nodes = load(case.arrays[split]["nodes"])[:, 0].long()
    labels = torch.zeros(graph.num_nodes(case.target), dtype=torch.int64)
    return nodes, labels.index_copy_(0, nodes, load(case.arrays[split]["labels"]))


def node_level(case, graph):
    model, (nodes, graph.ndata["label"]) = (
        Stack(case, graph.ndata["feat"].shape[1]),
        examples(case, graph, "train"),
    )
    kind = dataloading.LaborSampler if case.sampler == "labor" else dataloading.NeighborSampler
    weights = "weight" if case.sampler == "weighted" else None
    sampler = kind(case.fanouts[::-1], prob=weights, prefetch_node_feats=["feat"], prefetch_labels=["label"])
    loader = dataloading.DataLoader(graph, nodes, sampler, batch_size=case.batch, shuffle=True)
    step = stepper(
        model,
        lambda batch: cross_entropy(
            model(batch[2], batch[2][0].srcdata["feat"]), batch[2][-1].dstdata["label"]
        ),
    )
    if case.work == "step":
        return median_step(lambda: loader, step)
    for batch in (batch for _ in range(case.epochs) for batch in loader):
        step(batch)
    with torch.no_grad():
        nodes, labels = examples(case, graph, "test")
        right = model([graph] * case.layers, graph.ndata["feat"]).argmax(1) == labels
    return {"accuracy": 100 * right[nodes].float().mean().item()}


def typed(case, graph):
    widths, model = {name: rows.shape[1] for name, rows in graph.ndata["feat"].items()}, nn.ModuleList()
    for _, out in layer_widths(case, 0):
        convs = {
            name: layers.SAGEConv((widths[src], widths[dst]), out, "mean")
            for src, name, dst in graph.canonical_etypes
        }
        model.append(layers.HeteroGraphConv(convs, "sum"))
        widths = dict.fromkeys(widths, out)
    nodes, labels = examples(case, graph, "train")
    sampler = dataloading.NeighborSampler(
        case.fanouts[::-1], prefetch_node_feats={name: ["feat"] for name in widths}
    )
    loader = dataloading.DataLoader(graph, {case.target: nodes}, sampler, batch_size=case.batch, shuffle=True)

    def loss(batch):
        _, seeds, blocks = batch
        x = blocks[0].srcdata["feat"]
        for conv, block in zip(model, blocks, strict=True):
            x = {name: rows if conv is model[-1] else finish(rows) for name, rows in conv(block, x).items()}
        return cross_entropy(x[case.target], labels[seeds[case.target]])

    return median_step(lambda: loader, stepper(model, loss))


def links(case, graph):
    model, (src, dst) = Stack(case, graph.ndata["feat"].shape[1]), graph.edges(order="eid")
    count = graph.num_nodes()
    reverse = torch.empty_like(src).index_copy_(
        0, (src * count + dst).argsort(), (dst * count + src).argsort()
    )
    sampler = dataloading.as_edge_prediction_sampler(
        dataloading.NeighborSampler(case.fanouts[::-1], prefetch_node_feats=["feat"]),
        exclude="reverse_id",
        reverse_eids=reverse,
        negative_sampler=dataloading.negative_sampler.Uniform(1),
    )
    loader = dataloading.DataLoader(
        graph, torch.arange(len(src)), sampler, batch_size=case.batch, shuffle=True
    )

    def loss(batch):
        _, *pairs, blocks = batch
        h = model(blocks, blocks[0].srcdata["feat"])
        return link_loss(
            torch.cat([dgl.ops.u_dot_v(side, h, h)[:, 0] for side in pairs]), pairs[0].num_edges()
        )

    return median_step(lambda: loader, stepper(model, loss))


def graph_level(case, graph):
    plain = graph["edge"]
    member = next(files for relation, files in case.arrays["relations"] if relation[1] == "__member__")
    members = load(member["indices"]).long().split(load(member["indptr"]).diff().tolist())
    ids, labels = (load(case.arrays["train"][name])[:4096] for name in ("nodes", "labels"))
    graphs = [
        (plain.subgraph(members[number], store_ids=False), label)
        for number, label in zip(ids[:, 0], labels, strict=True)
    ]
    model = nn.ModuleList(
        [
            Stack(case, plain.ndata["feat"].shape[1]),
            nn.Linear(case.hidden, case.hidden),
            nn.Linear(case.hidden, case.classes),
        ]
    )

    def loss(batch):
        many, wanted = batch
        many.ndata["h"] = finish(model[0]([many] * case.layers, many.ndata["feat"]))
        return cross_entropy(model[2](finish(model[1](dgl.sum_nodes(many, "h")))), wanted)

    loader = dataloading.GraphDataLoader(graphs, batch_size=case.batch, shuffle=True)
    return median_step(lambda: loader, stepper(model, loss))


def layer_by_layer(model, graph):
    """As in DGL's examples."""
    x, sampler = graph.ndata["feat"], dataloading.MultiLayerFullNeighborSampler(1)
    for number in range(len(model.layers)):
        loader = dataloading.DataLoader(graph, torch.arange(graph.num_nodes()), sampler, batch_size=4096)
        x = torch.cat([model.layer(number, block, x[inputs]) for inputs, _, [block] in loader])


def run(case, graph):
    if case.work in ("score", "score by layer"):
        model = Stack(case, graph.ndata["feat"].shape[1])
        if case.work == "score":
            return timed(lambda: model([graph] * case.layers, graph.ndata["feat"]))
        return timed(lambda: layer_by_layer(model, graph))
    if case.level != "node":
        return (links if case.level == "link" else graph_level)(case, graph)
    return (typed if len(graph.ntypes) > 1 else node_level)(case, graph)


if __name__ == "__main__":
    main(open_graph, run)

"""PyG with pyg-lib's sampler. Layers are trimmed wherever the loader allows."""

import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch_geometric import loader as loaders
from torch_geometric import nn as layers
from torch_geometric.data import Data
from torch_geometric.utils import scatter, trim_to_layer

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
)


class GraphNet(nn.Module):
    """Graphmill's routes, through MetaLayer."""

    class Edge(nn.Sequential):
        def forward(self, src, dst, edges, *_):
            return super().forward(torch.cat([src, dst, edges], 1)).relu()

    class Node(nn.Sequential):
        def forward(self, x, index, edges, *_):
            return super().forward(torch.cat([x, scatter(edges, index[1], 0, len(x), "mean")], 1))

    def __init__(self, case, width):
        super().__init__()
        hidden = case.hidden
        self.first, self.last = nn.Linear(width, hidden), nn.Linear(hidden, case.classes)
        self.layers = nn.ModuleList(
            layers.MetaLayer(
                self.Edge(gin_mlp(2 * hidden + (hidden if depth else 1), hidden, hidden)),
                self.Node(gin_mlp(2 * hidden, hidden, hidden)),
            )
            for depth in range(case.layers)
        )

    def forward(self, batch):
        x, index, edges = finish(self.first(batch.x)), batch.edge_index, torch.ones(batch.num_edges, 1)
        for depth, layer in enumerate(self.layers):
            x, index, edges = trim_to_layer(
                depth, batch.num_sampled_nodes, batch.num_sampled_edges, x, index, edges
            )
            x, edges, _ = layer(x, index, edges)
            x = finish(x)
        return self.last(x)


def make_layer(case, width, out):
    heads = HEADS if out == case.hidden else 1
    return {
        "sage": lambda: layers.SAGEConv(width, out),
        "gcn": lambda: layers.GCNConv(width, out),
        "gin": lambda: layers.GINConv(gin_mlp(width, case.hidden, out), train_eps=True),
        "gat": lambda: layers.GATConv(width, out // heads, heads),
        "cheb": lambda: layers.ChebConv(width, out, 2),
        "poly": lambda: layers.TAGConv(width, out, 1),
    }[case.kind]()


class Stack(nn.Module):
    def __init__(self, case, width):
        super().__init__()
        self.layers = nn.ModuleList(make_layer(case, *widths) for widths in layer_widths(case, width))
        self.takes_pairs = case.kind in ("sage", "gin", "gat")

    def forward(self, batch):
        x, index, sizes = batch.x, batch.edge_index, getattr(batch, "num_sampled_nodes", None)
        for depth, layer in enumerate(self.layers):
            if sizes:
                index = index[:, : sum(batch.num_sampled_edges[: len(self.layers) - depth])]
                rows = sum(sizes[: len(self.layers) - depth])
                x = layer((x, x[:rows]), index) if self.takes_pairs else layer(x, index)[:rows]
            else:
                x = layer(x, index)
            x = x if layer is self.layers[-1] else finish(x)
        return x


def open_graph(case):
    files, x = case.arrays["relations"][0][1], load(case.arrays["features"]["node"])
    return Data(
        x, torch.stack([load(files["indices"]).long(), torch.repeat_interleave(load(files["indptr"]).diff())])
    )


def graph_level(case, data):
    member = next(files for relation, files in case.arrays["relations"] if relation[1] == "__member__")
    members, sizes = load(member["indices"]).long(), load(member["indptr"]).diff()
    owner = torch.empty_like(members).index_copy_(0, members, torch.repeat_interleave(sizes))
    places = torch.arange(len(members)) - torch.repeat_interleave(sizes.cumsum(0) - sizes, sizes)
    local, owners = torch.empty_like(members).index_copy_(0, members, places), owner[data.edge_index[1]]
    edges = local[data.edge_index[:, owners.argsort()]].split(owners.bincount().tolist(), dim=1)
    rows = data.x[members].split(sizes.tolist())
    ids, labels = (load(case.arrays["train"][name])[:4096] for name in ("nodes", "labels"))
    graphs = [
        Data(rows[number], edges[number], y=label) for number, label in zip(ids[:, 0], labels, strict=True)
    ]
    model = nn.ModuleList(
        [
            Stack(case, data.x.shape[1]),
            nn.Linear(case.hidden, case.hidden),
            nn.Linear(case.hidden, case.classes),
        ]
    )

    def loss(batch):
        pooled = layers.global_add_pool(finish(model[0](batch)), batch.batch)
        return cross_entropy(model[2](finish(model[1](pooled))), batch.y)

    loader = loaders.DataLoader(graphs, case.batch, shuffle=True)
    return median_step(lambda: loader, stepper(model, loss))


def run(case, data):
    if case.level == "graph":
        return graph_level(case, data)
    model = (GraphNet if case.kind == "graphnet" else Stack)(case, data.x.shape[1])
    nodes = load(case.arrays["train"]["nodes"]).long()
    usual = {"batch_size": case.batch, "shuffle": True, "is_sorted": True}
    if case.level == "link":  # PyG leaves a batch's own links in, which saves it time
        loader = loaders.LinkNeighborLoader(
            data, case.fanouts, edge_label_index=nodes.T, neg_sampling="triplet", **usual
        )

        def loss(batch):
            h = model(batch)
            scores = [
                (h[batch.src_index] * h[others]).sum(1)
                for others in (batch.dst_pos_index, batch.dst_neg_index)
            ]
            return link_loss(torch.cat(scores), len(scores[0]))

    else:
        loader = loaders.NeighborLoader(data, case.fanouts, nodes[:, 0], **usual)
        labels = load(case.arrays["train"]["labels"])

        def loss(batch):
            return cross_entropy(model(batch)[: batch.batch_size], labels[batch.input_id])

    return median_step(lambda: loader, stepper(model, loss))


if __name__ == "__main__":
    main(open_graph, run)

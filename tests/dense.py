"""Each layer's formula on dense matrices, written without any of the product's primitives."""

from types import SimpleNamespace

import numpy as np
import torch
from torch.nn import functional as F

from gnn.layers.graphnet import Master, Weave
from gnn.layers.lifted import Conv
from gnn.layers.polynomial import Expand
from tests.graphs import EdgeList, keys_for


class Dense:
    """a[v, u] is the weight of the edge u -> v, and e[v, u] its features."""

    def __init__(self, edges, keys=None):
        self.x = torch.tensor(edges.x)
        n = len(self.x)
        self.eye, self.a = torch.eye(n), torch.zeros(n, n)
        self.a[edges.dst, edges.src] = 1.0 if edges.weights is None else torch.tensor(edges.weights)
        self.keys = keys_for(n) if keys is None else keys
        self.e = torch.ones(n, n, 1)
        if edges.features is not None:
            self.e = torch.zeros(n, n, edges.features.shape[1])
            self.e[edges.dst, edges.src] = torch.tensor(edges.features)

    def gcn(self, layer, h):
        b = self.a + self.eye
        return (b / b.sum(1, keepdim=True).sqrt() / b.sum(0, keepdim=True).sqrt()) @ h @ layer.weight.T

    def sage(self, layer, h, aggregator, own=None):
        a = self.a + self.eye * (aggregator == "mean_self")
        if aggregator == "max":
            pooled = layer.pool(h).relu()[None].expand(len(h), -1, -1)
            summary = pooled.masked_fill((a == 0)[:, :, None], -1).max(1).values.clamp(min=0)
        elif aggregator == "lstm":
            by_key = torch.tensor(self.keys).argsort()
            rows = [h[by_key[row[by_key] > 0]] for row in a]
            summary = torch.stack(
                [layer.lstm(row)[0][-1] if len(row) else torch.zeros(layer.lstm.hidden_size) for row in rows]
            )
        else:
            summary = (a / a.sum(1, keepdim=True)).nan_to_num() @ h
        own = h if own is None else own
        out = torch.cat([summary, own], 1) @ torch.cat([layer.neighbours, layer.own], 1).T
        shares = (self.a / self.a.sum(1, keepdim=True)).nan_to_num()
        return out if layer.edge is None else out + (shares[:, :, None] * self.e).sum(1) @ layer.edge.T

    def tail(self, tail, x):
        return tail.linear(tail.norm(x + tail.bias).relu())

    def gin(self, layer, h):
        total = (
            self.a @ h
            if layer.edge is None
            else (self.a[:, :, None] * (h[None] + layer.edge(self.e)).relu()).sum(1)
        )
        return self.tail(layer.tail, ((1 + layer.epsilon) * h + total) @ layer.first.T)

    def mpnn(self, layer, h):
        inner = (
            layer.source(h)[None] + layer.destination(h)[:, None] + (layer.edge(self.e) if layer.edge else 0)
        )
        return self.tail(
            layer.tail, (self.a[:, :, None] * layer.messages(inner.relu())).sum(1) + layer.own(h)
        )

    def gat(self, layer, h, attention):
        def heads(x):
            return x.unflatten(-1, layer.shape)

        z = heads(h @ layer.weight)

        def score(extra):
            if attention == "additive":
                return F.leaky_relu(
                    (z * layer.source).sum(-1)[None] + (z * layer.destination).sum(-1)[:, None] + extra, 0.2
                )
            extra = heads(extra) if torch.is_tensor(extra) else extra
            if attention == "gatv2":
                return (
                    F.leaky_relu(z[None] + extra + heads(h @ layer.query)[:, None], 0.2) * layer.vector
                ).sum(-1)
            return ((heads(h @ layer.key)[None] + extra) * heads(h @ layer.query)[:, None]).sum(
                -1
            ) / layer.shape[1] ** 0.5

        weights = (
            self.a[:, :, None] * score(layer.edge(self.e) if layer.edge else 0).exp()
            + self.eye[:, :, None] * score(0).exp()
        )
        mixed = torch.einsum("vuh,uhd->vhd", weights / weights.sum(1, keepdim=True), z)
        return mixed.mean(1) if layer.averages else mixed.flatten(1)

    def laplacian(self, normalized):
        if not normalized:
            return self.a.sum(1).diag() - self.a
        return (
            self.eye
            - (self.a / self.a.sum(1, keepdim=True).sqrt() / self.a.sum(0, keepdim=True).sqrt()).nan_to_num()
        )

    def polynomial(self, weights, h, options):
        laplacian = self.laplacian(options.laplacian == "normalized")
        if options.kind == "poly":
            basis = [laplacian.matrix_power(power) for power in range(len(weights))]
        else:
            basis = [self.eye, 2 * laplacian / (options.lambda_max or 2) - self.eye]
            while len(basis) < len(weights):
                basis.append(2 * basis[1] @ basis[-1] - basis[-2])
        return sum(matrix @ h @ weight.T for matrix, weight in zip(basis, weights, strict=True))

    def finish(self, finish, x, before, options):
        if finish.is_output:
            return x + finish.bias
        activation = getattr(F, options.activation)
        x = activation((finish.norm(x) if finish.norm else x) + finish.bias)
        return x + before if options.residual and before.shape == x.shape else x

    def layer(self, step, h, options):
        if options.kind == "mlp":
            return step.linears[0](h)
        [layer] = step.layers
        if options.kind == "sage" or options.norm == "mean":
            return self.sage(layer, h, options.aggregator)
        return (
            self.gat(layer, h, options.attention)
            if options.kind == "gat"
            else getattr(self, options.kind)(layer, h)
        )

    def graphnet(self, steps, options):
        first, n = steps[0], len(self.x)
        h, e = self.finish(first.finishes[0], first.linears[0](self.x), self.x, options), self.e
        g = (
            self.finish(first.finishes[1], first.linears[1](torch.ones(1, 1)), torch.ones(1, 1), options)
            if options.has_master
            else None
        )

        def route(step, name, x):
            return step.routes[name](x) if name in step.routes else 0

        for step in steps[1:-1]:
            if isinstance(step, Weave):
                ends = torch.cat([h[None].expand(n, -1, -1), h[:, None].expand(-1, n, -1)], 2)
                e = self.tail(
                    step.edge_tail,
                    step.edge(e) + route(step, "nodes_to_edges", ends) + route(step, "master_to_edges", g),
                ).relu()
                pooled = ((self.a / self.a.sum(1, keepdim=True)).nan_to_num()[:, :, None] * e).sum(1)
                inner = (
                    step.node(h) + route(step, "edges_to_nodes", pooled) + route(step, "master_to_nodes", g)
                )
                h = self.finish(step.finish, self.tail(step.node_tail, inner), h, options)
            else:
                assert isinstance(step, Master)
                inner = (
                    step.linear(g)
                    + route(step, "nodes_to_master", h.mean(0))
                    + route(step, "edges_to_master", pooled.mean(0))
                )
                g = self.finish(step.finish, self.tail(step.tail, inner), g, options)
        return steps[-1].linears[0](h)

    def __call__(self, model):
        options, steps = model.spec.options, model.encoder.steps
        if options.kind == "graphnet":
            return self.graphnet(steps, options)
        h, outputs = self.x, []
        for number, step in enumerate(steps):
            if isinstance(step, Conv):
                outputs.append(h := self.finish(step.finishes[0], self.layer(step, h, options), h, options))
            elif isinstance(step, Expand):
                finish = steps[number + options.order].finish
                outputs.append(
                    h := self.finish(finish, self.polynomial(list(step.weights), h, options), h, options)
                )
        if options.jumping or options.residual:
            return steps[-1].linears[0](torch.cat(outputs if options.jumping else [h], 1))
        return h


def _relation_term(layer, graph, relation, x, own, options):
    """A relation between two types is a plain graph on both types' nodes, read at the destinations."""
    edges, src_keys = graph.adjacency[relation], graph.keys[relation.src]
    dst = np.repeat(np.arange(len(own)), np.diff(edges.indptr))
    first = len(x) * (relation.src != relation.dst)
    keys = np.concatenate([src_keys[:first], graph.keys[relation.dst]])
    dense = Dense(EdgeList(edges.indices, first + dst, np.zeros(len(keys)), None, None), keys)
    if first and options.kind == "gcn" and options.norm == "symmetric":
        a = dense.a[first:, :first]
        incoming, outgoing = a.sum(1, keepdim=True) + 1, a.sum(0, keepdim=True) + 1
        return ((a / (incoming * outgoing).sqrt()) @ x + own / incoming) @ layer.weight.T
    if first and x.shape[1] != own.shape[1]:
        h, own = F.pad(x, (0, 0, 0, len(own))), F.pad(own, (0, 0, first, 0))
        return dense.sage(layer, h, options.aggregator, own)[first:]
    return dense.layer(SimpleNamespace(layers=[layer]), torch.cat([x[:first], own]), options)[first:]


def typed_formula(model, graph):
    options, h = model.spec.options, {name: torch.tensor(rows) for name, rows in graph.features.items()}
    for step in model.encoder.steps:
        totals = {
            name: root(h[name]) for name, root in zip(step.rooted, step.linears, strict=True) if name in h
        }
        adapters = dict(zip(step.adapted, step.adapters, strict=True))
        for relation, layer in zip(step.lifted, step.layers, strict=True):
            own = h[relation.dst] @ adapters[relation].T if relation in adapters else h[relation.dst]
            term = _relation_term(layer, graph, relation, h[relation.src], own, options)
            totals[relation.dst] = totals.get(relation.dst, 0) + term
        h = {
            name: Dense.finish(None, finish, totals[name], h[name], options)
            for name, finish in zip(step.types, step.finishes, strict=True)
        }
    return h[model.spec.target]

"""Small graphs in memory, and ways of running a model on them."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from gnn.distributed import Ranks
from gnn.encoder import OUTPUT
from gnn.graph import Adjacency, Graph
from gnn.hashing import mix
from gnn.layerwise import infer_layerwise
from gnn.model import Model, ModelSpec
from gnn.options import ModelOptions
from gnn.placement import place
from gnn.sampling.sampler import CPU, Sampler
from gnn.schema import Relation, Slot
from gnn.tasks.objectives import Classification
from gnn.timeline import Timeline

EDGE = Relation("node", "edge", "node")


def adjacency(src, dst, src_keys, destinations, weights=None, features=None):
    src, dst = np.asarray(src, np.int64), np.asarray(dst, np.int64)
    order = np.lexsort((src_keys[src], dst))
    return Adjacency(
        np.searchsorted(dst[order], np.arange(destinations + 1)),
        src[order].astype(np.int32),
        None if weights is None else np.asarray(weights, np.float32)[order],
        np.bincount(dst, weights, destinations).astype(np.float32),
        np.bincount(src, weights, len(src_keys)).astype(np.float32),
        None if features is None else np.asarray(features, np.float32)[order],
    )


def keys_for(count, start=1):
    return mix(np.arange(start, start + count))


def plain_graph(src, dst, x, weights=None, edge_features=None, keys=None):
    keys = keys_for(len(x)) if keys is None else keys
    edges = adjacency(src, dst, keys, len(x), weights, edge_features)
    return Graph({"node": keys}, {"node": np.asarray(x, np.float32)}, {EDGE: edges})


@dataclass
class EdgeList:
    src: np.ndarray
    dst: np.ndarray
    x: np.ndarray
    weights: np.ndarray | None
    features: np.ndarray | None

    @property
    def graph(self):
        return plain_graph(self.src, self.dst, self.x, self.weights, self.features)


def timed_graph(src, dst, times, x, weights=None, window=None):
    graph, src, dst, times = plain_graph(src, dst, x, weights), *map(np.asarray, (src, dst, times))

    def line(ends, others):
        order = np.lexsort((graph.keys["node"][others], times, ends))
        indptr = np.searchsorted(ends[order], np.arange(len(x) + 1))
        totals = None
        if weights is not None:
            totals = np.concatenate(
                [row.cumsum() for row in np.split(weights[order].astype(float), indptr[1:-1])]
            )
        return Timeline(indptr, times[order], totals, window), order

    (incoming, order), (outgoing, _) = line(dst, src), line(src, dst)
    changes = {"indices": src[order].astype(np.int32), "weights": None if weights is None else weights[order]}
    return replace(
        graph,
        adjacency={EDGE: replace(graph.adjacency[EDGE], **changes, incoming=incoming, outgoing=outgoing)},
    )


def awkward(width=5, weighted=True, edge_width=0, nodes=24):
    """Directed. Node 0 is a hub, 3 has a self-loop, and the last node is isolated."""
    rng = np.random.default_rng(0)
    pairs = {
        *map(tuple, rng.integers(nodes - 1, size=(2 * nodes, 2))),
        *((u, 0) for u in range(1, nodes - 1)),
        (3, 3),
    }
    src, dst = np.array(sorted(pairs)).T
    weights = rng.integers(1, 4, len(src)).astype(np.float32) if weighted else None
    features = rng.standard_normal((len(src), edge_width), np.float32) if edge_width else None
    return EdgeList(src, dst, rng.standard_normal((nodes, width), np.float32), weights, features)


def two_types():
    """Nothing leads to a tag, `returned` is empty, and user 0 and item 0 have the same id."""
    rng = np.random.default_rng(1)
    keys = {"item": keys_for(9), "tag": keys_for(4, 100), "user": keys_for(14)}
    counts = {
        Relation("user", "bought", "item"): 30,
        Relation("item", "bought_by", "user"): 25,
        Relation("user", "follows", "user"): 20,
        Relation("tag", "marks", "item"): 8,
        Relation("item", "returned", "user"): 0,
    }
    edges = {}
    for relation, count in counts.items():
        sources, destinations = len(keys[relation.src]), len(keys[relation.dst])
        src, dst = np.divmod(rng.choice(sources * destinations, count, replace=False), destinations)
        edges[relation] = adjacency(src, dst, keys[relation.src], len(keys[relation.dst]))
    widths = {"item": 3, "tag": 2, "user": 6}
    return Graph(
        keys, {name: rng.standard_normal((len(keys[name]), widths[name]), np.float32) for name in keys}, edges
    )


def make_model(graph, target="node", classes=3, level="node", schema=(), recall=None, **options):
    """With random biases and norms too, so that no term can hide behind a zero."""
    options = ModelOptions(**{"kind": "sage", "hidden": 8, "dropout": 0.0, **options})
    spec = ModelSpec(
        options=options,
        graph=replace(graph.schema, **dict(schema)),
        recall=recall,
        level=level,
        target=target,
        objective=Classification(counts=(1,) * classes),
    )
    model, generator = Model(spec), torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn(parameter.shape, generator=generator)
    return model.eval()


def in_batches(model, graph, size=None, fuse=True, fanouts=None, moments=None, kind="uniform"):
    """Every node's output. With no size, the whole graph is one batch."""
    target, encoder = model.spec.target, model.encoder
    order = np.random.default_rng(0).permutation(graph.num_nodes(target))
    sampler, outputs = Sampler(graph, kind=kind, nested=model.spec.options.kind == "graphnet"), []
    for seeds in np.array_split(order, -(-len(order) // (size or len(order)))):
        plan = encoder.plan(fanouts and dict.fromkeys(graph.adjacency, fanouts))
        times = None if moments is None else {target: moments[seeds]}
        hops = sampler.sample({target: seeds}, plan, 0, encoder.fused if fuse else (), times=times)
        outputs.append(model(hops, hops[0].read(feature_tables(graph)), [torch.arange(len(seeds))]))
    return torch.cat(outputs)[np.argsort(order)]


def feature_tables(graph):
    return place(graph, CPU).features


class Tables(dict):
    finished = 0

    def settle(self, step, written):
        assert all(not np.isnan(self[slot]).any() for slot in written if slot in self)

    def create(self, slot, shape):
        self[slot] = np.full(shape, np.nan, np.float32)

    def write(self, slot, start, rows):
        self[slot][start : start + len(rows)] = rows

    read, release = dict.__getitem__, dict.__delitem__


def layer_by_layer(model, graph, moment=None, device=CPU, budgets=(None, 1000), max_edges=7):
    """By default some states fit the budget, and others don't."""
    slot, tables = Slot(model.spec.target, OUTPUT), Tables()
    placed = place(graph, device, budgets[0])
    infer_layerwise(
        model, placed, tables, {slot}, Ranks(device=device), budgets[1], moment, max_edges=max_edges
    )
    assert list(tables) == [slot], "every other table is released"
    return torch.tensor(tables[slot])


def gradients(model, outputs):
    weights = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(1))
    found = torch.autograd.grad(
        (outputs * weights).sum(), list(model.parameters()), allow_unused=True, materialize_grads=True
    )
    return dict(zip(dict(model.named_parameters()), found, strict=True))

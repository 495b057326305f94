"""Values that can be checked on paper."""

import numpy as np
import pytest
import torch

from gnn.graph import Graph
from gnn.sampling.sampler import Sampler
from gnn.schema import GRAPH, membership
from gnn.spectrum import largest_eigenvalue
from tests.graphs import (
    EDGE,
    adjacency,
    awkward,
    in_batches,
    keys_for,
    layer_by_layer,
    make_model,
    plain_graph,
)


def undirected(pairs, x):
    src, dst = np.array(pairs).T
    return plain_graph(np.append(src, dst), np.append(dst, src), x)


def one_layer(graph, weights, **options):
    """A model with these weights, in order, and no bias."""
    model = make_model(graph, classes=len(weights[0]), layers=1, **options)
    for parameter, value in zip(model.parameters(), [*weights, 0], strict=True):
        parameter.data[:] = torch.as_tensor(value)
    return in_batches(model, graph, 2).detach()


def test_gcn_on_a_star():
    matrix = one_layer(undirected([(0, 1), (0, 2), (0, 3)], np.eye(4)), [np.eye(4)], kind="gcn")
    r = 8**-0.5
    expected = [[1 / 4, r, r, r], [r, 1 / 2, 0, 0], [r, 0, 1 / 2, 0], [r, 0, 0, 1 / 2]]
    torch.testing.assert_close(matrix, torch.tensor(expected))
    eigenvalues = torch.linalg.eigvalsh(matrix)
    assert eigenvalues.min() > -1
    assert eigenvalues.max() == pytest.approx(1)


def test_a_filter_of_order_one():
    x = np.array([[1.0], [10.0], [100.0]])
    graph, laplacian = undirected([(0, 1), (0, 2)], x), np.array([[2, -1, -1], [-1, 1, 0], [-1, 0, 1]])
    np.testing.assert_allclose(
        one_layer(graph, [[[3.0]], [[0.0]]], kind="poly", laplacian="combinatorial"), 3 * x
    )
    np.testing.assert_allclose(
        one_layer(graph, [[[0.0]], [[2.0]]], kind="poly", laplacian="combinatorial"), 2 * laplacian @ x
    )
    assert largest_eigenvalue(graph.adjacency[EDGE]) == pytest.approx(3, rel=1e-4)


@pytest.mark.parametrize("kind", ["poly", "cheb"])
@pytest.mark.parametrize(("layers", "order"), [(1, 1), (1, 3), (2, 2)])
def test_a_filter_reaches_layers_times_order_hops(kind, layers, order):
    path, x = [(n, n + 1) for n in range(9)], np.ones((10, 2))
    model = make_model(undirected(path, x), kind=kind, layers=layers, order=order, activation="elu")
    before = in_batches(model, undirected(path, x))
    x[0] = 5
    changed = (in_batches(model, undirected(path, x)) - before).abs().amax(1) > 1e-6
    assert changed.nonzero().max() == layers * order


def test_mean_self_on_pixels_is_a_box_blur():
    image = torch.rand(6, 7, generator=torch.Generator().manual_seed(0))
    places = np.array([(row, column) for row in range(6) for column in range(7)])
    src, dst = (np.abs(places[:, None] - places[None]).max(2) == 1).nonzero()
    blurred = one_layer(
        plain_graph(src, dst, image.reshape(-1, 1)), [[[1.0]], [[0.0]]], kind="sage", aggregator="mean_self"
    )
    expected = torch.conv2d(image[None], torch.full((1, 1, 3, 3), 1 / 9))[0]
    torch.testing.assert_close(blurred.reshape(6, 7)[1:-1, 1:-1], expected)


@pytest.mark.parametrize("kind", ["uniform", "labor", "weighted"])
def test_a_sampled_sum_is_the_whole_sum(kind):
    graph = plain_graph(np.arange(1, 101), np.zeros(100), np.ones((101, 1)), np.ones(100))
    [hop] = Sampler(graph, kind=kind).sample({"node": [0]}, [{EDGE: 10}])
    assert len(hop.blocks[EDGE].edges) == 10
    assert hop.blocks[EDGE].sum(torch.ones(101, 1)).item() == pytest.approx(100)


def as_three_graphs(edges, new):
    """Three copies with different features, their nodes numbered by `new`."""
    n, keys, graph_keys = len(edges.x), keys_for(3 * len(edges.x)), keys_for(3, 1000)
    src, dst = (new[np.concatenate([end, end + n, end + 2 * n])] for end in (edges.src, edges.dst))
    x, member = np.concatenate([edges.x, -edges.x, edges.x[::-1]])[np.argsort(new)], np.argsort(new) // n
    relations = {
        EDGE: adjacency(src, dst, keys, 3 * n),
        membership("node"): adjacency(np.arange(3 * n), member, keys, 3),
        membership("node").reversed(): adjacency(member, np.arange(3 * n), graph_keys, 3 * n),
    }
    return Graph(
        {"node": keys, GRAPH: graph_keys}, {"node": x, GRAPH: np.ones((3, 1), np.float32)}, relations
    )


@pytest.mark.parametrize("pooling", ["sum", "mean", "max"])
@pytest.mark.parametrize(
    "options",
    [
        {"kind": "gin", "jumping": True},
        {"kind": "cheb"},
        {"kind": "graphnet", "routes": ["edges_to_nodes", "nodes_to_master", "master_to_edges"]},
    ],
    ids=str,
)
def test_relabelling_leaves_graph_outputs_as_they_were(options, pooling):
    first, second = (
        as_three_graphs(awkward(), new) for new in (np.arange(72), np.random.default_rng(0).permutation(72))
    )
    model = make_model(first, GRAPH, level="graph", pooling=pooling, **options)
    expected = in_batches(model, first).detach()
    assert not torch.allclose(expected[0], expected[1], atol=1e-4) or options["kind"] == "graphnet"
    torch.testing.assert_close(in_batches(model, second, 1), expected, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(layer_by_layer(model, second), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("pooling", ["sum", "mean", "max"])
def test_pooling(pooling):
    graph = as_three_graphs(awkward(), np.arange(72))
    model = make_model(graph, GRAPH, level="graph", kind="mlp", layers=1, pooling=pooling)
    dense, pool, head = model.encoder.steps
    h = (
        (dense.linears[0](torch.tensor(graph.features["node"])) + dense.finishes[0].bias)
        .relu()
        .view(3, 24, -1)
    )
    pooled = {"sum": h.sum(1), "mean": h.mean(1), "max": h.amax(1)}[pooling]
    expected = head.linears[0](
        (pool.linear(torch.cat([torch.ones(3, 1), pooled], 1)) + pool.finish.bias).relu()
    )
    torch.testing.assert_close(in_batches(model, graph, 2), expected, rtol=1e-4, atol=1e-4)

"""Dense formula = whole graph = mini-batches = layer by layer from disk, in values and in gradients."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from gnn.kernels import host
from gnn.kernels.dense import is_sparse
from gnn.options import ROUTES
from tests.dense import Dense, typed_formula
from tests.graphs import (
    awkward,
    gradients,
    in_batches,
    keys_for,
    layer_by_layer,
    make_model,
    plain_graph,
    two_types,
)

LIFTED = [
    {"kind": "gcn"},
    {"kind": "gcn", "norm": "mean"},
    *({"kind": "sage", "aggregator": name} for name in ("mean", "mean_self", "max", "lstm")),
    *({"kind": "gat", "heads": 2, "attention": name} for name in ("additive", "gatv2", "dot")),
    {"kind": "gat", "heads": 2, "output_heads": 3},
    {"kind": "gin"},
    {"kind": "mpnn"},
    {"kind": "mlp"},
]
LAYERS = [
    *LIFTED,
    {"kind": "poly", "order": 2},
    {"kind": "poly", "order": 3, "laplacian": "combinatorial", "layers": 1},
    {"kind": "cheb"},
    {"kind": "cheb", "order": 4, "residual": True},
    {"kind": "cheb", "order": 2, "laplacian": "combinatorial", "lambda_max": 50.0},
    {"kind": "graphnet", "routes": ROUTES, "layers": 3},
    {"kind": "graphnet", "routes": ROUTES[:2]},
    {"kind": "graphnet", "routes": ("edges_to_master", "master_to_nodes")},
    {"kind": "graphnet", "routes": ()},
    {"kind": "gcn", "layers": 3, "residual": True, "normalize": "layer", "activation": "gelu"},
    {"kind": "sage", "layers": 3, "jumping": True, "normalize": "batch", "activation": "elu"},
    {"kind": "gat", "heads": 2, "jumping": True, "residual": True, "activation": "sigmoid"},
]
EDGE_READERS = [
    options for options in LAYERS if options["kind"] in ("sage", "gat", "gin", "mpnn", "graphnet")
]


def name(options):
    return "-".join(str(len(value) if isinstance(value, tuple) else value) for value in options.values())


def assert_close(actual, expected):
    largest = max(
        value.abs().max().item()
        for value in (expected.values() if isinstance(expected, dict) else [expected])
    )
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=2e-5 * max(largest, 1))


def check_all_ways(edges, options):
    graph = edges.graph.with_master() if "master" in str(options.get("routes")) else edges.graph
    model = make_model(graph, **options)
    expected = Dense(edges)(model)
    expected_gradients = gradients(model, expected)
    for size, fuse in ((None, False), (None, True), (5, False), (1, True)):
        outputs = in_batches(model, graph, size, fuse)
        assert_close(outputs, expected)
        assert_close(gradients(model, outputs), expected_gradients)
    assert_close(layer_by_layer(model, graph), expected.detach())


@pytest.mark.parametrize("options", LAYERS, ids=name)
@pytest.mark.parametrize(
    ("width", "weighted"), [(5, True), (40, True), (5, False)], ids=["narrow", "wide", "unweighted"]
)
def test_every_way_gives_the_dense_formula(options, width, weighted):
    check_all_ways(awkward(width, weighted), options)


@pytest.mark.parametrize("kind", ["gcn", "sage", "gat", "gin", "cheb"])
def test_a_bag_of_words(kind):
    edges = awkward(width=301)
    edges.x[np.abs(edges.x) < 2.2] = 0
    assert is_sparse(torch.tensor(edges.x))
    check_all_ways(edges, {"kind": kind})


@pytest.mark.parametrize("options", EDGE_READERS, ids=name)
def test_with_edge_features(options):
    check_all_ways(awkward(edge_width=3), options)


@pytest.mark.parametrize("kind", ["gcn", "sage", "gin", "gat"])
def test_the_input_hop_reads_stored_rows_in_place(kind, monkeypatch):
    graph, tables = awkward(weighted=False, nodes=1000).graph, []
    original = host.gather
    monkeypatch.setattr(host, "gather", lambda edges, x, *rest: tables.append(x) or original(edges, x, *rest))
    in_batches(make_model(graph, kind=kind), graph, 40)
    assert tables[0].data_ptr() == graph.features["node"].ctypes.data


@pytest.mark.parametrize("kind", ["gcn", "sage", "gin", "gat"])
def test_16_bit_features(kind):
    graph = awkward().graph
    halved = graph.features["node"].astype(np.float16)
    model = make_model(graph, kind=kind)
    expected = in_batches(model, replace(graph, features={"node": halved.astype(np.float32)}), 5)
    assert_close(in_batches(model, replace(graph, features={"node": halved}), 5), expected)


@pytest.mark.parametrize("options", LIFTED, ids=name)
@pytest.mark.parametrize("target", ["user", "item", "tag"])
def test_on_two_types(options, target):
    graph = two_types()
    model = make_model(graph, target, **options)
    expected = typed_formula(model, graph)
    expected_gradients = gradients(model, expected)
    for size, fuse in ((None, False), (3, True)):
        outputs = in_batches(model, graph, size, fuse)
        assert_close(outputs, expected)
        assert_close(gradients(model, outputs), expected_gradients)
    assert_close(layer_by_layer(model, graph), expected.detach())


@pytest.mark.parametrize(
    "options", [options for options in LAYERS if options.get("aggregator") != "lstm"], ids=name
)
def test_relabelling_permutes_the_outputs(options):
    edges, new = awkward(), np.random.default_rng(3).permutation(24)
    moved = plain_graph(new[edges.src], new[edges.dst], edges.x[np.argsort(new)], edges.weights).with_master()
    model = make_model(moved, **options)
    assert_close(in_batches(model, moved)[new], in_batches(model, edges.graph.with_master()))


@pytest.mark.parametrize("options", LAYERS, ids=name)
def test_training_does_not_depend_on_the_numbering(options):
    """Samples and dropout follow keys, which is why partitioning changes no result."""
    edges, new = awkward(), np.random.default_rng(3).permutation(24)
    back = np.argsort(new)
    moved = plain_graph(
        new[edges.src], new[edges.dst], edges.x[back], edges.weights, keys=keys_for(24)[back]
    ).with_master()
    extra = {"attention_dropout": 0.3} if options["kind"] == "gat" else {}
    model = make_model(moved, **options, **extra, dropout=0.4, input_dropout=0.2).train()
    assert_close(
        in_batches(model, moved, fanouts=[2] * 8)[new],
        in_batches(model, edges.graph.with_master(), fanouts=[2] * 8),
    )

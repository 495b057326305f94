"""No hop, degree or feature knows of an edge after its example's time."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gnn.infer import Neighbourhoods
from gnn.model import Recall
from gnn.placement import place
from gnn.sampling.sampler import CPU, Sampler
from gnn.timeline import Timeline
from tests.gnn.test_layers import LAYERS, assert_close, name
from tests.graphs import EDGE, awkward, in_batches, layer_by_layer, make_model, plain_graph, timed_graph

NODES = 10
X = np.random.default_rng(0).standard_normal((NODES, 3), np.float32)
node = st.integers(0, NODES - 1)


def edge_lists(times, **sizes):
    return st.lists(st.tuples(node, node, times, st.integers(1, 4)), max_size=80, **sizes)


def graph_of(edges, window=None):
    src, dst, times, weights = np.array(edges).T
    return timed_graph(src, dst, times, X, weights.astype(np.float32), window)


@given(
    rows=st.lists(st.lists(st.integers(-9, 9), max_size=70), min_size=1, max_size=40),
    moment=st.integers(-10, 10),
)
def test_spans_are_those_of_a_plain_search(rows, moment):
    indptr = np.cumsum([0, *map(len, rows)])
    times = np.array([time for row in rows for time in sorted(row)], np.int64)
    starts, stops = Timeline(indptr, times, window=4).span(np.arange(len(rows)), np.full(len(rows), moment))
    for row, start, stop in zip(rows, starts, stops, strict=True):
        assert times[start:stop].tolist() == sorted(time for time in row if moment - 4 < time <= moment)


@pytest.mark.parametrize("kind", ["uniform", "recent", "weighted", "labor"])
@pytest.mark.parametrize("layer", ["sage", "gcn", "gat", "gin"])
@given(
    past=edge_lists(st.integers(0, 20), min_size=1),
    futures=st.tuples(*[edge_lists(st.integers(21, 40))] * 2),
    window=st.sampled_from([None, 7]),
)
def test_later_edges_change_no_output(kind, layer, past, futures, window):
    graphs = [graph_of(past + future, window) for future in futures]
    model = make_model(graphs[0], kind=layer, heads=2, schema={"counted": ("node",)})
    moments = np.arange(NODES) + 11
    first, second = (
        in_batches(model, graph, 4, fanouts=[2, 3], moments=moments, kind=kind) for graph in graphs
    )
    assert torch.equal(first, second)


@given(edges=edge_lists(st.integers(0, 30), min_size=1), fanout=st.integers(1, 4))
def test_recent_takes_the_latest_edges_in_every_hop(edges, fanout):
    graph = graph_of(edges)
    seeds, times = {"node": [1, 1, 2]}, {"node": np.array([10, 25, 25])}
    for hop in Sampler(graph, kind="recent").sample(seeds, [{EDGE: fanout}] * 2, times=times):
        block, moments = hop.blocks[EDGE], hop.times["node"]
        drawn = np.split(
            graph.adjacency[EDGE].incoming.times[block.drawn.edge_ids], block.drawn.offsets[1:-1]
        )
        for v, moment, found in zip(hop.destinations["node"], moments, drawn, strict=False):
            assert (
                found.tolist()
                == sorted(time for _, dst, time, _ in edges if dst == v and time <= moment)[-fanout:]
            )
        assert (moments[block.edges.indices.numpy()] == moments[block.edges.destinations.numpy()]).all()
        assert len(set(zip(hop.sources["node"], moments, strict=True))) == len(moments)


@pytest.mark.parametrize(
    "options",
    [one for one in LAYERS if one["kind"] in ("gcn", "cheb", "poly") and "norm" not in one],
    ids=name,
)
@pytest.mark.parametrize("window", [None, 30])
def test_a_moment_equals_the_graph_cut_off_there(options, window):
    edges = awkward()
    times, moments = np.random.default_rng(0).integers(100, size=len(edges.src)), np.tile([40, 75], 12)
    graph = timed_graph(edges.src, edges.dst, times, edges.x, edges.weights, window)
    model = make_model(graph, **options)
    outputs = in_batches(model, graph, 5, moments=moments)
    for moment in (40, 75):
        kept = (times <= moment) & (times > moment - (window or 1000))
        then = plain_graph(edges.src[kept], edges.dst[kept], edges.x, edges.weights[kept])
        assert_close(outputs[moments == moment], in_batches(model, then)[moments == moment])


@pytest.mark.parametrize("options", [one for one in LAYERS if "master" not in str(one)], ids=name)
@pytest.mark.parametrize("recent", [False, True])
def test_layer_by_layer_equals_by_example(options, recent):
    edges = awkward()
    times = np.random.default_rng(0).integers(10**12, size=len(edges.src))
    graph, moment = timed_graph(edges.src, edges.dst, times, edges.x, edges.weights), 8 * 10**11
    recall = Recall(recent=recent, window=None, fanouts=((EDGE, (3,) * 8),))
    model = make_model(graph, **options, schema={"counted": ("node",)}, recall=recall)
    states, rows = Neighbourhoods(model, place(graph, CPU)).states([np.arange(24)], np.full(24, moment))
    assert_close(layer_by_layer(model, graph, moment), model.read_out(states, [torch.tensor(rows[0])]))

import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gnn.dgl_import import dgl
from gnn.hashing import mix
from gnn.sampling.hidden import hide_links
from gnn.sampling.negatives import Negatives
from gnn.sampling.sampler import Sampler
from tests.conftest import ROOT
from tests.graphs import EDGE, awkward, feature_tables, in_batches, make_model, plain_graph, two_types

KINDS = ["uniform", "labor", "weighted"]
pair_lists = st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), min_size=1, max_size=150)


def pairs_in(hop):
    block = hop.blocks[EDGE]
    return list(
        zip(
            hop.sources["node"][block.edges.indices.numpy()],
            hop.destinations["node"][block.edges.destinations.numpy()],
            strict=True,
        )
    )


@pytest.mark.parametrize("kind", KINDS)
@given(
    pairs=pair_lists,
    fanout=st.sampled_from([-1, 1, 3, 8]),
    hidden=st.integers(0, 5),
    purpose=st.integers(0, 99),
)
def test_a_hop_has_the_right_number_of_distinct_real_edges(kind, pairs, fanout, hidden, purpose):
    src, dst = np.array(pairs, np.int32).T
    graph = plain_graph(src, dst, np.zeros((12, 1)), 1.0 + src)
    unseen = hide_links(graph, EDGE, src[:hidden].copy(), dst[:hidden].copy())
    visible = Counter(
        pair for pair in pairs if pair not in pairs[:hidden] and pair[::-1] not in pairs[:hidden]
    )
    for hop in Sampler(graph, kind=kind).sample(
        {"node": [5, 2, 9]}, [{EDGE: fanout}] * 2, purpose, (), unseen
    ):
        nodes, sources, block = hop.destinations["node"], hop.sources["node"], hop.blocks[EDGE]
        assert list(sources[: len(nodes)]) == list(nodes)
        assert len(set(sources)) == len(sources)
        assert Counter(pairs_in(hop)) <= visible
        degrees = [sum(count for (_, v), count in visible.items() if v == node) for node in nodes]
        assert block.edges.counts.tolist() == [
            degree if fanout < 0 else min(degree, fanout) for degree in degrees
        ]
        assert len(set(block.drawn.edge_ids)) == len(block.edges)


@pytest.mark.parametrize("kind", ["gcn", "sage", "gin", "cheb"])
def test_hiding_links_equals_removing_them(kind):
    edges = awkward()
    src, dst = edges.src[::4].astype(np.int32), edges.dst[::4].astype(np.int32)
    gone = {*zip(src, dst, strict=True), *zip(dst, src, strict=True)}
    kept = np.array([pair not in gone for pair in zip(edges.src, edges.dst, strict=True)])
    graph, without = edges.graph, plain_graph(edges.src[kept], edges.dst[kept], edges.x, edges.weights[kept])
    model = make_model(graph, kind=kind)
    hops = Sampler(graph).sample(
        {"node": np.arange(24)}, model.encoder.plan(), hidden=hide_links(graph, EDGE, src, dst)
    )
    torch.testing.assert_close(
        model(hops, hops[0].read(feature_tables(graph)), [torch.arange(24)]), in_batches(model, without)
    )


@pytest.mark.parametrize(
    ("kind", "degree", "fanout"), [("uniform", 20, 5), ("uniform", 40, 30), ("labor", 20, 5)]
)
def test_every_neighbour_is_as_likely(kind, degree, fanout):
    sampler = Sampler(
        plain_graph(np.arange(1, degree + 1), np.zeros(degree), np.zeros((degree + 1, 1))), kind=kind
    )
    drawn = [
        sampler.sample({"node": [0]}, [{EDGE: fanout}], n)[0].blocks[EDGE].drawn.neighbours
        for n in range(2000)
    ]
    np.testing.assert_allclose(np.bincount(np.concatenate(drawn))[1:] / 2000, fanout / degree, atol=0.04)


def test_weighted_sampling_prefers_heavy_edges_and_estimates_the_sum():
    weights, x = np.geomspace(0.1, 30, 40), np.random.default_rng(0).random((41, 1), np.float32)
    sampler = Sampler(plain_graph(np.arange(1, 41), np.zeros(40), x, weights), kind="weighted")
    blocks = [sampler.sample({"node": [0]}, [{EDGE: 8}], n, ["node"])[0].blocks[EDGE] for n in range(600)]
    counts = np.bincount(np.concatenate([block.drawn.neighbours for block in blocks]))
    assert counts[-1] > 20 * counts[1:6].mean()
    assert np.mean([block.sum(torch.tensor(x)).item() for block in blocks]) == pytest.approx(
        weights @ x[1:, 0], rel=0.03
    )


def test_labor_needs_fewer_sources():
    src, dst = np.random.default_rng(0).integers(500, size=(2, 40_000))
    graph = plain_graph(src, dst, np.zeros((500, 1)))
    sizes = {
        kind: len(Sampler(graph, kind=kind).sample({"node": np.arange(100)}, [{EDGE: 5}])[0].sources["node"])
        for kind in KINDS[:2]
    }
    assert sizes["labor"] < 0.6 * sizes["uniform"]


def test_one_thread_and_four_give_the_same_blocks():
    script = (
        "import numpy as np, hashlib; from tests.graphs import *\n"
        "graph = awkward(nodes=3000).graph\n"
        "for kind in ('uniform', 'labor', 'weighted'):\n"
        "    hop = Sampler(graph, kind=kind).sample({'node': np.arange(900)}, [{EDGE: 2}] * 3, 7)[0]\n"
        "    print(hashlib.sha256(hop.blocks[EDGE].drawn.edge_ids).hexdigest())"
    )
    outputs = [
        subprocess.check_output(
            [sys.executable, "-c", script], cwd=ROOT, env=os.environ | {"NUMBA_NUM_THREADS": n}
        )
        for n in "14"
    ]
    assert outputs[0] == outputs[1]


def test_a_hop_as_a_dgl_block():
    graph = two_types()
    hop, _ = Sampler(graph).sample({"user": [3, 1]}, [dict.fromkeys(graph.adjacency, -1)] * 2)
    block = hop.to_dgl()
    assert block.is_block
    for relation in hop.blocks:
        stored, (src, dst) = graph.adjacency[relation], block.edges(etype=tuple(relation))
        ids = block.edges[tuple(relation)].data[dgl.EID].numpy()
        assert block.srcnodes[relation.src].data[dgl.NID][src].tolist() == stored.indices[ids].tolist()
        assert (
            block.dstnodes[relation.dst].data[dgl.NID][dst].tolist()
            == (np.searchsorted(stored.indptr, ids, "right") - 1).tolist()
        )


@pytest.mark.parametrize("kind", ["uniform", "in_batch", "degree"])
def test_negatives_are_never_links(kind):
    edges = awkward(nodes=60)
    pairs = np.stack([edges.src, edges.dst], 1).astype(np.int32)[::2]
    drawn = Negatives(edges.graph, EDGE, kind, 20).draw(pairs, mix(np.arange(len(pairs))), 1)
    links = set(zip(edges.src, edges.dst, strict=True))
    assert (drawn >= 0).all()
    assert not any((u, v) in links or u == v for (u, _), row in zip(pairs, drawn, strict=True) for v in row)
    if kind == "in_batch":
        assert set(drawn.ravel()) <= set(pairs[:, 1])


def test_degree_weighted_negatives_favour_hubs():
    graph = plain_graph(np.arange(2, 82), np.zeros(80), np.zeros((100, 1)))
    pairs = np.tile(np.array([[1, 99]], np.int32), (500, 1))
    counts = np.bincount(Negatives(graph, EDGE, "degree", 20).draw(pairs, mix(np.arange(500)), 1).ravel())
    assert counts[0] / counts[2:].mean() == pytest.approx(81**0.75, rel=0.2)


def test_the_hash_is_splitmix64():
    # The first output of the reference generator from seed 0.
    assert (
        mix(np.array([0x9E3779B97F4A7C15], np.uint64).view(np.int64)).view(np.uint64)[0] == 0xE220A8397B1DCDAF
    )

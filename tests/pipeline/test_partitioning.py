import numpy as np
import pytest

import pipeline
from pipeline import UserError
from pipeline.partitioning import assign, streaming
from tests.jobs import config_for, nodes_of, store_of, write

NODES, GROUPS = 4800, 48


@pytest.fixture
def config(tmp_path):
    """48 communities, a tenth of the edges between them, and training nodes in half of them."""
    rng = np.random.default_rng(0)
    src = rng.integers(NODES, size=12 * NODES)
    dst = (
        np.where(
            rng.random(len(src)) < 0.9,
            src + GROUPS * rng.integers(100, size=len(src)),
            rng.integers(NODES, size=len(src)),
        )
        % NODES
    )
    ids = np.arange(NODES)
    split = np.where((ids % GROUPS < 24) & (rng.random(NODES) < 0.1), "train", "test")
    nodes = write(
        tmp_path / "n.parquet", {"id": ids, "y": ids % 2, "split": split, "site": np.where(ids % 3, "b", "a")}
    )
    task = {"level": "node", "label": "y", "split": "split"}
    return config_for(
        tmp_path, write(tmp_path / "e.parquet", {"src": src, "dst": dst}), nodes, {"partitions": 4}, task=task
    )


def parts_of(store):
    return np.repeat(
        np.arange(len(store.nodes["node"]["bounds"]) - 1), np.diff(store.nodes["node"]["bounds"])
    )


@pytest.mark.parametrize("undirected", [True, False])
@pytest.mark.parametrize("method", ["kaminpar", "streaming", "hash"])
def test_cut_balance_and_halo(config, method, undirected):
    overrides = f"graph.partitioner={method}", f"graph.edges.undirected={undirected}"
    report, store = pipeline.partition(config, *overrides)["graph"], store_of(config, *overrides)
    part, stored = parts_of(store), store.adjacency(next(iter(store.relations)))
    owner = np.repeat(part, np.diff(stored.indptr))
    crossing = part[stored.indices] != owner
    training = np.bincount(part[np.asarray(nodes_of(store)["split"]) == 0], minlength=4)
    assert report["edge_cut"] == pytest.approx(crossing.mean())
    assert report["halo_nodes"] == len(set(zip(owner[crossing], stored.indices[crossing], strict=True)))
    assert report["edge_balance"] == pytest.approx(
        np.bincount(owner).max() / np.bincount(owner).mean(), abs=1e-3
    )
    assert report["training_balance"] == pytest.approx(training.max() / training.mean(), abs=1e-3)
    if method == "hash":
        assert report["edge_cut"] == pytest.approx(0.75, abs=0.02)
    else:
        assert report["edge_cut"] < 0.12
        assert max(report["edge_balance"], report["training_balance"]) < 1.08


def test_a_small_budget_streams_and_samples_the_coarse_edges(config, monkeypatch):
    monkeypatch.setattr(streaming, "_FEWEST_PAIRS", 1500)
    report = pipeline.partition(config, "cluster.memory=300kB")["graph"]
    assert report["partitioner"] == "streaming"
    assert report["edge_cut"] < 0.2


def test_communities_sit_together(config, monkeypatch):
    monkeypatch.setattr(assign, "_ORDER_FROM_NODES", 0)
    groups = np.asarray(nodes_of(store_of(config, "graph.partitions=1"))["id"]) % GROUPS
    assert np.mean(groups[1:] == groups[:-1]) > 0.7


def test_the_users_own_column(config):
    store = store_of(config, "graph.nodes.partition=site", "graph.partitions=null")
    assert (parts_of(store) == (np.asarray(nodes_of(store)["id"]) % 3 > 0)).all()
    with pytest.raises(UserError, match="2 values"):
        store_of(config, "graph.nodes.partition=site")

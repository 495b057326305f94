"""The store equals a plain in-memory reference, however the work is divided."""

import random
from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa
import pytest
from distributed import LocalCluster
from hypothesis import given, settings
from hypothesis import strategies as st

import pipeline
from gnn.graph import Adjacency
from gnn.sampling.neighbours import sample_neighbours
from pipeline import UserError
from pipeline.ingestion.edges import merge_runs, spill_edges
from pipeline.ingestion.id_index import IdIndex
from pipeline.ingestion.ids import Fingerprints
from pipeline.store.arrays import create_array, map_array, write_rows
from pipeline.store.sorting import collect, keys_of
from pipeline.workers import Workers
from tests.jobs import communities, config_for, edges_of, nodes_of, store_of, write


def reference(rows, undirected, weighted, repeats):
    if repeats == "keep":
        given = Counter(row if weighted else row[:2] for row in rows)
        mirrored = Counter({(dst, src, *rest): count for (src, dst, *rest), count in given.items()})
        return sorted((given | mirrored if undirected else given).elements())
    weights = defaultdict(list)
    for src, dst, weight in rows:
        for pair in {(src, dst), (dst, src)} if undirected else {(src, dst)}:
            weights[pair].append(weight if weighted else 1)
    merge = {"max": max, "sum": sum}[repeats]
    return sorted(
        (*pair, merge(values)) if weighted or repeats == "sum" else pair for pair, values in weights.items()
    )


def in_stored_order(store):
    """Each node's neighbours, in the order that the sampler sees them."""
    stored, ids = store.adjacency(next(iter(store.relations))), nodes_of(store)["id"].to_pylist()
    return {
        ids[node]: [ids[u] for u in row]
        for node, row in enumerate(np.split(stored.indices, stored.indptr[1:-1]))
    }


@settings(max_examples=60)
@given(
    rows=st.lists(
        st.tuples(st.integers(0, 25), st.integers(0, 25), st.sampled_from([0.5, 1.0, 3.0])),
        min_size=1,
        max_size=120,
    ),
    text=st.booleans(),
    undirected=st.booleans(),
    weighted=st.booleans(),
    repeats=st.sampled_from(["max", "sum", "keep"]),
    seed=st.integers(0, 1000),
)
def test_any_row_order_file_split_and_chunking(
    tmp_path_factory, rows, text, undirected, weighted, repeats, seed
):
    rows = [(f"é{src}", f"é{dst}", weight) if text else (src, dst, weight) for src, dst, weight in rows]
    expected, rng, orders = reference(rows, undirected, weighted, repeats), random.Random(seed), []
    for _ in range(2):
        folder, shuffled = tmp_path_factory.mktemp("graph"), rng.sample(rows, len(rows))
        for number in range(files := rng.randint(1, 4)):
            part = shuffled[number::files]
            if part and rng.random() < 0.5:
                write(
                    folder / "e" / f"{number}.parquet",
                    dict(zip(("src", "dst", "w"), zip(*part, strict=True), strict=True)),
                )
            else:
                write(
                    folder / "e" / f"{number}.csv",
                    "".join(f"{a},{b},{w}\n" for a, b, w in [("src", "dst", "w"), *part]),
                )
        table = {
            "path": str(folder / "e"),
            "undirected": undirected,
            "repeats": repeats,
            "weight": "w" if weighted else None,
        }
        # The memory sets the size of blocks, runs and buckets.
        cluster = {"memory": rng.choice([1024, 8000, 10**9]), "cores": rng.randint(1, 4)}
        store = store_of(config_for(folder, table, graph={"partitions": rng.randint(1, 4)}, cluster=cluster))
        assert edges_of(store) == expected
        stored, ids = store.adjacency(next(iter(store.relations))), nodes_of(store)["id"].to_pylist()
        for end, degrees in enumerate((stored.out_degree, stored.in_degree)):
            assert degrees.tolist() == [
                sum((*edge, 1)[2] for edge in expected if edge[end] == node) for node in ids
            ]
        orders.append(in_stored_order(store))
    assert orders[0] == orders[1]


def test_on_real_dask_workers(tmp_path):
    nodes, edges = communities()
    tables = (
        write(tmp_path / "e.parquet", edges),
        {"path": write(tmp_path / "n.parquet", nodes), "features": ["x", "colour"]},
    )
    local = store_of(config_for(tmp_path / "local", *tables, graph={"partitions": 3}))
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        settings = {"address": cluster.scheduler_address, "memory": "400kB"}
        remote = store_of(config_for(tmp_path / "remote", *tables, graph={"partitions": 3}, cluster=settings))
        assert cluster.scheduler.n_tasks > 20
        with pytest.raises(UserError, match="row 3"):
            store_of(
                config_for(tmp_path, write(tmp_path / "bad.csv", "src,dst\n1,2\n3,\n"), cluster=settings)
            )
    assert edges_of(remote) == edges_of(local)
    assert nodes_of(remote).sort_by("id").equals(nodes_of(local).sort_by("id"))


def test_a_task_that_runs_twice_adds_no_row(tmp_path, monkeypatch):
    nodes, edges = communities()
    tables = write(tmp_path / "e.parquet", edges), write(tmp_path / "n.parquet", {"id": nodes["id"][:250]})
    once, original = store_of(config_for(tmp_path / "once", *tables)), Workers.map

    def twice(self, label, function, items, *shared):
        items = list(items)
        original(self, label, function, items, *shared)
        return original(self, label, function, items, *shared)

    monkeypatch.setattr(Workers, "map", twice)
    assert edges_of(store_of(config_for(tmp_path, *tables, cluster={"memory": "200kB"}))) == edges_of(once)


def test_a_rerun_on_less_data_keeps_nothing_stale(tmp_path):
    write(tmp_path / "e" / "a.csv", "src,dst\n1,2\n")
    write(tmp_path / "e" / "b.csv", "src,dst\n3,4\n")
    config = config_for(tmp_path, str(tmp_path / "e" / "*.csv"))
    assert edges_of(store_of(config)) == [(1, 2), (3, 4)]
    (tmp_path / "e" / "b.csv").unlink()
    assert edges_of(store_of(config)) == [(1, 2)]
    write(tmp_path / "e" / "a.csv", "src,dst\n1,5\n")
    assert edges_of(store_of(config)) == [(1, 5)]


def test_endpoints_that_the_node_table_lacks(tmp_path):
    nodes = {"path": write(tmp_path / "n.csv", "id,age\na,1\nb,2\n"), "features": ["age"]}
    config = config_for(tmp_path, write(tmp_path / "e.csv", "src,dst,other\na,b,x\nb,a,y\na,c,a\n"), nodes)
    assert pipeline.partition(config)["graph"]["added_nodes"] == 1
    assert nodes_of(store_of(config)).sort_by("id").to_pydict() == {
        "id": ["a", "b", "c"],
        "feature:age": [1, 2, None],
    }
    with pytest.raises(UserError, match="2 of 3 values of column 'other'"):
        pipeline.partition(config, "graph.edges.dst=other")


def test_a_repeated_node_id(tmp_path):
    write(tmp_path / "n" / "a.csv", "id\nann\nbob\n")
    write(tmp_path / "n" / "b.csv", "id\ncy\nbob\n")
    with pytest.raises(UserError, match=r"b\.csv repeats the node id 'bob'"):
        store_of(config_for(tmp_path, write(tmp_path / "e.csv", "src,dst\n"), str(tmp_path / "n")))


def test_edges_keep_their_own_values(tmp_path):
    text = "src,dst,kind,at\na,b,call,2024-01-01\na,b,call,2024-01-02\n"
    text += "b,a,call,2024-01-02\nc,c,text,2024-01-03\n"
    table = {"path": write(tmp_path / "e.csv", text), "undirected": True, "features": ["kind"], "time": "at"}
    store = store_of(config_for(tmp_path, table, graph={"partitions": 2}, cluster={"memory": 1024}))
    [relation] = store.relations
    stored, values = store.adjacency(relation), store.rows(relation).slice(0, 99)
    found = zip(
        store.ids("node", stored.indices).to_pylist(),
        (time.day for time in values["time"].to_pylist()),
        values["feature:kind"].to_pylist(),
        strict=True,
    )
    assert sorted(found) == [
        ("a", 1, "call"),
        ("a", 2, "call"),
        ("b", 1, "call"),
        ("b", 2, "call"),
        ("c", 3, "text"),
    ]


def test_a_hub_spreads_over_buckets(tmp_path):
    spokes = np.arange(1, 200_001)
    config = config_for(
        tmp_path,
        write(tmp_path / "e.parquet", {"src": spokes, "dst": 0 * spokes}),
        cluster={"memory": "4MB", "cores": 2},
    )
    store = store_of(config)
    assert store.artifact.facts["relations"][0]["count"] == 200_000
    shards = [path.stat().st_size for path in (tmp_path / "work" / "ingested").glob("*/edges/0/rows-*")]
    assert len(shards) > 10
    assert max(shards) < 2 * Workers(2, 4_000_000).chunk_bytes


def test_pair_keys_and_offsets_have_64_bits(tmp_path):
    ends = np.array([2**31 - 2, 5, 70_000], np.int32)
    keys = keys_of(
        collect([spill_edges(tmp_path / "run", ends, ends[::-1], None, False, "max")], (0, 2**63 - 1))
    )
    assert keys.tolist() == sorted(
        (int(dst) << 32) + int(src) for src, dst in zip(ends, ends[::-1], strict=True)
    )
    csc = merge_runs(
        [spill_edges(tmp_path / "run", ends, ends % 7, None, False, "max")],
        7,
        "max",
        tmp_path / "e",
        Workers(1, 10**6),
    )
    assert csc.indptr.dtype == np.int64
    # A sparse file stands in for 2^32 edges.
    create_array(tmp_path / "far.npy", (2**32 + 3,), np.int32)
    write_rows(tmp_path / "far.npy", 2**32, ends)
    far = Adjacency(np.array([0, 2**32, 2**32 + 3]), map_array(tmp_path / "far.npy"), None, ends, ends)
    drawn = sample_neighbours(far, np.array([1], np.int32), np.array([1]), np.array([1]), 2, 0)
    assert set(drawn.neighbours) < set(ends)
    assert drawn.edge_ids.min() >= 2**32


def test_ids_that_share_64_bits_of_their_fingerprint_stay_apart():
    prints = Fingerprints(np.array([5, 5, 6, 5]), np.array([9, 10, 9, 9], np.uint32))
    codes, fresh = IdIndex().add(prints)
    assert (codes.tolist(), fresh.tolist()) == ([0, 1, 2, 0], [0, 1, 2])


def test_finding_ids(tmp_path):
    store = store_of(config_for(tmp_path, write(tmp_path / "e.csv", "src,dst\n007,7\nx,y\n")))
    positions = store.find("node", pa.array(["y", "missing", "7", "007", None], pa.large_string()))
    assert (positions < 0).tolist() == [False, True, False, False, True]
    assert store.ids("node", positions[[0, 2, 3]]).to_pylist() == ["y", "7", "007"]
    assert store.find("node", pa.array([7])) == positions[2]


def test_two_types_have_their_own_ids(tmp_path):
    edges = {
        "path": write(tmp_path / "e.csv", "src,dst\n1,1\n2,1\n"),
        "src_type": "user",
        "dst_type": "../item",
    }
    store = store_of(config_for(tmp_path, edges, graph={"partitions": 1}))
    assert {name: facts["count"] for name, facts in store.nodes.items()} == {"user": 2, "../item": 1}
    assert (edges_of(store, 0), edges_of(store, 1)) == ([(1, 1), (2, 1)], [(1, 1), (1, 2)])

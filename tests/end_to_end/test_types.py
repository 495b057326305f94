"""Graphs with several types of node and edge."""

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

import pipeline
from gnn.options import ModelOptions, SamplerOptions
from gnn.sampling.negatives import Negatives
from gnn.schema import Relation
from pipeline import UserError
from pipeline.features.subgraph import bare_graph
from tests.conftest import ROOT
from tests.jobs import config_for, edges_of, predictions, store_of, typed_job, write

NODES = "id,kind,age,price\n1,user,30,\n2,User ,41,\n7,item,,2.5\n8,item,,4\n"


def contents(store):
    ids = {
        name: sorted(store.ids(name, np.arange(facts["count"])).to_pylist())
        for name, facts in store.nodes.items()
    }
    columns = {name: store.rows(name).schema.names for name in store.nodes}
    return (
        ids,
        columns,
        {relation: edges_of(store, number) for number, relation in enumerate(store.relations)},
    )


def mixed(folder, edges, nodes=NODES, **keys):
    tables = {"path": write(folder / "nodes.csv", nodes), "type_column": "kind", "features": ["age", "price"]}
    task = {"level": "link", "relation": "user:buys:item"}
    return config_for(folder, {"path": write(folder / "edges.csv", edges), **keys}, tables, task=task)


@pytest.mark.parametrize(
    "ends", [{}, {"src_type_column": "a", "dst_type_column": "b"}], ids=["by id", "by column"]
)
def test_type_columns_give_the_graph_of_separate_tables(ends, tmp_path):
    rows = "src,dst,how,a,b\n1,7,buys,user,item\n2,1,follows,user,user\n2,8,BUYS,user,item\n"
    nodes = [
        {
            "path": write(tmp_path / "items.csv", "id,price\n7,2.5\n8,4\n"),
            "type": "item",
            "features": "price",
        },
        {"path": write(tmp_path / "users.csv", "id,age\n1,30\n2,41\n"), "type": "user", "features": "age"},
    ]
    edges = [
        {"path": write(tmp_path / f"{name}.csv", text), "relation": name, "src_type": "user", "dst_type": dst}
        for name, dst, text in (
            ("buys", "item", "src,dst\n1,7\n2,8\n"),
            ("follows", "user", "src,dst\n2,1\n"),
        )
    ]
    expected = contents(
        store_of(config_for(tmp_path, edges, nodes, task={"level": "link", "relation": "buys"}))
    )
    assert Relation("user", "follows_reversed", "user") in expected[2]
    assert contents(store_of(mixed(tmp_path, rows, relation_column="how", **ends))) == expected


def test_an_undirected_edge_may_name_either_type_first(tmp_path):
    config = mixed(tmp_path, "src,dst\n1,7\n8,2\n", undirected=True) | {"task": {"level": "link"}}
    assert contents(store_of(config))[2][Relation("item", "edge", "user")] == [(7, 1), (8, 2)]


@pytest.mark.parametrize(
    ("nodes", "edges", "overrides", "message"),
    [
        (NODES + "1,item,,3\n", "1,7\n", [], "'1', which is an id in several node types"),
        (NODES, "1,7\n1,99\n", [], "edges.csv, row 3, column 'dst': '99' is in no node table"),
        (NODES + "9,,1,\n", "1,7\n", [], "nodes.csv, row 6, column 'kind': '' is blank"),
        (NODES + "9,item,,cheap\n", "1,7\n", [], "nodes.csv, row 6, column 'price'"),
        (NODES, "1,7\n", ["graph.nodes.features=[age,prize]"], "no column 'prize'"),
        (NODES, "1,7\n", ["graph.nodes.type=usr"], "no rows of 'usr'. Did you mean"),
    ],
)
def test_mistakes_in_mixed_tables_are_named(nodes, edges, overrides, message, tmp_path):
    with pytest.raises(UserError, match=message):
        pipeline.ingest(mixed(tmp_path, "src,dst\n" + edges, nodes, relation="buys"), *overrides)


def test_rows_of_unknown_type_can_be_set_aside(tmp_path):
    config = mixed(tmp_path, "src,dst\n1,7\n1,99\n", relation="buys", bad_rows="skip")
    assert pipeline.ingest(config)["graph"].items() >= {"edge_rows": 1, "rows_set_aside": 1}.items()


def test_fanouts_by_relation():
    buys, follows = Relation("user", "buys", "item"), Relation("user", "follows", "user")
    relations = [buys, buys.reversed(), follows, follows.reversed()]
    sampler = SamplerOptions(fanouts={"buys": (3, 2), "follows_reversed": (-1, 1)})
    assert list(sampler.fanouts_for(ModelOptions(), "node", relations).values()) == [
        (3, 2),
        (3, 2),
        (15, 10),
        (-1, 1),
    ]


def test_embeddings_survive_a_rebuilt_graph_with_new_nodes(tmp_path):
    config = typed_job(tmp_path)
    before = predictions(pipeline.run(config))
    edges = pd.read_parquet(tmp_path / "edges.parquet")
    nodes = pd.read_parquet(tmp_path / "nodes.parquet")
    # A stranger who is plainly red, and who visits only a new shop.
    nodes.loc[len(nodes)] = {"id": "new", "x": np.array([4.0, -2, -2]), "size": 0.0, "colour": None}
    edges.loc[len(edges)] = {"src": "new", "dst": 1000}
    nodes[::-1].to_parquet(tmp_path / "nodes.parquet")
    edges[::-1].to_parquet(tmp_path / "edges.parquet")
    after = predictions(pipeline.predict(config, "graph.partitions=3"))
    np.testing.assert_allclose(
        np.stack(after.probabilities[before.index]), np.stack(before.probabilities), atol=1e-5
    )
    assert after.prediction["new"] == "red"


@pytest.mark.parametrize("kind", ["gcn", "gat", "gin"])
@pytest.mark.parametrize("level", ["edge", "link"])
def test_edges_and_links_between_two_types(level, kind, tmp_path):
    config = typed_job(tmp_path) | {
        "model": {"kind": kind, "hidden": 16, "dropout": 0.1},
        "task": {"level": "link"},
    }
    if level == "edge":
        edges = pd.read_parquet(tmp_path / "edges.parquet")
        edges.assign(liked=edges.dst % 2 == 0).to_parquet(tmp_path / "edges.parquet")
        config["task"] = {"level": "edge", "label": "liked"}
    assert pipeline.train(config)["metrics"]["test"]["roc_auc"] > 0.7


def test_acm(data, tmp_path):
    arguments = ROOT / "conf" / "acm.yaml", f"workdir={tmp_path}"
    graph, flat = (
        pipeline.train(*arguments, *more)["metrics"]["test"]["accuracy"] for more in ([], ["model.kind=mlp"])
    )
    assert graph >= max(0.88, flat + 0.03)


def test_disease_gene(data, tmp_path):
    arguments = ROOT / "conf" / "disease_gene.yaml", f"workdir={tmp_path}", "train.epochs=8"
    result, opened = pipeline.run(*arguments), pipeline.open_graph(*arguments)
    test, whole = opened.examples("test"), bare_graph(opened.view.store)
    others = Negatives(whole, opened.target, "uniform", 100).draw(test.nodes, test.keys, 0).ravel()
    assert all(name.startswith("Gene:") for name in opened.view.store.ids("gene", others).to_pylist())
    degrees = opened.view.graph().adjacency[opened.target].in_degree[np.append(test.nodes[:, 1], others)]
    assert result["metrics"]["test"]["roc_auc"] > 0.05 + roc_auc_score(
        np.arange(len(degrees)) < len(test), degrees
    )
    top = pq.read_table(result["predictions"]).to_pandas()
    assert (top.src.str.startswith("DOID:") & top.dst.str.startswith("Gene:")).all()

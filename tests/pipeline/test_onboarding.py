import gzip

import numpy as np
import pandas as pd
import pytest
import torch

import pipeline
from gnn.dgl_import import dgl
from pipeline import UserError
from tests.jobs import communities, edges_of, store_of, write


def test_init_writes_a_config_that_runs(tmp_path):
    nodes, edges = communities()
    frame = pd.DataFrame(
        {
            "size: cm": nodes["size"],
            "Customer": nodes["id"],
            "true": "x",
            "email": nodes["id"] + "@x",
            "colour": nodes["colour"],
        }
    )
    frame.to_csv(tmp_path / "n.csv", sep=";", decimal=",", index=False)
    pd.DataFrame(edges).set_axis(["caller", "callee"], axis=1).to_csv(tmp_path / "e.csv.gz")
    path = write(
        tmp_path / "elsewhere" / "job.yaml",
        pipeline.init(tmp_path / "e.csv.gz", tmp_path / "n.csv", label="Colour"),
    )
    config = pipeline.load_config(path)
    assert [feature.column for feature in config.graph.nodes[0].features] == ["size: cm", "true"]
    assert (config.graph.edges[0].src, config.task.label) == ("caller", "colour")
    assert pipeline.run(path, "train.epochs=2")["graph"]["nodes"] == 300


@pytest.mark.parametrize(
    ("edges", "nodes", "level", "count"),
    [
        ("wiki_vote/Wiki-Vote.txt", None, "link", 103_689),
        ("bitcoin_otc", None, "link", 35_592),
        ("cora/edges.parquet", "cora/nodes.parquet", "node", 10_556),
    ],
)
def test_init_on_public_files(edges, nodes, level, count, data, tmp_path):
    path = write(tmp_path / "job.yaml", pipeline.init(data / edges, nodes and data / nodes))
    assert pipeline.load_config(path).task.level == level
    assert pipeline.inspect(path)["graph"]["edges"] == count


@pytest.mark.parametrize(
    ("columns", "prefixes", "types"),
    [
        (("userId", "movieId"), ("", ""), ["movie", "user"]),
        (("who", "what"), ("u", "item-"), ["what", "who"]),
        (("caller", "callee"), ("", ""), ["node"]),
        (("user", "customer"), ("c", "c"), ["node"]),
    ],
)
def test_init_keeps_two_kinds_of_thing_apart(columns, prefixes, types, tmp_path):
    rows = "".join(f"{prefixes[0]}{row % 10},{prefixes[1]}{row % 7}\n" for row in range(30))
    edges = write(tmp_path / "e.csv", ",".join(columns) + "\n" + rows)
    found = pipeline.inspect(write(tmp_path / "job.yaml", pipeline.init(edges)))
    assert [nodes["type"] for nodes in found["node_types"]] == types
    assert found["graph"]["nodes"] == (17 if types[1:] else 10)


def test_init_on_dated_ratings_with_a_table_of_items(tmp_path):
    rows = "".join(f"{1_700_000_000 + row},{row % 5},{row % 7},{row % 10}\n" for row in range(30))
    edges = write(tmp_path / "ratings.csv", "timestamp,rating,movieId,userId\n" + rows)
    nodes = write(tmp_path / "m.csv", "year,movieId\n" + "".join(f"{row},{row}\n" for row in range(7)))
    config = pipeline.load_config(write(tmp_path / "job.yaml", pipeline.init(edges, nodes)))
    assert (config.graph.nodes[0].type, config.graph.nodes[0].id, config.is_timed) == (
        "movie",
        "movieId",
        True,
    )
    assert (config.graph.edges[0].src, config.graph.edges[0].dst) == ("userId", "movieId")
    assert pipeline.inspect(config)["splits"] == {"train": 24, "val": 3, "test": 3}


def test_inspect(tmp_path):
    nodes = write(tmp_path / "n.csv", "id,age,label,split\na,1,x,train\nb,,y,train\nc,3,y,test\n")
    path = write(
        tmp_path / "job.yaml", pipeline.init(write(tmp_path / "e.csv", "src,dst\na,b\na,c\n"), nodes)
    )
    found = pipeline.inspect(path)
    assert (found["splits"], found["classes"]) == ({"train": 2, "val": 0, "test": 1}, {"x": 1, "y": 2})
    assert found["relations"][0]["in_degree"]["max"] == 2
    assert [(feature["name"], feature["imputed"]) for feature in found["features"]] == [("age", 1)]


def test_importing_a_tu_folder(data, tmp_path):
    found = pipeline.inspect(pipeline.import_graph(data / "mutag" / "tu", tmp_path / "mutag"))
    assert [found["graph"][name] for name in ("graphs", "nodes", "edges")] == [188, 3371, 2 * 3721]
    assert found["classes"] == {"-1": 63, "1": 125}


def ogb_folder(folder, files):
    for name, text in files.items():
        write(folder / f"{name}.csv.gz", gzip.compress(text.replace(" ", "\n").encode()))
    return folder


SPLIT = {"split/time/train": "0 1", "split/time/valid": "2", "split/time/test": "3"}


def test_importing_ogb_nodes(tmp_path):
    raw = {
        "edge": "0,1 1,2",
        "num-node-list": "4",
        "num-edge-list": "2",
        "node-feat": "1,2 3,4 5,6 7,8.5",
        "node-label": "0 1 0 1",
    }
    config = pipeline.import_graph(
        ogb_folder(tmp_path / "ogb", {f"raw/{name}": text for name, text in raw.items()} | SPLIT),
        tmp_path / "out",
    )
    assert edges_of(store_of(config)) == [(0, 1), (1, 0), (1, 2), (2, 1)]
    assert pipeline.inspect(config)["splits"] == {"train": 2, "val": 1, "test": 1}
    with pytest.raises(UserError, match="not empty"):
        pipeline.import_graph(tmp_path / "ogb", tmp_path / "out")


def test_importing_ogb_graphs(tmp_path):
    raw = {
        "edge": "0,1 1,0",
        "num-node-list": "2 1 2 1",
        "num-edge-list": "1 0 1 0",
        "node-feat": "1 2 3 1 2 3",
        "graph-label": "0 1 0 1",
    }
    config = pipeline.import_graph(
        ogb_folder(tmp_path / "ogb", {f"raw/{name}": text for name, text in raw.items()} | SPLIT),
        tmp_path / "out",
    )
    assert edges_of(store_of(config)) == [(0, 1), (1, 0), (3, 4), (4, 3)]
    assert pipeline.inspect(config)["graph"]["graphs"] == 4


def test_importing_typed_ogb(tmp_path):
    raw = {
        "num-node-dict": "author,paper 2,4",
        "relations/author___writes___paper/edge": "0,1 1,3",
        "node-label/paper/node-label": "0 1 0 1",
    }
    files = {f"raw/{name}": text for name, text in raw.items()} | {
        name.replace("time/", "time/paper/"): text for name, text in SPLIT.items()
    }
    found = pipeline.inspect(pipeline.import_graph(ogb_folder(tmp_path / "ogb", files), tmp_path / "out"))
    assert (found["graph"]["nodes"], found["graph"]["edges"], found["splits"]["train"]) == (6, 4, 2)


def test_importing_dgl_graphs(tmp_path):
    graph = dgl.graph(([0, 1, 2], [1, 2, 2]), num_nodes=4)
    graph.ndata.update(
        feat=torch.eye(4), label=torch.tensor([0, 1, 1, 0]), train_mask=torch.tensor([1, 1, 0, 0]).bool()
    )
    graph.edata["weight"] = torch.tensor([1.0, 2.0, 3.0])
    typed = dgl.heterograph(
        {("user", "buys", "item"): ([0, 1], [2, 0]), ("user", "knows", "user"): ([0], [1])}
    )
    for name, arguments in {
        "one": ([graph],),
        "typed": ([typed],),
        "many": ([graph] * 2, {"glabel": torch.tensor([3, 4])}),
    }.items():
        dgl.save_graphs(str(tmp_path / f"{name}.bin"), *arguments)
    configs = {
        name: pipeline.import_graph(tmp_path / f"{name}.bin", tmp_path / name)
        for name in ("one", "typed", "many")
    }
    assert edges_of(store_of(configs["one"])) == [(0, 1, 1), (1, 2, 2), (2, 2, 3)]
    np.testing.assert_equal(pipeline.inspect(configs["one"])["splits"]["train"], 2)
    assert edges_of(store_of(configs["typed"])) == [(0, 2), (1, 0)]
    assert pipeline.inspect(configs["many"])["classes"] == {"3": 1, "4": 1}
    with pytest.raises(UserError, match="save_graphs"):
        pipeline.import_graph(write(tmp_path / "junk.bin", "junk" * 50), tmp_path / "junk")

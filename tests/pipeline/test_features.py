from datetime import datetime

import numpy as np
import pyarrow as pa
import pytest
from sklearn import preprocessing

import pipeline
from gnn.dgl_import import dgl
from pipeline import UserError
from pipeline.config.tables import Feature
from pipeline.features.encoders import fit_encoder
from tests.graphs import EDGE
from tests.jobs import communities, config_for, node_job, write


def encode(fitted, later=None, kind="number", **options):
    def column(values):
        if kind == "vector":
            return pa.FixedSizeListArray.from_arrays(np.float32(values).ravel(), len(values[0]))
        return pa.array(values, {"number": pa.float64(), "category": pa.large_string()}.get(kind))

    encoder = fit_encoder(Feature(column="x", **options), kind, column(fitted))
    values = column(fitted if later is None else later)
    out = np.empty((len(values), encoder.width), np.float32)
    encoder.encode(values, out)
    return out


@pytest.mark.parametrize(
    ("method", "oracle"),
    [
        ("standard", preprocessing.scale),
        ("minmax", preprocessing.minmax_scale),
        ("row", lambda x: preprocessing.normalize(x, "l1")),
        ("unit", preprocessing.normalize),
        ("none", lambda x: x),
        ("quantile", lambda x: (preprocessing.quantile_transform(x, n_quantiles=65) - 0.5) * 12**0.5),
    ],
)
def test_normalisation(method, oracle):
    x = np.random.default_rng(0).gamma(2, size=(200, 4))
    np.testing.assert_allclose(encode(x, kind="vector", normalize=method), oracle(x), atol=1e-4)


def test_defaults_follow_the_data():
    rng = np.random.default_rng(0)
    words = rng.poisson(0.1, (50, 80))
    assert ((encode(words, kind="vector") == 0) == (words == 0)).all()
    assert np.abs(encode(rng.lognormal(0, 3, 2000))).max() < 5
    assert encode([0, 1, 1]).ravel().tolist() == [0, 1, 1]
    assert encode([1e9 + 1, 1e9 + 3]).ravel().tolist() == [-1, 1]


def test_missing_and_constant_values():
    assert encode([2, 4, None, np.nan, np.inf]).tolist() == [[-1, 0], [1, 0], [0, 1], [0, 1], [0, 1]]
    assert encode([1, 2, 9], [None], normalize="none", impute="median").tolist() == [[2]]
    assert encode([7, 7], [7, 1e300, None]).ravel().tolist() == [0, 0, 0]
    for method in ("standard", "log", "quantile", "minmax", "row", "none"):
        for fitted in ([], [None], [0, 0], [1e300, -1e300]):
            assert np.isfinite(encode(fitted, [1e308, -5, None], normalize=method).astype(np.float16)).all()


def test_categories():
    assert encode(["b", "a", "b"], ["a", "b", "new", None], "category").tolist() == [
        [1, 0],
        [0, 1],
        [0, 0],
        [0, 0],
    ]
    names = [f"shop {number}" for number in range(5000)]
    many = encode(names, kind="category")
    assert many.shape[1] < 100
    assert len(np.unique(many, axis=0)) == 5000


def test_times_know_the_hour_and_the_weekday():
    first, week_later = encode([datetime(2024, 1, 1, 9), datetime(2024, 1, 8, 9)], kind="time")
    assert (first[0], week_later[0]) == (-1, 1)
    np.testing.assert_allclose(first[[1, 2, 4, 5]], week_later[[1, 2, 4, 5]], atol=1e-5)


def by_id(opened):
    return dict(zip(opened.ids().to_pylist(), opened.view.graph().features["node"].tolist(), strict=True))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_statistics_leave_out_validation_and_test_rows(dtype, tmp_path):
    nodes = {
        "path": write(
            tmp_path / "n.csv", "id,x,y,part\na,0,p,Train\nb,10,q,train\nc,1000,,TEST\nd,-495,q,valid\n"
        ),
        "features": ["x"],
    }
    task = {"level": "node", "label": "y", "split": "part"}
    opened = pipeline.open_graph(
        config_for(
            tmp_path, write(tmp_path / "e.csv", "src,dst\n"), nodes, {"feature_dtype": dtype}, task=task
        )
    )
    assert by_id(opened) == {"a": [-1], "b": [1], "c": [199], "d": [-100]}
    assert opened.view.graph().features["node"].dtype == dtype


def test_statistics_leave_out_held_out_graphs(tmp_path):
    nodes = {
        "path": write(tmp_path / "n.csv", "id,x,of\na,0,g\nb,10,g\nc,1000,h\n"),
        "features": ["x"],
        "graph": "of",
    }
    edges = {"path": write(tmp_path / "e.csv", "src,dst,w\na,b,2\nb,a,4\nc,c,50\n"), "features": ["w"]}
    graphs = {"graphs": write(tmp_path / "g.csv", "id,y,part\ng,p,train\nh,q,test\n")}
    opened = pipeline.open_graph(
        config_for(tmp_path, edges, nodes, graphs, task={"level": "graph", "label": "y", "split": "part"})
    )
    assert by_id(opened) == {"a": [-1], "b": [1], "c": [199]}
    assert sorted(opened.view.graph().adjacency[EDGE].features.ravel()) == [-1, 1, 47]


def splits_by_id(opened):
    ids = opened.ids().to_pylist()
    return {
        tuple(ids[node] for node in row): split
        for split in ("train", "val", "test")
        for row in opened.examples(split).nodes
    }


def test_new_rows_move_no_node_to_another_split(tmp_path):
    nodes, edges = communities(900)
    today = splits_by_id(pipeline.open_graph(node_job(tmp_path / "a")))
    shuffled = {name: np.array(values)[::-1].tolist() for name, values in nodes.items()}
    tomorrow = splits_by_id(
        pipeline.open_graph(node_job(tmp_path / "b", shuffled, edges), "graph.partitions=3", "train.seed=5")
    )
    assert today.items() < tomorrow.items()
    assert np.mean([split == "train" for split in tomorrow.values()]) == pytest.approx(0.6, abs=0.05)


@pytest.mark.parametrize("undirected", [True, False])
@pytest.mark.parametrize("column", [True, False])
def test_held_out_links_carry_no_message_and_count_in_no_degree(undirected, column, tmp_path):
    src, dst = np.random.default_rng(0).integers(60, size=(2, 400))
    parts = np.random.default_rng(1).choice(["train", "val", "test"], 900, p=[0.9, 0.05, 0.05])
    edges = {"src": [*src, *dst, *src[:100]], "dst": [*dst, *src, *dst[:100]], "part": parts}
    config = config_for(tmp_path, {"path": write(tmp_path / "e.parquet", edges), "undirected": undirected})
    opened = pipeline.open_graph(config, *["task.split=part"] * column)
    splits, ids, visible = splits_by_id(opened), opened.ids().to_pylist(), opened.view.graph().adjacency[EDGE]
    assert {frozenset(pair) for pair in splits} == {
        frozenset(pair) for pair in zip(src, dst, strict=True) if pair[0] != pair[1]
    }
    assert all(splits.get(pair[::-1], split) == split for pair, split in splits.items())
    heard = {
        frozenset((ids[u], ids[v]))
        for v, row in enumerate(np.split(visible.indices, visible.indptr[1:-1]))
        for u in row
        if u != v
    }
    assert heard == {frozenset(pair) for pair, split in splits.items() if split == "train"}
    assert visible.in_degree.tolist() == np.diff(visible.indptr).tolist()
    assert visible.out_degree.tolist() == np.bincount(visible.indices, minlength=len(ids)).tolist()


def test_a_complete_graph_has_no_negatives(tmp_path):
    src, dst = np.triu_indices(12, 1)
    with pytest.raises(UserError, match="no negatives"):
        pipeline.train(
            config_for(
                tmp_path,
                {"path": write(tmp_path / "e.parquet", {"src": src, "dst": dst}), "undirected": True},
            )
        )


@pytest.mark.parametrize(
    ("cells", "objective", "classes"),
    [
        (["10", "9", "", "NA", "2.0"], "multiclass", [2, 9, 10]),
        (["True", "false", ""], "binary", [False, True]),
        (["007", "7"], "binary", ["007", "7"]),
        (["NA", "EU", "null"], "binary", ["EU", "NA"]),
        (["0.5", "2", "NA"], "regression", []),
        (["1"] * 20_000 + ["2", "2.5"], "regression", []),
        (["-10", "3", "10"], "regression", []),
        (["\"['a b', 'c']\"", "[]", "['c']"], "multilabel", ["a b", "c"]),
        (['"[1, 0, 1]"', '"[0, 0, 1]"'], "multilabel", [0, 1, 2]),
    ],
    ids=range(9),
)
def test_the_objective_is_read_from_the_label(cells, objective, classes, tmp_path):
    nodes = write(
        tmp_path / "n.csv", "".join(f"{name},{cell}\n" for name, cell in [("id", "y"), *enumerate(cells)])
    )
    task = {"level": "node", "label": "y", "split": [1, 0, 0]}
    opened = pipeline.open_graph(
        config_for(tmp_path, write(tmp_path / "e.csv", "src,dst\n"), nodes, task=task)
    )
    assert (opened.dataset.encoding.labels.objective, opened.classes) == (objective, classes)


def test_a_store_as_a_dgl_graph_and_as_blocks(tmp_path):
    nodes, edges = communities()
    opened = pipeline.open_graph(node_job(tmp_path), "graph.partitions=3")
    graph, ids = opened.to_dgl(), np.array(opened.ids().to_pylist())
    given = set(zip(edges["src"], edges["dst"], strict=True))
    assert set(zip(*(ids[end.numpy()] for end in graph.edges()), strict=True)) == given | {
        pair[::-1] for pair in given
    }
    assert dict(zip(ids, np.array(opened.classes)[graph.ndata["label"]], strict=True)) == dict(
        zip(nodes["id"], nodes["colour"], strict=True)
    )
    layer, seen = dgl.nn.SAGEConv(4, 2, "mean"), []
    whole = layer(graph, graph.ndata["feat"]).detach()
    for inputs, seeds, [block] in opened.loader([-1], batch_size=50):
        assert block.srcdata["feat"].equal(graph.ndata["feat"][inputs])
        assert block.dstdata["label"].equal(graph.ndata["label"][seeds])
        np.testing.assert_allclose(layer(block, block.srcdata["feat"]).detach(), whole[seeds], atol=1e-5)
        seen += seeds.tolist()
    assert sorted(seen) == graph.ndata["train_mask"].nonzero().ravel().tolist()

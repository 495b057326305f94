"""Every model at every level, every objective, and no leaks."""

from itertools import cycle

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import pipeline
from gnn.options import KINDS
from pipeline import UserError
from tests.end_to_end.test_node_job import load_pyfunc
from tests.jobs import communities, config_for, graph_job, job_at, node_job, predictions, typed_job, write

LEVELS = ["node", "edge", "link", "graph"]
VARIANTS = [
    *(f"kind={kind}" for kind in KINDS),
    "kind=gcn norm=mean normalize=batch",
    "kind=gat attention=gatv2 jumping=true",
    "kind=gat attention=dot residual=true",
    "kind=sage aggregator=mean_self normalize=layer",
    "kind=sage aggregator=max",
    "kind=sage aggregator=lstm",
    "kind=cheb order=2 laplacian=combinatorial",
]


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    return {level: job_at(level, tmp_path_factory.mktemp(level)) for level in LEVELS}


# Each kind at every level, and each further option at one.
CASES = [(level, f"kind={kind}") for level in LEVELS for kind in KINDS]
CASES += zip(cycle(LEVELS), VARIANTS[len(KINDS) :])


@pytest.mark.parametrize(("level", "variant"), CASES)
def test_every_model_at_every_level(jobs, level, variant):
    config = jobs[level]
    result = pipeline.run(config, "train.epochs=2", *(f"model.{setting}" for setting in variant.split()))
    scored = pq.read_table(result["predictions"]).to_pandas()
    assert len(scored) == {"node": 300, "edge": 1800, "link": 3000, "graph": 90}[level]
    assert np.isfinite(list(result["metrics"]["test"].values())).all()
    ends = [name for name in ("id", "src", "dst") if name in scored]
    # A pair with parallel edges doesn't say whose features to read.
    single = ~scored[ends].apply(frozenset, axis=1).duplicated(keep=False)
    asked = scored[single].iloc[[40, 3, 17]].reset_index(drop=True)
    answer = load_pyfunc(config, f"/{result['model']['version']}").predict(asked[ends])
    column = "prediction" if level == "link" else "probabilities"
    np.testing.assert_allclose(np.stack(answer[column]), np.stack(asked[column]), atol=1e-4)


@pytest.mark.parametrize("sampler", ["labor", "weighted", "full"])
def test_samplers(sampler, tmp_path):
    fanouts = [] if sampler == "full" else ["sampler.fanouts=[3,3]"]
    result = pipeline.train(
        node_job(tmp_path), f"sampler.kind={sampler}", "graph.edges.repeats=sum", *fanouts
    )
    assert result["metrics"]["test"]["accuracy"] > 0.8


@pytest.mark.parametrize("variant", VARIANTS)
def test_bf16(jobs, variant):
    overrides = "train.epochs=1", *(f"model.{setting}" for setting in variant.split())
    exact, rough = (
        pipeline.train(jobs["edge"], *overrides, f"train.precision={name}") for name in ("fp32", "bf16")
    )
    assert rough["metrics"]["val"]["loss"] == pytest.approx(exact["metrics"]["val"]["loss"], abs=0.05)


def test_a_master_node_at_node_level(tmp_path):
    overrides = "model.kind=graphnet", "sampler.kind=full", "model.dropout=0", "train.epochs=100"
    assert pipeline.run(node_job(tmp_path), *overrides)["metrics"]["test"]["accuracy"] > 0.85


def test_regression_multilabel_and_class_weights(tmp_path):
    nodes, _ = communities()
    red = nodes["colour"] == "red"
    tags = [[colour, *["warm"] * (colour != "blue")] for colour in nodes["colour"].tolist()]
    config = node_job(
        tmp_path,
        nodes
        | {
            "price": np.where(red, 1e6, 2e6) + 1e5 * nodes["size"],
            "tags": tags,
            "rare": red & (nodes["size"] > 0.7),
        },
    )
    result = pipeline.run(config, "task.label=price", "train.epochs=40")
    assert result["metrics"]["test"]["r2"] > 0.7
    assert predictions(result)["prediction"].mean() == pytest.approx(1.67e6, rel=0.1)
    result = pipeline.run(config, "task.label=tags", "train.epochs=30")
    assert result["metrics"]["test"]["micro_f1"] > 0.9
    assert list(predictions(result).loc["n0", "prediction"]) == ["red", "warm"]
    flagged = [
        predictions(pipeline.run(config, "task.label=rare", f"task.class_weights={weights}"))[
            "prediction"
        ].sum()
        for weights in ("null", "balanced", "{true: 300}")
    ]
    assert flagged[0] < flagged[1] < flagged[2]


def test_edges_come_back_as_given_and_use_their_features(jobs):
    result = pipeline.run(jobs["edge"], "predict.embeddings=true")
    scored, (_, edges) = pq.read_table(result["predictions"]).to_pandas(), communities()
    assert sorted(zip(scored["src"], scored["dst"], strict=True)) == sorted(
        zip(edges["src"], edges["dst"], strict=True)
    )
    assert result["metrics"]["test"]["accuracy"] > 0.85
    assert len(scored["embedding"][0]) == 32
    with pytest.raises(UserError, match="no edge"):
        load_pyfunc(jobs["edge"]).predict(pd.DataFrame({"src": ["n0"], "dst": ["n150"]}))
    unlabelled = pq.read_table(jobs["edge"]["graph"]["edges"]["path"]).drop_columns("y")
    path = write(pipeline.load_config(jobs["edge"]).root.parent / "unlabelled.parquet", unlabelled)
    again = pq.read_table(
        pipeline.predict(
            jobs["edge"], f"graph.edges.path={path}", model=f"models:/test/{result['model']['version']}"
        )["predictions"]
    ).to_pandas()
    np.testing.assert_allclose(
        *(np.sort(np.stack(frame["probabilities"])[:, 0]) for frame in (scored, again)), atol=1e-5
    )


def test_links(jobs, tmp_path):
    config, (_, edges) = jobs["link"], communities()
    result = pipeline.run(config, "predict.top_k=3", "predict.embeddings=true")
    top = pq.read_table(result["predictions"]).to_pandas()
    known = set(map(frozenset, zip(edges["src"], edges["dst"], strict=True)))
    assert result["metrics"]["test"]["roc_auc"] > 0.75
    assert top.groupby("src")["rank"].apply(list).tolist() == [[1, 2, 3]] * 300
    assert top.groupby("src")["prediction"].is_monotonic_decreasing.all()
    assert not any(u == v or {u, v} in known for u, v in zip(top["src"], top["dst"], strict=True))
    assert pq.read_table(result["embeddings"]).to_pandas().set_index("id")["embedding"].map(
        len
    ).to_dict() == {f"n{n}": 16 for n in range(300)}
    asked = top.iloc[::-7]
    asked.to_csv(tmp_path / "pairs.csv", index=False)
    scored = pq.read_table(
        pipeline.run(config, f"predict.pairs={tmp_path / 'pairs.csv'}")["predictions"]
    ).to_pandas()
    assert scored[["src", "dst"]].to_dict("list") == asked[["src", "dst"]].to_dict("list")
    np.testing.assert_allclose(scored["prediction"], asked["prediction"], atol=1e-5)
    with pytest.raises(UserError, match="'nobody'"):
        pipeline.run(
            config, f"predict.pairs={write(tmp_path / 'pairs.csv', 'src,dst' + chr(10) + 'n1,nobody')}"
        )


@pytest.mark.parametrize(("scorer", "negatives"), [("bilinear", "in_batch"), ("mlp", "degree")])
def test_other_scorers_and_negatives(jobs, scorer, negatives):
    assert (
        pipeline.run(jobs["link"], f"model.scorer={scorer}", f"sampler.negatives={negatives}")["metrics"][
            "test"
        ]["roc_auc"]
        > 0.75
    )


@pytest.mark.parametrize(
    "overrides",
    [
        "graph.edges.undirected=true model.scorer=mlp",
        "model.kind=gcn",
        "task.level=edge task.label=y graph.edges.undirected=true",
    ],
)
def test_a_graph_with_no_signal_scores_at_chance(overrides, tmp_path):
    rng = np.random.default_rng(0)
    src, dst = rng.integers(800, size=(2, 6000))
    # Many pairs come twice, with the same label: a copy in training would give the answer away.
    y = rng.random(6000) < 0.5
    edges = {
        "src": np.append(src, dst[:3000]),
        "dst": np.append(dst, src[:3000]),
        "y": np.append(y, y[:3000]),
    }
    config = config_for(
        tmp_path,
        write(tmp_path / "e.parquet", edges),
        model={"hidden": 32},
        train={"epochs": 12, "metric": "roc_auc"},
    )
    result = pipeline.train(config, "task.split=[0.6,0.1,0.3]", *overrides.split())
    assert result["metrics"]["test"]["roc_auc"] == pytest.approx(0.5, abs=0.035)


def test_graphs_with_folds(jobs):
    result = pipeline.run(jobs["graph"], "task.folds=3", "model.kind=gin", "predict.embeddings=true")
    assert (result["graph"]["graphs"], result["graph"]["nodes"]) == (90, 630)
    assert result["metrics"]["folds_mean"]["accuracy"] > 0.9
    assert set(result["metrics"]["folds_std"]) == set(result["metrics"]["test"])
    assert (
        predictions(result)["prediction"]
        == pd.Series({f"g{n}": "ring" if n % 2 else "star" for n in range(90)}).sort_index()
    ).mean() > 0.9


def test_an_edge_between_two_graphs_is_refused(tmp_path):
    config = graph_job(tmp_path)
    write(tmp_path / "edges.parquet", {"src": [0], "dst": [629]})
    with pytest.raises(UserError, match="joins two graphs"):
        pipeline.train(config)


def test_two_types(tmp_path):
    config = typed_job(tmp_path)
    assert (
        pipeline.run(config)["metrics"]["test"]["accuracy"]
        > 0.85
        > pipeline.run(config, "model.kind=mlp")["metrics"]["test"]["accuracy"]
    )
    links = pipeline.run(config | {"task": {"level": "link"}}, "predict.top_k=2", "predict.embeddings=true")
    assert links["metrics"]["test"]["roc_auc"] > 0.7
    assert set(pq.read_table(links["predictions"])["dst"].to_pylist()) <= set(range(30))
    assert pq.read_table(links["embeddings"]).to_pandas()["type"].value_counts().to_dict() == {
        "user": 300,
        "shop": 30,
    }

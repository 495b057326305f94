"""Dated graphs: trained on the past, and judged on the future."""

import runpy

import mlflow
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pipeline
from pipeline import UserError
from pipeline.config.task import TaskConfig
from pipeline.features.splits import split_by_time
from pipeline.tracking.client import local_uri
from tests.conftest import ROOT
from tests.jobs import config_for, write

START = pd.Timestamp("2024-01-01")


def days(numbers):
    return START + pd.to_timedelta(numbers, unit="D")


def dated_job(folder, level="node", size=600, **edge_keys):
    rng = np.random.default_rng(0)
    edges = {
        "src": rng.integers(60, size=size),
        "dst": rng.integers(60, size=size),
        "time": days(rng.integers(100, size=size)),
        "amount": rng.normal(size=size),
        "strength": rng.uniform(1, 2, size),
        "y": rng.random(size) < 0.5,
    }
    labels = {
        "id": np.tile(np.arange(60), 5),
        "time": days(np.repeat([10, 30, 50, 70, 90], 60)),
        "label": rng.random(300) < 0.5,
    }
    tasks = {
        "node": {"labels": write(folder / "labels.parquet", labels)},
        "edge": {"level": "edge", "label": "y"},
        "link": {"level": "link"},
    }
    table = {
        "path": write(folder / "edges.parquet", edges),
        "time": "time",
        "features": "amount",
        "weight": "strength",
    }
    return config_for(folder, table | edge_keys, task=tasks[level], model={"hidden": 8}, train={"epochs": 2})


def scored(config, *overrides):
    table = pq.read_table(pipeline.predict(config, *overrides)["predictions"]).to_pandas()
    return table.sort_values(
        [name for name in ("id", "src", "dst", "time") if name in table], ignore_index=True
    )


def scores(table):
    return np.stack(table.probabilities if "probabilities" in table else table.prediction)


@pytest.mark.parametrize(
    ("level", "keys", "overrides"),
    [
        ("node", {}, ["model.kind=gcn"]),
        ("node", {"undirected": True}, ["sampler.kind=recent", "sampler.fanouts=[2,2]"]),
        ("node", {"reverse": True}, ["sampler.window=20d", "sampler.fanouts=[1,1]"]),
        ("node", {}, ["sampler.time_safe=false"]),
        ("link", {}, []),
        ("edge", {}, ["model.kind=gat"]),
    ],
)
def test_another_future_leaves_predictions_as_they_were(level, keys, overrides, tmp_path):
    config = dated_job(tmp_path, level, **keys)
    pipeline.train(config, *overrides)
    edges, as_of = pd.read_parquet(tmp_path / "edges.parquet"), days(60)
    overrides = [*overrides, *([f"predict.as_of={as_of.date()}"] if level != "edge" else [])]
    before, late = scored(config, *overrides), edges.time > as_of
    changed = edges[late].assign(src=edges.src[late].to_numpy()[::-1], amount=9.0, strength=5.0)
    pd.concat([changed, edges[~late], changed.assign(dst=3)]).to_parquet(tmp_path / "edges.parquet")
    after = scored(config, *overrides)
    if level == "edge":
        before, after = (table[table.time <= as_of] for table in (before, after))
    else:
        assert not np.allclose(scores(scored(config, *overrides[:-1]))[:50], scores(after)[:50])
    np.testing.assert_allclose(scores(after), scores(before), atol=1e-5)


@pytest.mark.parametrize(("time_safe", "lowest", "highest"), [(True, 0.35, 0.65), (False, 0.95, 1)])
def test_labels_that_only_the_future_shows(time_safe, lowest, highest, tmp_path):
    rng, ids = np.random.default_rng(0), np.arange(1500)
    label, day = rng.random(1500) < 0.5, rng.integers(50, size=1500)
    edges = {
        "src": np.append(rng.integers(1500, size=1500), np.where(label, -1, -2)),
        "dst": np.tile(ids, 2),
        "time": days(np.append(day - 1, day + 1)),
    }
    nodes = {
        "id": [*ids, -1, -2],
        "x": [*[0] * 1500, 1, -1],
        "y": [*label, None, None],
        "t": [*days(day), None, None],
    }
    config = config_for(
        tmp_path,
        {"path": write(tmp_path / "edges.parquet", edges), "time": "time"},
        {"path": write(tmp_path / "nodes.parquet", nodes), "features": "x", "time": "t"},
        task={"label": "y"},
        sampler={"time_safe": time_safe},
        train={"epochs": 20},
    )
    result = pipeline.run(config)
    assert lowest <= result["metrics"]["test"]["roc_auc"] <= highest
    # Each node is scored at its own time, so the metrics are those of the predictions.
    table = pq.read_table(result["predictions"]).to_pandas().set_index("id").loc[ids]
    test = pipeline.open_graph(config, "sampler.time_safe=true").examples("test").times.min()
    tested = days(day) >= pd.Timestamp(test, unit="us")
    assert (table.prediction == label)[tested].mean() == pytest.approx(result["metrics"]["test"]["accuracy"])


@given(times=st.lists(st.integers(0, 12), min_size=3).filter(lambda times: len(set(times)) > 2))
def test_a_split_by_time_keeps_order_and_fills_every_part(times):
    times = np.array(times)
    splits = split_by_time(times, TaskConfig(level="link"))
    assert (
        times[splits == 0].max()
        < times[splits == 1].min()
        <= times[splits == 1].max()
        < times[splits == 2].min()
    )


@pytest.mark.parametrize(
    "spell",
    [
        lambda times: times.dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
        lambda times: (times + pd.Timedelta(hours=2)).dt.strftime("%Y-%m-%d %H:%M:%S+02:00"),
        lambda times: times.dt.strftime("%d.%m.%Y"),
        lambda times: times.astype("datetime64[s]").astype(int),
        lambda times: times.astype("datetime64[ms]").astype(int),
    ],
)
def test_spellings_of_times_and_a_split_by_dates(spell, tmp_path):
    config = dated_job(tmp_path)
    labels = pd.read_parquet(tmp_path / "labels.parquet")
    labels.assign(time=spell(labels.time)).to_csv(tmp_path / "labels.csv", index=False)
    config["task"] = {
        "labels": tmp_path / "labels.csv",
        "split": {"val": "2024-02-20", "test": 1711929600 - 86400},
    }
    opened = pipeline.open_graph(config)
    for split, expected in (("train", [10, 30]), ("val", [50, 70]), ("test", [90])):
        assert list(pd.to_datetime(np.unique(opened.examples(split).times), unit="us")) == list(
            days(expected)
        )


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,01/02/2024,a\n2,03/04/2024,b\n", "may be %d/%m/%Y or %m/%d/%Y"),
        ("1,2024-01-01,a\n2,,b\n", "row 3, column 'time': '' is blank"),
        ("1,2024-01-01,a\n777,2024-01-01,b\n", "row 3, column 'id': '777' is not a node"),
        ("1,2024-01-01,a\n1,2024-01-01,b\n", "several rows for the id 1 at 2024-01-01"),
        ("1,2024-01-01,a\n2,2024-01-01,b\n", "too few for a split by time"),
    ],
)
def test_mistakes_in_a_label_table_are_named(rows, message, tmp_path):
    config = dated_job(tmp_path) | {
        "task": {"labels": write(tmp_path / "labels.csv", "id,time,label\n" + rows)}
    }
    with pytest.raises(UserError, match=message):
        pipeline.open_graph(config)


def test_statistics_and_links_keep_to_the_past(tmp_path):
    config = dated_job(tmp_path, "link")
    edges, opened = pd.read_parquet(tmp_path / "edges.parquet"), pipeline.open_graph(config)
    pairs = edges[edges.src != edges.dst].groupby(
        [np.minimum(edges.src, edges.dst), np.maximum(edges.src, edges.dst)]
    )
    firsts, ids = pairs.time.min().astype("datetime64[us]").astype(int), np.asarray(opened.ids())
    spans = []
    for split in ("train", "val", "test"):
        examples = opened.examples(split)
        times = firsts[list(map(tuple, np.sort(ids[examples.nodes])))].to_numpy()
        assert (examples.times < times).all()
        spans += [times.min(), times.max()]
    assert spans == sorted(set(spans))
    [encoder] = opened.dataset.encoding.tables[0].columns
    assert encoder.shift[0] == pytest.approx(
        edges.amount[edges.time <= pd.Timestamp(spans[1], unit="us")].mean()
    )


def test_the_payments_example_and_its_pyfunc(tmp_path):
    runpy.run_path(ROOT / "conf" / "payments.py")["write_payments"](
        tmp_path / "work" / "payments", 800, 60, 16_000
    )
    path = write(tmp_path / "conf" / "job.yaml", (ROOT / "conf" / "payments.yaml").read_text())
    result = pipeline.run(path, "train.epochs=6", "predict.as_of=2025-10-01")
    assert result["metrics"]["test"]["roc_auc"] > 0.8
    assert pq.read_table(result["predictions"]).schema.metadata[b"as_of"] == b"2025-10-01"
    batch = pq.read_table(result["predictions"]).to_pandas()[:20]
    mlflow.set_tracking_uri(local_uri(tmp_path / "work" / "payments"))
    model = mlflow.pyfunc.load_model("models:/payments@champion")
    np.testing.assert_allclose(
        scores(model.predict(batch[["id"]].assign(time="2025-10-01"))), scores(batch), atol=1e-5
    )
    assert not np.allclose(scores(model.predict(batch[["id"]])), scores(batch), atol=1e-3)


def test_bitcoin_ratings_are_predicted_from_the_past(data, tmp_path):
    arguments = (
        ROOT / "conf" / "bitcoin_ratings.yaml",
        f"workdir={tmp_path}",
        "train.epochs=4",
        "sampler.fanouts=[5,3]",
        "model.hidden=32",
    )
    opened = pipeline.open_graph(*arguments)
    train, test = opened.examples("train"), opened.examples("test")
    assert train.times.max() < test.times.min()
    constant = np.sqrt(np.mean((test.labels - train.labels.mean()) ** 2))
    assert pipeline.train(*arguments)["metrics"]["test"]["rmse"] < 0.98 * constant

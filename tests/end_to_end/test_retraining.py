"""Nights of retraining, the registry's commands, and warm starts."""

import json
import shutil
import subprocess
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import pipeline
from benchmarks.services import wait_for
from gnn.infer import Neighbourhoods
from gnn.model import Model
from gnn.placement import place
from gnn.sampling.sampler import CPU
from pipeline import UserError
from pipeline.cli import main
from pipeline.models import seen
from pipeline.models.saved import SavedModel, model_graph, save_model
from pipeline.models.warm import warm_weights
from pipeline.store.artifact import Artifact
from tests.end_to_end.test_node_job import load_pyfunc
from tests.end_to_end.test_ranks import fit_for
from tests.jobs import (
    COMMAND,
    communities,
    config_for,
    job_at,
    node_job,
    predictions,
    save_config,
    typed_job,
    write,
)

COLOURS = np.array(["red", "green", "blue", "amber"])


class Feed:
    """A node table that is rewritten each night, and a new file of edges."""

    def __init__(self, folder):
        self.folder, self.rng, self.nodes, self.files = folder, np.random.default_rng(0), pd.DataFrame(), 0
        tables = (
            {"path": str(folder / "edges"), "undirected": True},
            {"path": str(folder / "nodes.csv"), "features": ["x", "y", "region"]},
        )
        settings = {
            "model": {"hidden": 16},
            "train": {"epochs": 12, "batch_size": 128},
            "retrain": {"keep": 2},
        }
        self.config = config_for(
            folder, *tables, {"partitions": 2}, task={"label": "colour", "split": [0.6, 0.3, 0.1]}, **settings
        )

    def grow(self, count, classes=(0, 1, 2), regions=("north", "south")):
        rng, label = self.rng, self.rng.choice(classes, count)
        new = {
            "id": [f"n{len(self.nodes) + at}" for at in range(count)],
            "colour": COLOURS[label],
            "region": rng.choice(regions, count),
        }
        new |= {"x": label % 2 + rng.normal(size=count), "y": label // 2 + rng.normal(size=count)}
        self.nodes = pd.concat([self.nodes, pd.DataFrame(new)], ignore_index=True)
        src = self.nodes[-count:].sample(5 * count, replace=True, random_state=0)
        peers = self.nodes.groupby("colour")["id"].agg(list)
        edges = pd.DataFrame(
            {"src": src["id"], "dst": [rng.choice(peers[colour]) for colour in src["colour"]]}
        )
        write(self.folder / "edges" / f"{self.files}.csv", edges.to_csv(index=False))
        self.files += 1
        self.save()

    def save(self, **columns):
        write(self.folder / "nodes.csv", self.nodes.assign(**columns).to_csv(index=False))


def splits_of(config):
    opened = pipeline.open_graph(config)
    ids = np.array(opened.ids().to_pylist())
    return {
        node: split for split in ("train", "val", "test") for node in ids[opened.examples(split).nodes[:, 0]]
    }


def test_ten_nights(tmp_path):
    feed, splits, sizes, seen_sizes, stop = Feed(tmp_path), {}, set(), set(), threading.Event()
    config, folder = feed.config, tmp_path / "work" / "predictions"

    def read_meanwhile():
        while not stop.wait(0.002):
            try:
                seen_sizes.add(len(set(pq.read_table(folder, columns=["id"])["id"].to_pylist())))
            except Exception as error:
                seen_sizes.add(repr(error))

    def accuracy(version, rows):
        answer = load_pyfunc(config, f"/{version}").predict(rows[["id"]])
        return (answer["prediction"] == rows["colour"]).mean()

    def night(*allowed):
        result = pipeline.retrain(config)
        outcome, champion = result["retrain"], result["model"]["version"]
        assert outcome["status"] in allowed
        assert sorted(predictions(result).index) == sorted(feed.nodes["id"])
        assert all(splits.setdefault(node, split) == split for node, split in splits_of(config).items())
        sizes.add(len(feed.nodes))
        rows = feed.nodes[feed.nodes["id"].map(splits) == "val"]
        assert accuracy(champion, rows) >= accuracy(outcome.get("previous", champion), rows)
        assert json.loads((folder / "_graphmill.json").read_text())["model"] == f"models:/test/{champion}"
        return result

    feed.grow(600)
    first, reader = night("first"), threading.Thread(target=read_meanwhile)
    in_use = Artifact.open(Path(first["graph"]["path"]))
    reader.start()
    try:
        feed.grow(30)
        assert night("promoted", "kept")["graph"]["files_read"] == 2

        feed.grow(120, classes=[3])
        assert "amber" in set(predictions(night("promoted"))["prediction"])

        feed.grow(150, regions=["abroad"])
        drift = night("promoted", "kept")["retrain"]["drift"]
        assert drift["features"]["node: region"] > 0.15 > drift["features"]["node: x"]

        (tmp_path / "edges" / "1.csv").unlink()
        good = night("promoted", "kept")

        written = {
            path: path.stat().st_mtime_ns
            for path in (tmp_path / "work").rglob("*.*")
            if path.suffix in (".npy", ".parquet", ".safetensors")
        }
        assert night("unchanged")["model"] == good["model"]
        assert written == {path: path.stat().st_mtime_ns for path in written}

        feed.save(colour=feed.rng.permutation(feed.nodes["colour"]))
        garbage = night("kept")
        assert "labels look broken" in garbage["retrain"]["gate"]["reason"]
        assert "Against the champion" in Path(garbage["report"]).read_text()

        feed.save(x=None)
        with pytest.raises(UserError, match=r"feed looks broken.*node: x fell from 100% to 0%"):
            pipeline.retrain(config)
        feed.save()
        shutil.move(tmp_path / "edges" / "0.csv", tmp_path)
        with pytest.raises(UserError, match=r"feed looks broken: the edges"):
            pipeline.retrain(config)
        shutil.move(tmp_path / "0.csv", tmp_path / "edges")
        assert pipeline.show_model(config)["version"] == good["model"]["version"]

        feed.grow(30)
        before = set(tmp_path.glob("work/checkpoints/*"))
        with subprocess.Popen([*COMMAND, "retrain", save_config(tmp_path, config)]) as process:
            wait_for(lambda: set(tmp_path.glob("work/checkpoints/*")) - before)
            process.kill()
        assert len(load_pyfunc(config).predict(pd.DataFrame({"id": ["n0"]}))) == 1
        last = night("promoted", "kept")
    finally:
        stop.set()
        reader.join()
    assert seen_sizes <= sizes
    assert in_use.path.exists()
    assert Path(pipeline.show_model(config)["store"]).exists()
    assert len(list(tmp_path.glob("work/stores/[!.]*"))) <= 5
    assert len(pipeline.list_models(config)["versions"]) == last["retrain"]["challenger"] == 7


@pytest.mark.parametrize("level", ["edge", "link", "graph", "typed", "regression"])
def test_the_gate_at_every_level(level, tmp_path):
    config = (
        typed_job(tmp_path)
        if level == "typed"
        else job_at("node" if level == "regression" else level, tmp_path)
    )
    if level == "regression":
        config["task"]["label"], config["graph"]["nodes"]["features"] = "size", ["x"]
    first = pipeline.retrain(config, "train.epochs=2")
    gate = pipeline.retrain(config, "train.epochs=3")["retrain"]["gate"]
    versions = pipeline.list_models(config)["versions"]
    assert gate["champion"] == pytest.approx(first["metrics"]["val"][gate["metric"]], rel=1e-5)
    assert (gate["challenger"], versions[0]["parent"]) == (
        pytest.approx(versions[0]["metrics"][f"val_{gate['metric']}"]),
        1,
    )


def test_rows_that_the_champion_trained_on_stay_out_of_the_gate(tmp_path):
    nodes, parts = communities()[0], np.array(["train"] * 200 + ["val"] * 100)
    settings = {"task": {"label": "colour", "split": "part"}}
    pipeline.retrain(node_job(tmp_path, nodes | {"part": parts}, **settings))
    parts[:40] = "val"
    assert (
        pipeline.retrain(node_job(tmp_path, nodes | {"part": parts}, **settings))["retrain"]["gate"]["rows"]
        == 100
    )


def test_of_very_many_examples_a_sample_is_vouched_for(tmp_path, monkeypatch):
    monkeypatch.setattr(seen, "_MOST", 100)
    seen.write_seen(tmp_path, np.arange(1000), None)
    unseen = np.flatnonzero(seen.never_seen(tmp_path, np.arange(2000)))
    assert (unseen.min() >= 1000, 60 < len(unseen) < 140) == (True, True)


@pytest.mark.parametrize(
    "variant",
    [
        "kind=gcn",
        "kind=gat output_heads=2",
        "kind=gin",
        "kind=sage aggregator=max",
        "kind=mpnn",
        "kind=cheb",
        "kind=graphnet",
    ],
)
def test_a_warm_start_computes_what_its_parent_did(variant, tmp_path):
    """With a new class and new categories, which sort first and so move every column."""
    (nodes, edges), fits = communities(), []
    for name, lonely in (
        ("old", {"colour": "red", "region": "north"}),
        ("new", {"colour": "amber", "region": "abroad"}),
    ):
        table = pd.DataFrame(
            {
                "id": nodes["id"],
                "colour": nodes["colour"],
                "region": ["north", "south"] * 150,
                "part": "train",
            }
        )
        table.loc[len(table)] = {"id": "lonely", "part": "train", **lonely}
        rows = pd.DataFrame(edges).assign(way=["mail", "phone"] * 900)
        rows.loc[len(rows)] = ["lonely", "lonely", lonely["region"].replace("north", "mail")]
        config = node_job(
            tmp_path / name,
            table.to_dict("list"),
            rows.to_dict("list"),
            task={"label": "colour", "split": "part"},
        )
        config["graph"]["nodes"]["features"], config["graph"]["edges"]["features"] = ["region"], ["way"]
        fits.append(fit_for(config, *(f"model.{setting}" for setting in variant.split()), "model.hidden=16"))
    old, new = Model(fits[0].card.spec, 1), Model(fits[1].card.spec)
    save_model(tmp_path, fits[0].card, dict(old.state_dict()))
    weights = warm_weights(SavedModel.open(tmp_path), fits[1].card, fits[1].view.store, 0)
    new.load_state_dict(weights)

    def outputs(model, fit):
        nodes_ = fit.view.store.find("node", pa.array(nodes["id"], pa.large_string()))
        states, rows = Neighbourhoods(model, place(model_graph(model.spec, fit.view), CPU)).states([nodes_])
        return model.read_out(states, [torch.from_numpy(rows[0])])

    torch.testing.assert_close(outputs(new, fits[1])[:, 1:], outputs(old, fits[0]), atol=1e-5, rtol=1e-4)


def test_the_registry_commands(tmp_path, capsys):
    path = save_config(tmp_path, node_job(tmp_path))
    runs = [pipeline.train(path, f"model.kind={kind}") for kind in ("mlp", "gcn", "sage")]

    def said(*words):
        assert main(["models", *words]) == 0
        return capsys.readouterr().out

    def listed(*words):
        return [one["version"] for one in json.loads(said("list", path, "--json", *words))["versions"]]

    weakest, snapshot = runs[0]["metrics"]["test"]["accuracy"], runs[0]["graph"]["snapshot"]
    assert (listed(), listed("--kind", "gcn"), listed("--where", f"test_accuracy>{weakest}")) == (
        [3, 2, 1],
        [2],
        [3, 2],
    )
    assert (
        listed("--snapshot", snapshot[:6]),
        listed("--snapshot", "x"),
        listed("--sort", "test_loss")[-1],
    ) == ([3, 2, 1], [], 1)
    assert "@champion" in said("list", "--uri", f"sqlite:///{tmp_path}/work/mlflow.db")
    shown = json.loads(said("show", path, "2", "--json"))
    assert (shown["config"]["model"]["kind"], shown["run_id"], shown["code"]["graphmill"]) == (
        "gcn",
        runs[1]["model"]["run_id"],
        "0.1.0",
    )
    assert sorted(shown["inputs"]) == [str(tmp_path / "edges.parquet"), str(tmp_path / "nodes.parquet")]
    assert ["model.kind", "mlp", "sage"] in [line.split() for line in said("compare", path).splitlines()]
    assert [
        "test/2 (@champion)" in said("promote", path, "2"),
        "test/3 (@champion)" in said("promote", path, "latest"),
    ] == [True] * 2
    assert [pipeline.rollback(path)["version"], pipeline.rollback(path)["version"]] == [2, 1]
    assert pipeline.retrain(path, "model.kind=sage")["retrain"]["status"] == "unchanged", "a rollback stands"
    for words, message in (
        (["rollback", path], "no earlier champion"),
        (["show", path, "9"], "no model"),
        (["list", path, "--where", "acuracy>1"], "Did you mean"),
    ):
        assert (main(["models", *words]), message in capsys.readouterr().err) == (2, True)

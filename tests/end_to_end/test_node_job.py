"""From tables to a registered model and predictions, through the Python API and MLflow."""

import json
import shutil
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import load_file

import pipeline
from pipeline import RunError, UserError
from pipeline.models import scoring
from tests.conftest import ROOT
from tests.jobs import communities, config_for, node_job, predictions, write


def client_for(config):
    uri = f"sqlite:///{config['workdir']}/mlflow.db"
    return mlflow.MlflowClient(uri, uri)


def load_pyfunc(config, which="@champion", **settings):
    mlflow.set_tracking_uri(client_for(config).tracking_uri)
    mlflow.set_registry_uri(client_for(config).tracking_uri)
    try:
        return mlflow.pyfunc.load_model(f"models:/test{which}", model_config=settings)
    finally:
        mlflow.set_tracking_uri(None)
        mlflow.set_registry_uri(None)


def probabilities(frame):
    return np.stack(frame["probabilities"])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    config = node_job(tmp_path_factory.mktemp("job"), predict={"embeddings": True})
    return config, pipeline.run(config, "graph.partitions=3")


def test_every_node_is_scored_under_its_own_id_and_label(trained):
    config, result = trained
    nodes, scored = pd.DataFrame(communities()[0]).set_index("id").sort_index(), predictions(result)
    classes = json.loads(
        pq.read_schema(next(Path(result["predictions"]).glob("*.parquet"))).metadata[b"classes"]
    )
    assert list(scored.index) == list(nodes.index)
    assert classes == ["blue", "green", "red"]
    assert list(np.array(classes)[probabilities(scored).argmax(1)]) == list(scored["prediction"])
    np.testing.assert_allclose(probabilities(scored).sum(1), 1, rtol=1e-5)
    assert np.stack(scored["embedding"]).shape == (300, 16)
    opened = pipeline.open_graph(config)
    test = np.array(opened.ids().to_pylist())[opened.examples("test").nodes[:, 0]]
    assert (
        result["metrics"]["test"]["accuracy"] == (scored["prediction"] == nodes["colour"])[test].mean() > 0.85
    )


def test_mlflow_has_the_run_and_the_model(trained):
    config, result = trained
    client = client_for(config)
    version = client.get_model_version_by_alias("test", "champion")
    run = client.get_run(version.run_id)
    assert (result["model"]["version"], result["model"]["champion"], run.info.status) == (1, True, "FINISHED")
    assert (run.data.params["model.hidden"], run.data.params["graph.edges.undirected"]) == ("16", "true")
    assert run.data.metrics["test_accuracy"] == result["metrics"]["test"]["accuracy"]
    assert [metric.step for metric in client.get_metric_history(run.info.run_id, "train_loss")] == list(
        range(15)
    )
    assert (Path(config["workdir"]) / "ingested" / run.data.tags["graphmill.data"]).is_dir()
    files = list((Path(config["workdir"]) / "mlartifacts").rglob("*.*"))
    assert {"weights.safetensors", "model.json"} <= {file.name for file in files}
    assert not [file for file in files if file.suffix in (".pkl", ".pt", ".pth")]
    assert "+cpu" not in next(file for file in files if file.name == "requirements.txt").read_text()


@pytest.mark.parametrize("max_edges", [0, 10**9], ids=["all nodes", "neighbourhoods"])
def test_the_pyfunc_answers_in_the_order_asked(trained, max_edges, monkeypatch):
    monkeypatch.setattr(scoring, "_MAX_EDGES", max_edges)
    config, result = trained
    model, ids = load_pyfunc(config, embeddings=True), ["n7", "n299", "n7", "n0"]
    answer, expected = model.predict(pd.DataFrame({"id": ids})), predictions(result).loc[ids].reset_index()
    assert answer[["id", "prediction"]].to_dict("list") == expected[["id", "prediction"]].to_dict("list")
    for column in ("probabilities", "embedding"):
        np.testing.assert_allclose(np.stack(answer[column]), np.stack(expected[column]), atol=1e-5)
    with pytest.raises(UserError, match="'nobody'"):
        model.predict(pd.DataFrame({"id": ["n1", "nobody"]}))


def test_finished_stages_are_reused(trained):
    config, first = trained
    folder = Path(config["workdir"])

    def written():
        return {
            path: path.stat().st_mtime_ns
            for path in folder.rglob("*.*")
            if path.suffix in (".npy", ".parquet", ".safetensors")
        }

    before, again = written(), pipeline.run(config, "graph.partitions=3")
    assert written() == before
    assert {**again, "seconds": 0} == {**first, "seconds": 0}


def test_partitions_row_order_and_memory_change_nothing(trained, tmp_path):
    flipped = [
        {name: np.array(values)[::-1].tolist() for name, values in table.items()} for table in communities()
    ]
    other = pipeline.run(node_job(tmp_path, *flipped), "graph.partitions=5", "cluster.memory=100kB")
    np.testing.assert_allclose(
        probabilities(predictions(other)), probabilities(predictions(trained[1])), atol=2e-4
    )


def test_a_later_graph_is_read_through_the_models_encoders(trained, tmp_path):
    config, result = trained
    nodes, edges = communities()
    # No labels, other column order and case, and a stranger whose size would shift any statistics.
    later = {"SIZE": [*nodes["size"], 1e6], "x": [*nodes["x"], np.zeros(3)], "id": [*nodes["id"], "stranger"]}
    tomorrow = node_job(tmp_path, later, edges, tracking={"uri": client_for(config).tracking_uri})
    scored = predictions(pipeline.predict(tomorrow, "graph.nodes.features=[size, x]"))
    np.testing.assert_allclose(
        probabilities(scored.drop("stranger")), probabilities(predictions(result)), atol=1e-5
    )
    for override, message in (
        ("graph.nodes.features=[x]", "needs the feature 'size'"),
        ("graph.edges.undirected=false", "undirected"),
    ):
        with pytest.raises(UserError, match=message):
            pipeline.predict(tomorrow, override)
    with pytest.raises(UserError, match="no model models:/test/7"):
        pipeline.predict(tomorrow, model="models:/test/7")


def test_each_version_keeps_its_own_names(tmp_path):
    nodes, _ = communities()
    config = node_job(tmp_path, nodes | {"kind": np.resize(["b", "c"], 300)})
    config["graph"]["nodes"]["features"].append("kind")
    first = predictions(pipeline.run(config))
    # A new class and a new category, which both sort first.
    write(
        tmp_path / "nodes.parquet",
        nodes
        | {
            "kind": np.resize(["b", "c", "a"], 300),
            "colour": np.where(nodes["colour"] == "red", "amber", nodes["colour"]),
        },
    )
    second = pipeline.run(config)
    assert second["model"]["version"] == 2
    assert not second["model"]["champion"]
    ids = pd.DataFrame({"id": first.index})
    one, two = load_pyfunc(config, "/1"), load_pyfunc(config, "/2")
    assert list(two.predict(ids)["prediction"]) == list(predictions(second)["prediction"])
    assert list(one.predict(ids)["prediction"]) == list(first["prediction"])
    assert set(predictions(pipeline.predict(config))["prediction"]) == {"red", "green", "blue"}


def test_the_best_epoch_is_kept_and_training_stops_early(tmp_path):
    config = node_job(tmp_path)
    result = pipeline.train(
        config, "train.epochs=500", "train.patience=4", "train.metric=loss", "train.lr=0.1"
    )
    losses = [
        metric.value
        for metric in client_for(config).get_metric_history(result["model"]["run_id"], "val_loss")
    ][:-1]
    assert len(losses) == np.argmin(losses) + 5
    assert result["metrics"]["val"]["loss"] == pytest.approx(min(losses), rel=1e-4)


def test_a_run_that_diverges_registers_nothing(tmp_path):
    config = node_job(tmp_path)
    with pytest.raises(RunError, match="not finite"):
        pipeline.run(config, "train.lr=1e30")
    client = client_for(config)
    assert not client.search_registered_models()
    assert [
        run.info.status for run in client.search_runs([client.get_experiment_by_name("test").experiment_id])
    ] == ["FAILED"]


def test_users_files_are_never_replaced(trained, tmp_path):
    write(tmp_path / "mine" / "notes.txt", "precious")
    with pytest.raises(UserError, match="didn't write"):
        pipeline.run(trained[0], f"predict.output={tmp_path / 'mine'}")
    pipeline.predict(trained[0], f"predict.output={tmp_path / 'out'}")
    write(tmp_path / "out" / "notes.txt", "precious")
    with pytest.raises(UserError, match=r"notes\.txt"):
        pipeline.predict(trained[0], f"predict.output={tmp_path / 'out'}", "predict.embeddings=false")
    assert [path.read_text() for path in tmp_path.rglob("notes.txt")] == ["precious"] * 2


@pytest.mark.parametrize("spokes", [0, 1_000_000], ids=["no edges", "a hub"])
def test_extreme_graphs_are_scored(spokes, tmp_path):
    count = max(spokes + 2, 40)
    nodes = {
        "id": np.arange(count),
        "x": np.arange(count) % 2 * 1.0,
        "y": np.where(np.arange(count) < 40, np.arange(count) % 2, np.nan),
    }
    edges = {
        "path": write(
            tmp_path / "e.parquet", {"src": np.arange(1, spokes + 1), "dst": np.zeros(spokes, int)}
        ),
        "undirected": True,
    }
    config = config_for(
        tmp_path,
        edges,
        {"path": write(tmp_path / "n.parquet", nodes), "features": "x"},
        {"partitions": 2},
        task={"label": "y"},
    )
    scored = pq.read_table(
        pipeline.run(config, "model.kind=gin", "model.hidden=8", "train.epochs=1", "cluster.memory=200MB")[
            "predictions"
        ]
    )
    assert np.array_equal(np.sort(scored["id"]), nodes["id"])
    assert np.isfinite(scored["probabilities"].combine_chunks().flatten()).all()


def test_bf16_trains_as_well(trained, tmp_path):
    result = pipeline.train(node_job(tmp_path), "train.precision=bf16")
    assert result["metrics"]["test"]["loss"] == pytest.approx(trained[1]["metrics"]["test"]["loss"], abs=0.02)
    assert {
        value.dtype.name
        for value in load_file(next(tmp_path.glob("work/models/*/weights.safetensors"))).values()
    } == {"float32"}


def test_a_users_own_layer_is_loaded_only_when_named(tmp_path, monkeypatch):
    shutil.copy(ROOT / "conf" / "skip_conv.py", tmp_path)
    config = node_job(
        tmp_path,
        code=str(tmp_path),
        model={"kind": "skip_conv:SkipConv", "hidden": 16, "arguments": {"heads": 3}},
    )
    result = pipeline.run(config)
    assert result["metrics"]["test"]["accuracy"] > 0.8
    with pytest.raises(UserError, match="GRAPHMILL_ALLOW_CLASSES=skip_conv:SkipConv"):
        pipeline.predict(config | {"model": {}})
    with pytest.raises(UserError, match="would import"):
        load_pyfunc(config)
    monkeypatch.setenv("GRAPHMILL_ALLOW_CLASSES", "skip_conv:SkipConv")
    answer = load_pyfunc(config).predict(pd.DataFrame({"id": ["n5", "n6"]}))
    np.testing.assert_allclose(
        probabilities(answer), probabilities(predictions(result).loc[["n5", "n6"]]), atol=1e-5
    )
    with pytest.raises(UserError, match="neither installed nor in"):
        pipeline.run(config, "model.kind=nowhere.to_be:Found")


def test_cora(data, tmp_path):
    result = pipeline.run(
        ROOT / "conf" / "cora.yaml",
        f"workdir={tmp_path}",
        f"graph.nodes.path={data}/cora/nodes.parquet",
        f"graph.edges.path={data}/cora/edges.parquet",
    )
    assert (result["graph"]["nodes"], result["graph"]["edges"], len(predictions(result))) == (
        2708,
        10556,
        2708,
    )
    assert result["metrics"]["test"]["accuracy"] > 0.8


def test_a_workdir_with_any_name(tmp_path):
    folder = tmp_path / "my [work] 100%20 é?#'"
    config = node_job(folder)
    result = pipeline.run(config, "train.epochs=1")
    assert pipeline.predict(config)["predictions"] == result["predictions"]
    assert list(tmp_path.iterdir()) == [folder]
    assert (folder / "work" / "mlflow.db").exists()


def test_the_default_kind_follows_the_number_of_labels(trained, tmp_path):
    few = node_job(tmp_path, communities()[0] | {"part": ["train"] + ["val"] * 299})
    results = {"sage": (trained[0], trained[1]), "gcn": (few, pipeline.train(few, "task.split=part"))}
    for kind, (config, result) in results.items():
        assert client_for(config).get_run(result["model"]["run_id"]).data.tags["graphmill.kind"] == kind


def test_features_that_outgrow_memory_give_the_same_model(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.models.fitting.free_memory", lambda: 1000)
    paged = pipeline.train(node_job(tmp_path), "graph.partitions=3")
    assert paged["metrics"]["test"] == pytest.approx(trained[1]["metrics"]["test"], rel=1e-3)


def test_a_workdir_that_this_process_has_used_can_be_deleted(tmp_path):
    config = node_job(tmp_path, train={"epochs": 1})
    first = pipeline.run(config)["model"]
    shutil.rmtree(config["workdir"])
    second = pipeline.run(config)["model"]
    assert (second["version"], second["run_id"] != first["run_id"]) == (1, True)
    assert pipeline.show_model(config)["run_id"] == second["run_id"]

"""The registered model as others use it: MLflow's servers, graphs in requests, and lists of ids."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import requests

import pipeline
from benchmarks.services import LOOPBACK, Services, free_port, is_listening, wait_for
from pipeline import UserError
from tests.end_to_end.test_dated import dated_job
from tests.end_to_end.test_node_job import client_for, load_pyfunc, probabilities
from tests.jobs import COMMAND, job_at, node_job, predictions, save_config, typed_job, write


def as_request(config):
    """All of a job's tables, less their labels."""
    tables = {
        name: table if isinstance(table, str) else table["path"] for name, table in config["graph"].items()
    }
    frames = {
        name: pd.read_parquet(path).drop(columns=config["task"].get("label", []), errors="ignore")
        for name, path in tables.items()
    }
    return json.dumps(
        {
            name: json.loads(frame.to_json(orient="records", date_format="iso"))
            for name, frame in frames.items()
        }
    )


@pytest.mark.parametrize("level", ["node", "link", "graph", "typed", "dated"])
def test_a_graph_in_the_request_is_scored_as_a_stored_one(level, tmp_path):
    makers = {"typed": typed_job, "dated": lambda folder: dated_job(folder, "node")}
    config = makers[level](tmp_path) if level in makers else job_at(level, tmp_path)
    batch = pq.read_table(pipeline.run(config, "train.epochs=2")["predictions"]).to_pandas()[:20]
    model = load_pyfunc(config, store=str(tmp_path / "nowhere"))
    ends = [name for name in ("id", "src", "dst") if name in batch]
    answer = model.predict(batch[ends], {"graph": as_request(config)})
    column = "prediction" if level == "link" else "probabilities"
    np.testing.assert_allclose(np.stack(answer[column]), np.stack(batch[column]), atol=1e-4)


def test_mlflow_serves_it_and_ui_opens_it(tmp_path):
    config, ports = node_job(tmp_path), (free_port(), free_port())
    batch, ids = predictions(pipeline.run(config)), ["n7", "n2"]
    environment = {
        "MLFLOW_TRACKING_URI": client_for(config).tracking_uri,
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    with Services(tmp_path, environment) as services:
        where = "-m", "models:/test@champion", "--env-manager=local", "-h", LOOPBACK, "-p", ports[0]
        services.start("serve", sys.executable, "-m", "mlflow", "models", "serve", *where)
        services.start("ui", *COMMAND, "ui", save_config(tmp_path, config), "--port", ports[1])
        wait_for(lambda: all(map(is_listening, ports)))

        def post(**body):
            return requests.post(f"http://{LOOPBACK}:{ports[0]}/invocations", json=body, timeout=60)

        reply = post(dataframe_records=[{"id": one} for one in ids])
        assert reply.ok, reply.text
        answer = pd.DataFrame(reply.json()["predictions"])
        np.testing.assert_allclose(probabilities(answer), probabilities(batch.loc[ids]), atol=1e-5)
        alone = {"nodes": [{"id": "new", "x": [9, 0, 0], "size": 0}], "edges": []}
        answer = post(dataframe_records=[{"id": "new"}], params={"graph": json.dumps(alone)}).json()
        assert answer["predictions"][0]["prediction"] == "red"
        found = requests.get(
            f"http://{LOOPBACK}:{ports[1]}/api/2.0/mlflow/registered-models/get?name=test", timeout=60
        )
        assert found.json()["registered_model"]["aliases"] == [{"alias": "champion", "version": "1"}]
    model = load_pyfunc(config)
    assert list(model.predict(model.input_example)) == ["id", "prediction", "probabilities"]
    assert model.metadata.get_output_schema().input_names()[:3] == ["id", "prediction", "probabilities"]
    for graph, message in (
        ("{", "not JSON"),
        ('{"links": []}', "the keys nodes, edges"),
        ('{"nodes": [{"id": 1}]}', "no column 'x'"),
    ):
        with pytest.raises(UserError, match=message):
            model.predict(pd.DataFrame({"id": [1]}), {"graph": graph})


def test_a_list_of_ids_needs_no_pass_over_the_graph(tmp_path):
    config = node_job(tmp_path)
    everyone = predictions(pipeline.run(config))
    scored = set(tmp_path.glob("work/scores/*"))
    ids = write(tmp_path / "ids.csv", "ID\nn9\nn3\nn9\n")
    some = pq.read_table(
        pipeline.predict(config, f"predict.ids={ids}", "predict.embeddings=true")["predictions"]
    ).to_pandas()
    np.testing.assert_allclose(
        probabilities(some), probabilities(everyone.loc[["n9", "n3", "n9"]]), atol=1e-5
    )
    assert set(tmp_path.glob("work/scores/*")) == scored

"""The report in a real browser, `explain` on a planted cause, and `tune`."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pyarrow.parquet as pq
import pytest
from selenium import webdriver

import pipeline
from pipeline.cli import main
from tests.end_to_end.test_dated import dated_job
from tests.end_to_end.test_node_job import client_for
from tests.jobs import communities, job_at, node_job, predictions, save_config, typed_job

MARKUP = "<b>x</b>"


@pytest.fixture(scope="module")
def browser():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for flag in (
        "headless",
        "no-sandbox",
        "disable-background-networking",
        "host-resolver-rules=MAP * ~NOTFOUND",
    ):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


def with_markup(folder):
    nodes, edges = communities()
    nodes |= {
        "colour": np.char.replace(nodes["colour"].astype("U9"), "red", MARKUP),
        "id": np.char.add("<i>", nodes["id"]),
    }
    return node_job(folder, nodes, {end: np.char.add("<i>", ids) for end, ids in edges.items()})


@pytest.mark.xdist_group("browser")
@pytest.mark.parametrize(
    ("level", "chart"),
    [
        ("node", "Confusion"),
        ("edge", "Precision and recall"),
        ("link", "Precision and recall"),
        ("graph", "by size"),
        ("regression", "Residuals"),
    ],
)
def test_the_report_in_a_browser(browser, level, chart, tmp_path):
    config = with_markup(tmp_path) if level in ("node", "regression") else job_at(level, tmp_path)
    result = pipeline.run(
        config, "train.epochs=3", *["task.label=size", "graph.nodes.features=[x]"] * (level == "regression")
    )
    logged = client_for(config).download_artifacts(result["model"]["run_id"], "report.html", str(tmp_path))
    assert Path(logged).read_bytes() == Path(result["report"]).read_bytes()
    browser.get_log("performance")
    browser.get(Path(logged).as_uri())
    text = browser.find_element("tag name", "body").text
    assert all(
        words in text for words in (chart, "Loss", "Map of the embeddings", "Partitions", "Time and memory")
    )
    assert (MARKUP in text, "<i>n" in text) == (level == "node", level in ("node", "regression"))
    assert not browser.find_elements("css selector", "b, td i, script")
    assert not browser.get_log("browser")
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    fetched = {
        event["params"]["request"]["url"]
        for event in events
        if event["method"] == "Network.requestWillBeSent"
    }
    assert {url for url in fetched if not url.startswith(("data:", "chrome"))} == {Path(logged).as_uri()}


@pytest.mark.parametrize("kind", ["sage", "gin", "gat"])
def test_explain_puts_planted_edges_first(kind, tmp_path):
    """A node is at risk exactly if one of the few sources points at it."""
    rng, ids = np.random.default_rng(0), np.arange(900)
    at_risk, cause = ids[30:330], rng.integers(30, size=300)
    edges = {
        "src": np.append(cause, rng.integers(30, 900, 4500)),
        "dst": np.append(at_risk, np.repeat(ids, 5)),
    }
    nodes = {"id": ids, "source": ids < 30, "noise": rng.normal(size=900), "colour": np.isin(ids, at_risk)}
    config = node_job(tmp_path, nodes, edges, model={"kind": kind, "hidden": 16, "dropout": 0})
    config["graph"]["nodes"]["features"], config["graph"]["edges"]["undirected"] = ["noise", "source"], False
    chances = predictions(pipeline.run(config, "train.epochs=60"))["probabilities"]
    # Where the model itself misses the cause, so must a faithful explanation.
    is_caught = np.stack(chances[at_risk])[:, 1] > 0.5
    assert is_caught.mean() > 0.8
    at_risk, cause = at_risk[is_caught], cause[is_caught]
    found = [pipeline.explain(config, node)["explanation"] for node in at_risk[:20]]
    planted = [
        (one["edges"][0]["src"], one["edges"][0]["dst"]) == pair
        for one, pair in zip(found, zip(cause, at_risk, strict=True), strict=False)
    ]
    assert np.mean(planted) >= 0.9
    assert (
        np.mean(
            [(one["columns"][0]["column"], one["columns"][0]["of"]) == ("source", "others") for one in found]
        )
        >= 0.9
    )
    assert found[0]["probability"] == pytest.approx(max(chances[at_risk[0]]), abs=1e-5)


@pytest.mark.parametrize("level", ["node", "edge", "link", "graph", "typed", "dated"])
def test_explain_at_every_level(level, tmp_path, capsys):
    makers = {"node": with_markup, "typed": typed_job, "dated": lambda folder: dated_job(folder, "node")}
    path = save_config(tmp_path, makers[level](tmp_path) if level in makers else job_at(level, tmp_path))
    rows = pq.read_table(pipeline.run(path, "train.epochs=2")["predictions"]).to_pandas()
    ends = [name for name in ("id", "src", "dst") if name in rows]
    row = rows[~rows[ends].apply(frozenset, axis=1).duplicated(keep=False)].iloc[7]
    words = ["explain", path, str(row[ends[0]]), *([f"--dst={row['dst']}"] if "dst" in ends else [])]
    assert (main(words), "effect" in capsys.readouterr().out, main([*words, "--json"])) == (0, True, 0)
    found = json.loads(capsys.readouterr().out)["explanation"]
    assert found["prediction"] == pytest.approx(row["prediction"], abs=1e-5)
    assert f"{row[ends[0]]}" in "".join(ElementTree.parse(found["picture"]).getroot().itertext())


def test_explain_sees_the_graph_that_predict_saw(tmp_path):
    nodes, edges = communities()
    config = node_job(tmp_path, nodes, edges | {"when": 1_700_000_000 + np.arange(1800)})
    config["graph"]["edges"]["time"], config["predict"] = "when", {"as_of": 1_700_000_300}
    chances = predictions(pipeline.run(config, "train.epochs=2"))["probabilities"]
    found = pipeline.explain(config, "n7")["explanation"]
    assert found["probability"] == pytest.approx(max(chances["n7"]), abs=1e-5)


def test_tune_prunes_resumes_and_writes_the_best_config(tmp_path):
    space = {
        "train.lr": {"low": 1e-5, "high": 0.1, "log": True},
        "sampler.fanouts": [[2, 2], [5, 5]],
        "model.hidden": {"low": 8, "high": 16},
    }
    config = node_job(tmp_path, train={"epochs": 8, "lr": 1e-5}, tune={"space": space})
    path = Path(save_config(tmp_path, config))
    path.write_text(f"# Mine\n{path.read_text()}")
    first, result = (pipeline.tune(path, f"tune.trials={count}") for count in (6, 16))
    tuned, client = result["tune"], client_for(config)
    assert (tuned["run_id"], tuned["trials"], tuned["pruned"] > 0) == (first["tune"]["run_id"], 16, True)
    trials = client.search_runs(
        [client.get_run(tuned["run_id"]).info.experiment_id], f"tags.mlflow.parentRunId = '{tuned['run_id']}'"
    )
    assert (len(trials), max(run.data.metrics["tune_score"] for run in trials)) == (16, tuned["best"])
    assert not [name for run in trials for name in run.data.metrics if "test" in name]
    assert Path(result["config"]).read_text().startswith("# Mine")
    assert pipeline.load_config(result["config"]).train.lr == tuned["settings"]["train.lr"]
    assert (
        pipeline.train(result["config"])["metrics"]["val"]["accuracy"]
        >= tuned["best"]
        > tuned["as_configured"] + 0.2
    )
    assert len(list(tmp_path.glob("work/stores/[!.]*"))) == 1

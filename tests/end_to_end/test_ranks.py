"""Several ranks, as real processes."""

import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from safetensors.torch import load_file

import pipeline
from gnn.layerwise import infer_layerwise
from gnn.options import TrainOptions
from gnn.placement import place
from pipeline import RunError
from pipeline.config.operation import ClusterConfig
from pipeline.job import start
from pipeline.launch.ranks import Launcher
from pipeline.models.fitting import Fit
from pipeline.models.saved import model_graph, rank_view
from pipeline.models.specs import describe_model
from pipeline.models.states import FileTables
from pipeline.stages.dataset import prepare
from tests.conftest import ROOT
from tests.end_to_end.test_dated import dated_job
from tests.end_to_end.test_node_job import client_for
from tests.jobs import (
    COMMAND,
    command,
    communities,
    job_at,
    node_job,
    predictions,
    save_config,
    typed_job,
    write,
)


@pytest.fixture(autouse=True)
def ranks_can_import_this_module(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


@dataclass
class FirstStep:
    """Reports the validation metrics, the gradient of the first batch, and every node's scores."""

    fits: list
    folder: Path

    def __call__(self, ranks, emit):
        for number, fit in enumerate(self.fits):
            trainer = fit.trainer(ranks)
            placed = place(model_graph(fit.card.spec, rank_view(fit.view, ranks)), ranks.device)
            tables, slots = FileTables(self.folder / str(number), ranks), sorted(trainer.model.outputs())
            infer_layerwise(trainer.model, placed, tables, slots, ranks, 0, fit.view.latest, max_edges=500)
            scores = [np.array(tables.read(slot)) for slot in slots]
            metrics, batch = trainer.validate(), next(trainer.loader.epoch(0))
            trainer.step(batch)
            gradient = {
                name: value.grad.numpy()
                for name, value in trainer.model.named_parameters()
                if value.grad is not None
            }
            emit(
                {
                    "metrics": metrics,
                    "gradient": gradient,
                    "scores": scores,
                    "shares": ranks.gather(len(batch.labels)),
                }
            )


def fit_for(config, *overrides):
    with start(config, overrides) as job:
        store = job.partition()
        dataset, view = prepare(job.config, store, job.workers)
    return Fit(
        describe_model(job.config, dataset, view),
        dataset,
        view,
        job.config.sampler,
        job.config.train,
    )


def test_uneven_shares_and_shards_give_one_ranks_results(tmp_path):
    nodes, _ = communities()
    tiny = node_job(
        tmp_path / "tiny",
        nodes | {"part": ["train"] + ["val"] * 5 + [None] * 294},
        task={"label": "colour", "split": "part"},
    )
    fits = [
        fit_for(tiny, f"model.kind={kind}")
        for kind in ("gcn", "gat", "gin", "sage", "mpnn", "graphnet", "cheb")
    ]
    fits += [
        fit_for(tiny, "model.aggregator=max"),
        fit_for(tiny, "model.aggregator=lstm"),
        fit_for(typed_job(tmp_path / "typed")),
    ]
    for level in ("node", "edge", "link", "graph"):
        config = job_at(level, tmp_path / level)
        fits += [
            fit_for(config, f"model.kind={kind}", "train.batch_size=7", "sampler.fanouts=[2,2]")
            for kind in ("gcn", "gat", "graphnet")
        ]
    fits += [fit_for(dated_job(tmp_path / f"dated-{level}", level)) for level in ("node", "edge", "link")]
    plain = node_job(tmp_path / "plain", sampler={"fanouts": [2, 2]})
    fits += [
        fit_for(plain, "graph.edges.repeats=sum", "graph.partitions=4", f"sampler.kind={kind}")
        for kind in ("labor", "weighted")
    ]
    fits += [
        fit_for(awkward_types(tmp_path / "awkward")),
        fit_for(dated_job(tmp_path / "gcn", "node"), "model.kind=gcn"),
    ]
    one, two, sharded = [], [], []
    for ranks, events in ((1, one), (2, two), (3, sharded)):
        launcher = Launcher(TrainOptions(ranks=ranks, device="cpu"), ClusterConfig(sharded=events is sharded))
        launcher.run(FirstStep(fits, tmp_path / f"states-{ranks}"), tmp_path, events.append, 0)
    assert two[0]["shares"] == [1, 0]
    assert [4, 3] in [event["shares"] for event in two]
    for alone, shared in zip(one + one, two + sharded, strict=True):
        # Rounding breaks ties among equal graphs, which moves the metrics of rank.
        assert shared["metrics"]["loss"] == pytest.approx(alone["metrics"]["loss"], rel=1e-4)
        for name in ("gradient", "scores"):
            torch.testing.assert_close(shared[name], alone[name], rtol=1e-3, atol=1e-5)


def awkward_types(folder):
    """Shops learn embeddings, nothing leads to a tag, one relation is empty, and a tag has a user's id."""
    config = typed_job(folder)
    marks = {
        "path": write(folder / "marks.csv", "src,dst\nn1,n2\nt,n1\n"),
        "src_type": "tag",
        "reverse": False,
    }
    empty = {"path": write(folder / "empty.csv", "src,dst\n"), "src_type": "shop", "relation": "invites"}
    config["graph"]["edges"] = [
        config["graph"]["edges"],
        *(table | {"dst_type": "user"} for table in (marks, empty)),
    ]
    return config


@pytest.mark.parametrize("job", [node_job, awkward_types])
def test_the_whole_job_on_two_ranks(job, tmp_path):
    one, two = (
        pipeline.run(job(tmp_path / str(ranks)), f"train.ranks={ranks}", "train.epochs=5") for ranks in (1, 2)
    )
    assert two["metrics"]["test"] == pytest.approx(one["metrics"]["test"], rel=1e-3)
    np.testing.assert_allclose(
        *(np.stack(predictions(result)["probabilities"]) for result in (one, two)), atol=1e-3
    )


def _dies(ranks, emit):
    if ranks.rank == 1:
        signal.raise_signal(signal.SIGKILL)
    time.sleep(600)


def test_a_lost_rank_ends_the_others(tmp_path):
    before = set(psutil.Process().children())
    with pytest.raises(RunError, match="Rank 1 ended"):
        Launcher(TrainOptions(ranks=2, device="cpu")).run(_dies, tmp_path, print)
    assert set(psutil.Process().children()) <= before


def weights(folder):
    [path] = folder.glob("work/mlartifacts/**/weights.safetensors")
    return load_file(path)


@pytest.mark.parametrize(("ranks", "how"), [(2, signal.SIGKILL), (1, signal.SIGTERM)])
def test_a_killed_run_leaves_no_process_and_resumes(ranks, how, tmp_path):
    train = {"epochs": 40, "patience": 40, "batch_size": 32, "ranks": ranks}
    broken, unbroken = (node_job(tmp_path / name, train=train) for name in ("broken", "unbroken"))
    path = save_config(tmp_path / "broken", broken)
    (tmp_path / "broken" / "pipeline.py").write_text(
        "raise SystemExit('the working folder is not on the path')"
    )
    with subprocess.Popen(
        [Path(COMMAND[0]).with_name("graphmill"), "run", path], cwd=tmp_path / "broken"
    ) as process:
        while not any(tmp_path.glob("broken/work/checkpoints/*.safetensors")):
            assert process.poll() is None
            time.sleep(0.01)
        children = psutil.Process(process.pid).children(recursive=True)
        listening = {
            connection.laddr.ip
            for child in children
            for connection in child.net_connections()
            if connection.status == "LISTEN"
        }
        process.send_signal(how)
    assert len(children) == (ranks if ranks > 1 else 0)
    assert listening <= {"127.0.0.1", "::1"}
    assert all(child.status() == "zombie" for child in psutil.wait_procs(children, timeout=5)[1])
    resumed = command("run", path)
    assert "Resuming after epoch" in resumed.stderr
    result = pipeline.run(unbroken)
    torch.testing.assert_close(weights(tmp_path / "broken"), weights(tmp_path / "unbroken"), rtol=0, atol=0)
    client = client_for(broken)
    [run] = client.search_runs([client.get_experiment_by_name("test").experiment_id])
    assert [metric.step for metric in client.get_metric_history(run.info.run_id, "train_loss")] == list(
        range(40)
    )
    assert run.data.metrics["test_loss"] == result["metrics"]["test"]["loss"]
    assert not list(tmp_path.rglob("*.partial"))

"""Graphmill, through the trainer and the scoring stage that the command uses."""

import shutil

import pipeline
from benchmarks.sides.common import main, median_step, timed
from gnn.distributed import Ranks
from gnn.memory import reused_buffers
from gnn.model import Model
from pipeline.launch.ranks import Launcher
from pipeline.models.fitting import Fit
from pipeline.models.saved import SavedModel, save_model
from pipeline.models.scoring import score_nodes
from pipeline.models.specs import describe_model
from pipeline.stages.fit import fit
from pipeline.stages.measure import measure


def run(case, _):
    job = pipeline.load_config(case.config)
    opened = pipeline.open_graph(job)
    card = describe_model(job, opened.dataset, opened.view)
    if case.work == "accuracy":
        shutil.rmtree(job.root / "models", ignore_errors=True)
        shutil.rmtree(job.root / "checkpoints", ignore_errors=True)
        data = opened.dataset, opened.view, Launcher(job.train)
        return {"accuracy": 100 * measure(job, fit(job, *data, []), *data)["metrics"]["test"]["accuracy"]}
    if case.work == "score":
        folder = job.root / "untrained"
        folder.mkdir(exist_ok=True)
        save_model(folder, card, Model(card.spec).state_dict())
        shutil.rmtree(job.root / "scores", ignore_errors=True)
        return timed(lambda: score_nodes(SavedModel(folder, card), opened.view, False, Launcher(job.train)))
    trainer = Fit(card, opened.dataset, opened.view, job.sampler, job.train).trainer(Ranks())
    with reused_buffers():
        return median_step(lambda: trainer.loader.epoch(0), trainer.step if case.work == "step" else id)


if __name__ == "__main__":
    main(lambda case: None, run)

"""The commands as functions. Each returns what the command prints with `--json`.

`config` is a path, a mapping or a `Config`, and each override is `"a.b=value"`.
"""

import json
from functools import partial
from os import PathLike
from pathlib import Path

from pipeline.config.load import ConfigSource, write_changed
from pipeline.job import Job, Result, perform


def ingest(config: ConfigSource, *overrides: str) -> Result:
    """Read the tables, map the ids and sort the edges."""
    return perform(Job.ingest, config, overrides)


def partition(config: ConfigSource, *overrides: str) -> Result:
    """Ingest, then partition and publish the graph store."""
    return perform(Job.partition, config, overrides)


def _train(job: Job, will_predict: bool) -> None:
    store = job.partition()
    with job.stage("train"):
        from pipeline.stages.dataset import prepare
        from pipeline.stages.predict import check_outputs, predict
        from pipeline.stages.report import write_report
        from pipeline.stages.train import train

        if will_predict:
            check_outputs(job.config, store)
        saved = train(job, *prepare(job.config, store, job.workers))
    if will_predict:
        predict(job, store, saved)
    write_report(job, store, saved, job.result["model"]["version"])


def train(config: ConfigSource, *overrides: str) -> Result:
    """Build the store, then train, track and register a model."""
    return perform(partial(_train, will_predict=False), config, overrides, needs_ranks=True)


def run(config: ConfigSource, *overrides: str) -> Result:
    """Ingest, partition, train, register and predict. Finished stages are reused."""
    return perform(partial(_train, will_predict=True), config, overrides, needs_ranks=True)


def _predict(job: Job, model: str | None) -> None:
    from pipeline.stages.predict import predict
    from pipeline.stages.registered import registered_model

    saved = registered_model(job, model)
    predict(job, job.partition(saved.kinds), saved)


def predict(config: ConfigSource, *overrides: str, model: str | None = None) -> Result:
    """Score the config's graph with a registered model, by default its champion. Labels are not needed."""
    return perform(partial(_predict, model=model), config, overrides, needs_ranks=True)


def _retrain(job: Job) -> None:
    from pipeline.retraining.night import retrain

    retrain(job)


def retrain(config: ConfigSource, *overrides: str) -> Result:
    """Update the graph, train a challenger, gate it, and publish the champion's predictions."""
    return perform(_retrain, config, overrides, needs_ranks=True)


def _tune(job: Job) -> None:
    from pipeline.tuning.search import search

    search(job)


def tune(config: ConfigSource, *overrides: str) -> Result:
    """Search for better settings. For a file NAME.yaml, the best config is written to NAME.tuned.yaml."""
    result = perform(_tune, config, overrides, needs_ranks=True)
    if isinstance(config, str | PathLike):
        path, best = Path(config).absolute(), result["tune"]["settings"]
        changes = [*overrides, *(f"{key}={json.dumps(value)}" for key, value in best.items())]
        write_changed(path, changes, tuned := path.with_suffix(f".tuned{path.suffix}"))
        result["config"] = str(tuned)
    return result


def _explain(job: Job, ids: tuple[object, ...], model: str | None, top: int) -> None:
    from pipeline.stages.explain import explain

    explain(job, ids, model, top)


def explain(
    config: ConfigSource, example: object, *overrides: str, model: str | None = None, top: int = 10
) -> Result:
    """The edges and columns that drove one prediction. `example` is an id, or a pair of them."""
    ids = tuple(example) if isinstance(example, tuple | list) else (example,)
    return perform(partial(_explain, ids=ids, model=model, top=top), config, overrides)

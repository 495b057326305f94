"""The commands as functions. Each returns what the command prints with `--json`.

`config` is a path, a mapping or a `Config`, and each override is `"a.b=value"`.
"""

from functools import partial

from pipeline.config.load import ConfigSource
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
        from pipeline.stages.train import train

        if will_predict:
            check_outputs(job.config, store)
        saved = train(job, *prepare(job.config, store, job.workers))
    if will_predict:
        predict(job, store, saved)


def train(config: ConfigSource, *overrides: str) -> Result:
    """Build the store, then train, track and register a model."""
    return perform(partial(_train, will_predict=False), config, overrides, needs_ranks=True)


def run(config: ConfigSource, *overrides: str) -> Result:
    """Ingest, partition, train, register and predict. Finished stages are reused."""
    return perform(partial(_train, will_predict=True), config, overrides, needs_ranks=True)


def _predict(job: Job, model: str | None) -> None:
    from pipeline.stages.predict import predict, registered_model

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

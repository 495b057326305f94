"""The train stage: fit, measure exactly, track and register."""

import json
import logging
from functools import partial
from typing import Any

import numpy as np

from pipeline import progress
from pipeline.config.job import Config
from pipeline.features.dataset import Dataset
from pipeline.features.matrices import View
from pipeline.job import Job
from pipeline.models.saved import SavedModel
from pipeline.models.specs import model_options
from pipeline.retraining.profile import profile_data
from pipeline.stages.dataset import dataset_settings, prepare
from pipeline.stages.fit import fit, history_of, model_path, training_settings
from pipeline.stages.measure import measure
from pipeline.stages.registered import open_version
from pipeline.store.artifact import fingerprint
from pipeline.store.files import lock_for
from pipeline.store.graph_store import Store
from pipeline.store.remote import shown
from pipeline.tracking import registry
from pipeline.tracking.client import connect, patiently
from pipeline.tracking.flavour import log_pyfunc
from pipeline.tracking.runs import Run, tracked_run

log = logging.getLogger("graphmill")


def job_name(config: Config, store: Store) -> str:
    """Of the data and the settings, whatever the partitions and the starting weights."""
    settings = dataset_settings(config), config.model.model_dump(), config.graph.feature_dtype
    return fingerprint(store.artifact.facts["data"], settings, training_settings(config))


def _cross_validate(job: Job, store: Store, folds: int) -> dict[str, dict[str, float]]:
    config, results = job.config, []
    with progress.bar("Folds") as update:
        for fold in range(folds):
            data = *prepare(config, store, job.workers, fold), job.launcher
            results.append(measure(config, fit(config, *data, []), *data)["metrics"].get("test", {}))
            update(fold + 1, folds)
    values = {name: [fold[name] for fold in results if name in fold] for result in results for name in result}
    return {
        f"folds_{statistic.__name__}": {name: float(statistic(scores)) for name, scores in values.items()}
        for statistic in (np.mean, np.std)
    }


def _announce(config: Config, dataset: Dataset) -> None:
    if not dataset.artifact.facts["splits"]["val"]:
        log.warning("There are no validation rows, so training cannot stop early and keeps its last epoch")
    if config.task.objective is None and (labels := dataset.encoding.labels):
        log.info(f"The label {config.task.label!r} makes this a {labels.objective} task")
    if starts := dataset.artifact.facts["starts"]:
        log.info("Split by time: " + ", ".join(f"{split} from {start}" for split, start in starts.items()))


def _finish(
    job: Job, run: Run, tags: dict[str, str], saved: SavedModel, dataset: Dataset, store: Store,
    record: dict[str, Any], folds: dict[str, dict[str, float]],
) -> Any:  # fmt: skip
    """Completes the run and returns the new version. It can be repeated."""
    client, config, example = run.client, job.config, dataset.array("train", "nodes")
    assert example is not None
    run.flush(record["metrics"] | folds)
    files = {
        name: at for table in store.artifact.facts["tables"] for name, at in table["files"].items() if name
    }
    client.log_dict(run.id, files, "inputs.json")
    log_model = partial(
        log_pyfunc, client, run.id, config.name, saved, store, example[:3], json.dumps(record).encode()
    )
    version = registry.register(client, config, run.id, tags, job.started, log_model)
    client.set_terminated(run.id)
    return version


def train(job: Job, dataset: Dataset, view: View, parent: tuple[int, SavedModel] | None = None) -> SavedModel:
    """Adds `metrics` and `model` to the result. `parent` is a version to start from."""
    config, store, start = job.config, view.store, parent[1] if parent else None
    _announce(config, dataset)
    path, data = model_path(config, dataset, view, start), (dataset, view, job.launcher)
    tags = {
        registry.FINGERPRINT: path.name,
        registry.JOB: job_name(config, store),
        registry.DATA: store.artifact.facts["data"],
        registry.STORE: shown(store.artifact.path),
        registry.KIND: model_options(config, dataset, view).kind,
    }
    with connect(config) as client, lock_for(path.with_suffix(".run")):
        folds = _cross_validate(job, store, config.task.folds) if config.task.folds else {}
        version = registry.find_version(client, config.name, path.name, job.started)
        if version is None:
            profile = profile_data(store, dataset)
            with tracked_run(client, config, tags) as run:
                saved = fit(config, *data, run.epochs, start)
                record = measure(config, saved, *data, is_final=True) | {
                    "profile": profile,
                    "history": history_of(path),
                }
                tags |= {registry.PARENT: str(parent[0])} if parent and record["history"]["is_warm"] else {}
                finish = partial(_finish, job, run, tags, saved, dataset, store, record, folds)
                version = patiently(client, config.cluster.timeout.total_seconds(), finish)
        # The registered files, so that what scores is what users will get.
        saved = open_version(client, config, version)
        job.result |= {
            "metrics": saved.record["metrics"] | folds,
            "model": registry.describe(client, version),
        }
    return saved

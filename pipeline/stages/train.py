"""The train stage: fit, measure exactly, track and register."""

import json
import logging
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from gnn.infer import evaluate_states, whole_tables
from gnn.train import evaluation_batches
from pipeline import progress
from pipeline.config.job import Config
from pipeline.errors import RunError, UserError
from pipeline.features.dataset import Dataset
from pipeline.features.matrices import View
from pipeline.features.subgraph import bare_graph
from pipeline.launch.ranks import run_on_ranks
from pipeline.models.fitting import HISTORY, Fit, split_examples
from pipeline.models.saved import SavedModel, make_importable
from pipeline.models.scoring import score_examples, score_nodes
from pipeline.models.specs import describe_model, model_options
from pipeline.stages.dataset import prepare
from pipeline.store.artifact import Artifact, checksum, fingerprint, lock_for, publish
from pipeline.store.graph_store import Store
from pipeline.tracking.client import connect
from pipeline.tracking.registry import find_version, register
from pipeline.tracking.runs import Run, tracked_run
from pipeline.workers import Workers

log = logging.getLogger("graphmill")
_EVALUATION_ROWS = 1 << 16
_QUIET_SECONDS = 10


def users_code(config: Config) -> str | None:
    return config.code if config.model.is_custom else None


def _source_of_class(config: Config) -> str | None:
    """A checksum of the module with the user's class, so that editing it trains again."""
    if not config.model.is_custom:
        return None
    import gnn.dgl_import  # noqa: F401  (finding a submodule imports its package, which may import dgl)

    make_importable(config.code)
    module = config.model.kind.partition(":")[0]
    try:
        found = find_spec(module)
    except ImportError:
        found = None
    if found is None or found.origin is None:
        raise UserError(
            f"model.kind names the module {module}, which is neither installed nor in {config.code}."
        )
    return checksum(Path(found.origin))


def _model_path(config: Config, dataset: Dataset, view: View) -> Path:
    settings = config.model_dump(
        mode="json", include={"task": {"class_weights", "transform"}, "sampler": True, "train": True}
    )
    inputs = (
        dataset.artifact.name,
        view.features.name,
        model_options(config, dataset, view).model_dump(),
        _source_of_class(config),
    )
    return config.root / "models" / fingerprint(inputs, settings)


def _measure(config: Config, saved: SavedModel, dataset: Dataset, view: View) -> dict[str, dict[str, float]]:
    """As `predict` scores, so the metrics are those of the predictions."""
    if saved.card.spec.recall:
        model, source = score_examples(saved, view, False, config.train, users_code(config))
    else:
        model, states = score_nodes(saved, view, config.predict.embeddings, config.train, users_code(config))
        source = whole_tables(states)
    metrics = {}
    for split in ("val", "test"):
        if len(examples := split_examples(model.spec, dataset, view, split)):
            metrics[split] = evaluate_states(
                model,
                source,
                evaluation_batches(model.spec, examples, bare_graph(view.store), _EVALUATION_ROWS),
            )
            if not np.isfinite(list(metrics[split].values())).all():
                raise RunError(f"The model's {split} metrics are not finite. Nothing was registered.")
    return metrics


class _Listener:
    """Passes on what the leading rank reports: to the progress bar, the log and MLflow."""

    def __init__(self, update: Callable[[int, int], None], run: Run | None) -> None:
        self.update, self.run = update, run
        self.epochs, self.said = 0, time.monotonic()

    def __call__(self, event: dict[str, Any]) -> None:
        if "progress" in event:
            self.update(*event["progress"])
        elif "resumed" in event:
            self.epochs = len(event["resumed"])
            log.info(f"Resuming after epoch {self.epochs}")
            if self.run:
                self.run.set_epochs(event["resumed"])
        else:
            self.epochs += 1
            if self.run:
                self.run.add_epoch(event["epoch"])
            if time.monotonic() - self.said > _QUIET_SECONDS:
                self.said = time.monotonic()
                log.info(
                    f"Epoch {self.epochs}: "
                    + ", ".join(f"{name} {value:.4g}" for name, value in event["epoch"].items())
                )


def fit(config: Config, dataset: Dataset, view: View, run: Run | None = None) -> Artifact:
    """The model's artifact, whose facts hold its metrics."""
    path = _model_path(config, dataset, view)

    def build(folder: Path) -> dict[str, Any]:
        card, checkpoint = (
            describe_model(config, dataset, view),
            config.root / "checkpoints" / f"{path.name}.safetensors",
        )
        job = Fit(card, dataset, view, config.sampler, config.train, checkpoint, folder, users_code(config))
        with progress.bar("Training") as update:
            run_on_ranks(job, config.train, folder / "scratch", _Listener(update, run))
        return {"metrics": _measure(config, SavedModel(folder, card), dataset, view)}

    return publish(path, build)


def _cross_validate(
    config: Config, store: Store, workers: Workers, folds: int
) -> dict[str, dict[str, float]]:
    results = []
    with progress.bar("Folds") as update:
        for fold in range(folds):
            results.append(
                fit(config, *prepare(config, store, workers, fold)).facts["metrics"].get("test", {})
            )
            update(fold + 1, folds)
    values = {name: [fold[name] for fold in results if name in fold] for result in results for name in result}
    return {
        f"folds_{statistic.__name__}": {name: float(statistic(scores)) for name, scores in values.items()}
        for statistic in (np.mean, np.std)
    }


def train(config: Config, store: Store, workers: Workers) -> tuple[SavedModel, dict[str, Any]]:
    """The model, and the `metrics` and `model` of a command's result."""
    dataset, view = prepare(config, store, workers)
    if not dataset.artifact.facts["splits"]["val"]:
        log.warning("There are no validation rows, so training cannot stop early and keeps its last epoch")
    if config.task.objective is None and (labels := dataset.encoding.labels):
        log.info(f"The label {config.task.label!r} makes this a {labels.objective} task")
    if starts := dataset.artifact.facts["starts"]:
        log.info("Split by time: " + ", ".join(f"{split} from {start}" for split, start in starts.items()))
    path = _model_path(config, dataset, view)
    tags = {
        "graphmill.data": store.artifact.facts["data"],
        "graphmill.store": str(store.artifact.path),
        "graphmill.kind": model_options(config, dataset, view).kind,
    }
    with connect(config) as client, lock_for(path.with_suffix(".run")):
        folds = _cross_validate(config, store, workers, config.task.folds) if config.task.folds else {}
        version = find_version(client, config, path.name) if path.exists() else None
        if version:
            artifact = Artifact.open(path)
        else:
            with tracked_run(client, config, path.name, tags) as run:
                artifact = fit(config, dataset, view, run)
                run.set_epochs(json.loads((path / HISTORY).read_text())["epochs"])
                run.log_results(artifact.facts["metrics"] | folds)
                version = register(
                    client,
                    config,
                    run.id,
                    SavedModel.open(path, [config.model.kind]),
                    store.artifact.path,
                    tags,
                )
    result = {"metrics": artifact.facts["metrics"] | folds, "model": version}
    return SavedModel.open(path, [config.model.kind]), result

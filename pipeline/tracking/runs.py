"""One MLflow run for each trained model. A resumed training goes on in the same run."""

import json
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import version
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException

from pipeline.config.job import Config
from pipeline.tables.files import without_secrets
from pipeline.tracking.client import experiment_id
from pipeline.tracking.registry import FINGERPRINT

VERSION, COMMIT = "graphmill.version", "mlflow.source.git.commit"
_FLUSH_SECONDS = 5
_MAX_PARAM = 6000


def _public(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _public(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_public(item) for item in value]
    return without_secrets(value) if isinstance(value, str) else value


def _flatten(value: Any, name: str) -> Iterator[Param]:
    if isinstance(value, list) and name in ("graph.nodes", "graph.edges"):
        for number, table in enumerate(value):
            yield from _flatten(table, name if len(value) == 1 else f"{name}.{number}")
    elif isinstance(value, dict) and not name.endswith(("arguments", "class_weights")):
        for key, item in value.items():
            yield from _flatten(item, f"{name}.{key}" if name else key)
    elif value is not None:
        if name.endswith(".features"):
            value = [feature["matrix"] or feature["column"] for feature in value]
        yield Param(name, (value if isinstance(value, str) else json.dumps(value))[:_MAX_PARAM])


class Run:
    """Epochs are logged from a thread, so that a slow or absent server holds nothing up."""

    def __init__(self, client: MlflowClient, run_id: str) -> None:
        self.client, self.id = client, run_id
        self.epochs: list[dict[str, float]] = []
        self._logged: int | None = None  # None while it is unknown what arrived
        self._lock, self._ended = threading.Lock(), threading.Event()

    def log_meanwhile(self) -> None:
        while not self._ended.wait(_FLUSH_SECONDS):
            with suppress(MlflowException):
                self.flush()

    def end(self) -> None:
        self._ended.set()

    def flush(self, results: Mapping[str, Mapping[str, float]] | None = None) -> None:
        """`results` come one step after the last epoch, so that they are the values that MLflow shows."""
        with self._lock:
            logged, self._logged, epochs = self._logged, None, list(self.epochs)
            if logged is None:
                logged = len(self.client.get_metric_history(self.id, "train_loss"))
            final = {
                f"{split}_{name}": value
                for split in results or ()
                for name, value in (results or {})[split].items()
            }
            now, steps = int(time.time() * 1000), [*list(enumerate(epochs))[logged:], (len(epochs), final)]
            metrics = [
                Metric(name, value, now, step) for step, figures in steps for name, value in figures.items()
            ]
            if metrics:
                self.client.log_batch(self.id, metrics)
            self._logged = max(logged, len(epochs))


def _commit(folder: str) -> dict[str, str]:
    """Of the repository that holds the config and the user's own code, if one does."""
    with suppress(OSError, subprocess.CalledProcessError):
        found = subprocess.run(
            ["git", "rev-parse", "HEAD"], cwd=folder, capture_output=True, text=True, check=True
        )
        return {COMMIT: found.stdout.strip()}
    return {}


def public_settings(config: Config) -> dict[str, Any]:
    return _public(config.model_dump(mode="json", exclude={"tracking", "cluster", "schedule"}))


def start_run(client: MlflowClient, config: Config, tags: dict[str, str]) -> str:
    tags = tags | _commit(config.code) | {VERSION: version("graphmill")}
    run_id = client.create_run(experiment_id(client, config), tags=tags).info.run_id
    settings = public_settings(config)
    client.log_batch(run_id, params=list(_flatten(settings, "")))
    client.log_dict(run_id, settings, "config.json")
    return run_id


@contextmanager
def tracked_run(client: MlflowClient, config: Config, tags: dict[str, str]) -> Iterator[Run]:
    name, experiment = tags[FINGERPRINT], experiment_id(client, config)
    if found := client.search_runs([experiment], f"tags.`{FINGERPRINT}` = '{name}'", max_results=1):
        run_id = found[0].info.run_id
        client.update_run(run_id, status="RUNNING")
    else:  # it gets its fingerprint last, so a run that is found again is whole
        run_id = start_run(client, config, {key: tags[key] for key in tags if key != FINGERPRINT})
        client.set_tag(run_id, FINGERPRINT, name)
    run = Run(client, run_id)
    threading.Thread(target=run.log_meanwhile, daemon=True).start()
    try:
        yield run
    except BaseException as error:
        with suppress(MlflowException):  # the rerun logs what is missing
            run.flush()
            client.set_terminated(run_id, "KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED")
        raise
    finally:
        run.end()

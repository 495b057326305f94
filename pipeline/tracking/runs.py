"""One MLflow run for each trained model. A resumed training goes on in the same run."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from pipeline.config.job import Config
from pipeline.tables.files import without_secrets
from pipeline.tracking.client import experiment_id

FINGERPRINT = "graphmill.fingerprint"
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
    def __init__(self, client: MlflowClient, run_id: str) -> None:
        self.client, self.id = client, run_id
        self._epochs: list[dict[str, float]] = []
        self._logged = len(client.get_metric_history(run_id, "train_loss"))
        self._flushed = time.monotonic()

    def set_epochs(self, epochs: list[dict[str, float]]) -> None:
        """Epochs that the run already has are not logged again."""
        self._epochs = list(epochs)
        self.flush()

    def add_epoch(self, figures: dict[str, float]) -> None:
        self._epochs.append(figures)
        # On a small graph, a write for each epoch would take longer than the epoch.
        if time.monotonic() - self._flushed > _FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        self._log([(step, figures) for step, figures in enumerate(self._epochs) if step >= self._logged])
        self._logged, self._flushed = max(self._logged, len(self._epochs)), time.monotonic()

    def log_results(self, metrics: Mapping[str, Mapping[str, float]]) -> None:
        """Logged one step after the last epoch, so that they are the values that MLflow shows."""
        figures = {
            f"{split}_{name}": value for split, values in metrics.items() for name, value in values.items()
        }
        self._log([(self._logged, figures)])

    def _log(self, steps: list[tuple[int, dict[str, float]]]) -> None:
        now = int(time.time() * 1000)
        self.client.log_batch(
            self.id,
            [Metric(name, value, now, step) for step, figures in steps for name, value in figures.items()],
        )


@contextmanager
def tracked_run(client: MlflowClient, config: Config, name: str, tags: dict[str, str]) -> Iterator[Run]:
    """`name` is the model's fingerprint."""
    experiment = experiment_id(client, config)
    found = client.search_runs([experiment], f"tags.`{FINGERPRINT}` = '{name}'", max_results=1)
    if found:
        run_id = found[0].info.run_id
        client.update_run(run_id, status="RUNNING")
    else:
        run_id = client.create_run(
            experiment, tags=tags | {"graphmill.version": version("graphmill")}
        ).info.run_id
        settings = _public(config.model_dump(mode="json", exclude={"tracking", "cluster"}))
        client.log_batch(run_id, params=list(_flatten(settings, "")))
        client.log_dict(run_id, settings, "config.json")
        client.set_tag(run_id, FINGERPRINT, name)
    run, status = Run(client, run_id), "FAILED"
    try:
        yield run
        status = "FINISHED"
    except KeyboardInterrupt:
        status = "KILLED"
        raise
    finally:
        run.flush()
        client.set_terminated(run_id, status)

"""Reaching the tracking store that a config names."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from sqlalchemy import URL

from pipeline.config.job import Config
from pipeline.errors import RunError
from pipeline.store.artifact import lock_for
from pipeline.tables.files import without_secrets


def local_uri(workdir: Path) -> str:
    return URL.create("sqlite", database=str(workdir / "mlflow.db")).render_as_string()


def tracking_uri(config: Config) -> str:
    return config.tracking.uri or os.environ.get("MLFLOW_TRACKING_URI") or local_uri(config.root)


@contextmanager
def connect(config: Config) -> Iterator[MlflowClient]:
    uri = tracking_uri(config)
    try:
        # Processes that create one SQLite store at once can ruin it.
        with lock_for(config.root / "mlflow") if uri.startswith("sqlite") else nullcontext():
            client = MlflowClient(uri, uri)
            client.search_registered_models(max_results=1)
        yield client
    except MlflowException as error:
        reason = str(error).replace(uri, without_secrets(uri))[:400]
        raise RunError(f"MLflow at {without_secrets(uri)} failed: {reason}") from error


def experiment_id(client: MlflowClient, config: Config) -> str:
    with lock_for(config.root / "mlflow"):
        experiment = client.get_experiment_by_name(config.name)
        if experiment is None:
            # A database has no folder of its own for artifacts, and MLflow would use the current one.
            served = tracking_uri(config).startswith(("http", "databricks"))
            return client.create_experiment(
                config.name, None if served else (config.root / "mlartifacts").as_uri()
            )
        if experiment.lifecycle_stage != "active":
            client.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id

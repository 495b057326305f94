"""A registered version as a model in the workdir."""

from typing import Any

from mlflow import MlflowClient

from pipeline.config.job import Config
from pipeline.job import Job
from pipeline.models.saved import SavedModel
from pipeline.tracking import registry
from pipeline.tracking.client import connect


def open_version(client: MlflowClient, config: Config, version: Any) -> SavedModel:
    """Of users' classes, it may run only the one that the config names."""
    return SavedModel.open(registry.fetch(client, config.root, version), [config.model.kind])


def registered_model(job: Job, uri: str | None = None) -> SavedModel:
    """By default the champion. It becomes the result's `model`."""
    with connect(job.config) as client:
        version = registry.resolve(client, uri or f"models:/{job.config.name}@{registry.CHAMPION}")
        job.result["model"] = registry.describe(client, version)
        return open_version(client, job.config, version)

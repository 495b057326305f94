"""Registering a model as a pyfunc, and fetching a registered one."""

import re
import shutil
import tempfile
import warnings
from importlib.metadata import requires, version
from pathlib import Path
from typing import Any

import mlflow.artifacts
import mlflow.pyfunc
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema
from mlflow.types.schema import AnyType

from pipeline.config.job import Config
from pipeline.errors import UserError
from pipeline.models.saved import CARD, WEIGHTS, SavedModel
from pipeline.store.artifact import lock_for
from pipeline.tracking.client import tracking_uri
from pipeline.tracking.runs import FINGERPRINT

CHAMPION = "champion"
_FOLDER = "graphmill"  # within the pyfunc's artifacts


def _requirements() -> list[str]:
    """Graphmill's own dependencies at the versions in use, less local suffixes such as `+cpu`."""
    names = [re.split(r"[^\w.-]", line)[0] for line in requires("graphmill") or () if "extra ==" not in line]
    return [f"{name}=={version(name).split('+')[0]}" for name in (*names, "distributed")]


def _log_pyfunc(client: MlflowClient, run_id: str, saved: SavedModel, store: Path) -> None:
    # An id or a time may come as a number or as text.
    spec = saved.card.spec
    columns = [ColSpec(AnyType(), name) for name in (("id",) if len(spec.ends) == 1 else ("src", "dst"))]
    columns += [ColSpec(AnyType(), "time", required=False)] if spec.recall else []
    with tempfile.TemporaryDirectory() as temporary, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        files, folder = Path(temporary) / _FOLDER, Path(temporary) / "model"
        files.mkdir()
        for name in (CARD, WEIGHTS):
            shutil.copy(saved.folder / name, files)
        mlflow.pyfunc.save_model(
            folder,
            python_model=str(Path(__file__).with_name("entry.py")),
            artifacts={_FOLDER: str(files)},
            model_config={"store": str(store), "embeddings": False},
            signature=ModelSignature(Schema(columns)),
            pip_requirements=_requirements(),
        )
        client.log_artifacts(run_id, str(folder), "model")


def _champion(client: MlflowClient, name: str) -> int | None:
    found = client.get_registered_model(name).aliases.get(CHAMPION)
    return None if found is None else int(found)


def _describe(client: MlflowClient, found: Any) -> dict[str, Any]:
    number = int(found.version)
    return {
        "name": found.name,
        "version": number,
        "champion": _champion(client, found.name) == number,
        "run_id": found.run_id,
    }


def find_version(client: MlflowClient, config: Config, name: str) -> dict[str, Any] | None:
    """The version with this fingerprint. It becomes the champion if there is none."""
    found = client.search_model_versions(
        f"name = '{config.name}' and tags.`{FINGERPRINT}` = '{name}'", max_results=1
    )
    if not found:
        return None
    if _champion(client, config.name) is None:
        client.set_registered_model_alias(config.name, CHAMPION, found[0].version)
    return _describe(client, found[0])


def register(
    client: MlflowClient, config: Config, run_id: str, saved: SavedModel, store: Path, tags: dict[str, str]
) -> dict[str, Any]:
    name = saved.folder.name
    with lock_for(config.root / "mlflow"):
        if existing := find_version(client, config, name):
            return existing
        _log_pyfunc(client, run_id, saved, store)
        if not client.search_registered_models(f"name = '{config.name}'"):
            client.create_registered_model(config.name)
        source = f"{client.get_run(run_id).info.artifact_uri}/model"
        client.create_model_version(config.name, source, run_id, tags | {FINGERPRINT: name})
        registered = find_version(client, config, name)
    assert registered is not None
    return registered


def fetch(client: MlflowClient, config: Config, uri: str, folder: Path) -> tuple[Path, dict[str, Any]]:
    """A registered model's files, and which version it is. Nothing in the download is run."""
    parsed = re.fullmatch(r"models:/([^/@]+)(?:@([\w-]+)|/(\d+|latest))", uri)
    if parsed is None:
        raise UserError(
            f"{uri!r} doesn't name a model. Write models:/NAME@champion, or models:/NAME/3 for a version."
        )
    name, alias, number = parsed.groups()
    try:
        if number == "latest":
            number = max(
                (int(found.version) for found in client.get_registered_model(name).latest_versions), default=1
            )
        found = (
            client.get_model_version_by_alias(name, alias)
            if alias
            else client.get_model_version(name, number)
        )
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            raise
        raise UserError(
            f"There is no model {uri}. Train one with `graphmill train`, or name another with --model."
        ) from error
    source = f"{client.get_model_version_download_uri(name, found.version)}/artifacts/{_FOLDER}"
    path = mlflow.artifacts.download_artifacts(
        source, dst_path=str(folder), tracking_uri=tracking_uri(config)
    )
    return Path(path), _describe(client, found)

"""Versions of a registered model: adding one, finding one, fetching its files, and moving `@champion`."""

import json
import re
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mlflow.artifacts
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from pipeline.config.job import Config
from pipeline.errors import UserError
from pipeline.store.artifact import fingerprint, publish
from pipeline.store.files import lock_for

CHAMPION = "champion"
FINGERPRINT, JOB, STORE, DATA, KIND, PARENT, GATE, REASON = (
    f"graphmill.{name}"
    for name in ("fingerprint", "job", "store", "data", "kind", "parent", "gate", "reason")
)
FOLDER = "graphmill"  # within the pyfunc's artifacts
_STARTED, _REGISTERED, _EARLIER = "graphmill.started", "graphmill.registered", "graphmill.earlier_champions"
_REMEMBERED = 200


def champion_of(client: MlflowClient, name: str) -> int | None:
    found = client.search_registered_models(f"name = '{name}'") and client.get_registered_model(name)
    number = found and found.aliases.get(CHAMPION)
    return int(number) if number else None


def describe(client: MlflowClient, version: Any) -> dict[str, Any]:
    """The `model` of a command's result."""
    number = int(version.version)
    is_champion = champion_of(client, version.name) == number
    return {"name": version.name, "version": number, "champion": is_champion, "run_id": version.run_id}


def versions_with(
    client: MlflowClient, name: str, tag: str | None = None, value: str = "", most: int = 100
) -> list[Any]:
    """The newest first."""
    wanted = f"name = '{name}'" + (f" and tags.`{tag}` = '{value}'" if tag else "")
    return list(client.search_model_versions(wanted, most, ["version_number DESC"]))


def find_version(client: MlflowClient, name: str, model: str, started: float) -> Any:
    """The version with this fingerprint that a command which `started` then has found there, or has added."""
    for version in reversed(versions_with(client, name, FINGERPRINT, model)):
        if version.tags.get(_STARTED) == repr(started) or float(version.tags.get(_REGISTERED, 0)) < started:
            if champion_of(client, name) is None:
                client.set_registered_model_alias(name, CHAMPION, version.version)
            return version
    return None


def register(
    client: MlflowClient,
    config: Config,
    run_id: str,
    tags: dict[str, str],
    started: float,
    log_model: Callable[[], None],
) -> Any:
    """The first version becomes the champion."""
    with lock_for(config.root / "mlflow"):
        if not find_version(client, config.name, tags[FINGERPRINT], started):
            if not versions_with(client, config.name, FINGERPRINT, tags[FINGERPRINT]):
                log_model()
            if not client.search_registered_models(f"name = '{config.name}'"):
                client.create_registered_model(config.name)
            source = f"{client.get_run(run_id).info.artifact_uri}/model"
            times = {_STARTED: repr(started), _REGISTERED: repr(time.time())}
            client.create_model_version(config.name, source, run_id, tags | times)
        return find_version(client, config.name, tags[FINGERPRINT], started)


def resolve(client: MlflowClient, uri: str) -> Any:
    parsed = re.fullmatch(r"models:/(\w[\w. -]*)(?:@([\w-]+)|/(\d+|latest))", uri)
    if parsed is None:
        raise UserError(
            f"{uri!r} doesn't name a model. Write models:/NAME@champion, or models:/NAME/3 for a version."
        )
    name, alias, number = parsed.groups()
    try:
        if number == "latest":
            number = next((version.version for version in versions_with(client, name, most=1)), 1)
        return (
            client.get_model_version_by_alias(name, alias)
            if alias
            else client.get_model_version(name, number)
        )
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            raise
        raise UserError(
            f"There is no model {uri}. Train one with `graphmill train`, or see `graphmill models list`."
        ) from error


def fetch(client: MlflowClient, root: Path, version: Any) -> Path:
    """A version's files, in the workdir. Nothing in the download is run."""

    def build(folder: Path) -> dict[str, Any]:
        source = f"{client.get_model_version_download_uri(version.name, version.version)}/artifacts/{FOLDER}"
        path = mlflow.artifacts.download_artifacts(
            source, dst_path=str(folder / "scratch"), tracking_uri=client.tracking_uri
        )
        for file in Path(path).iterdir():
            shutil.move(file, folder)
        return {"store": version.tags.get(STORE, "").rpartition("/")[2]}

    return publish(root / "models" / fingerprint(version.source, version.creation_timestamp), build).path


def _earlier_champions(client: MlflowClient, name: str) -> list[int]:
    return json.loads(client.get_registered_model(name).tags.get(_EARLIER, "[]"))


def promote(client: MlflowClient, name: str, number: int) -> None:
    before, earlier = champion_of(client, name), _earlier_champions(client, name)
    if before not in (None, number, *earlier[-1:]):
        client.set_registered_model_tag(name, _EARLIER, json.dumps([*earlier, before][-_REMEMBERED:]))
    client.set_registered_model_alias(name, CHAMPION, str(number))


def roll_back(client: MlflowClient, name: str) -> int:
    """To the champion before this one that still exists."""
    now = champion_of(client, name)
    existing = {int(one.version) for one in versions_with(client, name, most=10_000)}
    earlier = [number for number in _earlier_champions(client, name) if number in existing] if now else []
    while earlier and earlier[-1] == now:
        earlier.pop()
    if not earlier:
        raise UserError(f"{name} has no earlier champion. Choose a version with `graphmill models promote`.")
    client.set_model_version_tag(name, str(now), GATE, "rolled back")
    client.set_registered_model_alias(name, CHAMPION, str(earlier[-1]))
    client.set_registered_model_tag(name, _EARLIER, json.dumps(earlier[:-1]))
    return earlier[-1]

"""Reaching the tracking store that a config names."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TypeVar

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from requests import RequestException
from sqlalchemy import URL, make_url

from pipeline.config.job import Config
from pipeline.errors import RunError, UserError
from pipeline.store.files import lock_for
from pipeline.store.remote import is_url
from pipeline.tables.files import without_secrets

T = TypeVar("T")
_OPENED: dict[str, list[int]] = {}  # by URI, the inode of each SQLite file that it has led to


def local_uri(workdir: Path) -> str:
    return URL.create("sqlite", database=str(workdir / "mlflow.db")).render_as_string()


def tracking_uri(config: Config) -> str:
    uri = config.tracking.uri or os.environ.get("MLFLOW_TRACKING_URI")
    if not uri and is_url(config.workdir):
        raise UserError(
            "A workdir in object storage can't hold MLflow's database. Set tracking.uri to a server."
        )
    return uri or local_uri(config.root)


def _checked_client(uri: str) -> MlflowClient:
    client = MlflowClient(uri, uri)
    client.search_registered_models(max_results=1)
    return client


def _sqlite_client(uri: str) -> MlflowClient:
    """MLflow keeps a connection for each URI, which outlives a deleted workdir. A new file gets a new URI."""
    url = make_url(uri)
    file, inodes = Path(url.database or ""), _OPENED.setdefault(uri, [])
    turn = len(inodes) - (file.exists() and file.stat().st_ino in inodes[-1:])
    if turn:
        uri = url.update_query_dict({"cached_statements": str(128 + turn)}).render_as_string()
    client = _checked_client(uri)
    inodes[turn:] = [file.stat().st_ino] if file.exists() else []
    return client


@contextmanager
def connect_to(uri: str, root: Path | None = None) -> Iterator[MlflowClient]:
    try:
        if uri.startswith("sqlite"):
            # Processes that create one store at once can ruin it.
            with lock_for(root / "mlflow") if root else nullcontext():
                client = _sqlite_client(uri)
        else:
            client = _checked_client(uri)
        yield client
    except (MlflowException, RequestException) as error:
        reason = re.sub(r"(?<=://)[^/\s]*@", "", str(error).replace(uri, without_secrets(uri)))[:400]
        raise RunError(f"MLflow at {without_secrets(uri)} failed: {reason}") from None


def connect(config: Config) -> AbstractContextManager[MlflowClient]:
    return connect_to(tracking_uri(config), config.root)


def _answers(client: MlflowClient) -> bool:
    try:
        client.search_registered_models(max_results=1)
    except MlflowException:
        return False
    return True


def patiently(client: MlflowClient, seconds: float, work: Callable[[], T]) -> T:
    """If `work` fails, waits so long for the server to come back, and tries again."""
    try:
        return work()
    except (MlflowException, RequestException):
        deadline = time.monotonic() + seconds
        while not _answers(client):
            if time.monotonic() > deadline:
                raise
            time.sleep(1)
    return work()


def experiment_id(client: MlflowClient, config: Config) -> str:
    with lock_for(config.root / "mlflow"):
        experiment = client.get_experiment_by_name(config.name)
        if experiment is None:
            # A database has no folder of its own for artifacts, and MLflow would use the current one.
            served = tracking_uri(config).startswith(("http", "databricks"))
            root = config.workdir.rstrip("/") if is_url(config.workdir) else config.root.as_uri()
            return client.create_experiment(config.name, None if served else f"{root}/mlartifacts")
        if experiment.lifecycle_stage != "active":
            client.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id

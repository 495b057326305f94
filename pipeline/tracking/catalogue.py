"""The registry for people: `graphmill models` and `graphmill ui`.

A `target` is a config or a model's name. For a name, the store is `uri`, else MLFLOW_TRACKING_URI, else
the one in ./work.
"""

import json
import operator
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from sqlalchemy import make_url

from gnn.options import LOWER_IS_BETTER
from pipeline.config.load import ConfigSource, load_config
from pipeline.errors import UserError, suggest
from pipeline.tables.files import without_secrets
from pipeline.tracking import registry
from pipeline.tracking.client import connect_to, local_uri, tracking_uri
from pipeline.tracking.runs import COMMIT, VERSION

Entry = dict[str, Any]
_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt, "=": operator.eq}
_MOST = 10_000


def _locate(target: ConfigSource | None, uri: str | None) -> tuple[str | None, str]:
    """The model's name, and the store."""
    name = target if isinstance(target, str) and not Path(target).is_file() else None
    if target is not None and (
        name is None or not re.fullmatch(r"\w[\w. -]*", name) or name.endswith((".yaml", ".yml"))
    ):
        config = load_config(target)
        name, uri = config.name, uri or tracking_uri(config)
    uri = uri or os.environ.get("MLFLOW_TRACKING_URI") or local_uri(Path("work").absolute())
    if uri.startswith("sqlite:///") and not Path(make_url(uri).database or "").exists():
        raise UserError(f"There is no MLflow store at {uri}. Name a config that has been run, or give --uri.")
    return name, uri


@contextmanager
def _opened(target: ConfigSource, uri: str | None) -> Iterator[tuple[MlflowClient, str]]:
    name, uri = _locate(target, uri)
    assert name
    with connect_to(uri) as client:
        if not client.search_registered_models(f"name = '{name}'"):
            known = [model.name for model in client.search_registered_models()]
            raise UserError(f"There is no model {name!r}. {suggest(name, known)}")
        yield client, name


def _entry(version: Any, run: Any, champion: int | None) -> Entry:
    tags, metrics = version.tags, run.data.metrics if run else {}
    return {
        "name": version.name,
        "version": int(version.version),
        "champion": int(version.version) == champion,
        "created": datetime.fromtimestamp(version.creation_timestamp // 1000, UTC).isoformat(),
        "kind": tags.get(registry.KIND),
        "snapshot": tags.get(registry.DATA),
        "gate": tags.get(registry.GATE),
        "reason": tags.get(registry.REASON),
        "parent": int(tags[registry.PARENT]) if registry.PARENT in tags else None,
        "run_id": version.run_id,
        "metrics": {
            name: metrics[name] for name in sorted(metrics) if name.startswith(("val_", "test_", "folds_"))
        },
    }


def _entries(client: MlflowClient, name: str) -> list[Entry]:
    versions, runs = registry.versions_with(client, name, most=_MOST), dict[str, Any]()
    if experiment := client.get_experiment_by_name(name):
        ids = [version.run_id for version in versions if re.fullmatch(r"\w+", version.run_id or "")]
        for start in range(0, len(ids), 100):
            wanted = f"attributes.run_id IN ({', '.join(map(repr, ids[start : start + 100]))})"
            runs |= {run.info.run_id: run for run in client.search_runs([experiment.experiment_id], wanted)}
    champion = registry.champion_of(client, name)
    return [_entry(version, runs.get(version.run_id), champion) for version in versions]


def _known_metric(name: str, entries: list[Entry]) -> str:
    known = sorted({metric for entry in entries for metric in entry["metrics"]})
    if entries and name not in known:
        raise UserError(f"No version has the metric {name!r}. {suggest(name, known)}")
    return name


def list_models(
    target: ConfigSource | None = None,
    where: Sequence[str] = (),
    kind: str | None = None,
    snapshot: str | None = None,
    sort: str | None = None,
    uri: str | None = None,
) -> dict[str, list[Entry]]:
    """The `versions` of one model or of all, newest first, or best first by the metric `sort`.

    Each of `where` is a condition such as "test_accuracy>=0.8". `snapshot` may be the start of one.
    """
    if target is None:
        with connect_to(_locate(None, uri)[1]) as client:
            names = [model.name for model in client.search_registered_models(max_results=1000)]
            found = [
                entry
                for name in names
                if "'" not in name
                for entry in _entries(client, name)
                if entry["kind"]
            ]
    else:
        with _opened(target, uri) as (client, name):
            found = _entries(client, name)
    chosen = [
        one
        for one in found
        if kind in (None, one["kind"]) and (one["snapshot"] or "").startswith(snapshot or "")
    ]
    for condition in [where] if isinstance(where, str) else where:
        if not (
            parsed := re.fullmatch(
                r"\s*(\w+)\s*([<>]=?|=)\s*(-?(?:\d+\.?\d*|\.\d+)(?:e-?\d+)?)\s*", condition
            )
        ):
            raise UserError(f"{condition!r} is not a condition. Write one such as 'test_accuracy>=0.8'.")
        metric, holds, limit = _known_metric(parsed[1], found), _COMPARISONS[parsed[2]], float(parsed[3])
        chosen = [one for one in chosen if metric in one["metrics"] and holds(one["metrics"][metric], limit)]
    if sort:
        sign = 1 if _known_metric(sort, found).endswith(LOWER_IS_BETTER) else -1
        chosen.sort(key=lambda one: sign * one["metrics"].get(sort, sign * float("inf")))
    return {"versions": chosen}


def _details(client: MlflowClient, name: str, which: int | str) -> Entry:
    is_number = str(which).isdigit() or which == "latest"
    version = registry.resolve(client, f"models:/{name}{'/' if is_number else '@'}{str(which).lstrip('@')}")
    run, files = client.get_run(version.run_id), {}
    present = {file.path for file in client.list_artifacts(version.run_id)}
    with tempfile.TemporaryDirectory() as folder:
        for file in present & {"config.json", "inputs.json", "retrain.json"}:
            files[file] = json.loads(
                Path(client.download_artifacts(version.run_id, file, folder)).read_bytes()
            )
    return _entry(version, run, registry.champion_of(client, name)) | {
        "store": version.tags.get(registry.STORE),
        "code": {"graphmill": run.data.tags.get(VERSION), "commit": run.data.tags.get(COMMIT)},
        "parameters": run.data.params,
        "config": files.get("config.json"),
        "inputs": files.get("inputs.json", {}),
        "drift": files.get("retrain.json", {}).get("drift"),
    }


def show_model(target: ConfigSource, version: int | str = registry.CHAMPION, uri: str | None = None) -> Entry:
    """A version with its run, config, input files and code. `version` is a number, an alias or "latest"."""
    with _opened(target, uri) as (client, name):
        return _details(client, name, version)


def compare_models(target: ConfigSource, *versions: int | str, uri: str | None = None) -> Entry:
    """The `versions`, by default the champion and the latest, and the `differences` in their settings."""
    asked = versions if len(versions) > 1 else (registry.CHAMPION, *(versions or ["latest"]))
    with _opened(target, uri) as (client, name):
        found = [_details(client, name, version) for version in asked]
    keys = sorted({key for entry in found for key in entry["parameters"]})
    values = {key: [entry["parameters"].get(key) for entry in found] for key in keys}
    return {"versions": found, "differences": {key: row for key, row in values.items() if len(set(row)) > 1}}


def promote(target: ConfigSource, version: int | str, uri: str | None = None) -> Entry:
    """Make a version the champion. The next `predict` or `retrain` publishes its predictions."""
    with _opened(target, uri) as (client, name):
        number = _details(client, name, version)["version"]
        registry.promote(client, name, number)
        client.set_model_version_tag(name, str(number), registry.GATE, "promoted by hand")
        return _details(client, name, number)


def rollback(target: ConfigSource, uri: str | None = None) -> Entry:
    """Go back to the champion before this one."""
    with _opened(target, uri) as (client, name):
        return _details(client, name, registry.roll_back(client, name))


def open_ui(target: ConfigSource | None, uri: str | None, port: int) -> dict[str, str]:
    """Becomes MLflow's server, on loopback. A store that is a server already has its own pages."""
    uri = _locate(target, uri)[1]
    if uri.startswith(("http", "databricks")):
        return {"url": without_secrets(uri)}
    print(f"MLflow is starting at http://127.0.0.1:{port}", file=sys.stderr, flush=True)
    command = [
        sys.executable,
        "-P",
        "-m",
        "mlflow",
        "server",
        "--host",
        "127.0.0.1",
        f"--port={port}",
        "--workers=1",
    ]
    # Through the environment, since a database's address may hold a password.
    settings = {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    return os.execve(sys.executable, command, os.environ | settings)

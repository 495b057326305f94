"""A small graph that comes with a request, read exactly as the tables were in training."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipeline.config.job import Config
from pipeline.config.load import validate
from pipeline.errors import UserError, suggest
from pipeline.ingestion.plan import Kinds
from pipeline.stages.graph import ingest, partition
from pipeline.store.graph_store import Store
from pipeline.workers import Workers

_MOST_BYTES = 1 << 26
_OF_FILES = {"path", "delimiter", "header", "encoding", "bad_rows", "partition", "folder", "typed_by"}


def describe_tables(config: Config) -> dict[str, Any]:
    def described(table: Any) -> dict[str, Any]:
        features = [one.model_dump(exclude={"matrix"}) | {"column": one.name} for one in table.features]
        return table.model_dump(mode="json", exclude=_OF_FILES) | {"features": features}

    graph, task = config.graph, config.task
    tables = {"nodes": graph.nodes, "edges": graph.edges, "graphs": [graph.graphs] if graph.graphs else []}
    labels = {"labels": described(task.labels) | {"path": ""}} if task.labels else {}
    return {name: list(map(described, group)) for name, group in tables.items()} | {
        "task": task.model_dump(mode="json", include={"level", "label", "split", "type", "relation"}) | labels
    }


def _names(section: str, table: Mapping[str, Any]) -> list[str]:
    if section == "edges":
        return [table["relation"], f"{table['src_type']}:{table['relation']}:{table['dst_type']}"]
    return [table.get("type", section)]


def _write_section(
    section: str, tables: list[dict[str, Any]], given: Any, folder: Path
) -> list[dict[str, Any]]:
    names = [_names(section, table) for table in tables]
    if isinstance(given, list) and len(tables) == 1:
        given = {names[0][0]: given}
    known = [name for pair in names for name in pair]
    if not isinstance(given, dict) or not all(isinstance(rows, list) for rows in given.values()):
        raise UserError(
            f"The request's {section!r} must map each of {', '.join(known[:20])} to a list of rows."
        )
    for name in given.keys() - known:
        raise UserError(
            f"The request's {section!r} has {name!r}, which the model doesn't. {suggest(name, known)}"
        )
    paths = [folder / f"{section}-{number}.jsonl" for number in range(len(tables))]
    for path, own in zip(paths, names, strict=True):
        path.write_text("".join(json.dumps(row) + "\n" for name in own for row in given.get(name, ())))
    return [table | {"path": str(path)} for table, path in zip(tables, paths, strict=True)]


def build_request(
    text: str, tables: Mapping[str, Any], kinds: Kinds, workers: Workers, folder: Path
) -> Store:
    """`text` is JSON: `nodes`, `edges` and `graphs`, each a list of rows, or lists by type or relation."""
    if len(text) > _MOST_BYTES:
        raise UserError(
            f"A request's graph may take {_MOST_BYTES >> 20} MB. Score it with `graphmill predict`."
        )
    try:
        given = json.loads(text)
    except ValueError as error:
        raise UserError(f"The request's graph is not JSON: {error}.") from error
    sections = [name for name in ("nodes", "edges", "graphs") if tables.get(name)]
    if not isinstance(given, dict) or not given.keys() <= set(sections):
        raise UserError(f"The request's graph must be an object with the keys {', '.join(sections)}.")
    graph: dict[str, Any] = {
        name: _write_section(name, tables[name], given.get(name, {}), folder) for name in sections
    }
    graph |= {"graphs": graph["graphs"][0]} if "graphs" in graph else {}
    try:
        config = validate({"name": "request", "graph": graph, "task": tables["task"]}, folder)
        return partition(config, *ingest(config, workers, kinds), workers)
    except UserError as error:
        raise UserError(str(error).replace(f"{folder}/", "the request's ").replace(".jsonl", "")) from None

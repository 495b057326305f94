"""Results as a few lines for people."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

_OUTCOMES = {
    "first": "version {challenger} is the first champion",
    "unchanged": "nothing is new",
    "promoted": "version {challenger} replaces {previous} as champion",
    "kept": "version {challenger} failed the gate, and {previous} stays champion",
}
_LEADING = ("roc_auc", "accuracy", "rmse")  # the first of these that a model has stands for it in a list


def _number(value: Any) -> str:
    return (
        f"{value:,}" if isinstance(value, int) else f"{value:.4g}" if isinstance(value, float) else str(value)
    )


def _listed(values: dict[str, Any], most: int = 12) -> str:
    shown = ", ".join(f"{name} {_number(value)}" for name, value in list(values.items())[:most])
    return shown + (f" and {len(values) - most} more" if len(values) > most else "")


def _graph(graph: dict[str, Any]) -> Iterator[tuple[str, str]]:
    counts = ", ".join(f"{graph[name]:,} {name}" for name in ("graphs", "nodes", "edges") if name in graph)
    yield "Graph", f"{counts}, from {graph['edge_rows']:,} edge rows"
    if graph["updated"]:
        yield "", f"updated from the last store, reading {graph['files_read']:,} of the files"
    if graph.get("partitions", 1) > 1:
        yield (
            "Partitions",
            (
                f"{graph['partitions']} by {graph['partitioner']}: {graph['edge_cut']:.1%} of edges cut, "
                f"{graph['halo_nodes']:,} halo nodes; "
                f"the largest has {graph['edge_balance']:.2f}x the mean in edges "
                f"and {graph['training_balance']:.2f}x in training nodes"
            ),
        )
    if graph["added_nodes"]:
        yield "Added", f"{graph['added_nodes']:,} nodes that only edges name"
    if graph["rows_set_aside"]:
        yield "Set aside", f"{graph['rows_set_aside']:,} bad rows, in {graph['path']}/set_aside"


def _details(result: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """What `inspect` adds."""
    for nodes in result["node_types"]:
        yield (
            "Nodes",
            f"{nodes['type']}: {nodes['count']:,}, "
            f"with {nodes['id_type']} ids and {nodes['width']} feature values each",
        )
    for edges in result["relations"]:
        merged = f"repeats: {edges['repeats']}"
        yield "Edges", f"{edges['relation']}: {edges['count']:,} from {edges['rows']:,} rows ({merged})"
        yield "", f"in-degree: {_listed(edges['in_degree'])}"
    for number, sizes in enumerate(result["partitions"][:16] if len(result["partitions"]) > 1 else ()):
        yield f"Partition {number}", _listed(sizes)
    yield "Splits", _listed(result["splits"])
    if result["classes"]:
        yield "Classes", _listed(result["classes"])
    for feature in result["features"]:
        imputed = f", {feature['imputed']:,} imputed" if feature["imputed"] else ""
        yield (
            "Feature",
            f"{feature['name']}: {feature['kind']}, {feature['encoding']}, width {feature['width']}{imputed}",
        )
    yield "Store", result["graph"]["path"]


def _lines(result: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield from _graph(result["graph"])
    if "relations" in result:
        yield from _details(result)
    for split, metrics in result.get("metrics", {}).items():
        yield split.replace("_", " ").capitalize(), _listed(metrics)
    if "baseline" in result:
        yield "No graph", f"{_listed(result['baseline']['test'])} (an MLP on the same columns)"
    if tuned := result.get("tune"):
        before = (
            "" if tuned["as_configured"] is None else f", against {tuned['as_configured']:.4g} as configured"
        )
        yield (
            "Tuned",
            f"validation {tuned['metric']} {tuned['best']:.4g}{before}, in {tuned['trials']} trials",
        )
        yield "Settings", _listed(tuned["settings"]) or "as they were"
    if outcome := result.get("retrain"):
        yield "Retrain", _OUTCOMES[outcome["status"]].format(**outcome)
        yield from [("", outcome["gate"]["reason"])] if "gate" in outcome else []
        if moved := {
            name: value for group in outcome.get("drift", {}).values() for name, value in group.items()
        }:
            yield "Drift", _listed(dict(sorted(moved.items(), key=lambda pair: -pair[1])), 4)
    if model := result.get("model"):
        yield (
            "Model",
            f"models:/{model['name']}/{model['version']}"
            + (" (@champion)" if model["champion"] else " (not @champion)"),
        )
    for name in ("predictions", "embeddings", "report", "config"):
        if name in result:
            yield name.capitalize(), result[name]


def _fields(lines: Iterable[tuple[str, object]]) -> str:
    return "\n".join(f"{name:<13}{text}" for name, text in lines)


def _table(rows: Sequence[Sequence[object]]) -> str:
    cells = [
        ["" if value is None else _number(value) if isinstance(value, float) else str(value) for value in row]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _records(rows: list[dict[str, Any]], names: Sequence[str]) -> str:
    return _table([names, *([row.get(name) for name in names] for row in rows)])


def _versions(result: dict[str, Any]) -> str:
    rows = [one | one["metrics"] | {"": "@champion" * one["champion"]} for one in result["versions"]]
    metrics = [
        f"{split}_{name}"
        for name in dict.fromkeys(
            next((name for name in _LEADING if f"val_{name}" in row), "loss") for row in rows
        )
        for split in ("val", "test")
    ]
    return _records(rows, ["name", "version", "", "created", "kind", "snapshot", *metrics, "gate"])


def _version(one: dict[str, Any]) -> str:
    files, code = list(one["inputs"]), one["code"]
    lines = [
        ("Model", f"models:/{one['name']}/{one['version']}" + " (@champion)" * one["champion"]),
        *(
            (name.capitalize(), one[name])
            for name in ("created", "kind", "parent", "gate", "reason", "snapshot", "store")
        ),
        ("Run", one["run_id"]),
        ("Code", f"Graphmill {code['graphmill']}" + (f", commit {code['commit']}" if code["commit"] else "")),
        ("Metrics", _listed(one["metrics"], 20)),
        *(("" if at else "Inputs", file) for at, file in enumerate(files[:10])),
        ("", f"and {len(files) - 10:,} more" if len(files) > 10 else None),
    ]
    return _fields(line for line in lines if line[1] is not None)


def _comparison(result: dict[str, Any]) -> str:
    versions = result["versions"]
    rows = [[name, *(one[name] for one in versions)] for name in ("version", "champion", "kind", "snapshot")]
    names = dict.fromkeys(name for one in versions for name in one["metrics"])
    rows += [[name, *(one["metrics"].get(name) for one in versions)] for name in names]
    return _table(rows + [[key, *values] for key, values in result["differences"].items()])


def _explanation(result: dict[str, Any]) -> str:
    found = result["explanation"]
    chance = "" if found["probability"] is None else f", with probability {found['probability']:.3f}"
    lines = [
        (
            "Prediction",
            _number(found["prediction"]) + chance + " (from a sample of the neighbours)" * found["sampled"],
        )
    ]
    tables = (
        _records(found["edges"], ["src", "relation", "dst", "hop", "effect"]),
        _records(found["columns"], ["column", "table", "of", "effect"]),
    )
    return "\n\n".join([_fields([*lines, ("Picture", found["picture"])]), *tables])


def _schedule(result: dict[str, Any]) -> str:
    if files := result.get("files"):
        return "\n".join(f"# {name}\n" * (len(files) > 1) + text for name, text in files.items()).rstrip()
    runs = _records(result["runs"], ["started", "status", "outcome", "champion", "error"])
    return runs + (f"\nNext: {result['next']}" if "next" in result else "")


_FORMS: dict[str, Callable[[dict[str, Any]], str]] = {
    **dict.fromkeys(("init", "import"), lambda result: result["config"].rstrip()),
    **dict.fromkeys(("schema", "completion"), lambda result: result["text"].rstrip()),
    **dict.fromkeys(("show", "promote", "rollback"), _version),
    "list": _versions,
    "compare": _comparison,
    "explain": _explanation,
    "schedule": _schedule,
    "ui": lambda result: f"This store is a server. Open {result['url']}",
    "doctor": lambda result: _table(
        [[one["name"], "ok" if one["ok"] else "FAILED", one["detail"]] for one in result["checks"]]
    ),
}


def summarise(command: str, result: dict[str, Any]) -> str:
    return _FORMS[command](result) if command in _FORMS else _fields(_lines(result))

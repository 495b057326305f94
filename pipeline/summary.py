"""Results as a few lines for people."""

from collections.abc import Iterator
from typing import Any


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
    if model := result.get("model"):
        yield (
            "Model",
            f"models:/{model['name']}/{model['version']}"
            + (" (@champion)" if model["champion"] else " (not @champion)"),
        )
    for name in ("predictions", "embeddings", "config"):
        if name in result:
            yield name.capitalize(), result[name]


def summarise(command: str, result: dict[str, Any]) -> str:
    if command in ("init", "import"):
        return result["config"].rstrip()
    return "\n".join(f"{name:<13}{text}" for name, text in _lines(result))

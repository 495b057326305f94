"""A first config, with a comment on each guess."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from pipeline.config.tables import Column
from pipeline.onboarding.guesses import (
    Look,
    end_types,
    endpoints,
    feature_kind,
    id_column,
    look_at,
    node_type,
    reciprocity,
    split_column,
    time_column,
)
from pipeline.tables.files import without_secrets
from pipeline.tables.piece import fold

_LABELS = ("label", "labels", "target", "class", "y")
_WEIGHTS = ("weight", "weights", "w")
_NO_LABEL = "# No label was found, so this predicts new links. Name one with --label."
_FRACTIONS = "[0.8, 0.1, 0.1]  # train, val and test, by {}"
_TEMPLATE = """\
name: {name}  # of the MLflow experiment and the registered model
workdir: work  # beside this file
graph:
{graph}
task:
  level: {level}  # node, edge, link or graph
  {label}
  split: {split}
model:
  kind: auto  # or sage, gcn, gat, gin and more; mlp shows what the graph adds
  layers: 2
  hidden: 128
train:
  epochs: 100
  patience: 20  # epochs without a better validation score
"""


def _yaml(value: object) -> str:
    """Plain where that is safe, and otherwise JSON, which is YAML too."""
    plain = (
        isinstance(value, str)
        and re.fullmatch(r"[A-Za-z_/][\w./-]*", value, re.ASCII)
        and fold(value) not in ("true", "false", "null")
    )
    return str(value) if plain else json.dumps(value)


def _feature_lines(look: Look, used: Sequence[Column | None], offer_only: bool) -> list[str]:
    described = [
        (name, *feature_kind(name, sample)) for name, sample in look.columns.items() if name not in used
    ]
    lines = [
        f"      {'' if good and not offer_only else '# '}- {_yaml(name)}  # {what}"
        for name, good, what in described
    ]
    remark = (
        "uncomment those that gat, gin, mpnn or graphnet should read"
        if offer_only
        else "remove any that gives the label away"
    )
    return [f"    features:  # {remark}", *lines] if lines else []


def _table_lines(section: str, look: Look, encoding: str, **columns: Column | None) -> list[str]:
    values = {"path": look.path, **columns, "encoding": None if encoding == "utf-8" else encoding}
    lines = [
        f"  {section}:",
        *(f"    {key}: {_yaml(value)}" for key, value in values.items() if value is not None),
    ]
    return lines + ["    header: false  # if the first row names the columns, make this true"] * (
        0 in look.columns
    )


def _reading_lines(
    edges: Look, src: Column, dst: Column, types: tuple[str, str] | None, time: Column | None
) -> list[str]:
    if types:
        lines = [f"src_type: {_yaml(types[0])}  # remove both if the ends are one kind of thing"]
        lines.append(f"dst_type: {_yaml(types[1])}")
    else:
        # With no pair listed both ways, or all of them, the order of the two columns probably means nothing.
        undirected = not 0.01 < reciprocity(edges, src, dst) < 0.99
        lines = [f"undirected: {_yaml(undirected)}  # if false, a node hears only the edges that point to it"]
        lines.append("# For two kinds of thing, such as users and items, add src_type and dst_type.")
    if time is not None:
        lines.append(f"time: {_yaml(time)}  # so that no example sees its future")
    return [f"    {line}" for line in lines]


def init(
    edges: str | Path, nodes: str | Path | None = None, label: str | None = None, encoding: str = "utf-8"
) -> str:
    """The text of a working config. Its paths are absolute, so it can be saved anywhere."""
    edge_table, answer = look_at(str(edges), encoding, None if nodes else label)
    src, dst = endpoints(edge_table)
    types = end_types(edge_table, src, dst)
    graph, level, split, time, edge_answers = [], "node", None, None, []
    if nodes is not None:
        node_table, answer = look_at(str(nodes), encoding, label)
        key, split = id_column(node_table, edge_table, src, dst), split_column(node_table)
        answer = node_table.named(_LABELS, [key]) if answer is None else answer
        own = types and node_type(node_table, key, edge_table, dict(zip(types, (src, dst), strict=True)))
        graph += _table_lines("nodes", node_table, encoding, id=key, type=own)
        graph += _feature_lines(node_table, [key, answer, split], offer_only=False)
    if nodes is None or answer is None:
        answer = edge_table.named(_LABELS, [src, dst]) if answer is None else answer
        split, level = split_column(edge_table), "link" if answer is None else "edge"
        edge_answers = [answer, split]
        time = time_column(edge_table, [src, dst, *edge_answers])
    weight = edge_table.named(_WEIGHTS, edge_answers)
    graph += _table_lines("edges", edge_table, encoding, src=src, dst=dst, weight=weight)
    graph += _reading_lines(edge_table, src, dst, types, time)
    graph += _feature_lines(edge_table, [src, dst, weight, time, *edge_answers], offer_only=True)
    fractions = _FRACTIONS.format("a hash of the id" if time is None else "time")
    name = re.sub(r"[^\w.-]+", "-", Path(without_secrets(edge_table.path)).parent.name).strip("-.")
    return _TEMPLATE.format(
        name=_yaml(name or "graph"),
        graph="\n".join(graph),
        level=level,
        label=_NO_LABEL if answer is None else f"label: {_yaml(answer)}",
        split=fractions if split is None else _yaml(split),
    )

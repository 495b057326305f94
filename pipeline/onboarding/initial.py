"""A first config, from a look at the start of each table."""

import json
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.graph import Column, Table
from pipeline.errors import UserError
from pipeline.tables import values as convert
from pipeline.tables.blocks import Cutting
from pipeline.tables.delimited import DelimitedPiece
from pipeline.tables.dialect import SOURCE_NAMES, TARGET_NAMES
from pipeline.tables.fields import SAMPLE_ROWS, guess_kind
from pipeline.tables.files import find_files, without_secrets
from pipeline.tables.piece import fold, match_column
from pipeline.tables.reader import open_pieces, read_batches
from pipeline.tables.times import find_format

_LABELS = ("label", "labels", "target", "class", "y")
_WEIGHTS = ("weight", "weights", "w")
_NO_LABEL = "# No label was found, so this predicts new links. Name one with --label."
_FRACTIONS = "[0.8, 0.1, 0.1]  # train, val and test, by a hash of the id"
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


@dataclass(frozen=True)
class _Look:
    path: str
    columns: dict[Column, pa.Array]

    def named(self, names: Sequence[str], skip: Sequence[Column | None] = ()) -> Column | None:
        return next(
            (
                column
                for name in names
                for column in self.columns
                if fold(column) == name and column not in skip
            ),
            None,
        )


def _look(path: str, encoding: str, label: str | None) -> tuple[_Look, Column | None]:
    """Also the table's own spelling of `label`."""
    try:
        table = Table(path=path, encoding=encoding)
    except ValueError as error:
        raise UserError(f"{encoding!r} is not an encoding; try utf-8, utf-16, cp1252 or latin-1.") from error
    files = find_files(table.path)
    with tempfile.TemporaryDirectory() as scratch:
        for file in files:
            for piece in open_pieces(file, table, (), Cutting(1 << 23, Path(scratch), first_only=True))[:1]:
                by_position = isinstance(piece, DelimitedPiece) and not piece.dialect.has_header
                names: list[Column] = [
                    *(range(len(piece.names)) if by_position else piece.names),
                    *file.constants,
                ]
                if batch := next(read_batches(piece, names), None):
                    columns = {
                        name: column[:SAMPLE_ROWS] for name, column in zip(names, batch.columns, strict=True)
                    }
                    found = None if label is None else match_column(label, piece.names, file)
                    look = _Look(table.path, columns)
                    return look, int(found) if found and by_position else found
    raise UserError(f"{without_secrets(table.path)} has no rows.")


def _yaml(value: object) -> str:
    """Plain where that is safe, and otherwise JSON, which is YAML too."""
    plain = (
        isinstance(value, str)
        and re.fullmatch(r"[A-Za-z_/][\w./-]*", value, re.ASCII)
        and fold(value) not in ("true", "false", "null")
    )
    return str(value) if plain else json.dumps(value)


def _feature(name: Column, sample: pa.Array) -> tuple[bool, str]:
    """Whether the column would help, and what it is."""
    try:
        kind = guess_kind(sample)
        if kind == "time":
            find_format(sample)
        if kind == "vector":
            convert.to_number(convert.to_list(sample).flatten())
    except (convert.ColumnError, pa.ArrowException) as error:
        return False, f"left out: it {' '.join(str(error).split())}"
    known = len(sample) - sample.null_count
    if kind == "category" and convert.to_category(sample)[0].null_count == len(sample):
        return False, "left out: it is blank"
    if kind == "category" and known > 50 and pc.count_distinct(sample).as_py() > 0.9 * known:
        return False, "left out: nearly every row has a value of its own"
    if re.search(r"(^|[_ ])id$|^split_|^unnamed|^column 0$|^__index|_mask$", fold(name)):
        return False, "left out: it looks like an id or a split"
    return True, kind


def _feature_lines(look: _Look, used: Sequence[Column | None], offer_only: bool) -> list[str]:
    described = [(name, *_feature(name, sample)) for name, sample in look.columns.items() if name not in used]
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


def _texts(sample: pa.Array) -> list[str]:
    return [] if pa.types.is_nested(sample.type) else convert.to_category(sample)[0].to_pylist()


def _reciprocity(edges: _Look, src: Column, dst: Column) -> float:
    ends = _texts(edges.columns[src]), _texts(edges.columns[dst])
    pairs = {(a, b) for a, b in zip(*ends, strict=False) if a != b}
    return sum((b, a) in pairs for a, b in pairs) / max(len(pairs), 1)


def _is_split(sample: pa.Array) -> bool:
    if sample.type != convert.TEXT:
        return False
    codes, bad = convert.to_split(sample)
    return codes.null_count < len(codes) and bad is not None and not bad.any()


def _split(look: _Look) -> Column | None:
    return next((name for name, sample in look.columns.items() if _is_split(sample)), None)


def _endpoints(edges: _Look) -> tuple[Column, Column]:
    """By their usual names, or else the first two columns that aren't a row's own number."""
    if len(edges.columns) < 2:
        raise UserError(f"{without_secrets(edges.path)} has one column, and an edge table needs two.")
    named = edges.named(SOURCE_NAMES), edges.named(TARGET_NAMES)
    others = [name for name in edges.columns if name not in named]
    others.sort(key=lambda name: fold(name) in ("column 0", "id", "index"))
    src, dst = (others.pop(0) if end is None else end for end in named)
    return src, dst


def _id_column(nodes: _Look, endpoints: pa.Array) -> Column:
    """By its usual names, or else the column that shares most values with the edges."""
    wanted = set(_texts(endpoints))
    named = nodes.named(("id", "node_id", "node"))
    return (
        max(nodes.columns, key=lambda name: len(wanted.intersection(_texts(nodes.columns[name]))))
        if named is None
        else named
    )


def _table_lines(section: str, look: _Look, encoding: str, **columns: Column | None) -> list[str]:
    values = {"path": look.path, **columns, "encoding": None if encoding == "utf-8" else encoding}
    lines = [
        f"  {section}:",
        *(f"    {key}: {_yaml(value)}" for key, value in values.items() if value is not None),
    ]
    return lines + ["    header: false  # if the first row names the columns, make this true"] * (
        0 in look.columns
    )


def init(
    edges: str | Path, nodes: str | Path | None = None, label: str | None = None, encoding: str = "utf-8"
) -> str:
    """The text of a working config. Its paths are absolute, so it can be saved anywhere."""
    edge_table, answer = _look(str(edges), encoding, None if nodes else label)
    src, dst = _endpoints(edge_table)
    graph, level, split, edge_answers = [], "node", None, []
    if nodes is not None:
        node_table, answer = _look(str(nodes), encoding, label)
        key, split = _id_column(node_table, edge_table.columns[src]), _split(node_table)
        answer = node_table.named(_LABELS, [key]) if answer is None else answer
        graph += _table_lines("nodes", node_table, encoding, id=key)
        graph += _feature_lines(node_table, [key, answer, split], offer_only=False)
    if nodes is None or answer is None:
        answer = edge_table.named(_LABELS, [src, dst]) if answer is None else answer
        split = _split(edge_table)
        level, edge_answers = "link" if answer is None else "edge", [answer, split]
    weight = edge_table.named(_WEIGHTS, edge_answers)
    # With no pair listed both ways, or all of them, the order of the two columns probably means nothing.
    undirected = not 0.01 < _reciprocity(edge_table, src, dst) < 0.99
    graph += _table_lines("edges", edge_table, encoding, src=src, dst=dst, weight=weight)
    graph.append(
        f"    undirected: {_yaml(undirected)}  # if false, a node hears only the edges that point to it"
    )
    graph += _feature_lines(edge_table, [src, dst, weight, *edge_answers], offer_only=True)
    name = re.sub(r"[^\w.-]+", "-", Path(without_secrets(edge_table.path)).parent.name).strip("-.")
    return _TEMPLATE.format(
        name=_yaml(name or "graph"),
        graph="\n".join(graph),
        level=level,
        label=_NO_LABEL if answer is None else f"label: {_yaml(answer)}",
        split=_FRACTIONS if split is None else _yaml(split),
    )

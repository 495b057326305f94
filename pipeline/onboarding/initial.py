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
    if kind == "category" and len(sample) > 50 and pc.count_distinct(sample).as_py() > 0.9 * len(sample):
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


def _reciprocity(edges: _Look, src: Column, dst: Column) -> float:
    ends = [convert.to_id(edges.columns[end])[0].cast(convert.TEXT).to_pylist() for end in (src, dst)]
    pairs = {(a, b) for a, b in zip(*ends, strict=True) if a != b}
    return sum((b, a) in pairs for a, b in pairs) / max(len(pairs), 1)


def _is_split(sample: pa.Array) -> bool:
    if sample.type != convert.TEXT:
        return False
    codes, bad = convert.to_split(sample)
    return codes.null_count < len(codes) and bad is not None and not bad.any()


def init(
    edges: str | Path, nodes: str | Path | None = None, label: str | None = None, encoding: str = "utf-8"
) -> str:
    """The text of a working config. Its paths are absolute, so it can be saved anywhere."""
    edge_table, edge_label = _look(str(edges), encoding, None if nodes else label)
    if len(edge_table.columns) < 2:
        raise UserError(f"{without_secrets(edge_table.path)} has one column, and an edge table needs two.")
    src, dst = edge_table.named(SOURCE_NAMES), edge_table.named(TARGET_NAMES)
    others = (
        name
        for name in edge_table.columns
        if name not in (src, dst) and fold(name) not in ("column 0", "id", "index")
    )
    fallback = [*others, *edge_table.columns]
    src, dst = (fallback.pop(0) if end is None else end for end in (src, dst))
    weight = edge_table.named(_WEIGHTS, [edge_label])
    options = [f"    encoding: {_yaml(encoding)}"] * (encoding != "utf-8")
    name = re.sub(r"[^\w.-]+", "-", Path(without_secrets(edge_table.path)).parent.name).strip("-.") or "graph"
    lines = [
        f"name: {_yaml(name)}  # of the MLflow experiment and the registered model",
        "workdir: work  # beside this file",
        "graph:",
    ]
    level, answer, split = "link", None, None
    if nodes is not None:
        node_table, answer = _look(str(nodes), encoding, label)
        key = node_table.named(("id", "node_id", "node"))
        key = next(name for name in (*node_table.columns, 0) if name != "column 0") if key is None else key
        answer = node_table.named(_LABELS, [key]) if answer is None else answer
        split = next((name for name, sample in node_table.columns.items() if _is_split(sample)), None)
        level = "link" if answer is None else "node"
        lines += ["  nodes:", f"    path: {_yaml(node_table.path)}", f"    id: {_yaml(key)}", *options]
        lines += _feature_lines(node_table, [key, answer, split], offer_only=False)
    if answer is None:
        answer = edge_table.named(_LABELS, [src, dst]) if edge_label is None else edge_label
        split = next((name for name, sample in edge_table.columns.items() if _is_split(sample)), None)
        level = "link" if answer is None else "edge"
    # With no pair listed both ways, the order of the two columns probably carries no meaning.
    undirected = not 0.01 < _reciprocity(edge_table, src, dst) < 0.99
    lines += [
        "  edges:",
        f"    path: {_yaml(edge_table.path)}",
        f"    src: {_yaml(src)}",
        f"    dst: {_yaml(dst)}",
        *options,
    ]
    if isinstance(src, int):
        lines.append("    header: false  # if the first row names the columns, make this true")
    lines.append(
        f"    undirected: {_yaml(undirected)}  # if false, a node hears only the edges that point to it"
    )
    lines += [f"    weight: {_yaml(weight)}"] * (weight is not None)
    lines += _feature_lines(
        edge_table, [src, dst, weight, *([answer, split] if level != "node" else [])], offer_only=True
    )
    lines += ["task:", f"  level: {level}  # node, edge, link or graph"]
    lines += (
        ["  # No label was found, so this predicts new links. Name one with --label."]
        if answer is None
        else [f"  label: {_yaml(answer)}"]
    )
    lines.append(
        f"  split: {_yaml(split)}"
        if split is not None
        else "  split: [0.8, 0.1, 0.1]  # train, val and test, by a hash of the id"
    )
    lines += [
        "model:",
        "  kind: sage  # or gcn, gat, gin and more; mlp shows what the graph adds",
        "  layers: 2",
        "  hidden: 128",
    ]
    return "\n".join(
        [*lines, "train:", "  epochs: 100", "  patience: 20  # epochs without a better validation score", ""]
    )

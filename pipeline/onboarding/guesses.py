"""What a table's columns are for, guessed from its first rows."""

import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.tables import Column, Table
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

_TIMES = ("time", "timestamp", "ts", "date", "datetime", "when")
_PEOPLE = {"user", "customer", "account", "member", "client", "buyer", "author", "patient", "reviewer"}
_KINDS = _PEOPLE | {
    "item", "product", "sku", "asin", "movie", "film", "book", "song", "track", "artist", "video", "game",
    "article", "paper", "post", "page", "merchant", "shop", "store", "business", "tag", "gene", "drug",
}  # fmt: skip


@dataclass(frozen=True)
class Look:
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


def look_at(path: str, encoding: str, label: str | None) -> tuple[Look, Column | None]:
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
                    look = Look(table.path, columns)
                    return look, int(found) if found and by_position else found
    raise UserError(f"{without_secrets(table.path)} has no rows.")


def feature_kind(name: Column, sample: pa.Array) -> tuple[bool, str]:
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


def _texts(sample: pa.Array) -> list[str]:
    return [] if pa.types.is_nested(sample.type) else convert.to_category(sample)[0].to_pylist()


def reciprocity(edges: Look, src: Column, dst: Column) -> float:
    ends = _texts(edges.columns[src]), _texts(edges.columns[dst])
    pairs = {(a, b) for a, b in zip(*ends, strict=False) if a != b}
    return sum((b, a) in pairs for a, b in pairs) / max(len(pairs), 1)


def _is_split(sample: pa.Array) -> bool:
    if sample.type != convert.TEXT:
        return False
    codes, bad = convert.to_split(sample)
    return codes.null_count < len(codes) and bad is not None and not bad.any()


def split_column(look: Look) -> Column | None:
    return next((name for name, sample in look.columns.items() if _is_split(sample)), None)


def endpoints(edges: Look) -> tuple[Column, Column]:
    """By their usual names or those of known things, or else the first two that aren't a row's number."""
    if len(edges.columns) < 2:
        raise UserError(f"{without_secrets(edges.path)} has one column, and an edge table needs two.")
    named = edges.named(SOURCE_NAMES), edges.named(TARGET_NAMES)
    others = [name for name in edges.columns if name not in named]
    others.sort(key=lambda name: fold(name) in ("column 0", "id", "index"))
    kinds = [name for name in others if _kind_name(name) in _KINDS]
    if len(kinds) >= 2:  # people first, since it is they who get recommendations
        others = sorted(kinds, key=lambda name: _kind_name(name) not in _PEOPLE)
    src, dst = (others.pop(0) if end is None else end for end in named)
    return src, dst


def id_column(nodes: Look, edges: Look, *ends: Column) -> Column:
    """By its usual names or an end's, or else the column that shares most values with the edges."""
    named = nodes.named(("id", "node_id", "node", *(fold(end) for end in ends if _kind_name(end) in _KINDS)))
    if named is not None:
        return named
    wanted = {one for end in ends for one in _texts(edges.columns[end])}
    return max(nodes.columns, key=lambda name: len(wanted.intersection(_texts(nodes.columns[name]))))


def _kind_name(column: Column) -> str:
    """`movieId` names movies."""
    return re.sub(r"(?<=.)[_ ]?id$", "", fold(column)).lstrip("_") or "node"


def end_types(edges: Look, src: Column, dst: Column) -> tuple[str, str] | None:
    """Where the two columns name two kinds of thing, whose ids may coincide: by their names or their ids."""
    names = _kind_name(src), _kind_name(dst)
    first, second = (
        {re.sub(r"\d+", "0", one or "") for one in _texts(edges.columns[end])} for end in (src, dst)
    )
    is_unlike = len(first) == len(second) == 1 and first != second  # such as u17 and item-3
    if names[0] != names[1] and (is_unlike or (set(names) <= _KINDS and not set(names) <= _PEOPLE)):
        return names
    return None


def node_type(nodes: Look, key: Column, edges: Look, ends: dict[str, Column]) -> str:
    """The end that its id column or its file is named after, or else the one with most of its ids."""
    ids, file = set(_texts(nodes.columns[key])), fold(Path(nodes.path).name)
    return max(
        ends,
        key=lambda name: (
            name == _kind_name(key),
            name in file,
            len(ids.intersection(_texts(edges.columns[ends[name]]))),
        ),
    )


def time_column(edges: Look, used: Sequence[Column | None]) -> Column | None:
    """One that can order the edges: it is never blank, and has enough values for three splits."""
    for name, sample in edges.columns.items():
        if name not in used and (fold(name) in _TIMES or feature_kind(name, sample) == (True, "time")):
            texts = set(_texts(sample))
            if None not in texts and len(texts) >= 3:
                return name
    return None

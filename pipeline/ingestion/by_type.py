"""Tables that have their rows' types in a column: one pass turns each into a table for each type."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.tables import EVERY, Column, EdgeTable, NodeTable, Table
from pipeline.errors import UserError, suggest
from pipeline.ingestion.id_index import IdIndex
from pipeline.ingestion.ids import fingerprints
from pipeline.ingestion.kept import Spilled, columns_in, is_growing, open_files, spill_rows
from pipeline.store.artifact import Artifact, fingerprint, publish
from pipeline.store.shards import read_table
from pipeline.tables.converting import refuse_bad_rows
from pipeline.tables.files import File, find_files, without_secrets
from pipeline.tables.piece import BadRow, Batch, Piece, fold
from pipeline.tables.reader import read_batches
from pipeline.tables.values import TEXT, to_category, to_id
from pipeline.workers import Workers

MAX_GROUPS = 1024
Group = tuple[str, ...]  # a node type, or (source type, relation, destination type), in lower case
_AMBIGUOUS = -2


class Part(Table):
    """The rows of one type."""

    folder: Path
    typed_by: str | None = None  # names the node tables that gave its ends their types

    def pieces(self, files: Sequence[File]) -> list[Piece]:
        wanted, pieces = {str(file): file for file in files}, list[Piece]()
        for path in sorted(self.folder.glob("*.arrow")):
            about = json.loads(read_table(path).schema.metadata[b"about"])
            if about["file"] in wanted:
                pieces.append(Spilled(wanted[about["file"]], about["names"], path))
        return pieces


class NodePart(NodeTable, Part):
    pass


class EdgePart(EdgeTable, Part):
    pass


class TypesById:
    """For edges that don't say what types their ends have."""

    def __init__(self, parts: Sequence[NodePart]) -> None:
        self.names, self.index = pa.array([part.type for part in parts], TEXT), IdIndex()
        self.version = [str(part.folder.parent.name) for part in parts], self.names.to_pylist()
        self._parts, self._types = parts, np.empty(0, np.int16)

    def read(self) -> None:
        found = []
        for number, part in enumerate(self._parts if not self.index.size else ()):
            for batch in (
                batch
                for piece in part.pieces(find_files(part.path))
                for batch in read_batches(piece, [part.id])
            ):
                found.append((number, self.index.add(fingerprints(to_id(batch.columns[0])[0], True))[0]))
            self._types = np.full(self.index.size + 1, -1, np.int16)  # the last is for unknown ids
        for number, codes in found:
            self._types[codes] = np.where(np.isin(self._types[codes], (-1, number)), number, _AMBIGUOUS)

    def of(self, ids: pa.Array, file: File) -> pa.Array:
        types = self._types[self.index.find(fingerprints(to_id(ids)[0], True))]
        if (types == _AMBIGUOUS).any():
            raise UserError(
                f"{file} names {ids[int(types.argmin())].as_py()!r}, which is an id in several node types. "
                "Give the edge table's src_type and dst_type, or src_type_column and dst_type_column."
            )
        return self.names.take(pa.array(types, mask=types < 0))


@dataclass(frozen=True)
class Key:
    """One part of a row's group: a column's value, the type of the id in a column, or else `name`."""

    name: str | None
    column: Column | None = None
    by_id: bool = False


def _values(key: Key, column: pa.Array | None, rows: int, file: File, types: TypesById | None) -> pa.Array:
    if column is None:
        return pa.repeat(pa.scalar(key.name, TEXT), rows)
    if key.by_id and types:
        return types.of(column, file)
    if pa.types.is_nested(column.type):
        raise UserError(f"{file}: column {key.column!r} holds {column.type}, and not the names of types.")
    return to_category(pc.utf8_trim_whitespace(to_category(column)[0]))[0]


def _groups(
    batch: Batch, columns: Mapping[Column, pa.Array], keys: Sequence[Key], file: File, types: TypesById | None
) -> tuple[dict[Group, np.ndarray], list[BadRow]]:
    """The rows of each group, under its own spelling, and those whose group is unknown."""
    values = {
        str(number): _values(
            key, None if key.column is None else columns[key.column], len(batch.rows), file, types
        )
        for number, key in enumerate(keys)
    }
    table = pa.table(values | {"row": np.arange(len(batch.rows))})
    grouped = table.group_by(list(values), use_threads=False).aggregate([("row", "list")])
    groups, bad = {}, list(batch.unreadable)
    if len(grouped) > MAX_GROUPS:
        raise UserError(
            f"{file} has over {MAX_GROUPS:,} types or relations. Check the columns that name them."
        )
    for number, names in enumerate(zip(*(grouped[name].to_pylist() for name in values), strict=True)):
        rows = np.asarray(grouped["row_list"][number].values)
        if None not in names:
            groups[names] = rows
            continue
        key = keys[names.index(None)]
        assert key.column is not None
        problem = "is in no node table, so its type is unknown" if key.by_id else "is blank"
        given = columns[key.column].take(rows).to_pylist()
        bad += [
            BadRow(int(row), str(key.column), str(value or ""), problem)
            for row, value in zip(batch.rows[rows], given, strict=True)
        ]
    return groups, bad


def _divide_piece(
    job: tuple[int, Piece],
    table: Table,
    keys: Sequence[Key],
    wanted: Sequence[Column],
    types: TypesById | None,
    folder: Path,
) -> list[tuple[Group, list[Column]]]:
    """Returns each spelling of a group that it met, with the columns that have a value there."""
    number, piece = job
    present, met = columns_in(piece, wanted), []
    for count, batch in enumerate(read_batches(piece, present)):
        columns = dict(zip(present, batch.columns, strict=True))
        groups, bad = _groups(batch, columns, keys, piece.file, types)
        refuse_bad_rows(bad, piece, table)
        for spelling, (group, rows) in enumerate(groups.items()):
            taken = {column: values.take(rows) for column, values in columns.items()}
            if (
                isinstance(table, EdgeTable)
                and table.undirected
                and fold(group[0]) > fold(group[2])
                and keys[0].name is None
            ):
                # An undirected edge is the same whichever type comes first.
                group, taken[table.src], taken[table.dst] = group[::-1], taken[table.dst], taken[table.src]
            path = folder / _place(group) / f"{number:06}-{count:06}-{spelling:04}.arrow"
            spill_rows(path, piece, taken, batch.rows[rows], [] if spelling else bad, batch.delimiter)
            met.append((group, [column for column, values in taken.items() if _has_values(values)]))
    return met


def _has_values(column: pa.Array) -> bool:
    return (to_category(column)[0] if column.type == TEXT else column).null_count < len(column)


def _place(group: Sequence[str]) -> str:
    return fingerprint([fold(name) for name in group])


def _build(
    table: Table,
    keys: Sequence[Key],
    wanted: Sequence[Column],
    types: TypesById | None,
    workers: Workers,
    keep_in: Path | None,
    folder: Path,
) -> dict[str, Any]:
    files, needed = find_files(table.path), [key.column for key in keys if key.column is not None]
    opening = [column for column in wanted if column in needed or column in _ids(table)]
    keep_in = keep_in if is_growing(table, files) else None
    pieces, workers = open_files(files, table, opening, wanted, workers, folder / "scratch", keep_in)
    if types:
        types.read()
    jobs = enumerate(pieces)
    spellings, filled = defaultdict[str, list[Group]](list), defaultdict[str, set[str]](set)
    for met in workers.map("Sorting rows by type", _divide_piece, jobs, table, keys, wanted, types, folder):
        for group, columns in met:
            spellings[_place(group)].append(group)
            filled[_place(group)] |= set(map(str, columns))
    if not 0 < len(spellings) <= MAX_GROUPS:
        where = without_secrets(table.path)
        raise UserError(
            f"{where} has {len(spellings):,} types or relations, and needs from 1 to {MAX_GROUPS:,}."
        )
    groups = [{"names": max(names), "filled": sorted(filled[place])} for place, names in spellings.items()]
    return {"groups": sorted(groups, key=lambda group: [fold(name) for name in group["names"]])}


def _ids(table: Table) -> list[Column]:
    return [getattr(table, name) for name in ("id", "src", "dst") if hasattr(table, name)]


def divide(
    table: NodeTable | EdgeTable,
    keys: Sequence[Key],
    answers: Sequence[Column | None],
    types: TypesById | None,
    workers: Workers,
    workdir: Path,
    keeps_rows: bool,
) -> Iterator[tuple[Group, Path, list[str]]]:
    """Each group that the keys' names allow, its rows' folder, and the columns that it has values in."""
    others = [getattr(table, name, None) for name in ("weight", "time", "partition", "graph")]
    columns = [
        *_ids(table),
        *(key.column for key in keys),
        *(feature.column for feature in table.features),
        *others,
        *answers,
    ]
    wanted = list(dict.fromkeys(column for column in columns if column is not None))
    files = [(str(file), file.version) for file in find_files(table.path)]
    settings = table.model_dump(mode="json", exclude={"features", "type", "relation"})
    reading = [key if key.column is None else replace(key, name=None) for key in keys]
    name = fingerprint(files, settings, list(map(asdict, reading)), wanted, types and types.version)
    artifact: Artifact = publish(
        workdir / "by_type" / name,
        partial(_build, table, reading, wanted, types, workers, workdir if keeps_rows else None),
    )
    groups = artifact.facts["groups"]
    chosen = [
        group
        for group in groups
        if all(
            key.name in (None, EVERY) or fold(key.name) == fold(name)
            for key, name in zip(keys, group["names"], strict=True)
        )
    ]
    if not chosen:
        asked = " ".join(key.name for key in keys if key.name not in (None, EVERY) and key.name)
        found = [" ".join(group["names"]) for group in groups]
        raise UserError(f"{without_secrets(table.path)} has no rows of {asked!r}. {suggest(asked, found)}")
    for group in chosen:
        yield tuple(group["names"]), artifact.path / _place(group["names"]), group["filled"]

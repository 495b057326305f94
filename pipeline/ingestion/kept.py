"""Rows kept as their file has them, with their numbers, so ingest reads and blames them as usual."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.config.tables import Column, Table
from pipeline.errors import UserError
from pipeline.store.artifact import fingerprint, publish
from pipeline.store.shards import read_table, write_table
from pipeline.tables.blocks import Cutting
from pipeline.tables.files import File
from pipeline.tables.piece import BadRow, Batch, Piece, match_column
from pipeline.tables.reader import open_pieces, read_batches
from pipeline.workers import Workers

_INFLATION = 3  # roughly how much larger than its file a table is in memory


@dataclass(frozen=True)
class Spilled:
    file: File
    names: Sequence[str]
    path: Path

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        table = read_table(self.path)
        about = json.loads(table.schema.metadata[b"about"])
        columns = [table.column(1 + about["columns"].index(name)).combine_chunks() for name in names]
        bad = [BadRow(**row) for row in about["bad"]]
        yield Batch(columns, table.column(0).to_numpy(), bad, about["delimiter"])


def spill_rows(
    path: Path, piece: Piece, columns: Mapping[Column, pa.Array], rows: np.ndarray, bad: Sequence[BadRow],
    delimiter: str | None, compression: str | None = None,
) -> None:  # fmt: skip
    about = {
        "file": str(piece.file),
        "names": list(piece.names),
        "columns": [match_column(column, piece.names, piece.file) for column in columns],
        "delimiter": delimiter,
        "bad": list(map(asdict, bad)),
    }
    table = pa.table([rows, *columns.values()], [str(place) for place in range(len(columns) + 1)])
    write_table(path, table.replace_schema_metadata({"about": json.dumps(about)}), compression)


def columns_in(piece: Piece, columns: Sequence[Column]) -> list[Column]:
    def has(column: Column) -> bool:
        try:
            match_column(column, piece.names, piece.file)
        except UserError:
            return False
        return True

    return list(dict.fromkeys(filter(has, columns)))


def _open_kept(
    file: File, table: Table, needed: Sequence[Column], wanted: Sequence[Column], size: int, workdir: Path
) -> list[Piece]:
    def build(folder: Path) -> dict[str, Any]:
        pieces, count = open_pieces(file, table, needed, Cutting(size, folder / "scratch")), 0
        for piece in pieces:
            present = columns_in(piece, wanted)
            for batch in read_batches(piece, present):
                columns, path = dict(zip(present, batch.columns, strict=True)), folder / f"{count}.arrow"
                spill_rows(path, piece, columns, batch.rows, batch.unreadable, batch.delimiter, "lz4")
                count += 1
        names = list(pieces[0].names) if pieces else []
        return {"file": [str(file), file.version], "names": names, "count": count}

    options = table.model_dump(include={"delimiter", "header", "encoding"})
    kept = publish(workdir / "rows" / fingerprint(str(file), file.version, options, needed, wanted), build)
    return [
        Spilled(file, kept.facts["names"], kept.path / f"{at}.arrow") for at in range(kept.facts["count"])
    ]


def is_growing(table: Table, files: Sequence[File]) -> bool:
    """Whether the table is a folder or a glob. One file is either unchanged, or must be read anyway."""
    return not table.path.endswith(files[0].path)


def open_files(
    files: Sequence[File],
    table: Table,
    needed: Sequence[Column],
    wanted: Sequence[Column],
    workers: Workers,
    scratch: Path,
    keep_in: Path | None,
) -> tuple[list[Piece], Workers]:
    """The files' pieces, and who can read them. With `keep_in`, a workdir, no file is ever read twice."""
    workers = workers if keep_in else workers.readers
    size = workers.share_of(_INFLATION * sum(file.size for file in files))
    by_file: Sequence[Sequence[Piece]]
    if keep_in:
        by_file = workers.map("Opening files", _open_kept, files, table, needed, wanted, size, keep_in)
    else:
        by_file = workers.map(
            "Opening files", open_pieces, files, table, needed, Cutting(size, workers.reachable(scratch))
        )
    return [piece for pieces in by_file for piece in pieces], workers

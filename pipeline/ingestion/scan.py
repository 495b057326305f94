"""The one pass over users' files: values converted, ids replaced by codes, and chunks spilled."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.config.tables import Table
from pipeline.ingestion.digests import digests
from pipeline.ingestion.id_index import IdIndex
from pipeline.ingestion.ids import Fingerprints, fingerprints
from pipeline.store.shards import read_table, write_table
from pipeline.tables.converting import convert_batch
from pipeline.tables.fields import Field
from pipeline.tables.piece import BadRow, Piece
from pipeline.tables.reader import read_batches


@dataclass(frozen=True)
class Scan:
    """How to read one table's pieces."""

    name: str
    table: Table
    fields: Sequence[Field]
    id_types: dict[str, str]
    whole_floats: dict[str, bool]  # by node type
    folder: Path  # of the artifact


@dataclass(frozen=True)
class Chunk:
    path: Path
    file: str
    rows: int
    set_aside: int

    def beside(self, suffix: str) -> Path:
        return self.path.with_suffix(f".{suffix}")


def set_aside(bad: Sequence[BadRow], piece: Piece, folder: Path, name: str) -> None:
    if bad:
        (folder / "set_aside").mkdir(parents=True, exist_ok=True)
        report = pa.Table.from_pylist([{"file": str(piece.file), **asdict(row)} for row in bad])
        pq.write_table(report.sort_by("row"), folder / "set_aside" / f"{name}.parquet")


def _converted(job: tuple[int, Piece], scan: Scan) -> Iterator[tuple[Chunk, pa.Table]]:
    number, piece = job
    for part, batch in enumerate(read_batches(piece, [field.column for field in scan.fields])):
        good, bad = convert_batch(batch, piece, scan.fields, scan.table)
        name = f"{scan.name}-{number:06}-{part:06}"
        set_aside(bad, piece, scan.folder, name)
        yield Chunk(scan.folder / "scratch" / f"{name}.rows", str(piece.file), len(good), len(bad)), good


def _save_prints(path: Path, prints: Fingerprints) -> None:
    write_table(path, pa.table(prints._asdict()))


def load_prints(path: Path) -> Fingerprints:
    return Fingerprints(*(column.to_numpy() for column in read_table(path).columns))


def scan_nodes(job: tuple[int, Piece], scan: Scan) -> list[Chunk]:
    chunks = []
    for chunk, table in _converted(job, scan):
        ids = table["id"].combine_chunks()
        _save_prints(chunk.beside("prints"), fingerprints(ids, scan.whole_floats[scan.id_types["id"]]))
        write_table(chunk.path, table)
        chunks.append(chunk)
    return chunks


def scan_edges(job: tuple[int, Piece], scan: Scan, indexes: dict[str, IdIndex]) -> list[Chunk]:
    """Ids that the index lacks are spilled beside the chunk, once each. The k-th of them has code -1 - k."""
    chunks = []
    for chunk, table in _converted(job, scan):
        for end, node_type in scan.id_types.items():
            ids = table[end].combine_chunks()
            prints = fingerprints(ids, scan.whole_floats[node_type])
            codes = indexes[node_type].find(prints)
            unknown = np.flatnonzero(codes < 0)
            if len(unknown):
                local, firsts = IdIndex().add(prints.take(unknown))
                codes[unknown] = -1 - local
                _save_prints(chunk.beside(f"{end}-prints"), prints.take(unknown[firsts]))
                write_table(chunk.beside(f"{end}-ids"), pa.table({"id": ids.take(unknown[firsts])}))
            table = table.set_column(table.column_names.index(end), end, pa.array(codes))
        if table.num_columns > 2:
            table = table.append_column("digest", digests(table.drop_columns(["src", "dst"])))
        write_table(chunk.path, table)
        chunks.append(chunk)
    return chunks

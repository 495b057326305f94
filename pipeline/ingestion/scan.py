"""The one pass over users' files: values converted, ids replaced by codes, and chunks spilled."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gnn.hashing import draw
from pipeline.config.graph import Table
from pipeline.ingestion.edges import ANSWER_BITS
from pipeline.ingestion.id_index import IdIndex
from pipeline.ingestion.ids import Fingerprints, fingerprints
from pipeline.store.shards import read_table, write_table
from pipeline.tables.fields import Field, convert_batch
from pipeline.tables.piece import BadRow, Piece
from pipeline.tables.reader import read_batches
from pipeline.tables.values import TEXT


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
        (folder / "set_aside").mkdir(exist_ok=True)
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
            # The answers only break ties: whether two rows are the same edge mustn't depend on them.
            answers = [name for name in ("label", "split") if name in table.column_names]
            digest = _digest(table.drop_columns(["src", "dst", *answers])) << ANSWER_BITS
            digest |= _digest(table.select(answers)) & ((1 << ANSWER_BITS) - 1)
            table = table.append_column("digest", pa.array(digest))
        write_table(chunk.path, table)
        chunks.append(chunk)
    return chunks


def _digest(values: pa.Table) -> np.ndarray:
    """A hash of each row's values, which orders parallel edges whatever order the files had."""
    digest = np.zeros(len(values), np.int64)
    for chunked in values.columns:
        column = chunked.combine_chunks()
        if pa.types.is_list(column.type):
            column = pc.binary_join(column, pa.scalar("\n", TEXT))
        if column.type == TEXT:
            words = fingerprints(column.fill_null("")).keys[:, None]
        elif pa.types.is_fixed_size_list(column.type):
            words = (
                column.flatten()
                .to_numpy(zero_copy_only=False)
                .view(np.int32)
                .reshape(-1, column.type.list_size)
            )
        else:
            numbers = column.cast(pa.int64()) if pa.types.is_temporal(column.type) else column
            words = (
                numbers.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False).view(np.int64)[:, None]
            )
        digest = draw(digest, draw(words, np.arange(words.shape[1])).sum(axis=1))
    return digest

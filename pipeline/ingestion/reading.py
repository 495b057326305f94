"""Reading each table once, and giving every id in it a code."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import UserError
from pipeline.ingestion.by_type import Part
from pipeline.ingestion.kept import open_files
from pipeline.ingestion.nodes import NodeSet
from pipeline.ingestion.plan import Source
from pipeline.ingestion.scan import Chunk, Scan, scan_edges, scan_nodes
from pipeline.store.shards import Shards, read_table, write_table
from pipeline.tables.columnar import matrix_rows, open_matrix
from pipeline.tables.fields import Field, settle_fields
from pipeline.tables.files import File
from pipeline.tables.piece import Piece
from pipeline.workers import Workers


@dataclass(frozen=True)
class Opened:
    """A table whose files all have its columns, and whose fields' kinds are settled."""

    name: str
    source: Source
    pieces: list[Piece]
    fields: list[Field]
    readers: Workers

    def scan(self, nodes: dict[str, NodeSet], folder: Path) -> Scan:
        whole_floats = {name: node_set.whole_floats for name, node_set in nodes.items()}
        return Scan(self.name, self.source.table, self.fields, self.source.id_types, whole_floats, folder)


def open_source(name: str, source: Source, workers: Workers, scratch: Path) -> Opened:
    if isinstance(source.table, Part):
        pieces = source.table.pieces(source.files)
    else:
        wanted = [field.column for field in source.fields]
        pieces, workers = open_files(
            source.files, source.table, wanted, wanted, workers, scratch, source.keep_in
        )
    fields = source.fields if source.is_settled else settle_fields(source.fields, pieces)
    return Opened(name, source, pieces, fields, workers)


def _waves(pieces: Sequence[Piece], first: int) -> Iterator[list[tuple[int, Piece]]]:
    """Groups that double in size. Each meets few ids that the ones before it haven't."""
    jobs, start, size = list(enumerate(pieces)), 0, first
    while start < len(jobs):
        yield jobs[start : start + size]
        start, size = start + size, 2 * size


def _attach_matrices(shard: tuple[int, Path], matrices: dict[str, File]) -> None:
    start, path = shard
    table = read_table(path)
    for name, file in matrices.items():
        if name not in table.column_names:
            table = table.append_column(name, matrix_rows(file, range(start, start + len(table))))
    write_table(path.with_suffix(".new"), table)
    path.with_suffix(".new").replace(path)


def read_nodes(table: Opened, scan: Scan, nodes: NodeSet, workers: Workers) -> list[Chunk]:
    by_piece = table.readers.map("Reading nodes", scan_nodes, enumerate(table.pieces), scan)
    chunks, matrices = [chunk for group in by_piece for chunk in group], table.source.matrices
    for chunk in chunks:
        nodes.add_listed(chunk)
    set_aside = sum(chunk.set_aside for chunk in chunks)
    for file in matrices.values():
        if set_aside or len(open_matrix(file)) != nodes.listed:
            raise UserError(
                f"{file} has {len(open_matrix(file)):,} rows, and the node table {nodes.listed:,} good ones "
                f"and {set_aside:,} bad. They must match row for row."
            )
    if matrices:
        workers.map("Reading matrices", _attach_matrices, Shards(nodes.folder, nodes.counts), matrices)
    return chunks


def read_edges(table: Opened, scan: Scan, nodes: dict[str, NodeSet]) -> list[Chunk]:
    """Tasks only read the indexes. The ids that they missed are added between waves."""
    chunks: list[Chunk] = []
    indexes = {name: nodes[name].index for name in scan.id_types.values()}
    for wave in _waves(table.pieces, table.readers.tasks_at_once):
        for group in table.readers.map("Reading edges", scan_edges, wave, scan, indexes):
            for chunk in group:
                for end, node_type in scan.id_types.items():
                    nodes[node_type].add_endpoints(chunk, end)
            chunks += group
    return chunks

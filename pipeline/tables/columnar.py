"""Parquet, Arrow IPC and `.npy` files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.errors import UserError
from pipeline.store.arrays import map_array
from pipeline.tables.files import File
from pipeline.tables.piece import Batch

_PROBE_ROWS = 256


def _open(file: File) -> IO[bytes]:
    # Arrow reads its own kind of file without taking the GIL.
    return pa.OSFile(file.path) if file.is_local else file.open()


def _numbered(batches: Iterator[pa.RecordBatch], names: Sequence[str], first_row: int) -> Iterator[Batch]:
    for batch in batches:
        yield Batch([batch[name] for name in names], np.arange(first_row + 1, first_row + 1 + len(batch)))
        first_row += len(batch)


@dataclass(frozen=True)
class ParquetPiece:
    file: File
    names: Sequence[str]
    groups: range
    first_row: int
    batch_rows: int

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        with _open(self.file) as source:
            reader = pq.ParquetFile(source, buffer_size=1 << 18, pre_buffer=False)
            batches = reader.iter_batches(self.batch_rows, list(self.groups), list(names), use_threads=False)
            yield from _numbered(batches, names, self.first_row)


def parquet_pieces(file: File, chunk_bytes: int) -> list[ParquetPiece]:
    with _open(file) as source:
        reader = pq.ParquetFile(source, buffer_size=1 << 16, pre_buffer=False)
        names, metadata = reader.schema_arrow.names, reader.metadata
        # Sizes in the footer are those of encoded pages, which can be far below the size in memory.
        probe = next(reader.iter_batches(_PROBE_ROWS, use_threads=False), None) if metadata.num_rows else None
    batch_rows = max(1, chunk_bytes // max(probe.nbytes // len(probe), 16)) if probe else 1
    pieces, first, first_row, rows = [], 0, 0, 0
    for group in range(metadata.num_row_groups):
        rows += metadata.row_group(group).num_rows
        last = group + 1 == metadata.num_row_groups
        if last or rows + metadata.row_group(group + 1).num_rows > batch_rows:
            pieces.append(ParquetPiece(file, names, range(first, group + 1), first_row, batch_rows))
            first, first_row, rows = group + 1, first_row + rows, 0
    return pieces or [ParquetPiece(file, names, range(0), 0, 1)]


@dataclass(frozen=True)
class ArrowPiece:
    """A whole IPC file or stream. It needs no parsing, so cutting it up would gain little."""

    file: File
    names: Sequence[str]
    chunk_bytes: int

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        return _numbered(self._resized(names), names, 0)

    def _resized(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        held: list[pa.RecordBatch] = []
        size = 0
        for whole in _ipc_batches(self.file):
            batch = whole.select(names)
            rows = max(1, len(batch) * self.chunk_bytes // max(batch.nbytes, 1))
            for start in range(0, len(batch), rows):
                held.append(batch.slice(start, rows))
                size += held[-1].nbytes
                if size >= self.chunk_bytes // 2:
                    yield pa.concat_batches(held)
                    held, size = [], 0
        if held:
            yield pa.concat_batches(held)


def _ipc_batches(file: File) -> Iterator[pa.RecordBatch]:
    """An empty batch that carries the schema, then the file's."""
    with pa.memory_map(file.path) if file.is_local else file.open() as source:
        is_stream = source.read(6) != b"ARROW1"
        source.seek(0)
        reader = pa.ipc.open_stream(source) if is_stream else pa.ipc.open_file(source)
        yield pa.RecordBatch.from_pylist([], reader.schema)
        yield from reader if is_stream else map(reader.get_batch, range(reader.num_record_batches))


def arrow_pieces(file: File, chunk_bytes: int) -> list[ArrowPiece]:
    return [ArrowPiece(file, next(_ipc_batches(file)).schema.names, chunk_bytes)]


@dataclass(frozen=True)
class MatrixPiece:
    """Rows of a `.npy` matrix, as the columns `id` (the row's number, from 0) and `features`."""

    file: File
    rows: range
    names: Sequence[str] = ("id", "features")

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        ids = np.arange(self.rows.start, self.rows.stop)
        columns = {"id": pa.array(ids), "features": matrix_rows(self.file, self.rows)}
        yield Batch([columns[name] for name in names], ids + 1)


def open_matrix(file: File) -> np.ndarray:
    if not file.is_local:
        raise UserError(f"{file} must be on a file system: a .npy matrix is mapped, not downloaded.")
    try:
        matrix = map_array(Path(file.path))
    except ValueError as error:
        raise UserError(f"{file} is not a .npy matrix of numbers: {error}") from error
    if matrix.ndim not in (1, 2) or matrix.dtype.kind not in "biuf":
        raise UserError(
            f"{file} holds {matrix.dtype} of shape {matrix.shape}. It needs a row of numbers a node."
        )
    return matrix[:, None] if matrix.ndim == 1 else matrix


def matrix_rows(file: File, rows: range) -> pa.Array:
    values = open_matrix(file)[rows.start : rows.stop].astype(np.float32, order="C")
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])


def matrix_pieces(file: File, chunk_bytes: int) -> list[MatrixPiece]:
    rows, width = open_matrix(file).shape
    step = max(1, chunk_bytes // (4 * width + 8))
    return [
        MatrixPiece(file, range(start, min(start + step, rows))) for start in range(0, max(rows, 1), step)
    ]

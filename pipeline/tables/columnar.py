"""Parquet, Arrow IPC and `.npy` files."""

from bisect import bisect_left, bisect_right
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


def _rows_in(chunk_bytes: int, probe: pa.RecordBatch | None) -> int:
    """How many rows like the probe's make a chunk."""
    return max(1, chunk_bytes // max(probe.nbytes // len(probe) if probe else 0, 16))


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
    batch_rows = _rows_in(chunk_bytes, probe)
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
    """Rows of an IPC file, or with no `rows` a whole stream, which can't be entered midway."""

    file: File
    names: Sequence[str]
    batch_rows: int
    rows: range | None = None
    groups: range = range(0)  # the record batches that hold the rows
    skip: int = 0  # rows of the first of those

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        return _numbered(self._read(names), names, self.rows.start if self.rows else 0)

    def _read(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        with _map(self.file) as source:
            if self.rows is None:
                for batch in pa.ipc.open_stream(source):
                    yield from (
                        batch.slice(start, self.batch_rows) for start in range(0, len(batch), self.batch_rows)
                    )
            elif self.rows:
                reader = pa.ipc.open_file(source)
                table = pa.Table.from_batches(reader.get_batch(group).select(names) for group in self.groups)
                yield pa.concat_batches(table.slice(self.skip, len(self.rows)).to_batches())


def _map(file: File) -> IO[bytes]:
    return pa.memory_map(file.path) if file.is_local else file.open()


def arrow_pieces(file: File, chunk_bytes: int) -> list[ArrowPiece]:
    with _map(file) as source:
        is_stream = source.read(6) != b"ARROW1"
        source.seek(0)
        if is_stream:
            stream = pa.ipc.open_stream(source)
            return [ArrowPiece(file, stream.schema.names, _rows_in(chunk_bytes, next(iter(stream), None)))]
        reader = pa.ipc.open_file(source)
        groups = range(reader.num_record_batches)
        step = _rows_in(chunk_bytes, reader.get_batch(0) if groups else None)
        # One column is enough to count rows, which spares unpacking the others.
        counter = pa.ipc.open_file(source, options=pa.ipc.IpcReadOptions(included_fields=[0]))
        starts = np.cumsum([0, *(len(counter.get_batch(group)) for group in groups)]).tolist()
    pieces = []
    for start in range(0, starts[-1], step):
        rows, first = range(start, min(start + step, starts[-1])), bisect_right(starts, start) - 1
        held = range(first, bisect_left(starts, rows.stop))
        pieces.append(ArrowPiece(file, reader.schema.names, step, rows, held, start - starts[first]))
    return pieces or [ArrowPiece(file, reader.schema.names, step, range(0))]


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

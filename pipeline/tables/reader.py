"""Any format's pieces, and their columns by the names in the config."""

import errno
import lzma
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from pipeline.config.tables import Column, Table
from pipeline.errors import UserError
from pipeline.tables.blocks import Cutting
from pipeline.tables.columnar import arrow_pieces, matrix_pieces, parquet_pieces
from pipeline.tables.delimited import delimited_pieces
from pipeline.tables.files import File
from pipeline.tables.json_lines import json_pieces
from pipeline.tables.piece import Batch, Piece, match_column

_BINARY: dict[str, Callable[[File, int], Sequence[Piece]]] = {
    "parquet": parquet_pieces,
    "arrow": arrow_pieces,
    "npy": matrix_pieces,
}


@contextmanager
def _blaming(file: File) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile) as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise UserError(f"Cannot read {file}: {error}") from error


def open_pieces(file: File, table: Table, wanted: Sequence[Column], cutting: Cutting) -> Sequence[Piece]:
    """Pieces in row order. Refuses a file that lacks a column."""
    pieces: Sequence[Piece]
    with _blaming(file):
        if file.format == "text":
            pieces = delimited_pieces(file, table, wanted, cutting)
        elif file.format == "json":
            pieces = json_pieces(file, table, cutting)
        else:
            pieces = _BINARY[file.format](file, cutting.chunk_bytes)
    for column in wanted if pieces else ():
        match_column(column, pieces[0].names, file)
    return pieces


def read_batches(piece: Piece, wanted: Sequence[Column]) -> Iterator[Batch]:
    names = [match_column(column, piece.names, piece.file) for column in wanted]
    stored = [name for name in dict.fromkeys(names) if name in piece.names] or [piece.names[0]]
    with _blaming(piece.file):
        for batch in piece.batches(stored):
            found = dict(zip(stored, map(_plain, batch.columns), strict=True))
            for name in set(names) - set(found):
                found[name] = pa.repeat(
                    pa.scalar(piece.file.constants[name], pa.large_string()), len(batch.rows)
                )
            batch.columns = [found[name] for name in names]
            yield batch


def _plain(column: pa.Array) -> pa.Array:
    """Dictionaries decoded, and one type for all text."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if column.type in (pa.string(), pa.string_view(), pa.null()):
        return column.cast(pa.large_string())
    return column

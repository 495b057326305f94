"""Batches converted to their fields' kinds, and the rows that cannot be."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.tables import Table
from pipeline.errors import UserError
from pipeline.tables import values as convert
from pipeline.tables.blocks import Cutting
from pipeline.tables.fields import Field, blaming, settle_fields
from pipeline.tables.files import find_files
from pipeline.tables.piece import BadRow, Batch, Piece
from pipeline.tables.reader import open_pieces, read_batches
from pipeline.tables.times import to_time
from pipeline.tables.values import TEXT, Converted, mask

MAX_ID_BYTES = 4096
_PROBLEMS = {
    "id": f"is blank, longer than {MAX_ID_BYTES} bytes, or a float that is no exact whole number",
    "weight": "is not a finite number of 0 or more",
    "number": "is not a number (for a feature of codes or names, set `kind: category`)",
    "boolean": "is not true or false",
    "time": "is not a time in the column's format",
    "moment": "is blank, or not a time in the column's format",
    "vector": "is not a list of as many numbers as the other rows have",
    "split": "is not train, val or test",
}


def _convert(field: Field, column: pa.Array, table: Table, delimiter: str | None) -> Converted:
    match field.kind:
        case "id":
            ids, bad = convert.to_id(column)
            if ids.type == TEXT and (pc.max(pc.binary_length(ids)).as_py() or 0) > MAX_ID_BYTES:
                bad = ~mask(pc.less_equal(pc.binary_length(ids), MAX_ID_BYTES))
            return ids, bad
        case "number" if column.type == field.given_type == pa.float32():
            return column, None
        case "number":
            numbers, bad = convert.to_number(column, table.decimal, delimiter)
            is_single = field.given_type == pa.float32()
            return numbers.cast(pa.float32(), safe=False) if is_single else numbers, bad
        case "weight":
            weights = convert.to_number(column, table.decimal, delimiter)[0].cast(pa.float32(), safe=False)
            return weights, ~mask(pc.and_(pc.is_finite(weights), pc.greater_equal(weights, 0)))
        case "boolean":
            return convert.to_boolean(column)
        case "time":
            return to_time(column, field.format or "ISO8601")
        case "moment":  # a time that mustn't be blank
            times = to_time(column, field.format or "ISO8601")[0]
            return times, mask(times.is_null())
        case "vector":
            return convert.to_vector(column, field.width)
        case "split":
            return convert.to_split(column)
        case "class":
            return convert.to_class(column)
        case "label_list":
            return convert.to_label_list(column)
    return convert.to_category(column)


def refuse_bad_rows(bad_rows: Sequence[BadRow], piece: Piece, table: Table) -> None:
    """Unless the table says to skip them."""
    if bad_rows and table.bad_rows == "refuse":
        first = min(bad_rows, key=lambda bad_row: bad_row.row)
        where = f"{piece.file}, row {first.row}" + (f", column {first.column!r}" if first.column else "")
        raise UserError(
            f"{where}: {first.value[:80]!r} {first.problem}.\n"
            "Correct it, or set the table's `bad_rows: skip` to set such rows aside."
        )


def convert_batch(
    batch: Batch, piece: Piece, fields: Sequence[Field], table: Table
) -> tuple[pa.Table, list[BadRow]]:
    """The good rows and the bad ones. Unless the table says to skip them, the first bad row is refused."""
    refusing = table.bad_rows == "refuse"
    columns, bad_rows, is_bad = {}, list(batch.unreadable), np.zeros(len(batch.rows), bool)
    for field, column in zip(fields, batch.columns, strict=True):
        with blaming(piece, field):
            columns[field.name], bad = _convert(field, column, table, batch.delimiter)
        if bad is not None and bad.any():
            rows = np.flatnonzero(bad & ~is_bad)[: 1 if refusing else None]
            for row, value in zip(batch.rows[rows].tolist(), column.take(rows).to_pylist(), strict=True):
                text = "" if value is None else str(value)
                bad_rows.append(BadRow(row, str(field.column), text, _PROBLEMS[field.kind or ""]))
            is_bad |= bad
    refuse_bad_rows(bad_rows, piece, table)
    good = pa.table(columns)
    return good.filter(~is_bad) if is_bad.any() else good, bad_rows


def open_table(
    table: Table, fields: Sequence[Field], cutting: Cutting
) -> tuple[list[Field], Iterator[tuple[Piece, Batch]]]:
    """For a table that one process reads: its settled fields, and its batches as the files have them."""
    wanted = [field.column for field in fields]
    pieces = [piece for file in find_files(table.path) for piece in open_pieces(file, table, wanted, cutting)]
    batches = ((piece, batch) for piece in pieces for batch in read_batches(piece, wanted))
    return settle_fields(fields, pieces), batches


def empty_table(fields: Sequence[Field], table: Table) -> pa.Table:
    """The converted columns, with no rows."""
    return pa.table({field.name: _convert(field, pa.array([], TEXT), table, None)[0] for field in fields})

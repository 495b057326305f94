"""CSV, TSV and SNAP text. Every field is read as text, so that `007` stays `007`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import njit
from pyarrow import csv

from pipeline.config.tables import Column, Table
from pipeline.tables.blocks import Block, Cutting, as_text, cut_blocks
from pipeline.tables.dialect import MARKS, SPACES, Dialect, comment_pattern, find_dialect
from pipeline.tables.files import File
from pipeline.tables.piece import BadRow, Batch, fold
from pipeline.tables.values import to_number

_SPACE, _TAB, _QUOTE, _LF, _CR = b' \t"\n\r'


@dataclass(frozen=True)
class DelimitedPiece:
    file: File
    dialect: Dialect
    block: Block

    @property
    def names(self) -> Sequence[str]:
        return self.dialect.names

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        data, delimiter = self.block.read(), self.dialect.delimiter
        if not data:
            return
        as_text(data, self.file)  # refuses other bytes
        columns, ragged = self._parse(
            _single_spaces(np.frombuffer(data, np.uint8)).data if delimiter == SPACES else data
        )
        first = self.block.first_row
        rows = np.arange(first, first + len(columns[0]) + len(ragged))
        rows = np.delete(rows, [row.number - 1 for row in ragged])
        wanted = [pc.ascii_trim_whitespace(columns[self.names.index(name)]) for name in names]
        ignored = self._not_data(columns, has_comments=b'"#' not in data)
        if len(kept := np.flatnonzero(~ignored)) > 2 and _is_total(columns, kept):
            ignored[kept[-1]] = True
        if ignored.any():
            wanted, rows = [column.filter(~ignored) for column in wanted], rows[~ignored]
        unreadable = [
            BadRow(
                first + row.number - 1,
                "",
                row.text,
                f"has {row.actual_columns} fields, not {len(self.names)}",
            )
            for row in ragged
            if row.text.strip(delimiter + " \t\x1a") and not row.text.lstrip().startswith(MARKS)
        ]
        yield Batch(wanted, rows, unreadable, delimiter)

    def _parse(self, data: bytes | memoryview) -> tuple[list[pa.Array], list[csv.InvalidRow]]:
        ragged = []

        def set_aside(row: csv.InvalidRow) -> str:
            ragged.append(row)
            return "skip"

        names = list(map(str, range(len(self.names))))
        table = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            csv.ParseOptions(
                delimiter=self.dialect.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False),
        )
        return [column.combine_chunks() for column in table.columns], ragged

    def _not_data(self, columns: list[pa.Array], has_comments: bool) -> np.ndarray:
        """Blank rows, comments, and the header again where files were joined.

        A quoted `#` starts no comment.
        """
        first = pc.ascii_trim_whitespace(columns[0])
        marked = reduce(pc.or_, (pc.starts_with(first, mark) for mark in MARKS))
        suspects = np.flatnonzero(pc.or_(marked, pc.is_in(first, pa.array(["", self.names[0]], first.type))))
        ignored = np.zeros(len(first), bool)
        if len(suspects):
            fields = [pc.ascii_trim_whitespace(column.take(suspects)) for column in columns]
            blank = reduce(pc.and_, (pc.equal(field, "") for field in fields))
            header = reduce(pc.and_, map(pc.equal, fields, self.names))
            comment = pc.and_(
                pc.match_substring_regex(fields[0], comment_pattern(self.dialect.delimiter)), has_comments
            )
            ignored[suspects] = pc.or_(pc.or_(blank, comment), pc.and_(header, self.dialect.has_header))
        return ignored


def _is_total(columns: list[pa.Array], rows: np.ndarray) -> bool:
    """Whether the last row is a spreadsheet's: it says so, and has the sum of some column."""
    if fold(columns[0][rows[-1]].as_py()).rstrip(":") not in ("total", "totals", "grand total", "sum"):
        return False
    numbers = (to_number(column.take(rows), delimiter=";")[0].fill_null(0).to_numpy() for column in columns)
    return any(values[-1] and np.isclose(values[-1], values[:-1].sum()) for values in numbers)


@njit(nogil=True, cache=True)
def _single_spaces(data: np.ndarray) -> np.ndarray:
    """One space between fields, and none at either end of a line. Quoted text stays as it is."""
    out, size = np.empty(len(data) + 1, np.uint8), 0
    quoted, may_open, in_line, gap = False, True, False, False
    for byte in data:
        if not quoted and byte in (_SPACE, _TAB):
            gap, may_open = in_line, True
            continue
        ends_line = not quoted and byte in (_LF, _CR)
        out[size] = _SPACE
        size += gap and not ends_line
        out[size] = byte
        size += 1
        was_quoted, quoted = quoted, byte != _QUOTE if quoted else byte == _QUOTE and may_open
        may_open, in_line, gap = ends_line or was_quoted, not ends_line, False
    out[size] = _LF
    return out[: max(size, 1)]


def delimited_pieces(
    file: File, table: Table, wanted: Sequence[Column], cutting: Cutting
) -> list[DelimitedPiece]:
    dialect = find_dialect(file, table, wanted)
    if not dialect.names:
        return []
    blocks = cut_blocks(file, table.encoding, dialect.start, dialect.first_row, dialect.delimiter, cutting)
    return [DelimitedPiece(file, dialect, block) for block in blocks]

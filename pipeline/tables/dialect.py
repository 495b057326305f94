"""How a text table is laid out: its delimiter, its header, and where its rows begin."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from pipeline.config.graph import Column, Table
from pipeline.errors import UserError
from pipeline.tables.blocks import read_head
from pipeline.tables.files import File
from pipeline.tables.piece import fold

SPACES = " "  # as a delimiter: any run of spaces and tabs
SOURCE_NAMES = (
    "src",
    "source",
    "from",
    "fromnodeid",
    "src_id",
    "source_id",
    "from_id",
    "node1",
    "node_1",
    "id1",
    "head",
)
TARGET_NAMES = (
    "dst",
    "target",
    "to",
    "tonodeid",
    "dst_id",
    "target_id",
    "to_id",
    "node2",
    "node_2",
    "id2",
    "tail",
    "dest",
    "destination",
)
_USUAL_NAMES = {*SOURCE_NAMES, *TARGET_NAMES, "id", "label", "weight"}
_DELIMITERS = ("\t", ";", "|", ",", SPACES)
_HEAD_BYTES = 4 << 20
_HEAD_ROWS = 200
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
COMMENT = r"^\s*(#|%|//)+(\s|$)"  # `#tag` may be an id, so a comment needs its space


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    names: tuple[str, ...]
    has_header: bool
    start: int  # the byte at which the data begins
    first_row: int


@dataclass(frozen=True)
class _Row:
    number: int
    start: int
    stop: int
    fields: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.fields))

    @property
    def marked(self) -> bool:
        return self.fields[0].startswith(("#", "%", "//"))


def _rows(head: str, offset: int, delimiter: str) -> list[_Row]:
    """The first rows that aren't blank."""
    lines = list(islice(io.StringIO(head, newline=""), 5 * _HEAD_ROWS))
    spaced = delimiter == SPACES
    tidy = (line.replace("\t", " ").strip() + "\n" for line in lines) if spaced else iter(lines)
    csv.field_size_limit(max(csv.field_size_limit(), _HEAD_BYTES))
    reader, rows, used = csv.reader(tidy, delimiter=delimiter, skipinitialspace=spaced), [], 0
    for number, fields in enumerate(islice(reader, _HEAD_ROWS), 1):
        size = sum(len(line.encode()) for line in lines[used : reader.line_num])
        rows.append(_Row(number, offset, offset + size, [field.strip() for field in fields]))
        offset, used = offset + size, reader.line_num
    return [row for row in rows if row.filled]


def _shape(rows: list[_Row]) -> tuple[float, int]:
    """The usual number of fields, after the share of rows that have it."""
    counts = Counter(len(row.fields) for row in reversed(rows) if not re.match(COMMENT, row.fields[0]))
    width, share = counts.most_common(1)[0] if counts else (1, 0)
    return share / max(counts.total(), 1), width


def _header_names(row: _Row, delimiter: str) -> list[str]:
    """A header may itself be commented out, as in SNAP's and NumPy's files."""
    names = [row.fields[0].lstrip("#% ") or row.fields[0], *row.fields[1:]]
    return names[1:] if delimiter == SPACES and names[0] in ("#", "%") else names


def _with_header(row: _Row, rows: list[_Row], delimiter: str) -> Dialect:
    names, below = _header_names(row, delimiter), [other for other in rows if other.number > row.number]
    _, width = _shape(below)
    # Some programs end every row with a delimiter, or only the header.
    if below and not any(
        field for other in (row, *below) for field in other.fields[min(width, len(row.fields)) :]
    ):
        names = (names + [""] * width)[:width]
    return Dialect(
        delimiter,
        tuple(name or f"column {n}" for n, name in enumerate(names)),
        True,
        row.stop,
        row.number + 1,
    )


def _is_name(field: str, below: list[str]) -> bool:
    """A word above numbers, or one with no digit above values that all have some."""
    if not field or not below or _NUMBER.fullmatch(field):
        return False
    numbered = (
        len(below) > 2 and not re.search(r"\d", field) and all(re.search(r"\d", value) for value in below)
    )
    return numbered or all(map(_NUMBER.fullmatch, below))


def _by_position(
    file: File, rows: list[_Row], delimiter: str, header: bool | None, wanted: Sequence[Column]
) -> Dialect:
    _, width = _shape(rows)
    for index, row in enumerate(rows):
        below = [other for other in rows[index + 1 :] if len(other.fields) == width and not other.marked]
        named = [
            n
            for n, field in enumerate(row.fields[:width])
            if _is_name(field, [other.fields[n] for other in below])
        ]
        usual = _USUAL_NAMES.intersection(map(fold, _header_names(row, delimiter)))
        worded = bool(re.search(" |^sep=", row.fields[0])) or (
            delimiter == SPACES and len(row.fields) != width and 0 in named
        )
        is_title = worded and (row.filled == 1 < width or len(row.fields) != width)
        if (
            re.match(COMMENT, row.fields[0])
            or (row.marked and (named or len(row.fields) != width))
            or is_title
        ):
            continue
        if header or (header is None and (len(usual) > 1 or (named and (usual or not wanted)))):
            return _with_header(row, rows, delimiter)
        if header is None and set(named) & set(wanted):
            raise UserError(
                f"{file}, row {row.number} ({', '.join(row.fields)[:80]}) may be a header or data. "
                "Name the columns in the config, or set the table's `header` option to true or false."
            )
        return Dialect(delimiter, tuple(map(str, range(width))), False, row.start, row.number)
    return Dialect(delimiter, (), False, rows[-1].stop if rows else 0, 1)


def find_dialect(file: File, table: Table, wanted: Sequence[Column]) -> Dialect:
    """The header is the first row that has the wanted names. Failing that, the rows' shape decides."""
    head, offset = read_head(file, table.encoding, _HEAD_BYTES)
    readings = {
        delimiter: _rows(head, offset, delimiter)
        for delimiter in ([table.delimiter] if table.delimiter else _DELIMITERS)
    }
    names = {fold(name) for name in wanted if isinstance(name, str)} - set(map(fold, file.constants))
    if names and table.header is not False:
        candidates = [
            (
                len(names.intersection(map(fold, _header_names(row, delimiter)))),
                not row.marked,
                -row.number,
                delimiter,
                row,
            )
            for delimiter, rows in readings.items()
            for row in rows
            # A title or comment may mention the names too, but it hasn't the shape of the rows below it.
            if delimiter != SPACES or len(_header_names(row, delimiter)) == _shape(rows)[1]
        ]
        found, *_, delimiter, row = max(
            candidates, key=lambda candidate: candidate[:3], default=(0, "", None)
        )
        if found and row:
            return _with_header(row, readings[delimiter], delimiter)
    positions = [column for column in wanted if isinstance(column, int)]

    def fit(delimiter: str) -> tuple[bool, bool, bool]:
        share, width = _shape(readings[delimiter])
        return width > 1 and share >= 0.5, width > max(positions, default=0), share >= 0.8

    delimiter = max(readings, key=fit)
    header = True if names and table.header is None else table.header
    return _by_position(file, readings[delimiter], delimiter, header, positions)

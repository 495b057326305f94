"""How a text table is laid out: its delimiter, its header, and where its rows begin."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pipeline.config.tables import Column, Table
from pipeline.errors import UserError
from pipeline.tables.blocks import read_head
from pipeline.tables.files import File
from pipeline.tables.piece import fold

SPACES = " "  # as a delimiter: any run of spaces and tabs
SOURCE_NAMES = (
    "src", "source", "from", "fromnodeid", "src_id", "source_id", "from_id", "node1", "node_1", "id1", "head",
)  # fmt: skip
TARGET_NAMES = (
    "dst", "target", "to", "tonodeid", "dst_id", "target_id", "to_id", "node2", "node_2", "id2", "tail",
    "dest", "destination",
)  # fmt: skip
MARKS = ("#", "%", "//")  # of comments. But `#tag` and `%` may be ids, in a row with the right fields.
_USUAL_NAMES = {*SOURCE_NAMES, *TARGET_NAMES, "id", "label", "weight"}
_DELIMITERS = ("\t", ";", "|", ",", SPACES)
_HEAD_BYTES = 4 << 20
_HEAD_ROWS, _MAX_HEAD_ROWS = 200, 5000
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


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
    is_comment: bool  # whatever its number of fields

    @property
    def filled(self) -> int:
        return sum(map(bool, self.fields))

    @property
    def marked(self) -> bool:
        return self.fields[0].startswith(MARKS)


def comment_pattern(delimiter: str) -> str:
    return r"^\s*(#+|%+|//)(\s|$)" if delimiter == SPACES else r"^\s*#+ "


def _rows(head: str, offset: int, delimiter: str) -> list[_Row]:
    """The first rows that aren't blank, with any comments among them."""
    lines: list[str] = []  # of the row being read

    def feed() -> Iterator[str]:
        for line in io.StringIO(head, newline=""):
            lines.append(line)
            yield line.replace("\t", " ").strip() + "\n" if delimiter == SPACES else line

    csv.field_size_limit(max(csv.field_size_limit(), _HEAD_BYTES))
    rows, unmarked = [], 0
    for number, fields in enumerate(
        csv.reader(feed(), delimiter=delimiter, skipinitialspace=delimiter == SPACES), 1
    ):
        text = "".join(lines)
        is_comment = bool(re.match(comment_pattern(delimiter), text))
        row = _Row(
            number, offset, offset + len(text.encode()), [field.strip() for field in fields], is_comment
        )
        offset = row.stop
        lines.clear()
        if row.filled:
            rows.append(row)
            unmarked += not row.marked
        if unmarked == _HEAD_ROWS or len(rows) == _MAX_HEAD_ROWS:
            break
    return rows


def _shape(rows: list[_Row]) -> tuple[float, int]:
    """The usual number of fields, after the share of rows that have it."""
    data = [row for row in rows if not row.marked] or [row for row in rows if not row.is_comment]
    counts = Counter(len(row.fields) for row in reversed(data))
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
        if row.is_comment or (row.marked and len(row.fields) != width):
            continue
        below = [
            other.fields for other in rows[index + 1 :] if len(other.fields) == width and not other.marked
        ]
        named = [
            n for n, field in enumerate(row.fields[:width]) if _is_name(field, [other[n] for other in below])
        ]
        usual = _USUAL_NAMES.intersection(map(fold, _header_names(row, delimiter)))
        worded = bool(re.search(" |^sep=", row.fields[0])) or (
            delimiter == SPACES and len(row.fields) != width and 0 in named
        )
        is_title = worded and (row.filled == 1 < width or len(row.fields) != width)
        if is_title or (row.marked and len(named) == width):
            continue
        if header or (header is None and (len(usual) > 1 or (named and (usual or not wanted)))):
            return _with_header(row, rows, delimiter)
        if header is None and set(named) & set(wanted):
            raise UserError(
                f"{file}, row {row.number} ({', '.join(row.fields)[:80]}) may be a header or data. "
                "Name the columns in the config, or set the table's `header` option to true or false."
            )
        return Dialect(delimiter, tuple(map(str, range(width))), False, row.start, row.number)
    return Dialect(delimiter, (), False, 0, 1)


def find_dialect(file: File, table: Table, wanted: Sequence[Column]) -> Dialect:
    """The header is the first row that has the wanted names. Failing that, the rows' shape decides."""
    head, offset, is_whole = read_head(file, table.encoding, _HEAD_BYTES)
    readings = {
        delimiter: _rows(head, offset, delimiter)
        for delimiter in ([table.delimiter] if table.delimiter else _DELIMITERS)
    }
    names = {fold(name) for name in wanted if isinstance(name, str)} - set(map(fold, file.constants))
    if names and table.header is not False:
        _, spaced_width = _shape(readings.get(SPACES, []))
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
            if delimiter != SPACES or len(_header_names(row, delimiter)) == spaced_width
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

    # Where one column is wanted, a space in it is part of the value.
    delimiter = max(list(readings)[: 4 if list(wanted) == [0] else None], key=fit)
    header = True if names and table.header is None else table.header
    dialect = _by_position(file, readings[delimiter], delimiter, header, positions)
    if not dialect.names and (not is_whole or len(readings[delimiter]) >= _HEAD_ROWS):
        raise UserError(f"{file} has no row of a table near its start. Remove what stands above the table.")
    return dialect

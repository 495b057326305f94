"""The columns that a job reads from a table, and what each holds."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.tables import Column
from pipeline.errors import UserError
from pipeline.tables import values as convert
from pipeline.tables.columnar import ParquetPiece
from pipeline.tables.piece import Piece
from pipeline.tables.reader import read_batches
from pipeline.tables.times import LOOKS_LIKE_A_DATE, find_format
from pipeline.tables.values import TEXT, ColumnError, is_list, is_numeric, matches

MAX_WIDTH = 1 << 17
SAMPLE_ROWS = 20_000
# With currency signs, units or grouped digits it is still meant as a number, and mustn't become a category.
_MEANT_AS_NUMBER = (
    r"^[-+(\x{2212}]?\s?[$€£¥]?\s?[-+]?[0-9.,]*[0-9]([0-9.,' \x{a0}\x{202f}]*[0-9])?\.?"
    r"([eE][-+]?[0-9]+)?\s?[%$€£)]?$"
)


@dataclass(frozen=True)
class Field:
    name: str  # in the converted table
    column: Column  # in the user's file
    kind: str | None = None
    format: str | None = None
    width: int = 0
    given_type: pa.DataType | None = None  # None where the file is text and declares none
    whole_floats: bool = False  # of ids: none is anything but an integer, so `7.0` means 7
    is_blank: bool = False  # so its kind is only a guess

    def to_json(self) -> dict[str, Any]:
        given = (
            None if self.given_type is None else pa.schema([("", self.given_type)]).serialize().hex().decode()
        )
        return vars(self) | {"given_type": given}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Field":
        given = values["given_type"] and pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(values["given_type"])))
        return cls(**values | {"given_type": given and given.types[0]})


@contextmanager
def blaming(piece: Piece, field: Field) -> Iterator[None]:
    try:
        yield
    except (ColumnError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise UserError(f"{piece.file}: column {field.column!r} {error}.") from error


def guess_kind(sample: pa.Array) -> str:
    if is_list(sample.type):
        return "vector"
    if pa.types.is_boolean(sample.type):
        return "boolean"
    if pa.types.is_timestamp(sample.type) or pa.types.is_date(sample.type):
        return "time"
    if is_numeric(sample.type) or pa.types.is_duration(sample.type):
        return "number"
    text = convert.without_blanks(convert.to_category(sample)[0]).drop_null()
    if not len(text):
        return "category"
    if matches(text, r"^\[[-+0-9.,eE\snaN]*\]$").mean() > 0.5:
        return "vector"
    if matches(text, LOOKS_LIKE_A_DATE).mean() > 0.5:
        return "time"
    if matches(text, r"(?i)^(true|false|yes|no)$").all():
        return "boolean"
    # Leading zeros mark a code, such as a postcode.
    is_code = matches(text, r"^0[0-9]+$").any()
    return "number" if matches(text, _MEANT_AS_NUMBER).mean() >= 0.5 and not is_code else "category"


def _label_kind(sample: pa.Array, objective: str | None) -> str:
    """`class`, `number`, `label_list`, or `vector` for rows of 0 and 1. Whole numbers are judged later."""
    listed = is_list(sample.type) or (
        sample.type == TEXT and len(sample) and matches(sample, r"^\[.*\]$").all()
    )
    if listed or objective == "multilabel":
        lists = convert.to_list(sample).drop_null()
        lengths = pc.unique(pc.list_value_length(lists)).to_pylist()
        items = convert.without_blanks(lists.flatten().cast(TEXT)).drop_null()
        is_flags = len(lengths) == 1 and lengths[0] > 1 and matches(items, r"^([01](\.0)?|true|false)$").all()
        if not is_flags and len(items) and matches(items, r"^-?[0-9]*\.[0-9]*[1-9]").mean() > 0.5:
            raise ColumnError("holds lists of fractions. A label is one value, or a list of label names")
        return "vector" if is_flags else "label_list"
    if objective is None and guess_kind(sample) == "number":
        text = convert.without_blanks(sample.cast(TEXT)).drop_null()
        return "class" if matches(text, r"^[-+]?[0-9]+([.,]0+)?$").all() else "number"
    return "number" if objective == "regression" else "class"


def _settle(field: Field, sample: pa.Array, declared: bool) -> Field:
    if field.kind == "label":  # until now, its format holds the objective
        field = replace(field, kind=_label_kind(sample, field.format), format=None)
    field = replace(
        field,
        kind=field.kind or guess_kind(sample),
        given_type=sample.type if declared else None,
        is_blank=not len(sample) and not is_numeric(sample.type),
    )
    if field.kind == "id":
        whole = (
            is_numeric(sample.type)
            or matches(convert.to_id(sample)[0].drop_null(), r"^(0|-?[1-9][0-9]*)(\.0)?$").all()
        )
        return replace(field, whole_floats=bool(whole))
    if field.kind in ("time", "moment"):
        return replace(field, format=field.format or find_format(sample))
    if field.kind == "vector":
        lengths = np.asarray(pc.list_value_length(convert.to_list(sample)).drop_null())
        width = int(np.bincount(lengths[lengths > 0], minlength=2)[1:].argmax()) + 1
        if width > MAX_WIDTH:
            raise ColumnError(f"has vectors of {width:,} numbers, and the limit is {MAX_WIDTH:,}")
        return replace(field, width=width)
    return field


def settle_fields(fields: Sequence[Field], pieces: Sequence[Piece]) -> list[Field]:
    """Each field's kind, format and width, from the first of its values."""
    settled: dict[int, Field] = {}
    # A quick look settles most. Only a column that is blank so far is followed through the files.
    head = [
        replace(piece, batch_rows=min(piece.batch_rows, SAMPLE_ROWS))
        for piece in pieces[:1]
        if isinstance(piece, ParquetPiece)
    ]
    searched: list[Piece] = [*head, *pieces]
    for piece in searched:
        waiting = [index for index in range(len(fields)) if index not in settled]
        if not waiting:
            break
        for batch in islice(read_batches(piece, [fields[index].column for index in waiting]), 1):
            for index, column in zip(waiting, batch.columns, strict=True):
                present = pc.not_equal(column, "") if column.type == TEXT else column.is_valid()
                sample = column.take(pc.indices_nonzero(present)[:SAMPLE_ROWS])
                if len(sample) or is_numeric(column.type) or piece is searched[-1]:
                    with blaming(piece, fields[index]):
                        settled[index] = _settle(fields[index], sample, declared=batch.delimiter is None)
    return [
        settled.get(index) or _settle(field, pa.array([], TEXT), False) for index, field in enumerate(fields)
    ]


def label_type(fields: Sequence[Field]) -> str | None:
    """The type that the user's file gave the labels, if it gave one."""
    given = next((field.given_type for field in fields if field.name == "label"), None)
    return None if given is None else str(given.value_type if is_list(given) else given)

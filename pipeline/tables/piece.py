"""What every format's reader provides: pieces of a file that can be read apart."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import pyarrow as pa

from pipeline.config.tables import Column
from pipeline.errors import UserError, suggest
from pipeline.tables.files import File


@dataclass(frozen=True)
class BadRow:
    row: int
    column: str
    value: str
    problem: str


@dataclass
class Batch:
    """Columns in the order asked for, as the file has them."""

    columns: list[pa.Array]
    rows: np.ndarray  # each row's number in the file, from 1
    unreadable: list[BadRow] = field(default_factory=list)
    delimiter: str | None = None


class Piece(Protocol):
    @property
    def file(self) -> File: ...

    @property
    def names(self) -> Sequence[str]: ...

    def batches(self, names: Sequence[str]) -> Iterator[Batch]: ...


def fold(name: object) -> str:
    return unicodedata.normalize("NFKC", str(name)).strip().casefold()


def match_column(wanted: Column, names: Sequence[str], file: File) -> str:
    """The file's own spelling of a column. A number is a position, unless a column has it as its name."""
    available = [*names, *(name for name in file.constants if name not in names)]
    matches = [name for name in available if name == str(wanted)] or [
        name for name in available if fold(name) == fold(wanted)
    ]
    if len(matches) > 1:
        raise UserError(f"{file} has {len(matches)} columns named {wanted!r}. Rename all but one.")
    if matches:
        return matches[0]
    if isinstance(wanted, int) and wanted < len(names):
        return names[wanted]
    raise UserError(f"{file} has no column {wanted!r}. {suggest(str(wanted), available)}")

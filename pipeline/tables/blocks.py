"""Cutting a text file into blocks of whole rows."""

import codecs
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import fsspec
import numpy as np
import pyarrow as pa
from numba import njit

from pipeline.errors import UserError
from pipeline.tables.files import File

MAX_ROW_BYTES = 64 << 20
_QUOTE, _LF, _CR = b'"\n\r'


@dataclass(frozen=True)
class Cutting:
    chunk_bytes: int  # about how much memory a batch may take
    scratch: Path | str  # a folder, or its URL
    first_only: bool = False  # for a look at the start of a file, however long it is


@dataclass(frozen=True)
class Block:
    source: File
    start: int
    stop: int
    first_row: int  # from 1

    def read(self) -> bytes:
        return self.source.fs.cat_file(self.source.path, start=self.start, end=self.stop)


def not_text(file: File, encoding: str) -> UserError:
    return UserError(
        f"{file} is not {encoding} text. Set the table's `encoding` option to the one it was saved in, "
        "such as cp1252, latin-1 or utf-16."
    )


def as_text(data: bytes, file: File) -> pa.Array:
    """A block as an array of one string."""
    try:
        return pa.array([data], pa.large_binary()).cast(pa.large_string())
    except pa.ArrowInvalid as error:
        raise not_text(file, "utf-8") from error


@contextmanager
def open_text(file: File, encoding: str) -> Iterator[IO[bytes]]:
    """The file's content as UTF-8."""
    by_arrow = file.compression in ("gzip", "zstd", "bz2", "lz4")
    with file.fs.open(file.path, "rb", compression=None if by_arrow else file.compression) as raw:
        stream = pa.CompressedInputStream(raw, file.compression) if by_arrow else pa.PythonFile(raw, "r")
        try:
            yield pa.transcoding_input_stream(stream, encoding, "utf-8")
        except UnicodeError as error:
            raise not_text(file, encoding) from error


def _seekable(file: File, encoding: str, cutting: Cutting) -> File:
    """The file itself if it is plain UTF-8 that can be read in parts, or else such a copy."""
    if (file.is_local or "s3" in file.fs.protocol) and file.compression is None and encoding == "utf-8":
        return file
    fs, copy = fsspec.url_to_fs(f"{cutting.scratch}/text-{uuid.uuid4().hex}")
    with open_text(file, encoding) as source, fs.open(copy, "wb") as target:
        if cutting.first_only:
            target.write(source.read(2 * cutting.chunk_bytes))
        else:
            shutil.copyfileobj(source, target, 1 << 22)
    return replace(file, fs=fs, path=copy, size=fs.size(copy))


def read_head(file: File, encoding: str, size: int) -> tuple[str, int, bool]:
    """The first whole lines, the length of the byte-order mark before them, and whether that is all."""
    with open_text(file, encoding) as source:
        data = source.read(size)
        text = codecs.getincrementaldecoder("utf-8")().decode(data)
    if "\0" in text:
        raise not_text(file, encoding)
    if len(data) == size:
        text = text[: max(text.rfind("\n"), text.rfind("\r")) + 1]
    return text.removeprefix("\ufeff"), 3 * text.startswith("\ufeff"), len(data) < size


@njit(nogil=True, cache=True)
def _whole_rows(data: np.ndarray, delimiter: int) -> tuple[int, int]:
    """(bytes, rows) up to the last line break outside quotes. A quote opens only where a field starts."""
    end, rows, quoted, may_open = 0, 0, False, True
    for index in range(len(data)):
        byte = data[index]
        if quoted:
            quoted, may_open = byte != _QUOTE, True  # a doubled quote closes, then opens again
        elif byte == _QUOTE and may_open:
            quoted = True
        else:
            may_open = byte in (delimiter, _LF, _CR)
            if byte == _LF or (byte == _CR and index + 1 < len(data) and data[index + 1] != _LF):
                end, rows = index + 1, rows + 1
    return end, rows


def cut_blocks(
    file: File, encoding: str, start: int, row: int, delimiter: str | None, cutting: Cutting
) -> list[Block]:
    """Blocks from byte `start` on. With a delimiter, quoted line breaks end no row."""
    source = _seekable(file, encoding, cutting)
    # Offsets make a short field several times larger in memory than in the file.
    span = size = cutting.chunk_bytes // 2
    blocks: list[Block] = []
    while start < source.size and not (blocks and cutting.first_only):
        data = source.fs.cat_file(source.path, start=start, end=min(start + span, source.size))
        last = start + len(data) == source.size
        data += b"\n" * last
        if delimiter and (b'"' in data or b"\n" not in data[:-1]):
            end, rows = _whole_rows(np.frombuffer(data, np.uint8), ord(delimiter))
        else:
            end, rows = data.rfind(b"\n") + 1, int(np.count_nonzero(np.frombuffer(data, np.uint8) == _LF))
        if end:
            blocks.append(Block(source, start, min(start + end, source.size), row))
            start, row, span = start + end, row + rows, size
        elif last or span >= MAX_ROW_BYTES:
            raise UserError(f"{file}, row {row}: a quote is never closed, or the row is over 64 MB long.")
        else:
            span *= 2
    return blocks or [Block(source, start, start, row)]

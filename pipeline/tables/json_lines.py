"""JSON Lines: an object a line."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from pipeline.config.tables import Table
from pipeline.errors import UserError
from pipeline.tables.blocks import Block, Cutting, as_text, cut_blocks, read_head
from pipeline.tables.files import File
from pipeline.tables.piece import Batch

_HEAD_BYTES = 4 << 20
_HEAD_ROWS = 2000
# A quote within a string is escaped, so only a real key can match.
_BARE_VALUE = r'([{,]\s*"(?:[^"\\]|\\.)*"\s*:\s*)(-?[0-9][0-9.eE+-]*|true|false|NaN|-?Infinity)'


@dataclass(frozen=True)
class JsonPiece:
    file: File
    lists: dict[str, pa.DataType | None]  # every key, with its list type if its values are lists
    block: Block

    @property
    def names(self) -> Sequence[str]:
        return list(self.lists)

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        text = as_text(self.block.read(), self.file)
        lines = pc.ascii_trim_whitespace(pc.split_pattern(text, "\n").values)
        rows = np.flatnonzero(pc.not_equal(lines, "")) + self.block.first_row
        if not len(rows):
            return
        # Scalars are read as text, as in a CSV: Arrow would turn large ids into floats, and refuse 7
        # beside "a".
        quoted = pc.replace_substring_regex(text, _BARE_VALUE, r'\1"\2"')[0].as_buffer()
        schema = pa.schema([(name, self.lists[name] or pa.large_string()) for name in names])
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(quoted),
                pyarrow.json.ReadOptions(use_threads=False, block_size=quoted.size + 1),
                pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore"),
            )
        except pa.ArrowInvalid as error:
            raise UserError(
                f"{self.file} is not JSON Lines (counting from row {rows[0]} as 0): {error}"
            ) from error
        if len(table) != len(rows):
            raise UserError(f"{self.file} is not JSON Lines: it needs exactly one object on each line.")
        yield Batch([table[name].combine_chunks() for name in names], rows, delimiter=",")


def json_pieces(file: File, table: Table, cutting: Cutting) -> list[JsonPiece]:
    head, start, is_whole = read_head(file, table.encoding, _HEAD_BYTES)
    lists: dict[str, pa.DataType | None] = {}
    for number, line in enumerate(head.split("\n", _HEAD_ROWS)[:_HEAD_ROWS], 1):
        try:
            for name, value in json.loads(line).items() if line.strip() else ():
                if isinstance(value, list) and value:
                    lists[name] = pa.list_(pa.string() if isinstance(value[0], str) else pa.float64())
                lists.setdefault(name, None)
        except (ValueError, AttributeError) as error:
            raise UserError(
                f"{file}, row {number} is not a JSON object. The file needs one on each line."
            ) from error
    if not lists and (not is_whole or head.count("\n") > _HEAD_ROWS):
        raise UserError(f"{file} has no JSON object near its start. It needs one on each line.")
    blocks = cut_blocks(file, table.encoding, start, 1, None, cutting) if lists else []
    return [JsonPiece(file, lists, block) for block in blocks]

"""A hash of each edge's values, which orders parallel edges whatever order the files had."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn.hashing import draw
from pipeline.ingestion.ids import fingerprints
from pipeline.tables.values import TEXT

ANSWER_BITS = 16  # the low bits of a digest, which stand for the label and split


def digests(values: pa.Table) -> pa.Array:
    """The answers only break ties: whether two rows are the same edge mustn't depend on them."""
    answers = [name for name in ("label", "split") if name in values.column_names]
    digest = _digest(values.drop_columns(answers)) << ANSWER_BITS
    return pa.array(digest | (_digest(values.select(answers)) & ((1 << ANSWER_BITS) - 1)))


def _digest(values: pa.Table) -> np.ndarray:
    digest = np.zeros(len(values), np.int64)
    for chunked in values.columns:
        column = chunked.combine_chunks()
        if pa.types.is_list(column.type):
            column = pc.binary_join(column, pa.scalar("\n", TEXT))
        if column.type == TEXT:
            words = fingerprints(column.fill_null("")).keys[:, None]
        elif pa.types.is_fixed_size_list(column.type):
            words = (
                column.flatten()
                .to_numpy(zero_copy_only=False)
                .view(np.int32)
                .reshape(-1, column.type.list_size)
            )
        else:
            numbers = column.cast(pa.int64()) if pa.types.is_temporal(column.type) else column
            words = (
                numbers.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False).view(np.int64)[:, None]
            )
        digest = draw(digest, draw(words, np.arange(words.shape[1])).sum(axis=1))
    return digest

"""Labels from a table of their own, with a row for each (id, time)."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from gnn.hashing import draw
from pipeline.config.task import TaskConfig
from pipeline.errors import UserError
from pipeline.features.examples import Rows, times_of
from pipeline.features.splits import NONE, assign_splits
from pipeline.ingestion.plan import answer_fields
from pipeline.ingestion.scan import set_aside
from pipeline.store.graph_store import Store
from pipeline.tables.blocks import Cutting
from pipeline.tables.converting import convert_batch, empty_table, open_table
from pipeline.tables.fields import Field, label_type
from pipeline.tables.piece import BadRow

log = logging.getLogger("graphmill")
_CHUNK_BYTES = 1 << 24


def _read(store: Store, node_type: str, task: TaskConfig, folder: Path) -> tuple[pa.Table, str | None]:
    """With each id replaced by its node's position."""
    table = task.labels
    assert table is not None
    fields = [Field("id", table.id, "id"), *answer_fields(task)]
    if table.time is not None:
        fields.append(Field("time", table.time, "moment", table.time_format))
    fields, batches = open_table(table, fields, Cutting(_CHUNK_BYTES, folder / "scratch"))
    skipped = 0
    parts = [empty_table(fields, table).set_column(0, "id", pa.array([], pa.int32()))]
    for piece, batch in batches:
        nodes = store.find(node_type, batch.columns[0])
        unknown = np.flatnonzero(nodes < 0)
        ids = batch.columns[0].take(unknown).to_pylist()
        strangers = [
            BadRow(int(row), str(table.id), str(value), "is not a node of the graph")
            for row, value in zip(batch.rows[unknown], ids, strict=True)
        ]
        columns = [column.filter(nodes >= 0) for column in (pa.array(nodes), *batch.columns[1:])]
        known = replace(
            batch, columns=columns, rows=batch.rows[nodes >= 0], unreadable=batch.unreadable + strangers
        )
        good, bad = convert_batch(known, piece, fields, table)
        set_aside(bad, piece, folder, f"labels-{len(parts):06}")
        parts.append(good.set_column(0, "id", good["id"].cast(pa.int32())))
        skipped += len(bad)
    if skipped:
        log.warning(
            f"{skipped:,} bad rows of the labels were set aside in {folder.with_suffix('') / 'set_aside'}"
        )
    return pa.concat_tables(parts), label_type(fields)


def label_rows(
    store: Store, node_type: str, task: TaskConfig, fold: int | None, folder: Path
) -> tuple[Rows, pa.Array, str | None]:
    """The rows that are in a split, their labels, and the type that those came in."""
    table, given_type = _read(store, node_type, task, folder)
    nodes, times = table["id"].to_numpy(), times_of(table)
    node_keys = store.array(node_type, "keys")[nodes]
    # A split by id keeps all of a node's rows together.
    splits = assign_splits(table, node_keys, task, fold)
    keys = node_keys if times is None else draw(node_keys, times)
    order = np.lexsort((keys, nodes))
    order = order[splits[order] != NONE]
    if len(repeated := order[1:][np.diff(keys[order]) == 0][:1]):
        when = "" if times is None else f" at {table['time'][int(repeated[0])].as_py()}"
        raise UserError(
            "task.labels has several rows for the id "
            f"{store.ids(node_type, nodes[repeated])[0].as_py()!r}{when}. "
            "Keep one. For several labels at once, put a list in one row."
        )
    rows = Rows(nodes[:, None], keys, splits, nodes, times).take(order)
    return rows, table["label"].take(order).combine_chunks(), given_type

"""Moving adjacency to its final positions, out of core."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import njit

from gnn.graph import row_ranges
from gnn.intrinsics import prefetch
from gnn.schema import Relation
from pipeline.store.arrays import create_array, map_array, save_array, write_rows
from pipeline.store.csc import Csc
from pipeline.store.ingested import Ingested
from pipeline.store.radix import order_of
from pipeline.store.shards import shard_path, write_table
from pipeline.store.sorting import KEY, KeyRange, Run, collect, keys_of, spill
from pipeline.workers import Workers


@njit(nogil=True, cache=True)
def _gather_rows(offsets: np.ndarray, values: np.ndarray, order: np.ndarray, out: np.ndarray) -> None:
    size = 0
    for index, row in enumerate(order):
        prefetch(values, offsets[order[min(index + 4, len(order) - 1)]])
        for edge in range(offsets[row], offsets[row + 1]):
            out[size] = values[edge]
            size += 1


def _sorted_lists(keys: np.ndarray, offsets: np.ndarray, edges: pa.Table) -> pa.Table:
    """A row for each destination, sorted by key, with its edges' columns as lists."""
    order = order_of(keys)
    moved = np.concatenate([[0], np.cumsum(np.diff(offsets)[order])])

    def gather(values: np.ndarray) -> np.ndarray:
        out = np.empty_like(values)
        _gather_rows(offsets, values, order, out)
        return out

    if edges.num_columns == 1:
        edges = pa.table({"src": gather(edges["src"].to_numpy())})
    else:
        edges = edges.take(gather(np.arange(len(edges))))
    lists = {
        name: pa.LargeListArray.from_arrays(moved, edges[name].combine_chunks())
        for name in edges.column_names
    }
    return pa.table({KEY: keys[order], **lists})


def _spill_lists(
    job: tuple[int, tuple[int, int]], csc: Csc, src: np.ndarray, dst: np.ndarray, scratch: Path
) -> Run:
    number, (start, stop) = job
    offsets, edges = csc.block(start, stop)
    edges = edges.set_column(0, "src", pa.array(src.take(edges["src"].to_numpy())))
    return spill(scratch / f"lists-{number}", _sorted_lists(dst[start:stop].astype(np.int64), offsets, edges))


def _flattened(lists: pa.Table) -> pa.Table:
    return pa.table({name: pc.list_flatten(lists[name]) for name in lists.column_names if name != KEY})


def _merge_lists(job: tuple[int, KeyRange], runs: Sequence[Run], folder: Path) -> int:
    number, key_range = job
    lists = collect(runs, key_range)
    offsets = np.concatenate([[0], np.cumsum(pc.list_value_length(lists["src"]).to_numpy())])
    edges = _flattened(_sorted_lists(keys_of(lists), offsets, _flattened(lists)))
    first = int(map_array(folder / "indptr.npy")[key_range[0]])
    return write_edges(folder, number, first, edges)


def create_edges(folder: Path, indptr: np.ndarray, weighted: bool) -> None:
    save_array(folder / "indptr.npy", indptr)
    create_array(folder / "indices.npy", (indptr[-1],), np.int32)
    if weighted:
        create_array(folder / "weights.npy", (indptr[-1],), np.float32)


def write_edges(folder: Path, number: int, first: int, edges: pa.Table) -> int:
    """From edge number `first` on. Returns the rows in the shard with their own values, or -1 with none."""
    for column, file in (("src", "indices.npy"), ("weight", "weights.npy")):
        if column in edges.column_names:
            write_rows(folder / file, first, edges[column].to_numpy())
            edges = edges.drop_columns(column)
    if edges.num_columns:
        write_table(shard_path(folder, number), edges)
    return len(edges) if edges.num_columns else -1


def move_edges(
    graph: Ingested,
    relation: Relation,
    positions: dict[str, np.ndarray],
    workers: Workers,
    root: Path,
    destinations: int,
) -> list[int]:
    """Returns the row counts of the shards with the edges' own values, if they have any.

    Each node's neighbours keep their order, that of their keys, so partitioning changes no sample.
    """
    csc, folder, dst = graph.csc(relation), root / graph.place(relation), positions[relation.dst]
    indptr = np.zeros(destinations + 1, np.int64)
    indptr[1:][dst] = np.diff(csc.indptr)
    create_edges(folder, np.cumsum(indptr, out=indptr), "weight" in csc.rows.schema.names)
    edge_bytes = csc.rows.nbytes // max(len(csc.rows), 1) + 4
    step = max(1, workers.share_of(edge_bytes * len(csc.rows)) // edge_bytes)
    jobs = enumerate(csc.ranges(step) or [(0, 0)])
    runs = workers.map(
        "Ordering edges", _spill_lists, jobs, csc, positions[relation.src], dst, root / "scratch"
    )
    ranges = row_ranges(indptr, step, step) or [(0, 0)]
    counts = workers.map("Writing edges", _merge_lists, enumerate(ranges), runs, folder)
    for run in runs:
        run.path.unlink()
    return [count for count in counts if count >= 0]

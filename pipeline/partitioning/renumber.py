"""Moving node rows and adjacency to their final positions, out of core."""

from collections.abc import Sequence
from itertools import pairwise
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
from pipeline.store.shards import read_table, shard_path, write_table
from pipeline.store.sorting import KEY, KeyRange, Run, collect, keys_of, sort_rows, spill
from pipeline.tables.values import TEXT
from pipeline.workers import Workers


def _spill_nodes(
    shard: tuple[int, tuple[int, Path]],
    ranks: Path,
    positions: np.ndarray,
    id_type: pa.DataType,
    whole_floats: bool,
    scratch: Path,
) -> Run:
    number, (start, path) = shard
    table = read_table(path)
    ids = table["id"]
    if ids.type == TEXT and whole_floats:
        ids = (
            pc.replace_substring_regex(ids, r"^(0|-?[1-9][0-9]*)\.0$", r"\1")
            if pc.any(pc.ends_with(ids, ".0")).as_py()
            else ids
        )
    keys = positions.take(map_array(ranks)[start : start + len(table)]).astype(np.int64)
    table = table.set_column(0, "id", ids.cast(id_type)).append_column(KEY, pa.array(keys))
    table = table if (keys >= 0).all() else table.filter(keys >= 0)
    return spill(scratch / f"nodes-{number}", sort_rows(table))


def _merge_nodes(job: tuple[int, KeyRange], runs: Sequence[Run], folder: Path) -> int:
    table = sort_rows(collect(runs, job[1])).drop_columns(KEY)
    write_table(shard_path(folder, job[0]), table.combine_chunks())
    return len(table)


def spill_nodes(
    graph: Ingested, name: str, positions: np.ndarray, workers: Workers, scratch: Path
) -> tuple[list[Run], int]:
    """The rows that have a position, in runs sorted by it, and how many bytes a row takes."""
    rows, facts = graph.rows(name), graph.nodes[name]
    arguments = (
        rows.folder / "ranks.npy",
        positions,
        pa.type_for_alias(facts["id_type"]),
        facts["whole_floats"],
    )
    runs = workers.map("Ordering nodes", _spill_nodes, enumerate(rows), *arguments, scratch)
    # Nodes that only edges named get nulls in every column, which take room too.
    return runs, max(run.nbytes // max(count, 1) for run, count in zip(runs, rows.counts, strict=True)) + 1


def write_keys(folder: Path, keys: np.ndarray, positions: np.ndarray) -> None:
    """From sorted keys, and the position of each."""
    moved = np.empty_like(keys)
    moved[positions] = keys
    for file, values in (("keys", moved), ("sorted_keys", keys), ("sorted_positions", positions)):
        save_array(folder / f"{file}.npy", values)


def move_nodes(graph: Ingested, name: str, positions: np.ndarray, workers: Workers, root: Path) -> list[int]:
    """Returns the new shards' row counts."""
    rows, folder, listed = graph.rows(name), root / graph.place(name), np.zeros(len(positions), bool)
    write_keys(folder, graph.array(name, "keys"), positions)
    listed[positions[graph.numbers(name, 0, graph.nodes[name]["listed"])]] = True
    save_array(folder / "listed.npy", listed)
    runs, row_bytes = spill_nodes(graph, name, positions, workers, root / "scratch")
    step = max(1, workers.share_of(row_bytes * len(rows)) // row_bytes)
    ranges = pairwise(range(0, max(len(rows), 1) + step, step))
    counts = workers.map("Writing nodes", _merge_nodes, enumerate(ranges), runs, folder)
    for run in runs:
        run.path.unlink()
    return counts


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
    order = np.argsort(keys)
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

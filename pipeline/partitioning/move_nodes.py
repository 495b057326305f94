"""Moving node rows to their final positions, out of core."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.store.arrays import map_array, save_array
from pipeline.store.ingested import Ingested
from pipeline.store.shards import read_table, shard_path, write_table
from pipeline.store.sorting import KEY, KeyRange, Run, collect, sort_rows, spill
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

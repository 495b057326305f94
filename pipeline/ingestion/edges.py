"""Edges sorted by (destination, source), with repeats settled, out of core."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from pipeline.ingestion.digests import ANSWER_BITS
from pipeline.store.arrays import save_array
from pipeline.store.csc import Csc
from pipeline.store.radix import order_of, sorted_keys
from pipeline.store.shards import Shards, shard_path, write_table
from pipeline.store.sorting import KEY, KeyRange, Run, collect, even_ranges, keys_of, sort_rows, spill
from pipeline.workers import Workers


def spill_edges(
    path: Path, src: np.ndarray, dst: np.ndarray, values: pa.Table | None, mirror: bool, repeats: str
) -> Run:
    """One sorted run. With `mirror`, every edge but a self-loop is added the other way round too."""
    back = np.flatnonzero(src != dst) if mirror else np.empty(0, np.int64)
    # Two int32 halves side by side are the key dst · 2^32 + src, with no pass spent on arithmetic.
    halves = np.empty((len(src) + len(back), 2), "<i4")
    halves[: len(src), 0], halves[: len(src), 1] = src, dst
    halves[len(src) :, 0], halves[len(src) :, 1] = dst[back], src[back]
    keys = halves.view("<i8")[:, 0]
    if values is None and repeats == "max":
        keys = sorted_keys(keys)
        return spill(path, pa.table({KEY: keys[firsts(keys)]}))
    table = pa.table({KEY: keys, "mirrored": np.arange(len(keys)) >= len(src)})
    if values is None:
        values = pa.table({"digest": np.zeros(len(src), np.int64)})
    if repeats == "sum" and "weight" not in values.column_names:
        values = values.append_column("weight", pa.array(np.ones(len(src), np.float32)))
    both = pa.concat_tables([values, values.take(back)])
    table = pa.table([*table.columns, *both.columns], [*table.column_names, *both.column_names])
    return spill(path, sort_rows(table))


def firsts(*columns: np.ndarray) -> np.ndarray:
    """Which rows differ from the row before in any of the columns."""
    differs = np.ones(len(columns[0]), bool)
    differs[1:] = columns[0][1:] != columns[0][:-1]
    for column in columns[1:]:
        differs[1:] |= column[1:] != column[:-1]
    return differs


def settle_repeats(table: pa.Table, repeats: str) -> pa.Table:
    if table.num_columns == 1:
        keys = keys_of(sort_rows(table))
        return pa.table({KEY: keys[firsts(keys)]})
    keys, digests, mirrored = (np.asarray(table[name]) for name in (KEY, "digest", "mirrored"))
    order = order_of(keys)
    # Only repeated pairs need the slower sort. It fixes their order, whatever the files' was.
    first = firsts(keys[order])
    tied = np.flatnonzero(~(first & np.append(first[1:], True)[: len(first)]))
    rows = order[tied]
    order[tied] = rows[np.lexsort((digests[rows], mirrored[rows], digests[rows] >> ANSWER_BITS, keys[rows]))]
    keys, digests, mirrored = keys[order], digests[order], mirrored[order]
    if repeats == "keep":
        # A row that the table lists in both directions needs no mirror image of the other one.
        group = np.cumsum(firsts(keys, digests >> ANSWER_BITS)) - 1
        starts = np.flatnonzero(firsts(group))
        given = np.bincount(group[~mirrored], minlength=len(starts))
        places, mirrors = np.arange(len(keys)) - starts[group], np.diff(starts, append=len(keys)) - given
        needed = ~mirrored | (places >= 2 * given[group])
        # An update undoes this, by giving each such row its mirror image back.
        doubles = pa.array((~mirrored & (places < mirrors[group]))[needed])
        return table.drop_columns("digest").take(order[needed]).append_column("doubles", doubles)
    weights, starts = table["weight"].to_numpy()[order], np.flatnonzero(first)
    if repeats == "max":
        merged = np.maximum.reduceat(weights, starts)
    else:
        merged = np.add.reduceat(weights, starts, dtype=np.float64).astype(np.float32)
    return pa.table({KEY: keys[starts], "weight": merged})


def _merge(
    job: tuple[int, KeyRange], runs: Sequence[Run], repeats: str, folder: Path
) -> tuple[int, np.ndarray]:
    """Writes one shard. Returns its first destination, and the edge counts from that one on."""
    number, key_range = job
    table = settle_repeats(collect(runs, key_range), repeats)
    src, dst = keys_of(table).view("<i4").reshape(-1, 2).T
    write_table(shard_path(folder, number), table.set_column(0, "src", pa.array(np.ascontiguousarray(src))))
    if not len(dst):
        return 0, np.zeros(0, np.int64)
    starts = np.flatnonzero(firsts(dst))
    counts = np.zeros(dst[-1] - dst[0] + 1, np.int64)
    counts[dst[starts] - dst[0]] = np.diff(starts, append=len(dst))
    return int(dst[0]), counts


def merge_runs(runs: Sequence[Run], destinations: int, repeats: str, folder: Path, workers: Workers) -> Csc:
    """Ranges are cut by pair and not by node, so a hub spreads over as many shards as it needs."""
    ranges = even_ranges(runs, workers.share_of(sum(run.nbytes for run in runs)))
    merged = workers.map("Merging edges", _merge, enumerate(ranges), runs, repeats, folder)
    indptr = np.zeros(destinations + 1, np.int64)
    for first, counts in merged:
        indptr[first + 1 : first + 1 + len(counts)] += counts
    save_array(folder / "indptr.npy", np.cumsum(indptr, out=indptr))
    for run in runs:
        run.path.unlink()
    return Csc(Shards(folder, [int(counts.sum()) for _, counts in merged]))

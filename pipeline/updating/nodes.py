"""One type's rows and keys in the updated store. Files that nothing touches are shared with the old one."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.partitioning.move_nodes import spill_nodes, write_keys
from pipeline.store.arrays import save_array
from pipeline.store.graph_store import Store
from pipeline.store.ingested import Ingested
from pipeline.store.mirror import share
from pipeline.store.shards import Shards, shard_path, write_table
from pipeline.store.sorting import KEY, KeyRange, Run, collect, sort_rows
from pipeline.updating.changes import RebuildError
from pipeline.updating.placing import Placing
from pipeline.workers import Workers


def _write_rows(
    job: tuple[int, KeyRange, int, np.ndarray],
    old: Shards,
    is_replaced: bool,
    runs: Sequence[Run],
    folder: Path,
) -> None:
    """The job has the first old row that may belong here, and where it and those after it go."""
    number, span, first, targets = job
    earlier = old.slice(first, first + len(targets))
    earlier = (earlier.select(["id"]) if is_replaced else earlier).append_column(
        KEY, pa.array(targets, pa.int64())
    )
    rows = pa.concat_tables([collect(runs, span), earlier.filter(targets >= 0)], promote_options="default")
    write_table(shard_path(folder, number), sort_rows(rows).drop_columns(KEY).combine_chunks())


def _update_keys(old: Store, added: Ingested, name: str, placing: Placing, folder: Path) -> None:
    if placing.is_unmoved:
        for file in ("keys.npy", "sorted_keys.npy", "sorted_positions.npy"):
            share(old.rows(name).folder / file, folder / file)
        return
    positions = placing.moved[old.array(name, "sorted_positions")]
    fresh = added.array(name, "keys")[placing.is_new]
    keys, positions = old.array(name, "sorted_keys")[positions >= 0], positions[positions >= 0]
    places = np.searchsorted(keys, fresh)
    write_keys(
        folder, np.insert(keys, places, fresh), np.insert(positions, places, placing.placed[placing.is_new])
    )


def update_nodes(
    old: Store, added: Ingested, name: str, placing: Placing, is_replaced: bool, workers: Workers, root: Path
) -> dict[str, Any]:
    """Returns the type's facts. `is_replaced` says that the added rows are its whole node table."""
    folder, rows, facts, moved = root / old.place(name), old.rows(name), added.nodes[name], placing.moved
    _update_keys(old, added, name, placing, folder)
    listed, has_row = np.zeros(placing.count, bool), placing.is_new.copy()
    newly_listed = added.numbers(name, 0, facts["listed"])
    if not is_replaced:
        listed[moved[old.array(name, "listed")]] = True
    if listed[placing.placed[newly_listed]].any():
        raise RebuildError("a new file repeats a node's id")
    listed[placing.placed[newly_listed]] = has_row[newly_listed] = True
    save_array(folder / "listed.npy", listed)

    # From the added rows. The last place stands for nodes that are gone.
    is_written = np.zeros(placing.count + 1, bool)
    is_written[placing.placed[has_row]] = is_written[-1] = True
    runs, row_bytes = spill_nodes(
        added, name, np.where(has_row, placing.placed, -1), workers, root / "scratch"
    )
    row_bytes = max(row_bytes, rows.nbytes // max(len(rows), 1))
    step = max(1, workers.share_of(row_bytes * placing.count) // row_bytes)
    reached, targets = np.maximum.accumulate(moved), np.where(is_written[moved], -1, moved)
    # Each old file's rows, and the new ones that follow them, make a span.
    ends = np.append(np.where(moved < 0, placing.count, moved), placing.count)
    later = np.minimum.accumulate(ends[::-1])[::-1]
    cuts = [0, *(int(later[start]) for start, _ in list(rows)[1:]), placing.count]
    jobs, counts = [], list[int]()
    for (start, path), size, (low, high) in zip(rows, rows.counts, pairwise(cuts), strict=True):
        if not is_replaced and size == high - low and (targets[start : start + size] >= 0).all():
            share(path, shard_path(folder, len(counts)))
            counts.append(size)
            continue
        pieces = max((high - low) // step, high > low or not placing.count)
        for span in pairwise(np.linspace(low, high, pieces + 1).astype(int).tolist()):
            first, last = np.searchsorted(reached, span).tolist()
            jobs.append((len(counts), span, first, targets[first:last]))
            counts.append(span[1] - span[0])
    workers.map("Writing nodes", _write_rows, jobs, rows, is_replaced, runs, folder)
    for run in runs:
        run.path.unlink()
    return facts | {
        "count": placing.count,
        "listed": int(listed.sum()),
        "bounds": placing.bounds,
        "shards": counts,
    }

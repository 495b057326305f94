"""Sorting rows by an int64 key, out of core: tasks spill sorted runs, then each merges a range of keys."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from pipeline.store.radix import order_of, sorted_keys
from pipeline.store.shards import read_table, write_table

KEY = "sort_key"
KeyRange = tuple[int, int]
_SAMPLES = 512


@dataclass(frozen=True)
class Run:
    path: Path
    nbytes: int
    sample: np.ndarray  # keys at even steps through the run


def keys_of(table: pa.Table) -> np.ndarray:
    return table[KEY].to_numpy()


def sort_rows(table: pa.Table) -> pa.Table:
    if table.num_columns == 1:
        return pa.table({KEY: sorted_keys(keys_of(table))})
    return table.take(order_of(keys_of(table)))


def spill(path: Path, ordered: pa.Table) -> Run:
    write_table(path, ordered.combine_chunks())
    return Run(path, ordered.nbytes, keys_of(ordered)[:: len(ordered) // _SAMPLES + 1].copy())


def even_ranges(runs: Sequence[Run], nbytes: int) -> list[KeyRange]:
    """Ranges of about `nbytes` each that cover every key, however skewed the keys are."""
    keys = np.concatenate([run.sample for run in runs])
    sizes = np.concatenate([np.full(len(run.sample), run.nbytes / max(len(run.sample), 1)) for run in runs])
    order = np.argsort(keys)
    bucket = np.cumsum(sizes[order]) // nbytes
    cuts = np.unique(keys[order][1:][np.diff(bucket) > 0]).tolist()
    return list(pairwise([0, *cuts, np.iinfo(np.int64).max]))


def collect(runs: Sequence[Run], key_range: KeyRange) -> pa.Table:
    """The rows whose keys are in the range, in no particular order. Columns that a run lacks are null."""
    parts = []
    for run in runs:
        table = read_table(run.path)
        low, high = np.searchsorted(keys_of(table), key_range)
        parts.append(table.slice(low, high - low))
    return pa.concat_tables(parts, promote_options="default")

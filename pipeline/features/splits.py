"""Which rows are for training, validation and test."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn.hashing import draw, mix, salt, unit
from pipeline.config.task import Dates, TaskConfig, microseconds
from pipeline.errors import UserError

NONE, TRAIN, VAL, TEST = -1, 0, 1, 2
_PURPOSE = 0x5B117


def pair_keys(src: np.ndarray, dst: np.ndarray, within_type: bool) -> np.ndarray:
    """One key for every copy of a pair of nodes, in either direction, from the nodes' keys."""
    if within_type:
        src, dst = np.minimum(src, dst), np.maximum(src, dst)
    return mix(draw(src, 0) ^ dst)


def has_label(labels: pa.ChunkedArray) -> np.ndarray:
    if pa.types.is_floating(labels.type):
        return np.asarray(pc.is_finite(labels).fill_null(False))
    if pa.types.is_fixed_size_list(labels.type):
        listed = np.array(labels.is_valid())
        flags = np.asarray(pc.list_flatten(labels)).reshape(-1, labels.type.list_size)
        listed[listed] = np.isfinite(flags).any(axis=1)
        return listed
    return np.asarray(labels.is_valid())


def assign_splits(table: pa.Table, keys: np.ndarray, task: TaskConfig, fold: int | None = None) -> np.ndarray:
    """From the split column, or else from (seed, key) alone, so that no other row can move this one.

    With `fold`, that one of `task.folds` is the test set and the next is for validation. A row
    whose label is missing is in no split.
    """
    place = unit(mix(keys ^ salt(task.split_seed, _PURPOSE)))
    if fold is not None and task.folds:
        turn = ((place * task.folds).astype(np.int64) - fold) % task.folds
        splits = np.select([turn == 0, turn == 1], [TEST, VAL], TRAIN).astype(np.int8)
    elif isinstance(task.split, tuple):
        splits = np.searchsorted(np.cumsum(task.split[:2]), place, side="right").astype(np.int8)
    elif task.split_column is None:  # dates, which `split_by_time` applies
        splits = np.full(len(keys), TRAIN, np.int8)
    else:
        splits = table["split"].fill_null(NONE).to_numpy()
    return np.where(has_label(table["label"]), splits, NONE) if "label" in table.column_names else splits


def split_by_time(times: np.ndarray, task: TaskConfig) -> np.ndarray:
    """The earliest rows train, and the latest test. Rows of one time stay together."""
    if isinstance(task.split, Dates):
        starts = [microseconds(task.split.val), microseconds(task.split.test)]
        return np.searchsorted(starts, times, side="right").astype(np.int8)
    assert isinstance(task.split, tuple)
    _, places, counts = np.unique(times, return_inverse=True, return_counts=True)
    _, has_val, has_test = (int(share > 0) for share in task.split)
    if len(times) and len(counts) <= has_val + has_test:
        raise UserError(
            f"The examples have {len(counts)} distinct times, too few for a split by time. "
            "Check the time column, or set task.split_by: id."
        )
    before = np.cumsum([0, *counts]) / max(len(times), 1)
    val, test = (int(np.abs(before - share).argmin()) for share in np.cumsum(task.split[:2]))
    test = min(max(test, 1 + has_val), len(counts) - has_test)
    val = min(max(val, 1), test - has_val) if has_val else test
    return np.searchsorted([val, test], places, side="right").astype(np.int8)

"""Which rows are for training, validation and test."""

import numpy as np
import pyarrow as pa

from gnn.hashing import mix, salt, unit
from pipeline.config.job import TaskConfig

NONE, TRAIN, VAL, TEST = -1, 0, 1, 2
_PURPOSE = 0x5B117


def assign_splits(table: pa.Table, keys: np.ndarray, task: TaskConfig) -> np.ndarray:
    """From the split column, or else from (seed, key) alone: no other row can move this one.

    A row whose label is missing is in no split.
    """
    if isinstance(task.split, tuple):
        place = unit(mix(keys ^ salt(task.split_seed, _PURPOSE)))
        splits = np.searchsorted(np.cumsum(task.split[:2]), place, side="right").astype(np.int8)
    else:
        splits = table["split"].fill_null(NONE).to_numpy()
    return np.where(table["label"].is_valid(), splits, NONE) if "label" in table.column_names else splits

"""Which examples a model, or any that it started from, was trained on.

Only the lowest hashes are kept, so of a large task it can vouch for a sample of the examples.
"""

from pathlib import Path

import numpy as np

from gnn.hashing import mix

SEEN = "trained.keys"
_MOST = 1 << 18


def _read(folder: Path) -> np.ndarray:
    return np.fromfile(folder / SEEN, "<i8")


def write_seen(folder: Path, keys: np.ndarray, parent: Path | None) -> None:
    hashes = np.concatenate([np.sort(mix(keys))[: 2 * _MOST], *([_read(parent)] if parent else [])])
    np.unique(hashes)[:_MOST].astype("<i8").tofile(folder / SEEN)


def never_seen(folder: Path, keys: np.ndarray) -> np.ndarray:
    seen, hashes = _read(folder), mix(keys)
    return ~np.isin(hashes, seen) & (len(seen) < _MOST or hashes < seen[-1])

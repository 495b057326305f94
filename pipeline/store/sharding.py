"""One rank's part of a store."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gnn.spread import Post, Spread
from pipeline.store.arrays import map_array


def divide_partitions(bounds: Sequence[int], ranks: int) -> np.ndarray:
    """Where each rank's nodes start. Ranks get equally many partitions, and share any left over."""
    parts = len(bounds) - 1
    return np.interp(np.arange(ranks + 1) * parts / ranks, np.arange(parts + 1), bounds).astype(np.int64)


@dataclass(frozen=True)
class Shard:
    """With no `post` it has no rows at all."""

    post: Post | None = None
    ranks: int = 1

    def open(
        self, path: Path, bounds: Sequence[int], indptr: np.ndarray | None = None
    ) -> Spread | np.ndarray:
        if self.post is None:
            return map_array(path, range(0))
        starts = divide_partitions(bounds, self.ranks)
        starts = starts if indptr is None else indptr[starts]
        own = range(*starts[self.post.rank : self.post.rank + 2].tolist())
        return Spread(map_array(path, own), starts, self.post)

"""Arrays whose rows are divided among the ranks, for a graph that fits no host.

Only arrays with a row for each edge, and features, are spread. Reading one is a collective: every rank
must make the same calls in the same order, with whatever rows it needs itself.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

Answer = Callable[..., Sequence[np.ndarray]]


class Post(Protocol):
    rank: int

    def ask(
        self, counts: np.ndarray, answer: Answer, *columns: np.ndarray, into: np.ndarray | None = None
    ) -> list[np.ndarray]: ...


@dataclass(frozen=True)
class Spread:
    """Rank r has rows `bounds[r]` to `bounds[r + 1]`.

    `local` has the whole array's shape, so that kernels need no offsets, but only this rank's rows are
    behind it.
    """

    local: np.ndarray
    bounds: np.ndarray
    post: Post

    def __len__(self) -> int:
        return len(self.local)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.local.shape

    @property
    def own(self) -> range:
        return range(*self.bounds[self.post.rank : self.post.rank + 2].tolist())

    def ask(self, places: np.ndarray, answer: Answer, *columns: np.ndarray) -> list[np.ndarray]:
        owners = np.searchsorted(self.bounds[1:-1], places, side="right").astype(np.int16)
        order, counts = np.argsort(owners, kind="stable"), np.bincount(owners, minlength=len(self.bounds) - 1)
        back = np.empty_like(order)
        back[order] = np.arange(len(order))
        answers = self.post.ask(counts, answer, *(column.take(order, axis=0) for column in columns))
        return [values.take(back, axis=0) for values in answers]

    def take(self, ids: np.ndarray, axis: int = 0) -> np.ndarray:
        own = self.own
        far = np.flatnonzero((ids < own.start) | (ids >= own.stop))
        [fetched] = self.ask(ids[far], lambda asked: [self.local.take(asked, axis=0)], ids[far])
        if len(far) == len(ids):
            return fetched
        rows = self.local[own.start : own.stop].take(ids - own.start, axis=0, mode="clip")
        rows[far] = fetched
        return rows


def local(array: Any) -> Any:
    return array.local if isinstance(array, Spread) else array


def beside_edges(
    by_edge: Any, indptr: np.ndarray, nodes: np.ndarray, answer: Answer, *columns: np.ndarray
) -> Sequence[np.ndarray]:
    """answer(*columns), with each row computed where its node's edges are."""
    if isinstance(by_edge, Spread):
        return by_edge.ask(indptr.take(nodes), answer, *columns)
    return answer(*columns)

"""Batched questions between ranks, as all-to-all collectives on the host."""

import threading

import numpy as np
import torch
from torch import distributed

from gnn.distributed import Ranks
from gnn.spread import Answer


class Exchange:
    """The thread that makes it and the loader's thread each get a group, so their calls can overlap."""

    def __init__(self, ranks: Ranks) -> None:
        self.rank, self._thread = ranks.rank, threading.get_ident()
        self._groups = [distributed.new_group(backend="gloo") for _ in range(2)]

    def _swap(
        self, rows: np.ndarray, sent: np.ndarray, received: np.ndarray, into: np.ndarray | None = None
    ) -> np.ndarray:
        out = np.empty((received.sum(), *rows.shape[1:]), rows.dtype) if into is None else into
        size = rows.itemsize * int(np.prod(rows.shape[1:]))
        target, source = (
            torch.from_numpy(np.require(part, None, ["C", "W"]).reshape(-1).view(np.uint8))
            for part in (out, rows)
        )
        group = self._groups[threading.get_ident() != self._thread]
        distributed.all_to_all_single(
            target, source, (received * size).tolist(), (sent * size).tolist(), group
        )
        return out

    def ask(
        self, counts: np.ndarray, answer: Answer, *columns: np.ndarray, into: np.ndarray | None = None
    ) -> list[np.ndarray]:
        """The first counts[0] rows go to rank 0, and so on. `answer` gives arrays with a row for each."""
        asked = self._swap(counts, np.ones_like(counts), np.ones_like(counts))
        answers = answer(*(self._swap(column, counts, asked) for column in columns))
        return [self._swap(values, asked, counts, into) for values in answers]

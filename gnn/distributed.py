"""This process's place among the ranks. One rank needs no process group."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from torch import distributed

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1
    device: torch.device = torch.device("cpu")  # noqa: RUF009
    sharded: bool = False  # each holds only its part of the graph

    def share(self, items: np.ndarray) -> np.ndarray:
        """This rank's consecutive part of `items`. Parts differ by one at most, and may be empty."""
        return np.array_split(items, self.size)[self.rank]

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in rank order, on every rank."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def join(self, rows: torch.Tensor) -> torch.Tensor:
        """Every rank's rows, one after another, on every rank."""
        if self.size == 1:
            return rows
        counts = self.gather(len(rows))
        parts = [rows.new_zeros(max(counts), *rows.shape[1:]) for _ in range(self.size + 1)]
        parts[0][: len(rows)] = rows
        distributed.all_gather(parts[1:], parts[0])
        return torch.cat([part[:count] for part, count in zip(parts[1:], counts, strict=True)])

    def wait(self) -> None:
        self.gather(None)

    def add_up(self, values: torch.Tensor) -> None:
        """In place, over all ranks."""
        if self.size > 1:
            distributed.all_reduce(values)

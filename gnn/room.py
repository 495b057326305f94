"""Where layer-wise inference keeps whole tables of states and products."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from gnn.arrays import fetch, shared
from gnn.distributed import Ranks
from gnn.kernels.dense import linear
from gnn.schema import Slot

CHUNK_VALUES = 1 << 22


class Tables(Protocol):
    """Where states live that don't fit in memory, or that others read: a float32 table for each slot.

    Every rank creates and releases each of them.
    """

    finished: int  # how many steps an earlier attempt has left in them

    def create(self, slot: Slot, shape: tuple[int, int]) -> None: ...
    def write(self, slot: Slot, start: int, rows: np.ndarray) -> None: ...
    def read(self, slot: Slot, rows: range | None = None) -> np.ndarray: ...
    def release(self, slot: Slot) -> None: ...

    def settle(self, step: int, written: Mapping[Slot, range]) -> None:
        """Returns once every rank has written its rows."""


class Room:
    """States on the device while its budget lasts, and in `tables` otherwise."""

    def __init__(self, tables: Tables, device: torch.device, budget: int) -> None:
        self.tables, self.device, self.budget = tables, device, budget
        self._held: dict[Slot, Tensor] = {}
        self._private: set[Slot] = set()

    def _fits(self, shape: tuple[int, ...]) -> bool:
        return 4 * shape[0] * shape[1] <= self.budget - sum(table.nbytes for table in self._held.values())

    def create(self, slot: Slot, shape: tuple[int, int], is_private: bool) -> None:
        if not (is_private and self._fits(shape)):
            self.tables.create(slot, shape)
            return
        self._private.add(slot)
        if self.device.type == "cpu":  # NumPy asks for huge pages, which scattered reads need
            self._held[slot] = torch.from_numpy(np.empty(shape, np.float32))
        else:
            self._held[slot] = torch.empty(shape, device=self.device)

    def write(self, slot: Slot, start: int, rows: Tensor) -> None:
        if slot in self._held:
            self._held[slot][start : start + len(rows)] = rows
        else:
            self.tables.write(slot, start, fetch(rows))

    def read(self, slot: Slot) -> Tensor:
        if slot in self._held:
            return self._held[slot]
        table = shared(self.tables.read(slot))
        if self.device.type == "cuda" and self._fits(table.shape):
            table = self._held[slot] = table.to(self.device)
        return table

    def release(self, slot: Slot) -> None:
        self._held.pop(slot, None)
        if slot in self._private:
            self._private.remove(slot)
        else:
            self.tables.release(slot)


class Products:
    """One step's products of whole tables, each computed when its first chunk asks for it."""

    def __init__(self, room: Room, ranks: Ranks) -> None:
        self.room, self.rank, self.share = room, ranks.rank, 1 / ranks.size
        self.known: dict[Slot, tuple[int, Tensor, Tensor]] = {}

    def __call__(self, x: Tensor, weight: Tensor) -> Tensor:
        for address, known_weight, product in self.known.values():
            if address == x.data_ptr() and torch.equal(known_weight, weight):
                return product
        slot = Slot(f"rank {self.rank}", f"product {len(self.known)}")
        step = max(1, CHUNK_VALUES // x.shape[1])
        self.room.create(slot, (len(x), len(weight)), is_private=True)
        for start in range(0, len(x), step):
            self.room.write(slot, start, linear(x[start : start + step], weight))
        self.known[slot] = x.data_ptr(), weight, self.room.read(slot).to(x.device)
        return self.known[slot][2]

"""What goes to the GPU: everything if it fits, and otherwise as many feature rows as do."""

from dataclasses import dataclass, fields, replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from gnn.arrays import send, shared
from gnn.graph import Adjacency, Graph
from gnn.held_rows import HeldRows
from gnn.paging import read_at_random
from gnn.schema import FEATURES, Slot
from gnn.spread import Spread

_SHARE = 0.6  # of the GPU's free memory. Steps need the rest.
_BLOCK_VALUES = 1 << 24
_HOT_SHARE = 0.25  # of a rank's own rows, in a spread graph


class HotRows:
    """A host table whose most read rows are kept on the device. The others come through pinned memory."""

    def __init__(self, table: np.ndarray, demand: np.ndarray, count: int, device: torch.device) -> None:
        hot = np.sort(np.argpartition(-demand, count)[: max(count, 1)])
        self._table, self._places = shared(table), np.full(len(table), -1, np.int32)
        self._places[hot] = np.arange(len(hot))
        self._cache = self._table.new_empty(len(hot), table.shape[1], device=device)
        step = max(1, _BLOCK_VALUES // table.shape[1])
        for start in range(0, len(hot), step):
            self._cache[start : start + step] = torch.from_numpy(table[hot[start : start + step]])

    def rows(self, ids: np.ndarray) -> Tensor:
        places, device = self._places.take(ids), self._cache.device
        cold = np.flatnonzero(places < 0)
        staged = self._table.new_empty(len(cold), self._table.shape[1], pin_memory=device.type == "cuda")
        torch.index_select(self._table, 0, torch.from_numpy(ids[cold]), out=staged)
        rows = self._cache.index_select(0, send(places.clip(min=0), device))
        return rows.index_copy_(0, send(cold, device), send(staged, device))


Features = dict[Slot, Tensor | HotRows | HeldRows]


def is_in_place(table: Tensor | HotRows | HeldRows, device: torch.device) -> bool:
    if isinstance(table, HeldRows):
        return device.type == "cpu"
    return isinstance(table, Tensor) and table.device.type == device.type


@dataclass(frozen=True)
class Placed:
    graph: Graph  # on the host
    device: torch.device
    features: Features
    resident: Graph | None = None  # all of it on the device
    is_paged: bool = False  # the features are larger than the host's memory

    @property
    def in_place(self) -> set[str]:
        """The types whose rows kernels can read where they are."""
        return {slot.node_type for slot, table in self.features.items() if is_in_place(table, self.device)}


def _arrays(edges: Adjacency) -> dict[str, np.ndarray]:
    values = {field.name: getattr(edges, field.name) for field in fields(edges)}
    return {name: array for name, array in values.items() if isinstance(array, np.ndarray)}


def device_budget(device: torch.device) -> int:
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(_SHARE * (torch.cuda.mem_get_info(device)[0] + cached))


def _demand(graph: Graph, name: str) -> np.ndarray:
    """A row is read about as often as its node sends."""
    sent = (edges.out_degree for relation, edges in graph.adjacency.items() if relation.src == name)
    return sum(sent, np.zeros(graph.num_nodes(name), np.float32))


def place(graph: Graph, device: torch.device, budget: int | None = None, memory: int | None = None) -> Placed:
    """In bytes, `budget` is the device's and `memory` the host's. The CPU uses the arrays where they are."""
    placed = _place(graph, device, budget)
    if (
        memory is None
        or graph.is_spread
        or placed.resident
        or sum(rows.nbytes for rows in graph.features.values()) <= memory
    ):
        return placed
    for rows in graph.features.values():
        read_at_random(rows)
    return replace(placed, is_paged=True)


def _place(graph: Graph, device: torch.device, budget: int | None) -> Placed:
    if graph.is_spread or (budget is None and device.type != "cuda"):
        tables: Features = {
            Slot(name, FEATURES): HeldRows(rows, _demand(graph, name), _HOT_SHARE)
            if isinstance(rows, Spread)
            else shared(rows)
            for name, rows in graph.features.items()
        }
        return Placed(graph, device, tables)
    budget = device_budget(device) if budget is None else budget
    size, features = sum(rows.nbytes for rows in graph.features.values()), Features()

    def upload(values: np.ndarray) -> Tensor:
        return shared(values).to(device)

    for name, rows in graph.features.items():
        if size <= budget or not len(rows):
            features[Slot(name, FEATURES)] = upload(rows)
        else:
            features[Slot(name, FEATURES)] = HotRows(
                rows, _demand(graph, name), len(rows) * budget // size, device
            )
    size += sum(array.nbytes for edges in graph.adjacency.values() for array in _arrays(edges).values())
    if size + sum(keys.nbytes for keys in graph.keys.values()) > budget or graph.schema.timed:
        return Placed(graph, device, features)
    # The same classes, holding tensors.
    moved: dict[str, Any] = {
        "keys": {name: upload(keys) for name, keys in graph.keys.items()},
        "features": {slot.owner: table for slot, table in features.items()},
        "adjacency": {
            relation: replace(
                edges, **{name: cast(Any, upload(array)) for name, array in _arrays(edges).items()}
            )
            for relation, edges in graph.adjacency.items()
        },
    }
    return Placed(graph, device, features, Graph(**moved))

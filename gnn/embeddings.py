"""Learned vectors for the nodes of a type, with updates that touch only a batch's rows."""

import numpy as np
import torch
from torch import Tensor, nn

from gnn.arrays import Array, send, take
from gnn.distributed import Ranks

# This share of nodes is trained without its vector, so that the model also serves nodes that have none.
_FORGOTTEN = 0.25


class Embeddings(nn.Module):
    """Rows are found by key, the hash of the user's id.

    They start at zero, which an unknown node gets too.
    """

    keys: Tensor  # sorted
    rows: Tensor

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.register_buffer("keys", torch.zeros(count, dtype=torch.int64))
        self.register_buffer("rows", torch.zeros(count, width))
        self._places: Tensor | None = None
        self._lent: tuple[Tensor, Tensor] | None = None

    def adopt(self, keys: np.ndarray) -> None:
        """Hold a row for each of these nodes, which are to be trained on. Known ones keep theirs."""
        device, order = self.rows.device, np.argsort(keys)
        ordered = send(keys[order], device)
        self.rows, self.keys = self._find(ordered), ordered
        self._places = send(np.argsort(order), device)

    def _find(self, keys: Tensor) -> Tensor:
        if not len(self.keys):
            return self.rows.new_zeros(len(keys), self.rows.shape[1])
        places = torch.searchsorted(self.keys, keys).clamp_(max=len(self.keys) - 1)
        return self.rows.index_select(0, places) * (self.keys[places] == keys)[:, None]

    def forward(self, keys: Array, nodes: Array, streams: Tensor) -> Tensor:
        """`keys` has all nodes of the type. `streams` is read only in training."""
        device = self.rows.device
        if self._places is None:
            return self._find(send(take(keys, nodes), device))
        places = self._places.index_select(0, send(nodes, device))
        rows = self.rows.index_select(0, places)
        if not self.training:
            return rows
        self._lent = places, rows.requires_grad_()
        return rows * ((streams & 0xFFFF) >= _FORGOTTEN * 0x10000)[:, None]

    def gradient(self) -> tuple[Tensor, Tensor]:
        """After a backward pass: the places of the rows that it read, and their gradients."""
        (places, lent), self._lent = self._lent or (self.keys[:0], self.rows[:0]), None
        return places, torch.zeros_like(lent) if lent.grad is None else lent.grad

    @torch.no_grad()
    def update(self, places: Tensor, gradient: Tensor, squares: Tensor, lr: float, ranks: Ranks) -> None:
        """Adagrad with one sum of `squares` a row. Every rank applies all ranks' gradients."""
        places, order = ranks.join(places).sort(stable=True)
        # A node may come several times. Its gradients meet in its first place, and the others get none.
        firsts = torch.searchsorted(places, places)
        gradient = ranks.join(gradient).index_select(0, order)
        gradient = torch.zeros_like(gradient).index_add_(0, firsts, gradient)
        squares.index_add_(0, places, gradient.square().mean(dim=1))
        steps = -lr / (squares.index_select(0, places).sqrt() + 1e-10)
        self.rows.index_add_(0, places, gradient.mul_(steps[:, None]))

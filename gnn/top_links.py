"""Each node's best new links, without holding all pairs' scores."""

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from gnn.graph import Graph
from gnn.model import Model
from gnn.sampling.search import first_edge
from gnn.schema import Relation
from gnn.tasks.readouts import Product

_TILE_VALUES = 1 << 22


@njit(parallel=True, cache=True)
def _keep_best(
    scores: np.ndarray,
    sources: np.ndarray,
    first: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    keys: np.ndarray,
    within_type: bool,
    best: np.ndarray,
    targets: np.ndarray,
) -> None:
    """Merge one tile into each source's sorted list. Only a score that would enter it is looked up."""
    last = best.shape[1] - 1
    for row in prange(len(sources)):
        for column, score in enumerate(scores[row]):
            if score > best[row, last]:
                target = first + column
                if (
                    not (within_type and target == sources[row])
                    and first_edge(indptr, indices, keys, sources[row], target) < 0
                ):
                    slot = last
                    while slot and best[row, slot - 1] < score:
                        best[row, slot], targets[row, slot] = best[row, slot - 1], targets[row, slot - 1]
                        slot -= 1
                    best[row, slot], targets[row, slot] = score, target


@torch.no_grad()
def top_links(
    model: Model,
    graph: Graph,
    relation: Relation,
    sources: np.ndarray,
    src_states: Tensor,
    dst_states: Tensor,
    count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """[sources, count] destinations that aren't linked yet, best first, and their outputs. -1 pads a list."""
    stored, readout = graph.adjacency[relation], model.readout
    best = np.full((len(sources), count), -np.inf, np.float32)
    targets = np.full((len(sources), count), -1, np.int32)
    own = src_states.index_select(0, torch.from_numpy(sources))
    queries = readout.queries(own) if isinstance(readout, Product) else None
    step = max(1, _TILE_VALUES // (len(own) if queries is not None else own.numel()))
    for first in range(0, len(dst_states), step):
        tile = dst_states[first : first + step]
        if isinstance(readout, Product) and queries is not None:
            scores = torch.addmm(readout.bias, queries, tile.T)
        else:
            scores = readout([own[:, None], tile[None]], None)
        keys, within_type = graph.keys[relation.src], relation.src == relation.dst
        _keep_best(
            scores.numpy(), sources, first, stored.indptr, stored.indices, keys, within_type, best, targets
        )
    return targets, best

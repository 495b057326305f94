"""Moving single nodes: to even out edges and training nodes at once, and to lower the cut."""

import numpy as np
from numba import njit, prange

from gnn.intrinsics import prefetch
from pipeline.store.csc import Csc

TOLERANCE = 1.05
_GROUP = 1024


@njit(parallel=True, cache=True)
def _appraise(
    start: int,
    offsets: np.ndarray,
    sources: np.ndarray,
    part: np.ndarray,
    closed: np.ndarray,
    fallback: int,
    targets: np.ndarray,
    gains: np.ndarray,
) -> None:
    """For each node, the best other partition that isn't closed, and how many cut edges a move there
    saves.
    """
    rows = len(offsets) - 1
    for group in prange((rows + _GROUP - 1) // _GROUP):
        votes, used = np.zeros(len(closed), np.int64), np.empty(len(closed) + 1, np.int16)
        for row in range(group * _GROUP, min(group * _GROUP + _GROUP, rows)):
            node, distinct = start + row, 0
            for edge in range(offsets[row], offsets[row + 1]):
                prefetch(part, np.int64(sources[min(edge + 32, len(sources) - 1)]))
                if sources[edge] != node:
                    other = part[sources[edge]]
                    used[distinct] = other
                    distinct += votes[other] == 0
                    votes[other] += 1
            best, most, own = fallback, 0, votes[part[node]]
            for other in used[:distinct]:
                if other != part[node] and not closed[other] and votes[other] > most:
                    best, most = other, votes[other]
                votes[other] = 0
            targets[row], gains[row] = best, most - own


@njit(cache=True)
def _move(
    nodes: np.ndarray,
    targets: np.ndarray,
    part: np.ndarray,
    loads: np.ndarray,
    totals: np.ndarray,
    caps: np.ndarray,
    relieve: int,
) -> int:
    """Move the nodes in turn, where there is room. Returns how many moved.

    With `relieve` set to a kind of load, nodes leave only partitions over that cap, and go to the
    emptiest one if their target is full. Later kinds of load may then overflow: their turn follows.
    """
    moved, checked = 0, len(caps) if relieve < 0 else relieve + 1
    for index, node in enumerate(nodes):
        source, target = part[node], np.int64(targets[index])
        if relieve >= 0:
            if totals[relieve, source] <= caps[relieve]:
                continue
            if totals[relieve, target] + loads[relieve, node] > caps[relieve]:
                target = np.argmin(totals[relieve])
        fits = target != source
        for kind in range(checked):
            fits &= loads[kind, node] == 0 or totals[kind, target] + loads[kind, node] <= caps[kind]
        if fits:
            for kind in range(len(caps)):
                totals[kind, source] -= loads[kind, node]
                totals[kind, target] += loads[kind, node]
            part[node] = target
            moved += 1
    return moved


class Balancer:
    """`loads` is [kinds, nodes], the kind that matters most first. `part` is changed in place."""

    def __init__(
        self, graph: Csc, part: np.ndarray, parts: int, loads: np.ndarray, tolerances: tuple[float, ...]
    ) -> None:
        self.graph, self.part, self.loads = graph, part, loads
        self.totals = np.array([np.bincount(part, load, parts) for load in loads]).astype(np.int64)
        self.caps = np.ceil(np.array(tolerances) * self.totals.mean(axis=1)).astype(np.int64)

    def _options(
        self, start: int, offsets: np.ndarray, sources: np.ndarray, closed: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        targets, gains = np.empty(len(offsets) - 1, np.int16), np.empty(len(offsets) - 1, np.int32)
        _appraise(start, offsets, sources, self.part, closed, int(closed.argmin()), targets, gains)
        return targets, gains

    def even_out(self) -> int:
        """Relieve overfull partitions of the nodes whose leaving costs least for the load they take along."""
        moved = 0
        for kind, (totals, cap) in enumerate(zip(self.totals, self.caps, strict=True)):
            if (totals > cap).any():
                options = [self._options(*block, totals >= cap) for block in self.graph.blocks()]
                targets, gains = map(np.concatenate, zip(*options, strict=True))
                nodes = np.flatnonzero((totals > cap)[self.part] & (self.loads[kind] > 0))
                nodes = nodes[np.argsort(-gains[nodes] / self.loads[kind, nodes])]
                moved += _move(nodes, targets[nodes], self.part, self.loads, self.totals, self.caps, kind)
        return moved

    def refine(self, rounds: int) -> None:
        """Move each node to where more of its neighbours are, if there is room."""
        nowhere, step = np.zeros(self.totals.shape[1], bool), max(len(self.part) // 64, 1)
        for _ in range(rounds):
            moved = 0
            for start, offsets, sources in self.graph.blocks():
                for first in range(0, len(offsets) - 1, step):
                    targets, gains = self._options(
                        start + first, offsets[first : first + step + 1], sources, nowhere
                    )
                    rows = np.flatnonzero(gains > 0)
                    moved += _move(
                        start + first + rows, targets[rows], self.part, self.loads, self.totals, self.caps, -1
                    )
            if moved <= len(self.part) // 1000:
                break

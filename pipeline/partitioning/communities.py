"""Label propagation with a cap on a community's size. It streams the edges, and keeps arrays by node."""

import numpy as np
from numba import njit, prange

from gnn.hashing import mix
from gnn.intrinsics import prefetch
from pipeline import progress
from pipeline.store.csc import Csc

_SLOTS = 512  # well above the number of voters
_GROUP = 1024
_SETTLED = 0.02


@njit(parallel=True, cache=True)
def _vote(
    start: int,
    offsets: np.ndarray,
    sources: np.ndarray,
    labels: np.ndarray,
    loads: np.ndarray,
    totals: np.ndarray,
    cap: int,
    voters: int,
    salt: int,
    wishes: np.ndarray,
) -> None:
    """Each node's wish: the label with room for it that most of its neighbours have."""
    for group in prange((len(wishes) + _GROUP - 1) // _GROUP):
        seen = np.empty(_SLOTS, np.int32)
        votes = np.zeros(_SLOTS, np.int32)
        used = np.empty(voters, np.int32)
        for row in range(group * _GROUP, min(group * _GROUP + _GROUP, len(wishes))):
            node, distinct = start + row, 0
            for edge in range(offsets[row], min(offsets[row + 1], offsets[row] + voters)):
                prefetch(labels, np.int64(sources[min(edge + 32, len(sources) - 1)]))
                label = labels[sources[edge]]
                slot = label & (_SLOTS - 1)
                while votes[slot] and seen[slot] != label:
                    slot = (slot + 1) & (_SLOTS - 1)
                seen[slot], used[distinct] = label, slot
                distinct += votes[slot] == 0
                votes[slot] += 1
            best, best_score = labels[node], 0
            for slot in used[:distinct]:
                # All nodes break ties alike, so that neighbours agree sooner.
                score = (np.int64(votes[slot]) << 32) | (mix(seen[slot] ^ salt) & 0xFFFFFFFF)
                if score > best_score and (
                    seen[slot] == labels[node] or totals[seen[slot]] + loads[node] <= cap
                ):
                    best, best_score = seen[slot], score
                votes[slot] = 0
            wishes[row] = best


@njit(cache=True)
def _grant(
    start: int, wishes: np.ndarray, labels: np.ndarray, loads: np.ndarray, totals: np.ndarray, cap: int
) -> int:
    moved = 0
    for row, wish in enumerate(wishes):
        node = start + row
        if wish != labels[node] and totals[wish] + loads[node] <= cap:
            totals[labels[node]] -= loads[node]
            totals[wish] += loads[node]
            labels[node] = wish
            moved += 1
    return moved


def find_communities(graph: Csc, loads: np.ndarray, cap: int, rounds: int, voters: int) -> np.ndarray:
    """A label for each node, from 0 with no gaps. The loads under one label add up to `cap` at most.

    A node hears its first `voters` neighbours. They are stored in random order, so that is a fair sample.
    """
    nodes = len(loads)
    labels, totals = np.arange(nodes, dtype=np.int32), loads.astype(np.int64)
    # Nodes vote in parallel on labels that stand still, a small share of them at a time.
    step = max(nodes // 64, 1)
    with progress.bar("Finding communities") as update:
        for turn in range(rounds):
            moved = 0
            for start, offsets, sources in graph.blocks():
                for first in range(0, len(offsets) - 1, step):
                    part = offsets[first : first + step + 1]
                    wishes = np.empty(len(part) - 1, np.int32)
                    _vote(
                        start + first, part, sources, labels, loads, totals, cap, voters, turn << 32, wishes
                    )
                    moved += _grant(start + first, wishes, labels, loads, totals, cap)
            update(turn + 1, rounds)
            if moved <= _SETTLED * nodes:
                break
    return (np.cumsum(totals > 0, dtype=np.int32) - 1)[labels]

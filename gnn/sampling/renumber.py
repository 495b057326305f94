"""The distinct nodes among a hop's ends, in order of first appearance."""

import numpy as np
from numba import njit

from gnn.hashing import STRIDE
from gnn.intrinsics import prefetch

_AHEAD = 16


@njit(nogil=True, cache=True)
def renumber(ids: np.ndarray, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct ids, and each id's place among them.

    `slots` has a zero for every node of the type, and is left so.
    """
    distinct, places, count = np.empty_like(ids), np.empty_like(ids), 0
    for index in range(len(ids)):
        prefetch(slots, ids[min(index + _AHEAD, len(ids) - 1)])
        node = ids[index]
        if slots[node] == 0:
            distinct[count] = node
            count += 1
            slots[node] = count
        places[index] = slots[node] - 1
    for index in range(count):
        slots[distinct[index]] = 0
    return distinct[:count], places


@njit(nogil=True, cache=True)
def renumber_timed(ids: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A node at two times counts as two. The distinct ids, their times, and each pair's place."""
    bits = int(np.log2(len(ids) + 1)) + 2
    slots, last = np.zeros(1 << bits, np.int32), (1 << bits) - 1
    homes = (((times * STRIDE + ids) * STRIDE) >> (64 - bits)) & last
    distinct, moments, places, count = np.empty_like(ids), np.empty_like(times), np.empty_like(ids), 0
    for index in range(len(ids)):
        prefetch(slots, homes[min(index + _AHEAD, len(ids) - 1)])
        node, time, slot = ids[index], times[index], homes[index]
        while slots[slot] and (distinct[slots[slot] - 1] != node or moments[slots[slot] - 1] != time):
            slot = (slot + 1) & last
        if not slots[slot]:
            distinct[count], moments[count] = node, time
            count += 1
            slots[slot] = count
        places[index] = slots[slot] - 1
    return distinct[:count], moments[:count], places

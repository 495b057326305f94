"""Pairs that are not links: each positive keeps its source, and gets other destinations."""

import numpy as np
from numba import njit

from gnn.graph import Graph
from gnn.hashing import draw, mix, unit
from gnn.sampling.search import first_edge
from gnn.schema import Relation

_TRIES = 32
_POOL = 2048


@njit(cache=True)
def _pick(
    indptr: np.ndarray,
    indices: np.ndarray,
    keys: np.ndarray,
    within_type: bool,
    src: np.ndarray,
    streams: np.ndarray,
    pool: np.ndarray,
    out: np.ndarray,
) -> None:
    for row in range(len(src)):
        counter = 0
        for column in range(out.shape[1]):
            for _ in range(_TRIES):
                other = pool[np.int64(unit(draw(streams[row], counter)) * len(pool))]
                counter += 1
                if (
                    not (within_type and other == src[row])
                    and first_edge(indptr, indices, keys, src[row], other) < 0
                ):
                    out[row, column] = other
                    break


class Negatives:
    """A batch's negatives come from one pool of nodes, so they add few seeds however many they are."""

    def __init__(self, known: Graph, relation: Relation, kind: str, count: int) -> None:
        """`known` has the links that mustn't be taken for negatives."""
        self.known, self.relation, self.kind, self.count = known, relation, kind, count
        self._nodes = np.argsort(known.keys[relation.dst]).astype(np.int32)
        if kind == "degree":  # word2vec's exponent; the 1 leaves every node a chance
            self._shares = np.cumsum((np.diff(known.adjacency[relation].indptr)[self._nodes] + 1) ** 0.75)

    def _pool(self, positives: np.ndarray, salt: int) -> np.ndarray:
        if self.kind == "in_batch" and len(positives) > 1:
            return positives
        places = unit(draw(salt, np.arange(max(len(positives), _POOL))))
        if self.kind == "degree":
            return self._nodes[np.searchsorted(self._shares, places * self._shares[-1])]
        return (
            self._nodes
            if len(self._nodes) <= len(places)
            else self._nodes[(places * len(self._nodes)).astype(int)]
        )

    def draw(self, pairs: np.ndarray, keys: np.ndarray, salt: int) -> np.ndarray:
        """[pairs, count] destinations, with -1 where a source has links to nearly all."""
        stored, relation = self.known.adjacency[self.relation], self.relation
        src, dst = np.ascontiguousarray(pairs.T)
        out = np.full((len(pairs), self.count), -1, np.int32)
        within_type, source_keys = relation.src == relation.dst, self.known.keys[relation.src]
        _pick(
            stored.indptr,
            stored.indices,
            source_keys,
            within_type,
            src,
            mix(keys ^ salt),
            self._pool(dst, salt),
            out,
        )
        return out

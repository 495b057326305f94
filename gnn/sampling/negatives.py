"""Pairs that are not links: each positive keeps its source, and gets other destinations."""

import numpy as np

from gnn.graph import Graph
from gnn.hashing import below, draw, mix, unit
from gnn.sampling.search import find_edges
from gnn.schema import Relation

_TRIES = 32
_POOL = 2048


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
        pool, streams, relation = self._pool(pairs[:, 1], salt), mix(keys ^ salt), self.relation
        out, waiting = np.full(len(pairs) * self.count, -1, np.int32), np.arange(len(pairs) * self.count)
        for turn in range(_TRIES):
            rows, columns = np.divmod(waiting, self.count)
            src = pairs[rows, 0]
            others = pool[below(draw(streams[rows], turn * self.count + columns), len(pool))]
            is_taken = find_edges(self.known, relation, src, others)[1] > 0
            is_taken |= (others == src) & (relation.src == relation.dst)
            out[waiting] = np.where(is_taken, -1, others)
            if not len(waiting := waiting[is_taken]):
                break
        return out.reshape(len(pairs), self.count)

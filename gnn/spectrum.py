"""The largest eigenvalue of a graph's Laplacian, which ChebNet scales by."""

import numpy as np

from gnn.graph import Adjacency, row_ranges

_ROUNDS = 200
_BLOCK_EDGES = 1 << 23


def largest_eigenvalue(edges: Adjacency) -> float:
    """Of D − A, in magnitude, by power iteration. It starts at the hubs, where the answer lies."""
    from scipy.sparse import csr_array

    degrees, nodes = np.asarray(edges.in_degree, np.float64), len(edges.in_degree)
    vector, value = degrees**2 * np.random.default_rng(0).uniform(0.5, 1, nodes), 0.0
    for _ in range(_ROUNDS):
        if not (length := np.linalg.norm(vector)):
            break
        vector /= length
        image = degrees * vector
        for start, stop in row_ranges(edges.indptr, _BLOCK_EDGES, _BLOCK_EDGES):
            span = slice(edges.indptr[start], edges.indptr[stop])
            weights = np.ones(span.stop - span.start) if edges.weights is None else edges.weights[span]
            offsets = edges.indptr[start : stop + 1] - span.start
            image[start:stop] -= (
                csr_array((weights, edges.indices[span], offsets), (stop - start, nodes)) @ vector
            )
        vector, before, value = image, value, float(np.linalg.norm(image))
        if abs(value - before) <= 1e-6 * value:
            break
    return value or 2.0

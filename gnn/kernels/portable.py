"""The primitives as plain torch operations, for any device."""

import torch
from torch import Tensor
from torch.nn import functional

from gnn.hashing import draw
from gnn.kernels.dense import linear
from gnn.kernels.edges import Edges


def weighted_sum(edges: Edges, x: Tensor, weights: Tensor | None) -> Tensor:
    """out[v, h] = Σ weights[e, h] · x[u, h] over the edges e from u to v.

    x: [sources, heads or 1, width], weights: [edges, heads], out: [destinations, heads, width].
    """
    indices = edges.indices.long()
    heads = [
        functional.embedding_bag(
            indices,
            x[:, head % x.shape[1]].float(),
            edges.indptr,
            mode="sum",
            per_sample_weights=None if weights is None else weights[:, head].contiguous(),
            include_last_offset=True,
        )
        for head in range(1 if weights is None else weights.shape[1])
    ]
    return torch.stack(heads, dim=1)


def maximum(edges: Edges, x: Tensor) -> Tensor:
    """Each column's largest value among a destination's sources, or 0 with none."""
    return functional.embedding_bag(
        edges.indices.long(), x.float(), edges.indptr, mode="max", include_last_offset=True
    )


def source_scores(edges: Edges, x: Tensor, vectors: Tensor) -> Tensor:
    """out[e, h] = x[u] · vectors[h], u being the source of e."""
    return linear(x, vectors).float().index_select(0, edges.indices)


def softmax(edges: Edges, scores: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
    """Softmax over each destination's edge scores [edges, heads] and its own [destinations, heads]."""
    with torch.no_grad():
        top = own.scatter_reduce(0, edges.destinations[:, None].expand_as(scores), scores, "amax")
    scores, own = (scores - edges.spread(top)).exp(), (own - top).exp()
    total = own.index_add(0, edges.destinations, scores)
    return scores / edges.spread(total), own / total


def dropout_mask(streams: Tensor, width: int, threshold: int) -> Tensor:
    """Which values of each row to keep: those whose 16 random bits reach `threshold`."""
    words = draw(streams[:, None], torch.arange((width + 3) // 4, device=streams.device))
    return words.view(torch.int16)[:, :width] >= threshold

"""Filters of order K in the Laplacian L = D − A, or I − D^-1/2 A D^-1/2.

poly: Σ L^i H W_i (Daigavane et al. 2021).
cheb: Σ T_i(L̃) H W_i, with L̃ = 2L/λmax − I and T_i = 2 L̃ T_{i−1} − T_{i−2} (Defferrard et al. 2016).

The products c_i = H W_i come first. Each hop then folds the last of them into those before it, by
Horner's rule or Clenshaw's, so wide inputs never cross an edge.
"""

import torch
from torch import Tensor, nn

from gnn.block import Block
from gnn.hop import Hop, States
from gnn.kernels.dense import linear
from gnn.layers.weights import glorot
from gnn.options import ModelOptions
from gnn.schema import Relation, Slot
from gnn.steps import Finish, Step


def laplacian(block: Block, x: Tensor, own: Tensor, normalized: bool) -> Tensor:
    """L x. On a directed graph D holds in-degrees, but for out-degrees to the right of A."""
    if not normalized:
        return block.in_degree * own - block.sum(x)
    sending, receiving = (
        torch.where(side > 0, side.rsqrt(), 0) for side in (block.source_out_degree, block.in_degree)
    )
    return block.sum(x, sending, -receiving, own, receiving.new_ones(1))


class Expand(Step):
    def __init__(self, read: Slot, width: int, terms: list[Slot], out: int) -> None:
        super().__init__([read], dict.fromkeys(terms, out))
        self.weights = nn.ParameterList(glorot(out, width) for _ in terms)

    def forward(self, hop: Hop, states: States) -> States:
        own = hop.own(self.reads[0].node_type, states[self.reads[0]])
        products = linear(own, torch.cat(list(self.weights))).float().chunk(len(self.writes), dim=1)
        return dict(zip(self.writes, products, strict=True))


class Fold(Step):
    """From terms (..., c_{j-1}, c_j) to (..., c_{j-1}). With a `finish`, j is 1 and the layer ends."""

    def __init__(
        self,
        relation: Relation,
        terms: list[Slot],
        writes: dict[Slot, int],
        options: ModelOptions,
        before: Slot | None,
        finish: Finish | None,
    ) -> None:
        super().__init__([*terms, *([before] if before else [])], writes, [relation])
        self.terms, self.before, self.options, self.finish = terms, before, options, finish

    def forward(self, hop: Hop, states: States) -> States:
        [relation], options = self.relations, self.options
        name, (*lower, top) = relation.dst, self.terms
        x, own = hop.split(name, states[top])
        moved = laplacian(hop.blocks[relation], x, own, options.laplacian == "normalized")
        terms = [hop.own(name, states[slot]) for slot in lower]
        if options.kind == "cheb":
            moved = moved * (2 / (options.lambda_max or 2)) - own
            if not self.finish:
                moved, terms[0] = 2 * moved, terms[0] - own
        terms[-1] = terms[-1] + moved
        if self.finish:
            terms = [
                self.finish(hop, name, terms[0], hop.own(name, states[self.before]) if self.before else None)
            ]
        return dict(zip(self.writes, terms, strict=True))


def polynomial_steps(
    relation: Relation,
    read: Slot,
    width: int,
    write: Slot,
    finish: Finish,
    options: ModelOptions,
    residual: bool,
) -> list[Step]:
    out = len(finish.bias)
    terms = [write._replace(name=f"{write.name}.c{power}") for power in range(options.order + 1)]
    steps: list[Step] = [Expand(read, width, terms, out)]
    while len(terms) > 2:
        touched = terms[-3 if options.kind == "cheb" else -2 :]
        changed = [slot._replace(name=f"{slot.name}'") for slot in touched[:-1]]
        steps.append(Fold(relation, touched, dict.fromkeys(changed, out), options, None, None))
        terms = terms[: -len(touched)] + changed
    return [*steps, Fold(relation, terms, {write: out}, options, read if residual else None, finish)]

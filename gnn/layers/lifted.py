"""Any layer on a typed graph: one for each relation, summed by destination type.

With SAGE this is R-GCN (Schlichtkrull et al. 2018), and with GAT, relational GAT (Busbridge et al. 2019).
"""

from collections.abc import Callable, Mapping
from functools import reduce

import torch
from torch import Tensor, nn

from gnn.hop import Hop, States
from gnn.kernels.dense import Linear, linear
from gnn.layers import make_layer, takes_any_own_width
from gnn.layers.sage import SAGE
from gnn.layers.weights import glorot
from gnn.schema import FEATURES, Relation, Slot
from gnn.steps import Finish, Step


class Conv(Step):
    """A type that no relation leads to gets a linear map of its own state, so with no `links` this is a
    dense layer.

    Two types' features share no space. Where a layer mixes a node with its neighbours, an adapter takes the
    destinations, which are few, to their sources' space. It may be narrow, so they get a linear map too.
    """

    def __init__(
        self,
        read: str,
        widths: Mapping[str, int],
        write: str,
        finish: Callable[[], Finish],
        links: Mapping[Relation, int],
    ) -> None:
        finishes = [finish() for _ in widths]
        out, options, is_output = len(finishes[0].bias), finishes[0].options, finishes[0].is_output
        super().__init__(
            (Slot(name, read) for name in widths), {Slot(name, write): out for name in widths}, links
        )
        self.read, self.write, self.types, self.lifted = read, write, list(widths), list(links)
        adapts = read == FEATURES and not takes_any_own_width(options)
        self.adapted = [relation for relation in links if adapts and relation.src != relation.dst]
        self.rooted = [
            name
            for name in widths
            if all(relation in self.adapted for relation in links if relation.dst == name)
        ]
        self.layers = nn.ModuleList(
            make_layer(
                options,
                widths[src],
                widths[src if (src, name, dst) in self.adapted else dst],
                out,
                width,
                is_output,
            )
            for (src, name, dst), width in links.items()
        )
        self.adapters = nn.ParameterList(glorot(widths[src], widths[dst]) for src, _, dst in self.adapted)
        self.linears = nn.ModuleList(Linear(widths[name], out, bias=False) for name in self.rooted)
        self.finishes = nn.ModuleList(finishes)
        self.fusable = all(getattr(layer, "fusable", True) for layer in self.layers)

    def _total(self, hop: Hop, name: str, sources: Callable[[str], Tensor], own: Tensor) -> Tensor:
        terms = []
        roots: list[Tensor] = (
            [self.linears[self.rooted.index(name)].get_parameter("weight")] if name in self.rooted else []
        )
        for relation, layer in zip(self.lifted, self.layers, strict=True):
            if relation.dst == name:
                arguments = hop.blocks[relation], sources(relation.src)
                if relation in self.adapted:
                    terms.append(layer(*arguments, linear(own, self.adapters[self.adapted.index(relation)])))
                elif isinstance(layer, SAGE):  # all relations' own terms take one matrix product
                    terms.append(layer.heard(*arguments, own))
                    roots.append(layer.own)
                else:
                    terms.append(layer(*arguments, own))
        total = reduce(Tensor.add_, terms) if terms else None
        if roots:
            return linear(own, reduce(torch.add, roots), onto=total)
        assert total is not None
        return total

    def forward(self, hop: Hop, states: States) -> States:
        pairs = {
            name: hop.split(name, states[Slot(name, self.read)])
            for name in self.types
            if name in hop.destinations
        }

        def sources(name: str) -> Tensor:
            return pairs[name][0] if name in pairs else hop.sending(name, states[Slot(name, self.read)])

        return {
            Slot(name, self.write): self.finishes[self.types.index(name)](
                hop, name, self._total(hop, name, sources, own), own
            )
            for name, (_, own) in pairs.items()
        }

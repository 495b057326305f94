"""A model's weights in another of the same kind, whose input columns or classes differ."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gnn.model import Model, ModelSpec
from gnn.schema import Relation
from gnn.tasks.objectives import Classification

CLASSES = None  # as a key, beside the types and relations whose feature columns changed
Change = str | Relation | None


def _shapes(spec: ModelSpec, grown: Change | tuple[()] = ()) -> dict[str, torch.Size]:
    """Of the weights, with one more column of a table or one more class."""
    graph, objective = replace(spec.graph, learned=dict.fromkeys(spec.graph.learned, 0)), spec.objective
    if grown is CLASSES:
        more = {"counts": (*objective.counts, 1)} if isinstance(objective, Classification) else {}
        objective = objective.model_copy(update=more or {"width": objective.width + 1})
    widths = {name: width + (name == grown) for name, width in graph.widths.items()}
    edges = tuple(
        width + (name == grown) for name, width in zip(graph.relations, graph.edge_widths, strict=True)
    )
    changes = {"graph": replace(graph, widths=widths, edge_widths=edges), "objective": objective}
    return {name: value.shape for name, value in Model(spec.model_copy(update=changes)).state_dict().items()}


def _rearranged(weight: Tensor, axis: int, copies: int, width: int, origins: np.ndarray) -> Tensor:
    """An axis begins with `copies` runs of the columns, such as one for each head. New ones are zero."""
    runs = [np.where(origins < 0, weight.shape[axis], origins + run * width) for run in range(copies)]
    places = np.concatenate([*runs, np.arange(copies * width, weight.shape[axis])])
    return torch.cat([weight, torch.zeros_like(weight.narrow(axis, 0, 1))], axis).index_select(
        axis, torch.tensor(places)
    )


def transplant(
    old: Model, new: Model, origins: Mapping[Change, tuple[int, np.ndarray]], keys: Mapping[str, np.ndarray]
) -> bool:
    """Whether the weights fit. `origins` has the old width, and each new column's old place or -1.

    An axis is found by growing the model and seeing what grows, so no layer needs to know of this.
    """
    weights, usual = dict(old.state_dict()), _shapes(old.spec)
    for change, (width, places) in origins.items():
        if not np.array_equal(places, np.arange(width)):
            for name, shape in _shapes(old.spec, change).items():
                for axis, copies in enumerate(np.subtract(shape, usual.get(name, shape)).tolist()):
                    if copies > 0:
                        weights[name] = _rearranged(weights[name], axis, copies, width, places)
    wanted = _shapes(new.spec)
    if wanted.keys() != weights.keys() or any(
        0 not in wanted[name] and wanted[name] != weights[name].shape for name in wanted
    ):
        return False
    for name, table in new.encoder.complete.embeddings.items():
        earlier = old.encoder.complete.embeddings[name]
        table.keys, table.rows = earlier.keys, earlier.rows
    new.load_state_dict(weights)
    for name, table in new.encoder.complete.embeddings.items():
        table.adopt(keys[name])
    return True

"""Starting from an earlier model's weights, matched by the names of columns and classes."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from gnn.model import Model, ModelSpec
from gnn.schema import Relation
from gnn.transplant import CLASSES, Change, transplant
from pipeline.models.saved import Card, SavedModel
from pipeline.store.graph_store import Store


def origins(old: Sequence[object], new: Sequence[object]) -> np.ndarray:
    """The old place of each new name, or -1."""
    places = {name: place for place, name in enumerate(old)}
    return np.array([places.get(name, -1) for name in new], np.int64)


def _names(card: Card) -> dict[Change, list[object]]:
    names: dict[Change, list[object]] = {
        owner: [
            (encoder.name.casefold(), encoder.kind, column)
            for encoder in encoders
            for column in encoder.columns
        ]
        for owner, encoders in card.encoding.by_owner.items()
    }
    names |= {owner.reversed(): columns for owner, columns in names.items() if isinstance(owner, Relation)}
    labels = card.encoding.labels
    return names | ({CLASSES: list(labels.names)} if labels and labels.names else {})


def _kind(spec: ModelSpec) -> list[object]:
    options = spec.options.model_dump(exclude={"dropout", "input_dropout", "attention_dropout", "lambda_max"})
    graph = spec.graph
    return [
        options,
        spec.level,
        spec.target,
        spec.objective.kind,
        graph.relations,
        [*graph.widths],
        [*graph.learned],
    ]


def warm_weights(parent: SavedModel, card: Card, store: Store, seed: int) -> dict[str, Tensor] | None:
    """None if the two are different kinds of model."""
    new, before, now = card.spec, _names(parent.card), _names(card)
    if _kind(parent.card.spec) != _kind(new) or before.keys() != now.keys():
        return None
    changes = {owner: (len(before[owner]), origins(before[owner], now[owner])) for owner in now}
    model, keys = Model(new, seed), {name: store.array(name, "keys") for name in new.graph.learned}
    return dict(model.state_dict()) if transplant(parent.load(), model, changes, keys) else None

"""A model on disk: `model.json` and `weights.safetensors`. It carries all it needs, and no pickle."""

import json
import os
import sys
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from gnn.distributed import Ranks
from gnn.exchange import Exchange
from gnn.graph import Graph
from gnn.model import Model, ModelSpec
from gnn.options import Options
from gnn.schema import GRAPH, Relation
from pipeline.errors import UserError
from pipeline.features.dataset import Encoding
from pipeline.features.matrices import View, encode_store
from pipeline.features.subgraph import Subgraph, snapshot
from pipeline.ingestion.plan import Kinds
from pipeline.store.artifact import FORMAT, check_format, fingerprint
from pipeline.store.files import checksum
from pipeline.store.graph_store import Store
from pipeline.store.sharding import Shard
from pipeline.workers import Workers

CARD, WEIGHTS, RECORD = "model.json", "weights.safetensors", "record.json"
ALLOWED = "GRAPHMILL_ALLOW_CLASSES"


class Card(Options):
    format: int = FORMAT
    spec: ModelSpec
    encoding: Encoding
    feature_dtype: str
    edges: tuple[tuple[Relation, str], ...]  # how each relation was read
    tables: dict[str, Any]  # the config's `graph` and `task`, without their paths


def describe_edges(store: Store) -> tuple[tuple[Relation, str], ...]:
    return tuple(
        (relation, f"{'un' * (not facts['weighted'])}weighted and {'un' * facts['undirected']}directed")
        for relation, facts in store.relations.items()
    )


def make_importable(code: str | None) -> None:
    """Last on the path, so that a user's files can't shadow installed packages."""
    if code and code not in sys.path:
        sys.path.append(code)


def rank_view(view: View, ranks: Ranks) -> View:
    """What this rank holds of it."""
    shard = Shard(Exchange(ranks), ranks.size) if ranks.sharded else None
    return replace(view, store=replace(view.store, shard=shard))


def shardable_bytes(spec: ModelSpec, view: View) -> int | None:
    """A master node over a single graph reads all of it."""
    return None if spec.options.has_master and GRAPH not in view.store.nodes else view.nbytes


def model_graph(spec: ModelSpec, view: View) -> Graph:
    return view.graph(spec.options.has_master, spec.recall.window if spec.recall else None)


def save_model(folder: Path, card: Card, weights: dict[str, Tensor]) -> None:
    (folder / CARD).write_text(card.model_dump_json())
    (folder / WEIGHTS).write_bytes(save(weights))


@dataclass(frozen=True)
class SavedModel:
    folder: Path
    card: Card

    @classmethod
    def open(cls, folder: Path, allowed: Collection[str] = ()) -> "SavedModel":
        """Refuses a model made of a user's class unless `allowed` or the environment names it."""
        try:
            values = json.loads((folder / CARD).read_bytes())
            check_format(values.get("format"), folder / CARD)
            card = Card.model_validate(values)
        except (OSError, ValueError) as error:
            raise UserError(
                f"{folder} holds no Graphmill model: its {CARD} is missing or damaged."
            ) from error
        options = card.spec.options
        if options.is_custom and options.kind not in (*allowed, *os.environ.get(ALLOWED, "").split(",")):
            raise UserError(
                f"This model runs the class {options.kind}, and loading it would import that code. "
                "If you trust it, "
                f"name it as model.kind in the config, or set {ALLOWED}={options.kind}."
            )
        return cls(folder, card)

    @cached_property
    def name(self) -> str:
        return fingerprint(checksum(self.folder / CARD), checksum(self.folder / WEIGHTS))

    @property
    def kinds(self) -> Kinds:
        tables = self.card.encoding.by_owner.items()
        return {
            owner: {encoder.name.casefold(): encoder.kind for encoder in columns} for owner, columns in tables
        }

    @property
    def record(self) -> dict[str, Any]:
        """Of a registered model: what its data was like, and how well it did."""
        return json.loads((self.folder / RECORD).read_bytes())

    def load(self) -> Model:
        model = Model(self.card.spec)
        try:
            model.load_state_dict(load_file(self.folder / WEIGHTS))
        except (OSError, SafetensorError, RuntimeError) as error:
            raise UserError(
                f"{self.folder / WEIGHTS} is damaged, or doesn't fit the model's class: {error}"
            ) from error
        return model.eval()

    def view(
        self, store: Store, workers: Workers, as_of: int | None = None, subgraph: Subgraph | None = None
    ) -> View:
        """The store through this model's encoders, never through ones fitted to it.

        A timed model leaves out later edges by itself. Any other gets only those up to `as_of`.
        """
        card, found = self.card, dict(describe_edges(store))
        for relation, reading in card.edges:
            if found.get(relation) != reading:
                raise UserError(
                    f"The model was trained on {reading} edges {tuple(relation)}, "
                    f"and in this graph they are {found.get(relation, 'missing')}."
                )
        if extra := set(found) - set(dict(card.edges)):
            raise UserError(
                f"The model knows nothing of the edges {tuple(extra.pop())}. Remove them, or train again."
            )
        timed = card.spec.graph.timed
        if timed and (unlike := set(timed) ^ set(store.dated)):
            raise UserError(
                f"The edges {tuple(min(unlike))} must have a `time` exactly if they had one in training."
            )
        subgraph = subgraph if as_of is None or timed else snapshot(store, as_of)
        return encode_store(
            store,
            card.encoding,
            card.spec.options,
            card.spec.level,
            card.feature_dtype,
            bool(timed),
            workers,
            subgraph,
        )

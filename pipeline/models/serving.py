"""Scoring given ids in a stored graph."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from threading import Lock

import pandas as pd
import pyarrow as pa

from gnn.hop import States
from gnn.infer import infer_nodes
from gnn.loader import distinct_seeds
from gnn.options import TrainOptions
from gnn.schema import GRAPH
from pipeline.config.job import ClusterConfig
from pipeline.errors import UserError
from pipeline.features.matrices import View
from pipeline.models.predictions import Predictor, find_all, pair_inputs
from pipeline.models.saved import SavedModel, model_graph
from pipeline.models.scoring import score_nodes
from pipeline.store.artifact import Artifact
from pipeline.store.graph_store import Store
from pipeline.workers import connect

_MAX_EDGES = 1 << 22  # in one request's neighbourhoods


class Scorer:
    """A few ids cost their neighbourhoods. Where those are huge, every node is scored once and looked up."""

    def __init__(self, folder: Path, store: Path, embeddings: bool) -> None:
        self.saved, self.store_path, self.embeddings = SavedModel.open(folder), store, embeddings
        self.model = self.saved.load()
        self.columns = ["id"] if len(self.model.spec.ends) == 1 else ["src", "dst"]
        self._lock = Lock()  # Numba's fallback thread pool takes one caller at a time

    @cached_property
    def view(self) -> View:
        if not self.store_path.is_dir():
            raise UserError(
                f"The graph store {self.store_path} is not here. Build one with `graphmill partition`, and "
                "load the model with model_config={'store': PATH}."
            )
        with connect(ClusterConfig()) as workers:
            return self.saved.view(Store(Artifact.open(self.store_path)), workers)

    @cached_property
    def _all_states(self) -> States:
        return score_nodes(self.saved, self.view, self.embeddings, TrainOptions())[1]

    def _is_cheap(self, seeds: int) -> bool:
        store, options = self.view.store, self.model.spec.options
        nodes, edges = (
            sum(facts["count"] for facts in group.values()) for group in (store.nodes, store.relations)
        )
        if GRAPH in store.nodes:
            reach = edges / max(store.nodes[GRAPH]["count"], 1)
        else:  # a neighbour has about twice the mean degree
            reach = edges if options.has_master else (2 * edges / nodes) ** options.hops
        return min(seeds * reach, edges) <= _MAX_EDGES

    def score(self, ids: Sequence[pd.Series]) -> dict[str, pa.Array]:
        spec, labels = self.model.spec, self.saved.card.encoding.labels
        # A column of Python objects may mix numbers with text.
        arrays = [
            pa.chunked_array(pa.array(column.astype(str) if column.dtype == object else column))
            for column in ids
        ]
        with self._lock:
            view = self.view
            rows = [
                find_all(view.store, name, array.combine_chunks(), "The request")
                for name, array in zip(spec.ends, arrays, strict=True)
            ]
            inputs = pair_inputs(spec, view, rows)
            if self._is_cheap(sum(map(len, rows))):
                seeds, rows = distinct_seeds(spec.ends, rows)
                states = infer_nodes(self.model, model_graph(spec, view), seeds)
            else:
                states = self._all_states
            return Predictor(self.model, labels, states, self.embeddings).columns(rows, inputs)

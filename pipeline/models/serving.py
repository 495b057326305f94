"""Scoring given ids in a stored graph."""

from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from threading import Lock

import numpy as np
import pandas as pd
import pyarrow as pa

from gnn.hop import States
from gnn.infer import Neighbourhoods, Source, whole_tables
from gnn.options import TrainOptions
from gnn.placement import place
from gnn.sampling.sampler import CPU
from gnn.schema import GRAPH
from pipeline.config.job import ClusterConfig
from pipeline.errors import UserError
from pipeline.features.matrices import View
from pipeline.models.predictions import Predictor, find_all, node_moments, pair_inputs
from pipeline.models.saved import SavedModel, model_graph
from pipeline.models.scoring import score_nodes
from pipeline.store.artifact import Artifact
from pipeline.store.graph_store import Store
from pipeline.tables.times import find_format, to_time
from pipeline.tables.values import ColumnError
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

    @cached_property
    def _neighbourhoods(self) -> Neighbourhoods:
        return Neighbourhoods(self.model, place(model_graph(self.model.spec, self.view), CPU))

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

    def score(self, ids: Sequence[pd.Series], times: pd.Series | None = None) -> dict[str, pa.Array]:
        """A timed model sees each row as of its time, by default the last one in the store."""
        spec, labels = self.model.spec, self.saved.card.encoding.labels
        with self._lock:
            view = self.view
            nodes = [
                find_all(view.store, name, _column(column), "The request")
                for name, column in zip(spec.ends, ids, strict=True)
            ]
            as_of = view.latest if times is None or not spec.recall else _moments(_column(times))
            if len(nodes) == 1:
                inputs, moments = None, node_moments(view.store, spec.ends[0], nodes[0], as_of)
            else:
                inputs, moments = pair_inputs(spec, view, nodes, as_of)
            source: Source = partial(self._neighbourhoods.states, embeddings=self.embeddings)
            if not spec.recall and not self._is_cheap(sum(map(len, nodes))):
                source = whole_tables(self._all_states)
            return Predictor(self.model, labels, source, self.embeddings).columns(nodes, inputs, moments)


def _column(values: pd.Series) -> pa.Array:
    # A column of Python objects may mix numbers with text.
    return pa.chunked_array(
        pa.array(values.astype(str) if values.dtype == object else values)
    ).combine_chunks()


def _moments(values: pa.Array) -> np.ndarray:
    try:
        times = to_time(values, find_format(values))[0]
    except ColumnError as error:
        raise UserError(f"The request's column 'time' {error}.") from error
    if times.null_count:
        raise UserError(
            f"The request's column 'time' has {values.filter(times.is_null())[0].as_py()!r}, "
            "which is no time."
        )
    return np.asarray(times.cast(pa.int64()))

"""Scoring given ids in a stored graph."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
import pandas as pd
import pyarrow as pa

from gnn.hop import States
from gnn.infer import Neighbourhoods, Source, whole_tables
from gnn.placement import place
from gnn.sampling.sampler import CPU
from pipeline.config.operation import ClusterConfig
from pipeline.errors import UserError
from pipeline.launch.ranks import Launcher
from pipeline.models.predictor import Predictor, example_inputs, find_all
from pipeline.models.saved import SavedModel, model_graph
from pipeline.models.scoring import are_few, score_nodes
from pipeline.store.graph_store import Store
from pipeline.tables.times import find_format, to_time
from pipeline.tables.values import ColumnError
from pipeline.workers import Workers


class Scorer:
    """A few ids cost their neighbourhoods. Where those are huge, every node is scored once and looked up."""

    def __init__(self, saved: SavedModel, store: Store, embeddings: bool) -> None:
        self.saved, self.embeddings, self.model = saved, embeddings, saved.load()
        self.view = saved.view(store, Workers.of(ClusterConfig()))
        self._near = Neighbourhoods(self.model, place(model_graph(self.model.spec, self.view), CPU))

    @cached_property
    def _all_states(self) -> States:
        return score_nodes(self.saved, self.view, self.embeddings, Launcher())[1]

    def score(self, ids: Sequence[pd.Series], times: pd.Series | None = None) -> dict[str, pa.Array]:
        """A timed model sees each row as of its time, by default the last one in the store."""
        spec, labels, view = self.model.spec, self.saved.card.encoding.labels, self.view
        nodes = [
            find_all(view.store, name, _column(column), "The request")
            for name, column in zip(spec.ends, ids, strict=True)
        ]
        as_of = view.latest if times is None or not spec.recall else _moments(_column(times))
        inputs, moments = example_inputs(spec, view, nodes, as_of)
        source: Source = partial(self._near.states, embeddings=self.embeddings)
        if not spec.recall and not are_few(spec, view.store, sum(map(len, nodes))):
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

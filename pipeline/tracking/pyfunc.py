"""The registered model: a frame of ids in, their predictions out, in the same order."""

import tempfile
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any

import pandas as pd
import pyarrow as pa
from mlflow.pyfunc import PythonModel

from pipeline.config.operation import ClusterConfig
from pipeline.errors import UserError
from pipeline.models.request import build_request
from pipeline.models.saved import SavedModel
from pipeline.models.serving import Scorer
from pipeline.store.artifact import find, locate
from pipeline.store.current import current, follow
from pipeline.store.graph_store import Store
from pipeline.workers import Workers

_LOCK = Lock()  # Numba's fallback thread pool takes one caller at a time


class GraphmillModel(PythonModel):
    """`model_config` has `embeddings`, and `store`, the graph to score in.

    By default that is the one trained on or, if it is newer, the one that `retrain` last scored.
    """

    def load_context(self, context: Any) -> None:
        self.settings = context.model_config
        self.saved = SavedModel.open(Path(context.artifacts["graphmill"]))
        self.saved.load()  # so that a damaged model fails here, and not in a request

    @cached_property
    def _stored(self) -> Scorer:
        settings = self.settings
        path = locate(str(settings["store"] or settings["trained_on"]))
        found = [
            find(path),
            None if settings["store"] else follow(current(path.parent.parent, settings["name"])),
        ]
        if not any(found):
            raise UserError(
                f"The graph store {settings['store'] or settings['trained_on']} is not here. Build one with "
                "`graphmill partition`, and load the model with model_config={'store': PATH}."
            )
        newest = max(filter(None, found), key=lambda artifact: artifact.facts["made"])
        return Scorer(self.saved, Store(newest), settings["embeddings"])

    def _score(self, ends: pd.DataFrame, times: pd.Series | None, graph: str) -> dict[str, pa.Array]:
        ids = [ends[name] for name in ends]
        if not graph:
            return self._stored.score(ids, times)
        with tempfile.TemporaryDirectory() as folder:
            workers = Workers.of(ClusterConfig(cores=1))
            store = build_request(graph, self.saved.card.tables, self.saved.kinds, workers, Path(folder))
            return Scorer(self.saved, store, self.settings["embeddings"]).score(ids, times)

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        ends = model_input[self.saved.card.spec.id_columns]
        with _LOCK:
            scored = self._score(ends, model_input.get("time"), (params or {}).get("graph", ""))
        # Lists as Python lists, which MLflow's server can write as JSON.
        columns = {
            name: values.to_pylist() if values.type.num_fields else values.to_numpy(zero_copy_only=False)
            for name, values in scored.items()
        }
        return pd.concat([ends, pd.DataFrame(columns, index=ends.index)], axis=1)

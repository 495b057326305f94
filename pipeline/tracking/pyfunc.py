"""The registered model: a frame of ids in, their predictions out, in the same order."""

from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.pyfunc import PythonModel

from pipeline.models.serving import Scorer


class GraphmillModel(PythonModel):
    """`model_config` has `store`, the graph to score in (the one trained on, by default), and
    `embeddings`.
    """

    def load_context(self, context: Any) -> None:
        settings = context.model_config
        self.scorer = Scorer(
            Path(context.artifacts["graphmill"]), Path(settings["store"]), settings["embeddings"]
        )

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        ends = model_input[self.scorer.columns]
        scored = self.scorer.score([ends[name] for name in ends], model_input.get("time"))
        # Lists as Python lists, which MLflow's server can write as JSON.
        columns = {
            name: values.to_pylist() if values.type.num_fields else values.to_numpy(zero_copy_only=False)
            for name, values in scored.items()
        }
        return pd.concat([ends, pd.DataFrame(columns, index=ends.index)], axis=1)

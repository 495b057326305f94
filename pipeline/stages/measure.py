"""The metrics artifact: a model judged exactly as `predict` scores."""

from pathlib import Path
from typing import Any

import numpy as np

from gnn.examples import Examples
from gnn.infer import Judged, Source, judge
from gnn.model import Model
from gnn.tasks.objectives import evaluate, lead
from gnn.train import evaluation_batches
from pipeline.config.job import Config
from pipeline.errors import RunError
from pipeline.features.dataset import Dataset
from pipeline.features.matrices import View
from pipeline.features.subgraph import bare_graph
from pipeline.launch.ranks import Launcher
from pipeline.machine import spare_memory
from pipeline.models.fitting import split_examples
from pipeline.models.saved import SavedModel
from pipeline.models.scoring import exact_source
from pipeline.reporting.diagnostics import diagnose
from pipeline.store.artifact import fingerprint, publish
from pipeline.store.graph_store import Store

_EVALUATION_ROWS = 1 << 16


def judged(model: Model, source: Source, examples: Examples, store: Store) -> Judged:
    """Two models get the same rows in the same order, and the same negatives."""
    links = bare_graph(store if model.spec.level == "link" else store.outline())
    return judge(model, source, evaluation_batches(model.spec, examples, links, _EVALUATION_ROWS))


def measure(
    config: Config,
    saved: SavedModel,
    dataset: Dataset,
    view: View,
    launcher: Launcher,
    is_final: bool = False,
) -> dict[str, Any]:
    """`metrics` by split, as `predict` scores, and the `lead` over a constant on the validation rows.

    A model that `is_final` also gets the report's `diagnostics`.
    """

    def build(folder: Path) -> dict[str, Any]:
        model, source = exact_source(saved, view, config.predict.embeddings, launcher)
        facts: dict[str, Any] = {"metrics": {}, "lead": {}, "store": view.store.artifact.name}
        last = None
        for split in ("val", "test"):
            if len(examples := split_examples(model.spec, dataset, view, split)):
                found = judged(model, source, examples, view.store)
                facts["metrics"][split] = evaluate(model.spec.objective, found.outputs, found.labels)
                if not np.isfinite(list(facts["metrics"][split].values())).all():
                    raise RunError(f"The model's {split} metrics are not finite. Nothing was registered.")
                facts["lead"] |= (
                    lead(model.spec.objective, found.outputs, found.labels) if split == "val" else {}
                )
                last = split, examples, found
        if last and is_final:
            # On a cluster, this process may have no room for the graph.
            has_graph = launcher.cluster is None or view.nbytes < spare_memory()
            arguments = config, model, saved.card.encoding.labels, view, last[1], last[2], has_graph
            facts["diagnostics"] = {"split": last[0]} | diagnose(*arguments)
        return facts

    return publish(
        config.root / "metrics" / fingerprint(saved.name, dataset.artifact.name, is_final), build
    ).facts

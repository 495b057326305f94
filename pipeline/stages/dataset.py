"""The stage between a store and training: examples, encoders and feature matrices."""

import logging
from functools import partial
from typing import Any

from pipeline.config.job import Config
from pipeline.features.dataset import Dataset, build_dataset
from pipeline.features.matrices import View, encode_store
from pipeline.store.artifact import fingerprint, publish
from pipeline.store.graph_store import Store
from pipeline.tables.files import find_files
from pipeline.workers import Workers

log = logging.getLogger("graphmill")


def dataset_settings(config: Config, fold: int | None = None) -> list[Any]:
    """All that a dataset depends on, beside its store."""
    features = [
        [feature.model_dump(exclude={"matrix"}) for feature in table.features]
        for table in config.graph.tables.values()
    ]
    task = config.task.model_dump(
        mode="json", exclude={"class_weights", "transform", *["folds"] * (fold is None)}
    )
    labels = config.task.labels and [file.version for file in find_files(config.task.labels.path)]
    return [task, labels, features, fold, config.is_timed]


def prepare(config: Config, store: Store, workers: Workers, fold: int | None = None) -> tuple[Dataset, View]:
    path = config.root / "datasets" / fingerprint(store.artifact.content, dataset_settings(config, fold))
    dataset = Dataset(publish(path, partial(build_dataset, store, config, fold)))
    # Timed links needn't be held out of the graph: no example sees past its own time.
    subgraph = dataset if config.task.level == "link" and not config.is_timed else None
    view = encode_store(
        store,
        dataset.encoding,
        config.model,
        config.task.level,
        config.graph.feature_dtype,
        config.is_timed,
        workers,
        subgraph,
    )
    if (imputed := view.features.facts["imputed"]) and fold is None:
        log.warning(
            f"{sum(imputed.values()):,} missing values were imputed, in {', '.join(list(imputed)[:8])}"
        )
    return dataset, view

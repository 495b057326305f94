"""What a store holds."""

from typing import Any

import numpy as np

from gnn.schema import GRAPH
from pipeline.config.load import ConfigSource
from pipeline.features.dataset import Dataset
from pipeline.features.encoders import Encoder, Numbers
from pipeline.job import Job, Result, perform
from pipeline.stages.dataset import prepare
from pipeline.tables.values import SPLITS


def _degrees(indptr: np.ndarray) -> dict[str, Any]:
    degrees = np.diff(indptr) if len(indptr) > 1 else np.zeros(1, np.int64)
    low, median, high, top = np.quantile(degrees, [0, 0.5, 0.99, 1], method="nearest").tolist()
    return {
        "min": low,
        "median": median,
        "mean": float(degrees.mean()),
        "p99": high,
        "max": top,
        "zero": int((np.diff(indptr) == 0).sum()),
    }


def _classes(dataset: Dataset) -> dict[str, int]:
    labels = dataset.encoding.labels
    if labels is None or labels.objective == "regression":
        return {}
    values = np.concatenate(
        [rows for split in SPLITS if (rows := dataset.array(split, "labels")) is not None]
    )
    counts = values.sum(axis=0) if values.ndim == 2 else np.bincount(values, minlength=len(labels.names))
    return dict(zip(labels.names, counts.tolist(), strict=True))


def _encoding(encoder: Encoder) -> str:
    if isinstance(encoder, Numbers):
        return encoder.method
    return "hashed" if encoder.hashed else "one-hot"


def _inspect(job: Job) -> None:
    store = job.partition()
    dataset, view = prepare(job.config, store, job.workers)
    sizes, widths = store.artifact.facts["partition_sizes"], view.outline().graph().schema.widths
    nodes = np.sum(
        [np.diff(facts["bounds"]) for name, facts in store.nodes.items() if name != GRAPH], axis=0
    ).tolist()
    job.result |= {
        "node_types": [
            {"type": name, "count": facts["count"], "id_type": facts["id_type"], "width": widths[name]}
            for name, facts in store.nodes.items()
            if name != GRAPH
        ],
        "relations": [
            {"relation": " ".join(relation), "in_degree": _degrees(store.array(relation, "indptr"))}
            | {key: facts[key] for key in ("count", "rows", "repeats", "undirected", "weighted")}
            for relation, facts in store.relations.items()
            if GRAPH not in relation
        ],
        "partitions": [
            {"nodes": count} | {name: values[part] for name, values in sizes.items()}
            for part, count in enumerate(nodes)
        ],
        "splits": dataset.artifact.facts["splits"],
        "classes": _classes(dataset),
        "features": [
            {
                "name": encoder.name,
                "kind": encoder.kind,
                "encoding": _encoding(encoder),
                "width": encoder.width,
                "imputed": view.features.facts["imputed"].get(encoder.name, 0),
            }
            for table in dataset.encoding.tables
            for encoder in table.columns
        ],
    }


def inspect(config: ConfigSource, *overrides: str) -> Result:
    """Describe the config's store and features, building them first if need be."""
    return perform(_inspect, config, overrides)

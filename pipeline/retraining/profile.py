"""What a graph is like, in a few kilobytes, and how it has drifted or broken since."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from gnn.schema import GRAPH, Relation
from pipeline.features.dataset import Dataset
from pipeline.features.encoders import stored_features
from pipeline.ingestion.plan import FEATURE
from pipeline.reporting.distributions import (
    SAMPLE,
    distance,
    distribution,
)
from pipeline.store.graph_store import Store

Profile = dict[str, Any]
DRIFTED = 0.1
_SAMPLE_VALUES = 1 << 22
_FEWEST = 20  # rows, for a loss of them to mean anything


def _spread(count: int, most: int) -> np.ndarray:
    return np.arange(count) if count <= most else np.sort(np.random.default_rng(0).integers(count, size=most))


def profile_data(store: Store, dataset: Dataset) -> Profile:
    counts, features, degrees = {"training examples": dataset.artifact.facts["splits"]["train"]}, {}, {}
    owners: dict[str, str | Relation] = {"graphs" if name == GRAPH else name: name for name in store.nodes}
    for name, facts in zip(list(owners), store.nodes.values(), strict=True):
        counts[f"rows of {name!r}"] = facts["listed"] or facts["count"]
    for relation, facts in store.relations.items():
        if GRAPH not in relation:
            is_unique = [other.name for other in store.relations].count(relation.name) == 1
            name, indptr = relation.names[not is_unique], store.array(relation, "indptr")
            nodes = _spread(len(indptr) - 1, SAMPLE)
            degrees[name] = distribution(pa.array((indptr[nodes + 1] - indptr[nodes]).astype(float)))
            if not facts["reverse_of"]:
                counts[f"edges of {name!r}"], owners[name] = facts["count"], relation
    for name, owner in owners.items():
        rows = store.rows(owner)
        columns = [column for column, _ in stored_features(rows.schema).values()]
        most = int(np.clip(4 * _SAMPLE_VALUES * len(rows) // max(rows.nbytes, 1), 2000, SAMPLE))
        sample = rows.take(_spread(len(rows), most), columns) if columns else None
        for column in columns if sample else ():
            assert sample is not None
            features[f"{name}: {column.removeprefix(FEATURE)}"] = distribution(
                sample[column].combine_chunks()
            )
    return {"counts": counts, "features": features, "degrees": degrees}


def drift(before: Profile, now: Profile) -> dict[str, dict[str, float]]:
    return {
        group: {
            name: distance(before[group][name], values)
            for name, values in now[group].items()
            if name in before[group]
        }
        for group in ("features", "degrees")
    }


def breakages(before: Profile, now: Profile, max_loss: float) -> Iterator[str]:
    for name, count in before["counts"].items():
        if count >= _FEWEST and now["counts"].get(name, count) < (1 - max_loss) * count:
            yield f"the {name} fell from {count:,} to {now['counts'][name]:,}"
    for name, values in before["features"].items():
        present = now["features"].get(name, values)["present"]
        if values["present"] >= 0.01 and present < (1 - max_loss) * values["present"]:
            yield f"the rows with a value in {name} fell from {values['present']:.0%} to {present:.0%}"

"""What a graph and its predictions are like, in a few kilobytes, and how far two such profiles differ."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn.schema import GRAPH, Relation
from pipeline.features.dataset import Dataset
from pipeline.features.encoders import as_matrix, stored_features
from pipeline.ingestion.plan import FEATURE
from pipeline.store.graph_store import Store

Profile = dict[str, Any]
DRIFTED = 0.1
_SAMPLE, _SAMPLE_VALUES, _QUANTILES, _CATEGORIES = 20_000, 1 << 22, 100, 50
_FEWEST = 20  # rows, for a loss of them to mean anything


def distribution(values: pa.Array) -> dict[str, Any]:
    """The share that is `present`, and its `quantiles` or the `shares` of its commonest values."""
    if pa.types.is_list(values.type):
        values = values.flatten()
    if not (
        pa.types.is_floating(values.type)
        or pa.types.is_fixed_size_list(values.type)
        or pa.types.is_temporal(values.type)
    ):
        counts = pa.Table.from_struct_array(pc.value_counts(values.drop_null())).sort_by(
            [("counts", "descending")]
        )
        present = len(values) - values.null_count
        shares = {str(row["values"]): row["counts"] / present for row in counts[:_CATEGORIES].to_pylist()}
        return {"present": present / max(len(values), 1), "shares": shares}
    rows = as_matrix(values).astype(np.float64)
    rows = rows[np.isfinite(rows).any(axis=1)]
    found = {"present": len(rows) / max(len(values), 1)}
    if not len(rows) or pa.types.is_temporal(values.type):  # dates always move on
        return found
    sizes = (
        rows[:, 0] if rows.shape[1] == 1 else np.linalg.norm(np.nan_to_num(rows, posinf=0, neginf=0), axis=1)
    )
    levels = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    return found | {"quantiles": np.quantile(sizes, levels, method="nearest").tolist()}


def distance(before: dict[str, Any], now: dict[str, Any]) -> float:
    """Kolmogorov-Smirnov's for numbers, total variation for categories, or the change in blanks."""
    moved = 0.0
    if "quantiles" in before and "quantiles" in now:
        points = before["quantiles"] + now["quantiles"]
        below = [np.searchsorted(one["quantiles"], points, side="right") for one in (before, now)]
        moved = float(np.abs(below[0] - below[1]).max()) / _QUANTILES
    elif "shares" in before and "shares" in now:
        changes = [
            now["shares"].get(name, 0) - before["shares"].get(name, 0)
            for name in before["shares"] | now["shares"]
        ]
        moved = (sum(map(abs, changes)) + abs(sum(changes))) / 2  # the rest are one category
    return round(max(moved, abs(before["present"] - now["present"])), 3)


class Sample:
    """Of the `prediction` column of the tables that pass by. Each row has the same chance."""

    def __init__(self) -> None:
        self._random, self._rows = np.random.default_rng(0), pa.table({})

    def add(self, table: pa.Table) -> pa.Table:
        if "prediction" in table.column_names:
            rows = table.select(["prediction"]).append_column(
                "draw", pa.array(self._random.random(len(table)))
            )
            rows = pa.concat_tables([self._rows, rows], promote_options="default")
            self._rows = (
                rows.take(np.argpartition(rows["draw"], _SAMPLE)[:_SAMPLE]) if len(rows) > _SAMPLE else rows
            )
        return table

    @property
    def distribution(self) -> dict[str, Any] | None:
        return distribution(self._rows["prediction"].combine_chunks()) if len(self._rows) else None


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
            nodes = _spread(len(indptr) - 1, _SAMPLE)
            degrees[name] = distribution(pa.array((indptr[nodes + 1] - indptr[nodes]).astype(float)))
            if not facts["reverse_of"]:
                counts[f"edges of {name!r}"], owners[name] = facts["count"], relation
    for name, owner in owners.items():
        rows = store.rows(owner)
        columns = [column for column, _ in stored_features(rows.schema).values()]
        most = int(np.clip(4 * _SAMPLE_VALUES * len(rows) // max(rows.nbytes, 1), 2000, _SAMPLE))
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

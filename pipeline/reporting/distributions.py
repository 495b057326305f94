"""What a column's values are like, in a kilobyte, and how far two such descriptions differ."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.features.encoders import as_matrix

SAMPLE = 20_000  # rows
_QUANTILES, _CATEGORIES = 100, 50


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
                rows.take(np.argpartition(rows["draw"], SAMPLE)[:SAMPLE]) if len(rows) > SAMPLE else rows
            )
        return table

    @property
    def distribution(self) -> dict[str, Any] | None:
        return distribution(self._rows["prediction"].combine_chunks()) if len(self._rows) else None

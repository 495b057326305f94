"""A graph in memory on its way to tables, and what the readers share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pipeline.tables.values import SPLITS

Columns = dict[str, Any]
Tables = list[tuple[Columns, dict[str, Any]]]  # each with its options for the config


@dataclass
class Imported:
    nodes: Tables = field(default_factory=list)
    edges: Tables = field(default_factory=list)
    graphs: Tables = field(default_factory=list)
    task: dict[str, Any] = field(default_factory=lambda: {"level": "link"})


def read_matrix(path: Path) -> np.ndarray | None:
    return pd.read_csv(path, header=None, skipinitialspace=True).to_numpy() if path.exists() else None


def needed_matrix(path: Path) -> np.ndarray:
    if (values := read_matrix(path)) is None:
        raise ValueError(f"{path.name} is missing")
    return values


def add_features(
    columns: Columns, numbers: np.ndarray | None, categories: np.ndarray | None = None
) -> list[Any]:
    """Adds the columns, and returns the config's list of them."""
    listed: list[Any] = []
    if numbers is not None:
        columns["features"] = numbers.astype(np.float32)
        listed.append("features")
    for number, values in enumerate(() if categories is None else categories.T):
        columns[f"category_{number}"] = values
        listed.append({"column": f"category_{number}", "kind": "category"})
    return listed


def _split_column(count: int, rows: Mapping[str, np.ndarray]) -> pa.Array:
    codes = np.full(count, -1)
    for code, split in enumerate(SPLITS):
        codes[rows.get(split, [])] = code
    return pa.array(SPLITS).take(pa.array(codes, mask=codes < 0))


def add_label(
    graph: Imported, level: str, columns: Columns, labels: np.ndarray, rows: Mapping[str, np.ndarray]
) -> None:
    columns["label"], graph.task = labels, {"level": level, "label": "label"}
    if rows:
        columns["split"], graph.task["split"] = _split_column(len(labels), rows), "split"

"""Graphs from other tools' formats, written as Parquet tables and a config."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from ruamel.yaml import YAML

from pipeline.errors import UserError
from pipeline.importing.imported import Imported
from pipeline.importing.ogb import read_ogb
from pipeline.importing.saved_dgl import read_dgl
from pipeline.importing.tu import read_tu


def _write(graph: Imported, name: str, folder: Path) -> None:
    config: dict[str, Any] = {"name": name, "graph": {}, "task": graph.task}
    for section, tables in (("nodes", graph.nodes), ("edges", graph.edges), ("graphs", graph.graphs)):
        entries = []
        for number, (columns, options) in enumerate(tables):
            path = f"{section}{f'_{number}' * (len(tables) > 1)}.parquet"
            pq.write_table(
                pa.table({name: _column(values) for name, values in columns.items()}), folder / path
            )
            entries.append({"path": path, **{key: value for key, value in options.items() if value}})
        if entries:
            config["graph"][section] = entries if len(entries) > 1 else entries[0]
    yaml = YAML()
    yaml.default_flow_style = None
    yaml.dump(config, folder / "config.yaml")


def _column(values: Any) -> pa.Array:
    if isinstance(values, pa.Array):
        return values
    rows = np.ascontiguousarray(values).reshape(len(values), int(np.prod(values.shape[1:])))
    return (
        pa.array(rows[:, 0])
        if rows.shape[1] == 1
        else pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
    )


def import_graph(source: str | Path, folder: str | Path) -> Path:
    """Returns the config's path. The source is read into memory."""
    source, folder = Path(source).absolute(), Path(folder).absolute()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} is not empty. Name a new folder.")
    reader: Callable[[Path], Imported]
    if source.is_file():
        reader = read_dgl
    elif any(source.glob("*_A.txt")):
        reader = read_tu
    elif any(
        (raw / name).exists()
        for raw in (source, source / "raw")
        for name in ("edge.csv.gz", "relations", "data.npz")
    ):
        reader = read_ogb
    else:
        raise UserError(
            f"{source} is not a saved DGL graph, a TU folder (NAME_A.txt) or an OGB folder (raw/edge.csv.gz)."
        )
    try:
        graph = reader(source)
    except (OSError, ValueError, IndexError) as error:
        raise UserError(f"Cannot import {source}: {error}") from error
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    _write(graph, "".join(c if c.isalnum() else "_" for c in folder.name), partial)
    partial.rename(folder)
    return folder / "config.yaml"

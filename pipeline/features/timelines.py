"""A dated relation's edges in order of time, which is how a timed model reads them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numba import njit

from gnn.graph import Adjacency, row_ranges
from gnn.schema import Relation
from gnn.timeline import Timeline
from pipeline.features.examples import NEVER, times_of
from pipeline.store.arrays import create_array, map_array, save_array, write_rows
from pipeline.store.graph_store import Store
from pipeline.store.sorting import KEY, Run, collect, sort_rows, spill
from pipeline.workers import Workers

_EDGE_BYTES = 32


@njit(nogil=True, cache=True)
def _by_time(offsets: np.ndarray, times: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order of each node's edges, in which ties stay as they were, and their weights' running sums."""
    order, totals = np.empty(len(times), np.int64), np.empty(len(weights))
    for row in range(len(offsets) - 1):
        start, stop = offsets[row], offsets[row + 1]
        order[start:stop] = start + np.argsort(times[start:stop], kind="mergesort")
        if len(weights):
            totals[start:stop] = np.cumsum(weights[order[start:stop]])
    return order, totals


def _write_span(
    indptr: np.ndarray, times: np.ndarray, weights: np.ndarray | None, folder: Path
) -> np.ndarray:
    """Of the consecutive nodes that `indptr` is cut to. Returns their edges' order."""
    amounts = np.empty(0) if weights is None else weights.astype(np.float64)
    order, totals = _by_time(indptr - indptr[0], times.copy(), amounts)
    write_rows(folder / "times.npy", indptr[0], times[order])
    if weights is not None:
        write_rows(folder / "totals.npy", indptr[0], totals)
    return order


def _create(folder: Path, stored: Adjacency) -> None:
    create_array(folder / "times.npy", stored.indices.shape, np.int64)
    if stored.weights is not None:
        create_array(folder / "totals.npy", stored.indices.shape, np.float64)


def _columns(store: Store, relation: Relation, root: Path) -> dict[str, np.ndarray]:
    stored, matrix = store.adjacency(relation), root / f"{store.place(relation)}.npy"
    columns = {
        "indices": stored.indices,
        "weights": stored.weights,
        "features": map_array(matrix) if matrix.exists() else None,
    }
    return {name: values for name, values in columns.items() if values is not None}


def _write_incoming(
    rows: tuple[int, int], store: Store, relation: Relation, root: Path, spills: bool
) -> tuple[np.ndarray, Run | None]:
    """Returns the latest time, if there is one, and on request the edges sorted by source."""
    indptr, folder = store.array(relation, "indptr")[rows[0] : rows[1] + 1], root / store.place(relation)
    columns = {
        name: values[indptr[0] : indptr[-1]] for name, values in _columns(store, relation, root).items()
    }
    times = times_of(store.rows(relation).slice(indptr[0], indptr[-1]))
    assert times is not None
    order = _write_span(indptr, times, columns.get("weights"), folder)
    for name, values in columns.items():
        write_rows(folder / f"{name}.npy", indptr[0], values[order])
    run = None
    if spills:
        weights = {"weight": columns["weights"]} if "weights" in columns else {}
        table = pa.table({KEY: columns["indices"].astype(np.int64), "time": times, **weights})
        run = spill(root / "scratch" / f"sources-{rows[0]}", sort_rows(table))
    return np.array([times.max()] if len(times) else [], np.int64), run


def _write_outgoing(rows: tuple[int, int], runs: Sequence[Run], folder: Path) -> None:
    table = sort_rows(collect(runs, rows))
    weights = table["weight"].to_numpy() if "weight" in table.column_names else None
    indptr = map_array(folder / "indptr.npy")[rows[0] : rows[1] + 1]
    _write_span(indptr, table["time"].to_numpy(), weights, folder)


def _twin(store: Store, relation: Relation) -> Relation | None:
    """The relation whose incoming edges are this one's outgoing edges."""
    facts = store.relations[relation]
    if facts["reverse_of"]:
        return Relation(*facts["reverse_of"])
    if facts["undirected"]:
        return relation
    return relation.reversed() if relation.reversed() in store.relations else None


def write_timelines(store: Store, workers: Workers, root: Path) -> int:
    """Beside the encoded edge features, which must be in `root` already. Returns the store's latest time."""
    latest = []
    for name in store.nodes:
        if (times := times_of(store.rows(name).slice(0, len(store.rows(name))))) is not None:
            latest += np.sort(times[times != NEVER])[-1:].tolist()
    for relation in store.dated:
        stored = store.adjacency(relation)
        folder = root / store.place(relation)
        columns = _columns(store, relation, root)
        _create(folder, stored)
        for name, values in columns.items():
            create_array(folder / f"{name}.npy", values.shape, values.dtype)
        edge_bytes = _EDGE_BYTES + sum(values.strides[0] for values in columns.values())
        step = max(1, workers.share_of(edge_bytes * len(stored.indices)) // edge_bytes)
        ranges, spills = row_ranges(stored.indptr, step, step) or [(0, 0)], _twin(store, relation) is None
        written = workers.map(
            "Ordering edges by time", _write_incoming, ranges, store, relation, root, spills
        )
        latest += [time for times, _ in written for time in times.tolist()]
        if spills:
            counts = np.zeros(len(stored.out_degree) + 1, np.int64)
            for start in range(0, len(stored.indices), step):
                np.add.at(counts, stored.indices[start : start + step] + 1, 1)
            save_array(folder / "outgoing" / "indptr.npy", np.cumsum(counts, out=counts))
            _create(folder / "outgoing", stored)
            runs = [run for _, run in written]
            workers.map(
                "Ordering edges by time",
                _write_outgoing,
                row_ranges(counts, step, step),
                runs,
                folder / "outgoing",
            )
    return max(latest, default=0)


def open_timed(store: Store, relation: Relation, root: Path, window: int | None) -> Adjacency:
    def timeline(node_type: str, indptr: np.ndarray, folder: Path) -> Timeline:
        times, totals = (
            store.by_edge(folder / f"{name}.npy", node_type, indptr) for name in ("times", "totals")
        )
        return Timeline(indptr, times, totals, window)

    stored, folder = store.adjacency(relation), root / store.place(relation)
    if twin := _twin(store, relation):
        outgoing = timeline(relation.src, store.array(twin, "indptr"), root / store.place(twin))
    else:
        outgoing = timeline(relation.src, map_array(folder / "outgoing" / "indptr.npy"), folder / "outgoing")
    columns: dict[str, Any] = {
        name: store.by_edge(folder / f"{name}.npy", relation.dst, stored.indptr)
        for name in ("indices", "weights", "features")
    }
    return replace(
        stored, **columns, incoming=timeline(relation.dst, stored.indptr, folder), outgoing=outgoing
    )

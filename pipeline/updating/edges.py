"""One relation in the updated store: the added edges spliced into the old lists."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gnn.graph import row_ranges
from gnn.sampling.search import locate, runs
from gnn.schema import Relation
from pipeline.ingestion.digests import digests
from pipeline.ingestion.edges import firsts, settle_repeats
from pipeline.partitioning.move_edges import create_edges, move_edges, write_edges
from pipeline.store.arrays import map_array, save_array
from pipeline.store.graph_store import Store
from pipeline.store.ingested import Ingested
from pipeline.store.mirror import share
from pipeline.store.shards import Shards
from pipeline.store.sorting import KEY, keys_of
from pipeline.updating.placing import Placing
from pipeline.workers import Workers

_FLAGS = ("src", "mirrored", "doubles")


@dataclass(frozen=True)
class _Side:
    """Edges laid out as in a store, with an `indptr` over the new positions."""

    rows: Shards
    indptr: Path
    columns: list[str]

    def slice(self, start: int, stop: int) -> pa.Table:
        files = {"src": "indices.npy", "weight": "weights.npy"}
        own = self.rows.slice(start, stop)
        return pa.table(
            {
                name: map_array(self.rows.folder / files[name])[start:stop] if name in files else own[name]
                for name in self.columns
            }
        )


@dataclass(frozen=True)
class _Edits:
    removed: np.ndarray  # old edges, counted from the span's first
    places: np.ndarray  # the old edge that each of `rows` goes before
    rows: pa.Table
    growth: np.ndarray  # by destination


def _unsettled(edges: pa.Table, pairs: np.ndarray, repeats: str) -> pa.Table:
    """As they were before their repeats were settled."""
    values = edges.drop_columns([name for name in _FLAGS if name in edges.column_names])
    is_kept, nothing = repeats == "keep", np.zeros(len(edges), np.int64)
    mirrored = edges["mirrored"] if is_kept else nothing > 0
    table = pa.table([pairs, mirrored, *values.columns], [KEY, "mirrored", *values.column_names])
    table = table.append_column(
        "digest", digests(values) if is_kept and values.num_columns else pa.array(nothing)
    )
    if not is_kept:
        return table
    doubled = table.filter(edges["doubles"])
    return pa.concat_tables([table, doubled.set_column(1, "mirrored", pa.array(np.ones(len(doubled), bool)))])


@dataclass(frozen=True)
class _Splice:
    old: _Side
    added: _Side
    old_keys: Path
    keys: Path
    moved: np.ndarray | None  # of the sources, if any did
    repeats: str
    folder: Path

    def edits(self, span: tuple[int, int]) -> _Edits:
        indptr, offsets = map_array(self.old.indptr), map_array(self.added.indptr)[span[0] : span[1] + 1]
        rows, size = self.added.slice(offsets[0], offsets[-1]), span[1] - span[0]
        src, dst = rows["src"].to_numpy(), np.repeat(np.arange(size, dtype=np.int32), np.diff(offsets))
        is_first = firsts(src, dst)
        src, dst = src[is_first], dst[is_first]
        lists = indptr, map_array(self.old.rows.folder / "indices.npy"), map_array(self.old_keys)
        places, counts = locate(*lists, map_array(self.keys).take(src), dst + np.int32(span[0]))
        places -= indptr[span[0]]
        if rows.num_columns == 1:  # a repeat adds nothing
            new = counts == 0
            return _Edits(places[:0], places[new], rows.filter(new), np.bincount(dst[new], minlength=size))
        removed = runs(places, counts)
        earlier = self.old.slice(indptr[span[0]], indptr[span[1]]).take(removed)
        both = [
            _unsettled(earlier, np.repeat(np.arange(len(src)), counts), self.repeats),
            _unsettled(rows, np.cumsum(is_first) - 1, self.repeats),
        ]
        rows = settle_repeats(pa.concat_tables(both), self.repeats)
        pairs = keys_of(rows)
        growth = np.bincount(dst[pairs], minlength=size) - np.bincount(dst, counts, size).astype(np.int64)
        return _Edits(removed, places[pairs], rows.set_column(0, "src", pa.array(src[pairs])), growth)

    def growth(self, span: tuple[int, int]) -> np.ndarray:
        return self.edits(span).growth

    def write(self, job: tuple[int, tuple[int, int]]) -> int:
        number, span = job
        edits, edges = self.edits(span), self.old.slice(*map_array(self.old.indptr)[list(span)])
        src = edges["src"].to_numpy()
        src = src if self.moved is None else self.moved.take(src)
        if edges.num_columns == 1:
            edges = pa.table({"src": np.insert(src, edits.places, edits.rows["src"].to_numpy())})
        else:
            order = np.arange(len(edges))
            order[edits.removed] = -1
            order = np.insert(order, edits.places, len(edges) + np.arange(len(edits.rows)))
            edges = pa.concat_tables([edges.set_column(0, "src", pa.array(src)), edits.rows]).take(
                order[order >= 0]
            )
        return write_edges(self.folder, number, int(map_array(self.folder / "indptr.npy")[span[0]]), edges)


def update_edges(
    old: Store, added: Ingested, relation: Relation, placings: dict[str, Placing], is_kept: bool,
    workers: Workers, root: Path,
) -> dict[str, Any]:  # fmt: skip
    """Returns the relation's facts. Unless it `is_kept`, the added edges are all that it has."""
    facts, before, place = added.relations[relation], old.relations[relation], old.place(relation)
    src, dst, folder = placings[relation.src], placings[relation.dst], root / place
    positions = {name: placing.placed for name, placing in placings.items()}
    if not is_kept:
        return facts | {"shards": move_edges(added, relation, positions, workers, root, dst.count)}
    if not facts["count"] and src.is_unmoved and dst.is_unmoved:
        for file in old.rows(relation).folder.iterdir():
            share(file, folder / file.name)
        return before
    scratch = root / "scratch" / "added"
    shards = move_edges(added, relation, positions, workers, scratch, dst.count)
    indptr = np.zeros(dst.count + 1, np.int64)
    indptr[1:][dst.moved[dst.moved >= 0]] = np.diff(old.array(relation, "indptr"))[dst.moved >= 0]
    save_array(scratch / place / "old.npy", np.cumsum(indptr, out=indptr))
    splice = _Splice(
        _Side(old.rows(relation), scratch / place / "old.npy", before["columns"]),
        _Side(Shards(scratch / place, shards), scratch / place / "indptr.npy", before["columns"]),
        old.rows(relation.src).folder / "keys.npy",
        root / old.place(relation.src) / "keys.npy",
        None if src.is_unmoved else src.moved,
        facts["repeats"],
        folder,
    )
    edge_bytes = 16 + old.rows(relation).nbytes // max(before["count"], 1)
    step = max(1, workers.share_of(edge_bytes * (before["count"] + facts["count"])) // edge_bytes)
    spans = row_ranges(indptr + map_array(splice.added.indptr), step, step) or [(0, 0)]
    indptr[1:] += np.cumsum(np.concatenate(workers.map("Comparing edges", splice.growth, spans)))
    create_edges(folder, indptr, before["weighted"])
    shards = [count for count in workers.map("Writing edges", splice.write, enumerate(spans)) if count >= 0]
    return before | {"rows": before["rows"] + facts["rows"], "count": int(indptr[-1]), "shards": shards}

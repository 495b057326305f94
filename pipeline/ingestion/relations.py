"""From an edge table's coded chunks to a CSC for its relation, and one for its reverse."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.errors import UserError
from pipeline.ingestion.edges import merge_runs, spill_edges
from pipeline.ingestion.plan import EdgeSource
from pipeline.ingestion.scan import Chunk, Scan
from pipeline.store.arrays import map_array
from pipeline.store.shards import read_table
from pipeline.store.sorting import Run
from pipeline.tables.converting import empty_table
from pipeline.tables.files import without_secrets
from pipeline.workers import Workers


@dataclass(frozen=True)
class Numbering:
    ranks: np.ndarray  # by code
    listed: int | None  # how many codes the node table gave, if there is one


def _codes(chunk: Chunk, end: str) -> np.ndarray:
    codes = read_table(chunk.path)[end].to_numpy()
    if (late := chunk.beside(f"{end}-codes")).exists():
        return np.where(codes < 0, map_array(late).take(~codes, mode="clip"), codes)
    return codes


def _sort_chunks(
    job: tuple[int, list[Chunk]], scan: Scan, ends: dict[str, Numbering], mirror: bool, repeats: str
) -> tuple[Run, list[int]]:
    """One run, and how many endpoints in each column the node table lacks."""
    number, chunks = job
    ranked, unlisted = [], []
    for end, numbering in ends.items():
        codes = np.concatenate([np.empty(0, np.int32), *(_codes(chunk, end) for chunk in chunks)])
        unlisted.append(0 if numbering.listed is None else int(np.count_nonzero(codes >= numbering.listed)))
        ranked.append(numbering.ranks.take(codes))
    values = None
    if len(scan.fields) > 2:
        nothing = empty_table(scan.fields, scan.table).append_column("digest", pa.array([], pa.int64()))
        tables = nothing, *(read_table(chunk.path) for chunk in chunks)
        values = pa.concat_tables([table.drop_columns(["src", "dst"]) for table in tables])
    path = scan.folder / "scratch" / f"run-{number}"
    return spill_edges(path, ranked[0], ranked[1], values, mirror, repeats), unlisted


def _grouped(chunks: list[Chunk], workers: Workers) -> list[list[Chunk]]:
    """Chunks joined into runs of even size: merging costs a little for every run in every range."""
    sizes = [max(chunk.path.stat().st_size, 16 * chunk.rows) for chunk in chunks]
    limit, held = workers.share_of(sum(sizes)), 0
    groups: list[list[Chunk]] = [[]]
    for chunk, size in zip(chunks, sizes, strict=True):
        if held and held + size > limit:
            groups.append([])
            held = 0
        groups[-1].append(chunk)
        held += size
    return groups


def _refuse_wrong_column(source: EdgeSource, end: str, unlisted: int, rows: int) -> None:
    if unlisted > rows / 2:
        column = next(field.column for field in source.fields if field.name == end)
        raise UserError(
            f"In {without_secrets(source.table.path)}, {unlisted:,} of {rows:,} values of column "
            f"{column!r} are not ids in the node table. Check that the config names the right columns."
        )


def sort_relations(
    source: EdgeSource,
    scan: Scan,
    chunks: list[Chunk],
    numberings: dict[str, Numbering],
    folders: Iterator[Path],
    workers: Workers,
) -> list[dict[str, Any]]:
    """Returns each relation's facts for the manifest."""
    forward, rows, facts = source.relation, sum(chunk.rows for chunk in chunks), []
    mirror = source.undirected and forward.src == forward.dst
    directions = {forward: ("src", "dst")}
    if source.reverses:
        directions[forward.reversed()] = ("dst", "src")
    for relation, columns in directions.items():
        ends = {end: numberings[source.id_types[end]] for end in columns}
        jobs = enumerate(_grouped(chunks, workers))
        runs, unlisted = zip(
            *workers.map("Sorting edges", _sort_chunks, jobs, scan, ends, mirror, source.repeats), strict=True
        )
        for end, count in zip(columns, np.sum(unlisted, axis=0).tolist(), strict=True):
            _refuse_wrong_column(source, end, count, rows)
        for chunk in chunks if relation == list(directions)[-1] else ():
            chunk.path.unlink()  # now, so that the disk never holds the edges three times
        shards = merge_runs(
            runs, len(numberings[relation.dst].ranks), source.repeats, next(folders), workers
        ).rows
        facts.append(
            {
                "relation": relation,
                "reverse_of": None if relation == forward else forward,
                "rows": rows,
                "count": len(shards),
                "undirected": mirror,
                "repeats": source.repeats,
                "shards": shards.counts,
                "columns": shards.schema.names,
                "weighted": "weight" in shards.schema.names,
            }
        )
    return facts

"""The ingest artifact: every node ranked, and every relation sorted into CSC."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.errors import UserError
from pipeline.ingestion.edges import merge_runs, spill_edges
from pipeline.ingestion.nodes import NodeSet
from pipeline.ingestion.plan import EdgeSource, Plan, Source
from pipeline.ingestion.scan import Chunk, Scan, scan_edges, scan_nodes
from pipeline.store.arrays import map_array
from pipeline.store.shards import Shards, read_table, write_table
from pipeline.store.sorting import Run
from pipeline.tables.blocks import Cutting
from pipeline.tables.columnar import matrix_rows, open_matrix
from pipeline.tables.fields import Field, empty_table, settle_fields
from pipeline.tables.files import File, without_secrets
from pipeline.tables.piece import Piece
from pipeline.tables.reader import open_pieces
from pipeline.tables.values import TEXT, is_list
from pipeline.workers import Workers

_INFLATION = 3  # roughly how much larger than its file a table is in memory


def _open(source: Source, workers: Workers, scratch: Path) -> tuple[list[Piece], list[Field]]:
    size = workers.share_of(_INFLATION * sum(file.size for file in source.files))
    wanted = [field.column for field in source.fields]
    by_file = workers.map(
        "Opening files", open_pieces, source.files, source.table, wanted, Cutting(size, scratch)
    )
    pieces = [piece for group in by_file for piece in group]
    return pieces, settle_fields(source.fields, pieces)


def _waves(pieces: Sequence[Piece], first: int) -> Iterator[list[tuple[int, Piece]]]:
    """Groups that double in size. Each meets few ids that the ones before it haven't."""
    jobs, start, size = list(enumerate(pieces)), 0, first
    while start < len(jobs):
        yield jobs[start : start + size]
        start, size = start + size, 2 * size


def _attach_matrices(shard: tuple[int, Path], matrices: dict[str, File]) -> None:
    start, path = shard
    table = read_table(path)
    for name, file in matrices.items():
        if name not in table.column_names:
            table = table.append_column(name, matrix_rows(file, range(start, start + len(table))))
    write_table(path.with_suffix(".new"), table)
    path.with_suffix(".new").replace(path)


def _read_nodes(source: Source, pieces: list[Piece], scan: Scan, nodes: NodeSet, workers: Workers) -> int:
    """Returns how many rows were set aside."""
    chunks = [
        chunk
        for group in workers.map("Reading nodes", scan_nodes, enumerate(pieces), scan)
        for chunk in group
    ]
    for chunk in chunks:
        nodes.add_listed(chunk)
    set_aside = sum(chunk.set_aside for chunk in chunks)
    for file in source.matrices.values():
        if set_aside or len(open_matrix(file)) != nodes.listed:
            raise UserError(
                f"{file} has {len(open_matrix(file)):,} rows, and the node table {nodes.listed:,} good ones and "
                f"{set_aside:,} bad. They must match row for row."
            )
    if source.matrices:
        workers.map("Reading matrices", _attach_matrices, Shards(nodes.folder, nodes.counts), source.matrices)
    return set_aside


def _read_edges(pieces: list[Piece], scan: Scan, nodes: dict[str, NodeSet], workers: Workers) -> list[Chunk]:
    chunks = []
    indexes = {name: nodes[name].index for name in scan.id_types.values()}
    for wave in _waves(pieces, workers.cores):
        for group in workers.map("Reading edges", scan_edges, wave, scan, indexes):
            for chunk in group:
                for end, node_type in scan.id_types.items():
                    nodes[node_type].add_endpoints(chunk, end)
                chunks.append(chunk)
    return chunks


def _sort_chunks(
    job: tuple[int, list[Chunk]],
    scan: Scan,
    ends: Sequence[str],
    mirror: bool,
    repeats: str,
    ranks: dict[str, np.ndarray],
    listed: dict[str, int],
) -> tuple[Run, list[int]]:
    """One run, and how many endpoints in each column the node table lacks."""
    number, chunks = job
    tables = [read_table(chunk.path) for chunk in chunks]
    ranked, unlisted = [], []
    for end in ends:
        parts = [np.empty(0, np.int32)]
        for chunk, table in zip(chunks, tables, strict=True):
            parts.append(table[end].to_numpy())
            if chunk.beside(f"{end}-codes").exists():
                parts[-1] = parts[-1].copy()
                late = np.flatnonzero(parts[-1] < 0)
                parts[-1][late] = map_array(chunk.beside(f"{end}-codes"))[-1 - parts[-1][late]]
        codes, node_type = np.concatenate(parts), scan.id_types[end]
        unlisted.append(int(np.count_nonzero(codes >= listed[node_type])))
        ranked.append(ranks[node_type].take(codes))
    values = None
    if len(scan.fields) > 2:
        nothing = empty_table(scan.fields, scan.table).append_column("digest", pa.array([], pa.int64()))
        values = pa.concat_tables([table.drop_columns(["src", "dst"]) for table in (nothing, *tables)])
    return spill_edges(scan.folder / "scratch" / f"run-{number}", *ranked, values, mirror, repeats), unlisted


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


def _refuse_wrong_column(
    source: EdgeSource, unlisted: dict[str, int], rows: int, has_table: set[str]
) -> None:
    columns = {field.name: field.column for field in source.fields}
    for end, count in unlisted.items():
        if source.id_types[end] in has_table and count > rows / 2:
            raise UserError(
                f"In {without_secrets(source.table.path)}, {count:,} of {rows:,} values of column "
                f"{columns[end]!r} are not ids in the node table. Check that the config "
                "names the right columns."
            )


def _item_type(given: pa.DataType | None) -> str | None:
    return None if given is None else str(given.value_type if is_list(given) else given)


def build_ingest(plan: Plan, workers: Workers, folder: Path) -> dict[str, Any]:
    sources: list[Source] = [*plan.nodes, *plan.edges]
    pieces, fields = zip(*(_open(source, workers, folder / "scratch") for source in sources), strict=True)
    nodes, whole_floats = {}, {}
    for number, name in enumerate(plan.node_types):
        ids = [
            (source, settled, field)
            for source, settled in zip(sources, fields, strict=True)
            for field in settled
            if source.id_types.get(field.name) == name
        ]
        source, settled, first = ids[0]
        listed = first.name == "id"
        whole_floats[name] = first.whole_floats if listed else all(field.whole_floats for *_, field in ids)
        columns = empty_table(settled, source.table) if listed else pa.table({"id": pa.array([], TEXT)})
        nodes[name] = NodeSet(folder / "nodes" / str(number), columns, first.given_type)
    scans = [
        Scan(f"table{number}", source.table, settled, source.id_types, whole_floats, folder)
        for number, (source, settled) in enumerate(zip(sources, fields, strict=True))
    ]
    tables = len(plan.nodes)
    set_aside = [
        _read_nodes(source, pieces[number], scans[number], nodes[source.id_types["id"]], workers)
        for number, source in enumerate(plan.nodes)
    ]
    chunks = [
        _read_edges(group, scan, nodes, workers)
        for group, scan in zip(pieces[tables:], scans[tables:], strict=True)
    ]
    set_aside += [sum(chunk.set_aside for chunk in group) for group in chunks]
    ranks, node_facts = {}, {}
    for name, node_set in nodes.items():
        ranks[name], node_facts[name] = node_set.finish()
    if not any(map(len, ranks.values())):
        raise UserError(f"{without_secrets(sources[0].table.path)} has no rows, so the graph has no nodes.")
    listed_counts = {name: node_set.listed for name, node_set in nodes.items()}
    has_table = {source.id_types["id"] for source in plan.nodes}
    relations: list[dict[str, Any]] = []
    for source, scan, group in zip(plan.edges, scans[tables:], chunks, strict=True):
        forward, rows = source.relation, sum(chunk.rows for chunk in group)
        mirror = source.undirected and forward.src == forward.dst
        directions = {forward: ("src", "dst")}
        if forward.src != forward.dst:  # or else the sources' type would hear nothing
            directions[forward.reversed()] = ("dst", "src")
        for relation, ends in directions.items():
            jobs = enumerate(_grouped(group, workers))
            arguments = scan, ends, mirror, source.repeats, ranks, listed_counts
            runs, unlisted = zip(*workers.map("Sorting edges", _sort_chunks, jobs, *arguments), strict=True)
            _refuse_wrong_column(
                source, dict(zip(ends, np.sum(unlisted, axis=0).tolist(), strict=True)), rows, has_table
            )
            if relation == list(directions)[-1]:
                for chunk in group:
                    chunk.path.unlink()
            csc = merge_runs(
                runs,
                len(ranks[relation.dst]),
                source.repeats,
                folder / "edges" / str(len(relations)),
                workers,
            )
            relations.append(
                {
                    "relation": relation,
                    "reverse_of": None if relation == forward else forward,
                    "rows": rows,
                    "count": len(csc.rows),
                    "undirected": mirror,
                    "repeats": source.repeats,
                    "shards": csc.rows.counts,
                }
            )
    label = next((field for settled in fields for field in settled if field.name == "label"), None)
    return {
        "nodes": [
            {"type": name, "whole_floats": whole_floats[name], **facts} for name, facts in node_facts.items()
        ],
        "relations": relations,
        "label_type": _item_type(label.given_type) if label else None,
        "inputs": [str(file) for source in sources for file in source.files],
        "set_aside": sum(set_aside),
        "added_nodes": sum(node_facts[name]["count"] - listed_counts[name] for name in has_table),
    }

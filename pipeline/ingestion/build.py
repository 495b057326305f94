"""The ingest artifact: every node ranked, and every relation sorted into CSC."""

from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa

from pipeline.errors import UserError
from pipeline.ingestion.by_type import Part
from pipeline.ingestion.id_index import MAX_NODES
from pipeline.ingestion.nodes import NodeSet
from pipeline.ingestion.plan import Plan
from pipeline.ingestion.reading import Opened, open_source, read_edges, read_nodes
from pipeline.ingestion.relations import Numbering, sort_relations
from pipeline.tables.converting import empty_table
from pipeline.tables.fields import label_type
from pipeline.tables.files import without_secrets
from pipeline.tables.values import TEXT
from pipeline.workers import Workers


def _node_set(node_type: str, tables: list[Opened], earlier: dict[str, Any] | None, folder: Path) -> NodeSet:
    """The node table, if there is one, decides what its type's ids are like."""
    found = [
        (table, field)
        for table in tables
        for field in table.fields
        if table.source.id_types.get(field.name) == node_type
    ]
    table, first = found[0]
    if first.name == "id":
        given = (
            pa.type_for_alias(earlier["id_type"]) if earlier and table.source.is_settled else first.given_type
        )
        return NodeSet(folder, empty_table(table.fields, table.source.table), given, first.whole_floats)
    if earlier:
        given, whole_floats = pa.type_for_alias(earlier["id_type"]), earlier["whole_floats"]
        return NodeSet(folder, pa.table({"id": pa.array([], TEXT)}), given, whole_floats)
    whole_floats = all(field.whole_floats for _, field in found)
    return NodeSet(folder, pa.table({"id": pa.array([], TEXT)}), first.given_type, whole_floats)


def build_ingest(plan: Plan, workers: Workers, folder: Path) -> dict[str, Any]:
    node_tables, edge_tables = (
        [
            open_source(f"{what}{number}", source, workers, folder / "scratch")
            for number, source in enumerate(sources)
        ]
        for what, sources in (("nodes", plan.nodes), ("edges", plan.edges))
    )
    tables = [*node_tables, *edge_tables]
    nodes = {
        name: _node_set(name, tables, plan.earlier.get(name), folder / "nodes" / str(number))
        for number, name in enumerate(plan.node_types)
    }
    listed = {table.source.id_types["id"]: table for table in node_tables}
    node_chunks = [
        read_nodes(table, table.scan(nodes, folder), nodes[name], workers) for name, table in listed.items()
    ]
    edge_chunks = [read_edges(table, table.scan(nodes, folder), nodes) for table in edge_tables]
    total = sum(node_set.index.size for node_set in nodes.values())
    if not plan.earlier and not 0 < total <= MAX_NODES:
        where = without_secrets(tables[0].source.table.path)
        raise UserError(f"With {where} the graph has {total:,} nodes, and it needs from 1 to {MAX_NODES:,}.")

    numberings, node_facts = {}, []
    for name, node_set in nodes.items():
        ranks, facts = node_set.finish()
        numberings[name] = Numbering(ranks, node_set.listed if name in listed and not plan.earlier else None)
        node_facts.append({"type": name, **facts})
    relations, folders = [], (folder / "edges" / str(number) for number in count())
    for source, table, chunks in zip(plan.edges, edge_tables, edge_chunks, strict=True):
        relations += sort_relations(source, table.scan(nodes, folder), chunks, numberings, folders, workers)
    return {
        "nodes": node_facts,
        "relations": relations,
        "label_type": label_type([field for table in tables for field in table.fields]),
        "data": plan.name,
        "tables": [
            {
                "files": table.source.versions,
                "fields": [field.to_json() for field in table.fields],
                "by_type": table.source.table.folder.parent.name
                if isinstance(table.source.table, Part)
                else None,
            }
            for table in tables
        ],
        "files_read": len({str(file) for table in tables for file in table.source.files}),
        "set_aside": sum(chunk.set_aside for chunks in (*node_chunks, *edge_chunks) for chunk in chunks),
        "added_nodes": sum(
            facts["count"] - facts["listed"] for facts in node_facts if facts["type"] in listed
        ),
    }

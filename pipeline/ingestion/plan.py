"""What a config asks ingest to read: for each table, its files and its fields."""

from dataclasses import dataclass
from typing import Any

from gnn.schema import Relation
from pipeline.config.graph import EdgeTable, NodeTable, Table
from pipeline.config.job import Config
from pipeline.errors import UserError
from pipeline.tables.fields import Field
from pipeline.tables.files import File, find_files

FEATURE = "feature:"  # the prefix of a feature's column, which keeps users' names apart from ours


@dataclass(frozen=True)
class Source:
    table: Table
    files: list[File]
    fields: list[Field]
    id_types: dict[str, str]  # the node type of each id field
    matrices: dict[str, File]

    def describe(self) -> dict[str, Any]:
        """All that ingest's result depends on."""
        return {
            "table": self.table.model_dump(mode="json", exclude={"path", "features"}),
            "files": [(str(file), file.version) for file in (*self.files, *self.matrices.values())],
            "fields": [(field.name, field.column, field.kind, field.format) for field in self.fields],
            "types": self.id_types,
        }


@dataclass(frozen=True)
class EdgeSource(Source):
    table: EdgeTable

    @property
    def relation(self) -> Relation:
        return Relation(self.id_types["src"], self.table.relation, self.id_types["dst"])

    @property
    def repeats(self) -> str:
        """Edges with their own label, time or features are all kept."""
        has_own_values = any(field.name not in ("src", "dst", "weight") for field in self.fields)
        if has_own_values and self.table.repeats not in (None, "keep"):
            raise UserError(
                f"Edges of {self.table.path} have their own label, time or features, so they cannot be merged. "
                "Remove `repeats`."
            )
        return self.table.repeats or ("keep" if has_own_values else "max")


@dataclass(frozen=True)
class Plan:
    node_types: list[str]
    nodes: list[Source]
    edges: list[EdgeSource]


def _other_fields(config: Config, table: NodeTable | EdgeTable, labelled: bool) -> list[Field]:
    fields = [
        Field(FEATURE + feature.name, feature.column, feature.kind, feature.format)
        for feature in table.features
        if feature.column is not None
    ]
    if labelled and table is config.target:
        task = config.task
        if task.label is not None:
            fields.append(Field("label", task.label, "category"))
        if task.split_column is not None:
            fields.append(Field("split", task.split_column, "split"))
    return fields


def make_plan(config: Config, labelled: bool = True) -> Plan:
    """Without `labelled`, the task's label and split columns are left unread."""
    nodes, edges = [], []
    for table in config.graph.nodes:
        fields = [Field("id", table.id, "id"), *_other_fields(config, table, labelled)]
        if table.partition is not None:
            fields.append(Field("partition", table.partition, "category"))
        matrices = {FEATURE + feature.name: find_files(feature.matrix)[0] for feature in table.features if feature.matrix}
        nodes.append(Source(table, find_files(table.path), fields, {"id": table.type}, matrices))
    for rows in config.graph.edges:
        fields = [Field("src", rows.src, "id"), Field("dst", rows.dst, "id"), *_other_fields(config, rows, labelled)]
        if rows.weight is not None:
            fields.append(Field("weight", rows.weight, "weight"))
        if rows.time is not None:
            fields.append(Field("time", rows.time, "time", rows.time_format))
        ends = dict(zip(("src", "dst"), config.graph.ends(rows), strict=True))
        edges.append(EdgeSource(rows, find_files(rows.path), fields, ends, {}))
    return Plan(config.graph.node_types, nodes, edges)

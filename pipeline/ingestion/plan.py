"""What a config asks ingest to read: for each table, its files and its fields."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from gnn.schema import GRAPH, Relation, membership
from pipeline.config.job import Config
from pipeline.config.tables import Column, EdgeTable, GraphTable, NodeTable, Table
from pipeline.config.task import TaskConfig
from pipeline.ingestion.by_type import Part
from pipeline.ingestion.kept import is_growing
from pipeline.store.artifact import fingerprint
from pipeline.tables.fields import Field
from pipeline.tables.files import File, find_files

FEATURE = "feature:"  # the prefix of a feature's column, which keeps users' names apart from ours
S = TypeVar("S", bound="Source")
Kinds = dict[str | Relation, dict[str, str]]


@dataclass(frozen=True)
class Source:
    table: Table
    files: list[File]
    fields: list[Field]
    id_types: dict[str, str]  # the node type of each id field
    matrices: dict[str, File]
    keep_in: Path | None = field(default=None, kw_only=True)  # a workdir, for the rows of each file
    is_settled: bool = field(default=False, kw_only=True)  # its fields are those of an earlier ingest

    @property
    def settings(self) -> dict[str, Any]:
        """With `versions`, all that ingest's result depends on."""
        return {
            "table": self.table.model_dump(mode="json", exclude={"path", "features", "folder", "typed_by"}),
            "fields": [(one.name, one.column, one.kind, one.format) for one in self.fields],
            "matrices": list(self.matrices),
            "types": self.id_types,
        }

    @property
    def versions(self) -> dict[str, str]:
        found = {str(file): file.version for file in (*self.files, *self.matrices.values())}
        return found | (
            {"": self.table.typed_by} if isinstance(self.table, Part) and self.table.typed_by else {}
        )


@dataclass(frozen=True)
class EdgeSource(Source):
    relation: Relation
    undirected: bool
    reverses: bool
    repeats: str

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"repeats": self.repeats, "reverses": self.reverses}


@dataclass(frozen=True)
class Plan:
    node_types: list[str]
    nodes: list[Source]
    edges: list[EdgeSource]
    earlier: dict[str, dict[str, Any]] = field(default_factory=dict)  # the nodes' facts in a store to update

    @property
    def sources(self) -> list[Source]:
        return [*self.nodes, *self.edges]

    @cached_property
    def name(self) -> str:
        """Of the data."""
        return fingerprint([(source.settings, source.versions) for source in self.sources])


def answer_fields(task: TaskConfig) -> list[Field]:
    label = [] if task.label is None else [Field("label", task.label, "label", task.objective)]
    return label + ([] if task.split_column is None else [Field("split", task.split_column, "split")])


def _fields(config: Config, owner: str | Relation, table: Table, kinds: Kinds | None) -> list[Field]:
    """The features, and for training the label and split."""
    known, task = (kinds or {}).get(owner, {}), config.task
    fields = [
        Field(
            FEATURE + feature.name,
            feature.column,
            known.get(feature.name.casefold(), feature.kind),
            feature.format,
        )
        for feature in table.features
        if feature.column is not None
    ]
    return fields + answer_fields(task) * (kinds is None and owner == config.target and not task.labels)


def _node_source(config: Config, name: str, table: NodeTable | GraphTable, kinds: Kinds | None) -> Source:
    fields = [Field("id", table.id, "id"), *_fields(config, name, table, kinds)]
    if isinstance(table, NodeTable) and table.partition is not None:
        fields.append(Field("partition", table.partition, "category"))
    if isinstance(table, NodeTable) and table.time is not None:
        fields.append(Field("time", table.time, "time", table.time_format))
    matrices = {
        FEATURE + feature.name: find_files(feature.matrix)[0] for feature in table.features if feature.matrix
    }
    return Source(table, find_files(table.path), fields, {"id": name}, matrices)


def pair_fields(src: Column, dst: Column) -> list[Field]:
    return [Field("src", src, "id"), Field("dst", dst, "id")]


def _edge_source(config: Config, table: EdgeTable, kinds: Kinds | None) -> EdgeSource:
    relation = config.graph.relation(table)
    fields = [*pair_fields(table.src, table.dst), *_fields(config, relation, table, kinds)]
    if table.weight is not None:
        fields.append(Field("weight", table.weight, "weight"))
    if table.time is not None:
        fields.append(Field("time", table.time, "moment", table.time_format))
    repeats = table.repeats or ("keep" if config.has_own_values(table) else "max")
    ends = {"src": relation.src, "dst": relation.dst}
    return EdgeSource(
        table,
        find_files(table.path),
        fields,
        ends,
        {},
        relation,
        table.undirected,
        config.graph.reverses(table),
        repeats,
    )


def make_plan(config: Config, kinds: Kinds | None = None) -> Plan:
    """For scoring, `kinds` says how the model read each feature, and labels and splits are left unread."""
    graph = config.graph
    nodes = [_node_source(config, table.type, table, kinds) for table in graph.nodes]
    if graph.graphs:
        nodes.append(_node_source(config, GRAPH, graph.graphs, kinds))
    edges = [_edge_source(config, table, kinds) for table in graph.edges]
    for table in graph.members:
        assert table.graph is not None
        fields, ends = pair_fields(table.id, table.graph), {"src": table.type, "dst": GRAPH}
        edges.append(
            EdgeSource(
                table, find_files(table.path), fields, ends, {}, membership(table.type), False, True, "max"
            )
        )

    def keeping(source: S) -> S:
        is_kept = graph.keep_rows and is_growing(source.table, source.files)
        return replace(source, keep_in=config.root) if is_kept else source

    types = graph.node_types + [GRAPH] * bool(graph.members)
    return Plan(types, list(map(keeping, nodes)), list(map(keeping, edges)))

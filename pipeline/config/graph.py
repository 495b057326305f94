"""The `graph` section: its tables, and the types and relations that they make."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from gnn.options import Options
from gnn.schema import GRAPH, Relation
from pipeline.config.tables import EdgeTable, GraphTable, NodeTable, Table, listed

MAX_PARTITIONS = 4096


class GraphConfig(Options):
    nodes: Annotated[tuple[NodeTable, ...], BeforeValidator(listed)] = ()
    """A table, or a list with one for each type. With none, the ids come from the edges."""
    edges: Annotated[tuple[EdgeTable, ...], BeforeValidator(listed), Field(min_length=1)]
    """A table, or a list with one for each relation."""
    graphs: GraphTable | None = None
    """At graph level, the table with a row for each graph."""
    partitions: Annotated[int, Field(ge=1, le=MAX_PARTITIONS)] | None = None
    """By default a power of two, one for each 16.8M stored edges."""
    partitioner: Literal["auto", "kaminpar", "streaming", "hash"] = "auto"
    """See [Partitioning](store.md#partitioning)."""
    max_imbalance: Annotated[float, Field(ge=1.05)] = 2.0
    """How many times the mean share of edges a partition may hold to keep a dense core whole. 1.05 forbids
    that."""
    feature_dtype: Literal["float32", "float16"] = "float32"
    """`float16` halves the feature matrices."""
    keep_rows: bool | None = None
    """Keep the rows of each file of a folder or glob, so that [none is read
    twice](retraining.md#updating-the-graph). By default, `retrain` does."""

    @model_validator(mode="after")
    def _types_fit(self) -> Self:
        if self.is_mixed:  # checked once the types have been read
            return self
        types = [table.type for table in self.nodes]
        if len(set(types)) < len(types):
            raise ValueError(
                "each node table needs a `type` of its own; a glob or folder joins several files"
            )
        if len(types) > 1 and any(None in (table.src_type, table.dst_type) for table in self.edges):
            raise ValueError("with several node types, each edge table needs `src_type` and `dst_type`")
        relations = [self.relation(table) for table in self.edges]
        if len(set(relations)) < len(relations):
            raise ValueError(
                "each edge table needs a `relation` of its own; a glob or folder joins several files"
            )
        if self.graphs and not self.members:
            raise ValueError(
                "graph.graphs needs graph.nodes.graph, the column that says which graph a node is in"
            )
        if any(
            name.startswith("__") for name in (*self.node_types, *(table.relation for table in self.edges))
        ):
            raise ValueError("names of types and relations cannot start with two underscores")
        taken = {self.relation(table) for table in self.edges}
        if any(self.reverses(table) and self.relation(table).reversed() in taken for table in self.edges):
            raise ValueError(
                "a relation gets its `_reversed` twin by itself; remove yours, or set `reverse: false`"
            )
        return self

    @property
    def is_mixed(self) -> bool:
        """Whether some table has its rows' types in a column."""
        return any(table.type_column is not None for table in self.nodes) or any(
            {table.relation_column, table.src_type_column, table.dst_type_column} != {None}
            for table in self.edges
        )

    def reverses(self, table: EdgeTable) -> bool:
        """Whether its edges are also added the other way round, as a relation of their own."""
        src, dst = self.ends(table)
        if src == dst and table.undirected:
            return False
        return len(self.edges) > 1 or len(self.node_types) > 1 if table.reverse is None else table.reverse

    @property
    def relations(self) -> list[Relation]:
        given = [self.relation(table) for table in self.edges]
        return given + [self.relation(table).reversed() for table in self.edges if self.reverses(table)]

    @property
    def members(self) -> list[NodeTable]:
        """The node tables that name each node's graph."""
        return [table for table in self.nodes if table.graph is not None]

    def relation(self, table: EdgeTable) -> Relation:
        src, dst = self.ends(table)
        return Relation(src, table.relation, dst)

    @property
    def tables(self) -> dict[str | Relation, Table]:
        """Each table, by the type or relation that it describes."""
        tables: dict[str | Relation, Table] = {table.type: table for table in self.nodes}
        tables |= {GRAPH: self.graphs} if self.graphs else {}
        return tables | {self.relation(table): table for table in self.edges}

    def ends(self, table: EdgeTable) -> tuple[str, str]:
        """The node types of an edge table's sources and destinations."""
        only = self.nodes[0].type if self.nodes else "node"
        return table.src_type or only, table.dst_type or only

    @property
    def node_types(self) -> list[str]:
        named = [table.type for table in self.nodes] + [
            end for table in self.edges for end in self.ends(table)
        ]
        return sorted(set(named))

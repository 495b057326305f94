"""The types in a graph. A plain graph has one node type and one relation."""

from dataclasses import dataclass, field
from typing import NamedTuple

# Whole graphs are nodes of this type. Pooling and master nodes are then hops like any other.
GRAPH = "__graph__"
FEATURES = "features"
TIME_WIDTH = 2  # the features that a timed edge gains


class Relation(NamedTuple):
    """Edges that carry messages from nodes of type `src` to nodes of type `dst`."""

    src: str
    name: str
    dst: str

    def reversed(self) -> "Relation":
        return Relation(self.dst, f"{self.name}_reversed", self.src)

    @property
    def names(self) -> tuple[str, str]:
        """What a config may call it. The second tells apart relations of one name."""
        return self.name, ":".join(self)


@dataclass(frozen=True)
class Schema:
    """Each node type's feature width, and the relations between the types."""

    widths: dict[str, int]
    relations: tuple[Relation, ...]
    edge_widths: tuple[int, ...]  # one for each relation, 0 where its edges have no features
    timed: tuple[Relation, ...] = ()  # those that are read as of an example's moment
    # The types whose features a model completes:
    counted: tuple[str, ...] = ()  # with their degrees as of that moment, or without hidden links
    learned: dict[str, int] = field(default_factory=dict)  # with embeddings, of which there are this many

    @property
    def node_types(self) -> list[str]:
        return [name for name in self.widths if name != GRAPH]

    @property
    def links(self) -> dict[Relation, int]:
        """The relations between nodes, with their edge widths."""
        pairs = zip(self.relations, self.edge_widths, strict=True)
        return {relation: width for relation, width in pairs if GRAPH not in (relation.src, relation.dst)}


class Slot(NamedTuple):
    """The name of a state, which has a row for each node of a type or for each edge of a relation."""

    owner: str | Relation
    name: str

    @property
    def node_type(self) -> str:
        """The type whose hop computes it."""
        return self.owner.dst if isinstance(self.owner, Relation) else self.owner


def membership(node_type: str) -> Relation:
    """From nodes to the graph that each belongs to."""
    return Relation(node_type, "__member__", GRAPH)

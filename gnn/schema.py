"""The types in a graph. A plain graph has one node type and one relation."""

from dataclasses import dataclass
from typing import NamedTuple


class Relation(NamedTuple):
    """Edges that carry messages from nodes of type `src` to nodes of type `dst`."""

    src: str
    name: str
    dst: str


@dataclass(frozen=True)
class Schema:
    """Each node type's feature width, and the relations between the types."""

    widths: dict[str, int]
    relations: tuple[Relation, ...]

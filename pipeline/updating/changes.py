"""What has become of each table since a store was built."""

from dataclasses import dataclass, replace

from gnn.schema import Relation
from pipeline.ingestion.plan import Plan, S
from pipeline.store.graph_store import Store
from pipeline.tables.fields import Field


class RebuildError(Exception):
    """The store cannot be updated, or had better not be. The message says why."""


@dataclass(frozen=True)
class Changes:
    unread: Plan  # the new files of each kept table, and all files of the others

    @property
    def kept(self) -> list[bool]:
        """For each table: whether all the rows that the store has of it still stand."""
        return [source.is_settled for source in self.unread.sources]

    @property
    def replaced_types(self) -> set[str]:
        """Those whose node table is read again."""
        return {source.id_types["id"] for source in self.unread.nodes if not source.is_settled}

    @property
    def kept_relations(self) -> set[Relation]:
        kept = [source for source in self.unread.edges if source.is_settled]
        return {source.relation for source in kept} | {
            one.relation.reversed() for one in kept if one.reverses
        }


def _unread(source: S, before: dict) -> S:
    fields, versions = list(map(Field.from_json, before["fields"])), source.versions
    if versions != before["files"]:
        has_grown = before["files"].items() <= versions.items() and not source.matrices
        if not has_grown or any(field.is_blank for field in fields):
            return source
    files = [file for file in source.files if str(file) not in before["files"]]
    # New files are read as the old ones were: a day's file alone may not show what its dates mean.
    return replace(source, files=files, fields=fields, matrices={}, is_settled=True)


def find_changes(plan: Plan, store: Store) -> Changes:
    before = iter(store.artifact.facts["tables"])
    nodes = [_unread(source, next(before)) for source in plan.nodes]
    edges = [_unread(source, next(before)) for source in plan.edges]
    return Changes(Plan(plan.node_types, nodes, edges, store.nodes))

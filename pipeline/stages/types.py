"""The stage before ingest: a config whose tables mix types becomes one with a table for each."""

from collections.abc import Iterator
from pathlib import Path

from gnn.schema import Relation
from pipeline.config.job import Config
from pipeline.config.load import validate
from pipeline.config.tables import EVERY, Dated, EdgeTable, NodeTable, Table
from pipeline.errors import UserError
from pipeline.ingestion.by_type import EdgePart, Key, NodePart, TypesById, divide
from pipeline.ingestion.plan import Kinds
from pipeline.store.artifact import fingerprint
from pipeline.tables.files import without_secrets
from pipeline.tables.piece import fold
from pipeline.workers import Workers


class _Resolver:
    def __init__(self, config: Config, workers: Workers, kinds: Kinds | None) -> None:
        self.config, self.kinds = config, kinds
        self.where = workers, config.root, bool(config.graph.keep_rows)
        task, graph = config.task, config.graph
        self.answers = [] if task.labels else [task.label, task.split_column]
        # Letter case doesn't tell types apart. The config's spelling wins, and then the lowest case.
        named = [task.type, *(task.relation or "").split(":"), *(table.type for table in graph.nodes)]
        named += [name for table in graph.edges for name in (table.src_type, table.relation, table.dst_type)]
        named += [
            name for owner in kinds or () for name in (owner if isinstance(owner, Relation) else [owner])
        ]
        self.spellings = {fold(name): name for name in reversed(named) if name}

    def _spelled(self, name: str) -> str:
        return self.spellings.setdefault(fold(name), name)

    def _features(self, table: Table, owner: str | Relation, filled: list[str]) -> list[object]:
        """A type has the columns in which it has any value or, in scoring, those that the model reads."""
        if self.kinds is not None:
            return [one for one in table.features if one.name.casefold() in self.kinds.get(owner, ())]
        return [feature for feature in table.features if feature.name in filled]

    def nodes(self, table: NodeTable) -> Iterator[NodeTable]:
        if table.type_column is None:
            yield table
            return
        keys, task = [Key(table.type, table.type_column)], self.config.task
        for [found], folder, filled in divide(table, keys, self.answers, None, *self.where):
            name = self._spelled(found)
            changes: dict[str, object] = {"type": name, "type_column": None, "folder": folder}
            if table.type == EVERY:
                changes["features"] = self._features(table, name, filled)
                changes["time"] = table.time if task.type in (None, name) else None
            yield NodePart.model_validate(dict(table) | changes)

    def edges(self, table: EdgeTable, nodes: list[NodeTable]) -> Iterator[EdgeTable]:
        parts = [part for part in nodes if isinstance(part, NodePart)]
        only = nodes[0].type if len(nodes) == 1 else None if nodes else "node"

        def end(name: str | None, column: str | int | None, ids: str | int) -> Key:
            if column is not None or name or only:
                return Key(name or (only if column is None else None), column)
            if len(parts) < len(nodes):
                raise UserError("With several node tables, each edge table needs `src_type` and `dst_type`.")
            return Key(None, ids, by_id=True)

        keys = [
            end(table.src_type, table.src_type_column, table.src),
            Key(table.relation, table.relation_column),
            end(table.dst_type, table.dst_type_column, table.dst),
        ]
        if all(key.column is None for key in keys):
            yield table
            return
        types = TypesById(parts) if any(key.by_id for key in keys) else None
        for names, folder, filled in divide(table, keys, self.answers, types, *self.where):
            src, name, dst = relation = Relation(*map(self._spelled, names))
            changes: dict[str, object] = dict.fromkeys(
                ("relation_column", "src_type_column", "dst_type_column")
            )
            changes |= {"src_type": src, "relation": name, "dst_type": dst, "folder": folder}
            changes["typed_by"] = fingerprint(types.version) if types else None
            if table.relation == EVERY or table.relation_column is None:
                changes["features"] = self._features(table, relation, filled)
                changes["time"] = table.time if str(table.time) in filled else None
                changes["weight"] = table.weight if str(table.weight) in filled else None
            yield EdgePart.model_validate(dict(table) | changes)


def resolve_types(config: Config, workers: Workers, kinds: Kinds | None = None) -> Config:
    """For scoring, `kinds` has the model's features."""
    if not config.graph.is_mixed:
        return config
    resolver = _Resolver(config, workers, kinds)
    nodes = [part for table in config.graph.nodes for part in resolver.nodes(table)]
    edges = [part for table in config.graph.edges for part in resolver.edges(table, nodes)]
    _refuse_unread_columns(config, [*nodes, *edges], kinds)
    return validate(
        dict(config) | {"graph": dict(config.graph) | {"nodes": nodes, "edges": edges}}, Path.cwd()
    )


def _refuse_unread_columns(config: Config, parts: list[NodeTable | EdgeTable], kinds: Kinds | None) -> None:
    """A type drops the columns that it leaves blank, and a misspelt column must not pass for such a one."""

    def columns(table: Dated) -> set[str]:
        features = [feature.name for feature in table.features if kinds is None]
        return {
            *features,
            *(str(name) for name in (table.time, getattr(table, "weight", None)) if name is not None),
        }

    for table in (*config.graph.nodes, *config.graph.edges):
        read = {name for part in parts if part.path == table.path for name in columns(part)}
        if unread := columns(table) - read:
            raise UserError(
                f"{without_secrets(table.path)} has no column {min(unread)!r}, or no value in it."
            )

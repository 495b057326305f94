"""The whole config, and what follows from several of its sections."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import (
    Field,
    model_validator,
)

from gnn.options import ModelOptions, Options, SamplerOptions, TrainOptions
from gnn.schema import GRAPH, Relation
from pipeline.config.graph import GraphConfig
from pipeline.config.operation import ClusterConfig, RetrainConfig, ScheduleConfig, TrackingConfig, TuneConfig
from pipeline.config.rules import conflicts
from pipeline.config.tables import Dated, EdgeTable, Location
from pipeline.config.task import (
    PredictConfig,
    TaskConfig,
)
from pipeline.errors import suggest
from pipeline.store.remote import local_root


class Config(Options):
    name: Annotated[str, Field(pattern=r"^\w[\w. -]*$", max_length=200, coerce_numbers_to_str=True)]
    """Names the MLflow experiment and the registered model."""
    workdir: Annotated[Location, Field(validate_default=True)] = "work"
    """Holds the [store](store.md), checkpoints, predictions and the default `mlflow.db`. A folder, or a URL
    in [object storage](cluster.md#storage)."""
    code: Annotated[Location, Field(validate_default=True)] = "."
    """A folder in which to look for [your own layer](models.md#your-own-layer)."""
    graph: GraphConfig
    task: TaskConfig
    model: ModelOptions = ModelOptions()
    sampler: SamplerOptions = SamplerOptions()
    train: TrainOptions = TrainOptions()
    predict: PredictConfig = PredictConfig()
    tune: TuneConfig = TuneConfig()
    retrain: RetrainConfig = RetrainConfig()
    schedule: ScheduleConfig = ScheduleConfig()
    cluster: ClusterConfig = ClusterConfig()
    tracking: TrackingConfig = TrackingConfig()

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if not self.graph.is_mixed and (problem := next(conflicts(self), None)) is not None:
            raise ValueError(problem)
        return self

    @property
    def root(self) -> Path:
        return local_root(self.workdir)

    @property
    def target(self) -> str | Relation:
        """The node type or relation whose rows the task is about."""
        task, tables = self.task, self.graph.tables
        if task.level == "graph":
            if GRAPH not in tables and not (task.labels and self.graph.members):
                raise ValueError(
                    "a graph task needs graph.graphs, the table with the labels, and graph.nodes.graph"
                )
            return GRAPH
        if task.level == "node" and not self.graph.nodes and not task.labels:
            raise ValueError("a node task needs graph.nodes, the table with the labels")
        owners: list[tuple[str, str | Relation]]
        if task.level == "node":
            key, wanted = "task.type", task.type
            types = self.graph.node_types if task.labels else [table.type for table in self.graph.nodes]
            owners = [(name, name) for name in types]
        else:
            key, wanted = "task.relation", task.relation
            owners = [(table.relation, self.graph.relation(table)) for table in self.graph.edges]
        found = [owner for name, owner in owners if wanted in (None, name, ":".join(owner))]
        if len(dict(owners)) < len(owners):
            owners = [(":".join(owner), owner) for _, owner in owners]
        if len(found) != 1:
            raise ValueError(
                f"{key} must name the one table that the task is about. {suggest(wanted or '', dict(owners))}"
            )
        return found[0]

    def has_own_values(self, table: EdgeTable) -> bool:
        """Whether its rows differ by more than a weight, and so are all kept."""
        answers = self.task.label is not None or self.task.split_column is not None
        return (
            bool(table.features)
            or table.time is not None
            or (answers and self.graph.relation(table) == self.target)
        )

    @property
    def is_dated(self) -> bool:
        """Whether the task's examples have times."""
        table = self.task.labels or self.graph.tables.get(self.target)
        return isinstance(table, Dated) and table.time is not None

    @property
    def is_timed(self) -> bool:
        """Whether each example sees only the edges up to its time."""
        has_times = any(table.time is not None for table in self.graph.edges)
        return self.is_dated and has_times and self.sampler.time_safe

    @property
    def splits_by_time(self) -> bool:
        return self.is_dated and self.task.split_column is None and self.task.split_by != "id"

    @property
    def has_whole_graphs(self) -> bool:
        return bool(self.graph.members) or self.sampler.kind == "full"

"""The whole config, and the sections that belong to no other module."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import ByteSize, Field, NonNegativeFloat, PositiveInt, model_validator

from gnn.options import ModelOptions, Options, SamplerOptions, Seed, TrainOptions
from pipeline.config.graph import Column, EdgeTable, GraphConfig, Location, NodeTable
from pipeline.errors import suggest

Fractions = tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat]


class TaskConfig(Options):
    level: Literal["node", "edge", "link"] = "node"
    label: Column | None = None
    objective: Literal["binary", "multiclass"] | None = None
    split: Fractions | Column = (0.8, 0.1, 0.1)
    split_seed: Seed = 0
    type: str | None = None
    relation: str | None = None

    @model_validator(mode="after")
    def _meaningful(self) -> Self:
        if isinstance(self.split, tuple) and (abs(sum(self.split) - 1) > 1e-6 or not self.split[0]):
            raise ValueError("split's fractions (train, val, test) must add up to 1, with train above 0")
        if self.level != "link" and self.label is None:
            raise ValueError(f"a task at {self.level} level needs `label`, the column to predict")
        return self

    @property
    def split_column(self) -> Column | None:
        return None if isinstance(self.split, tuple) else self.split


class PredictConfig(Options):
    output: str = "predictions"
    embeddings: bool = False


class ClusterConfig(Options):
    address: str | None = None
    memory: Annotated[ByteSize, Field(ge=1024)] | None = None
    cores: PositiveInt | None = None


class TrackingConfig(Options):
    uri: str | None = None


class Config(Options):
    name: Annotated[str, Field(pattern=r"^\w[\w. -]*$", max_length=200, coerce_numbers_to_str=True)]
    workdir: Annotated[Location, Field(validate_default=True)] = "work"
    graph: GraphConfig
    task: TaskConfig
    model: ModelOptions = ModelOptions()
    sampler: SamplerOptions = SamplerOptions()
    train: TrainOptions = TrainOptions()
    predict: PredictConfig = PredictConfig()
    cluster: ClusterConfig = ClusterConfig()
    tracking: TrackingConfig = TrackingConfig()

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if "://" in self.workdir:
            raise ValueError("workdir must be a folder on a file system, not a URL")
        fanouts = self.sampler.fanouts
        if fanouts is not None and self.model.kind != "mlp" and len(fanouts) != self.model.layers:
            raise ValueError(
                f"sampler.fanouts has {len(fanouts)} entries and model.layers is {self.model.layers}: "
                "give one fanout a hop"
            )
        answers = [column for column in (self.task.label, self.task.split_column) if column is not None]
        for feature in self.target.features:
            if any(feature.name.casefold() == str(column).casefold() for column in answers):
                raise ValueError(f"{feature.name!r} is the task's label or split, so it cannot be a feature too")
        return self

    @property
    def target(self) -> NodeTable | EdgeTable:
        """The table whose rows the task is about."""
        by_node = self.task.level == "node"
        key, wanted = ("task.type", self.task.type) if by_node else ("task.relation", self.task.relation)
        tables: dict[str, NodeTable | EdgeTable]
        tables = {t.type: t for t in self.graph.nodes} if by_node else {t.relation: t for t in self.graph.edges}
        if not tables:
            raise ValueError("a node task needs graph.nodes, the table with the labels")
        if wanted is None and len(tables) == 1:
            return next(iter(tables.values()))
        if wanted not in tables:
            raise ValueError(f"{key} must name the table with the labels. {suggest(wanted or '', tables)}")
        return tables[wanted]

    @property
    def root(self) -> Path:
        return Path(self.workdir)

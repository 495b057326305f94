"""The whole config, and the sections that belong to no other module."""

import shlex
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import (
    BeforeValidator,
    ByteSize,
    Field,
    JsonValue,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from gnn.options import Duration, Level, Metric, ModelOptions, Options, SamplerOptions, Seed, TrainOptions
from gnn.schema import GRAPH, Relation
from pipeline.config.graph import (
    Column,
    Dated,
    EdgeTable,
    GraphConfig,
    IdTable,
    LabelTable,
    Location,
    PairTable,
)
from pipeline.config.rules import conflicts
from pipeline.errors import suggest
from pipeline.store.remote import local_root

Fractions = tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat]
MAX_TOP_K = 1000


def _moment(value: object) -> datetime:
    from pipeline.tables.times import parse_moment

    return parse_moment(value)


Moment = Annotated[datetime, BeforeValidator(_moment)]


def microseconds(moment: datetime) -> int:
    return (moment - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)


class Dates(Options):
    """When validation and test begin."""

    val: Moment
    """When validation begins."""
    test: Moment
    """When the test begins."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.test < self.val:
            raise ValueError("test cannot begin before val")
        return self


class TaskConfig(Options):
    level: Level = "node"
    """See [Tasks](tasks.md)."""
    labels: LabelTable | None = None
    """A table that holds the label and split columns, in place of the node table. `label` is then `label`
    by default."""
    label: Column | None = None
    """The column to predict. A link task has none."""
    objective: Literal["binary", "multiclass", "multilabel", "regression"] | None = None
    """By default from the label."""
    split: Fractions | Dates | Column = (0.8, 0.1, 0.1)
    """Fractions; a column of `train`, `val` and `test`; or the times at which `val` and `test` begin."""
    split_by: Literal["time", "id"] | None = None
    """How fractions are cut: by default by `time` where examples have times."""
    split_seed: Seed = 0
    """Apart from `train.seed`, so that retraining never moves a row."""
    folds: Annotated[int, Field(ge=3, le=100)] | None = None
    """Also report the test metrics over this many folds."""
    class_weights: Literal["balanced"] | dict[str | int | bool, PositiveFloat] | None = None
    """`balanced`, or a mapping from class to weight."""
    transform: Literal["auto", "log", "none"] = "auto"
    """Of a regression target."""
    type: str | None = None
    """The node type that the task is about, if there are several."""
    relation: str | None = None
    """The relation that it is about. Where relations share a name, write `src_type:relation:dst_type`."""

    @model_validator(mode="before")
    @classmethod
    def _usual_label(cls, value: Any) -> Any:
        return {"label": "label"} | value if isinstance(value, dict) and value.get("labels") else value

    @model_validator(mode="after")
    def _meaningful(self) -> Self:
        if isinstance(self.split, tuple) and (abs(sum(self.split) - 1) > 1e-6 or not self.split[0]):
            raise ValueError("split's fractions (train, val, test) must add up to 1, with train above 0")
        if self.level != "link" and self.label is None:
            raise ValueError(f"a task at {self.level} level needs `label`, the column to predict")
        if self.level == "link" and (
            self.label is not None or self.objective or self.class_weights or self.folds
        ):
            raise ValueError(
                "a link task predicts whether an edge exists, and takes no label, objective, "
                "class_weights or folds. "
                "For a label on each edge, use level: edge"
            )
        if self.labels and (self.level in ("edge", "link") or self.labels.features):
            raise ValueError("`labels` is for nodes and graphs, and takes no features")
        if self.split_by and not isinstance(self.split, tuple):
            raise ValueError("split_by says how fractions are cut, and this split is not fractions")
        if self.class_weights and self.objective == "regression":
            raise ValueError("regression has no classes, so it takes no class_weights")
        return self

    @property
    def split_column(self) -> Column | None:
        return None if isinstance(self.split, tuple | Dates) else self.split


class PredictConfig(Options):
    output: str = "predictions"
    """A folder, relative to `workdir`, or a URL."""
    as_of: Moment | None = None
    """Score the graph as it was then."""
    embeddings: bool = False
    """Adds each row's embedding."""
    ids: IdTable | None = None
    """A table of the nodes or graphs to score, in place of all."""
    pairs: PairTable | None = None
    """A table of the pairs to score, in place of the graph's own edges or top links."""
    top_k: Annotated[int, Field(ge=1, le=MAX_TOP_K)] | None = None
    """New links for each node: by default 10."""


def _words(command: object) -> object:
    return shlex.split(command) if isinstance(command, str) else command


class Span(Options):
    low: int | float
    """Whole numbers, if both ends are."""
    high: int | float
    """Included."""
    log: bool = False
    """Search on a logarithmic scale."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.high < self.low or (self.log and self.low <= 0):
            raise ValueError("low must be at most high and, with log, above 0")
        return self


class TuneConfig(Options):
    trials: PositiveInt = 30
    """In all, those of earlier commands included."""
    space: (
        dict[
            Annotated[str, Field(pattern=r"^(model|sampler|train)\.")],
            Span | Annotated[list[JsonValue], Field(min_length=1)],
        ]
        | None
    ) = None
    """A list of choices or a span for each key of `model`, `sampler` or `train` to [search](tuning.md)."""


class RetrainConfig(Options):
    warm_start: bool = True
    """Train from the champion's weights."""
    metric: Metric | None = None
    """The [gate](retraining.md#the-gate)'s: by default `train.metric`."""
    min_gain: float = 0.0
    """By how much the challenger must win. Below 0, it may lose by so much."""
    max_loss: Annotated[float, Field(ge=0, le=1)] = 0.5
    """The share of rows, of a column's values or of the champion's lead that may vanish before the feed
    counts as broken."""
    keep: PositiveInt = 3
    """How many snapshots of the graph to keep."""


class ScheduleConfig(Options):
    cron: str = "0 2 * * *"
    """When `graphmill schedule` [retrains](retraining.md#the-schedule)."""
    timezone: str = "UTC"
    """Such as `Europe/Berlin`."""
    timeout: Duration = timedelta(hours=12)
    """After which a run is ended."""
    on_failure: Annotated[tuple[str, ...], BeforeValidator(_words)] = ()
    """A command, which gets the failure as JSON on its standard input. No shell reads it."""
    webhook: Annotated[str, Field(pattern=r"^https?://")] | None = None
    """A URL that the same JSON is posted to."""

    @field_validator("cron")
    @classmethod
    def _valid_cron(cls, cron: str) -> str:
        from cronsim import CronSim, CronSimError

        try:
            if len(cron.split()) != 5:
                raise CronSimError("It needs five fields")
            next(CronSim(cron, datetime(2000, 1, 1)))
        except (CronSimError, StopIteration) as error:
            raise ValueError(f"{cron!r} is no cron expression, such as '30 2 * * *'. {error}") from error
        return " ".join(cron.split())

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            return ZoneInfo(name).key
        except (ZoneInfoNotFoundError, ValueError, OSError) as error:
            raise ValueError(f"{name!r} is no time zone, such as Europe/Berlin") from error


class ClusterConfig(Options):
    address: str | None = None
    """A Dask scheduler, to run [on its workers](cluster.md)."""
    memory: Annotated[ByteSize, Field(ge=1024)] | None = None
    """A host's [budget](store.md#memory-and-disk) for building the graph, such as `8GB`. By default half of
    the machine's, the container's or the worker's."""
    cores: PositiveInt | None = None
    """Tasks at a time on a host: by default all its cores."""
    sharded: bool | None = None
    """Whether each rank holds only its part of the graph. By default, where the graph fits no host."""
    timeout: Annotated[Duration, Field(ge=timedelta(seconds=3))] = timedelta(seconds=60)
    """How long a rank or a worker may be silent, and a finished training waits for MLflow."""


class TrackingConfig(Options):
    uri: str | None = None
    """By default `MLFLOW_TRACKING_URI`, else SQLite in `workdir`."""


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

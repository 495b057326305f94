"""The sections on running a job: tuning, retraining, the schedule, the cluster and tracking."""

import shlex
from datetime import datetime, timedelta
from typing import Annotated, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import (
    BeforeValidator,
    ByteSize,
    Field,
    JsonValue,
    PositiveInt,
    field_validator,
    model_validator,
)

from gnn.options import Duration, Metric, Options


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

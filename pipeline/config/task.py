"""The `task` and `predict` sections: what is learned, and what is scored."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    model_validator,
)

from gnn.options import Level, Options, Seed
from pipeline.config.tables import Column, IdTable, LabelTable, PairTable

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

    @property
    def moment(self) -> int | None:
        """`as_of` in microseconds."""
        return microseconds(self.as_of) if self.as_of else None

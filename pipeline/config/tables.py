"""The settings of one table: where it is, how to read it, and what its columns mean."""

import codecs
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, ValidationInfo, model_validator

from gnn.options import Options

EVERY = "*"  # the type or relation of a table that has them in a column
Column = NonNegativeInt | str
Kind = Literal["number", "boolean", "category", "time", "vector"]
Normalization = Literal["standard", "minmax", "log", "quantile", "row", "unit", "none"]


def _locate(path: str, info: ValidationInfo) -> str:
    base = (info.context or {}).get("base", Path.cwd())
    return path if "://" in path else str(base / Path(path).expanduser())


def _known_encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError as error:
        raise ValueError(f"{name!r} is not an encoding; try utf-8, utf-16, cp1252 or latin-1") from error


def listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [] if value is None else [value]


Location = Annotated[
    str, BeforeValidator(lambda path: str(path) if isinstance(path, Path) else path), AfterValidator(_locate)
]


class Feature(Options):
    """A column, or a `.npy` matrix with a row for each row of the node table."""

    column: Column | None = None
    """The column."""
    matrix: Location | None = None
    """Or a `.npy` file with a row for each row of the node table."""
    kind: Kind | None = None
    """By default from the values."""
    normalize: Normalization | None = None
    """By default from the values. See [Features](features.md)."""
    impute: Literal["mean", "median", "zero"] = "mean"
    """What a missing value becomes."""
    format: str | None = None
    """Of a time: a `strptime` pattern, `ISO8601`, `excel`, `epoch_s`, `epoch_ms`, `epoch_us` or `epoch_ns`.
    By default from the values."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        if isinstance(value, str | int):
            return {"matrix" if str(value).endswith(".npy") else "column": value}
        return value

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.column is None) == (self.matrix is None):
            raise ValueError("a feature needs either `column` or `matrix`")
        return self

    @property
    def name(self) -> str:
        return Path(self.matrix).name if self.matrix else str(self.column)


class Table(Options):
    path: Location
    """A file, folder, glob or URL. See [Tables](tables.md)."""
    features: Annotated[tuple[Feature, ...], BeforeValidator(listed)] = ()
    """Columns, each a name or a mapping."""
    delimiter: Annotated[str, Field(pattern=r"^[\t -~]$")] | None = None
    """Found from the file, unless that leaves it unclear."""
    header: bool | None = None
    """Whether a text file has one. Found likewise."""
    decimal: Literal[".", ","] | None = None
    """Found likewise."""
    encoding: Annotated[str, AfterValidator(_known_encoding)] = "utf-8"
    """Such as `cp1252` or `utf-16`."""
    bad_rows: Literal["refuse", "skip"] = "refuse"
    """`skip` sets them aside in a table."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str | Path) else value

    @model_validator(mode="after")
    def _distinct_features(self) -> Self:
        names = [feature.name.casefold() for feature in self.features]
        if len(set(names)) < len(names):
            raise ValueError(f"features lists {next(n for n in names if names.count(n) > 1)!r} twice")
        return self


class Dated(Table):
    time: Column | None = None
    """A column with the [time](time.md) of each edge, or of each label."""
    time_format: str | None = None
    """As a feature's `format`."""


class NodeTable(Dated):
    type: str = "node"
    """The node type's name."""
    type_column: Column | None = None
    """A column with [each row's type](types.md#types-in-a-column)."""
    id: Column = "id"
    """The column of ids."""
    partition: Column | None = None
    """A column whose values are your own partitions."""
    graph: Column | None = None
    """The column that says which graph a node is in."""

    @model_validator(mode="before")
    @classmethod
    def _every_type(cls, value: Any) -> Any:
        return (
            {"type": EVERY} | value
            if isinstance(value, dict) and value.get("type_column") is not None
            else value
        )

    @model_validator(mode="after")
    def _meaningful(self) -> Self:
        if self.type_column is not None and any(feature.matrix for feature in self.features):
            raise ValueError("a .npy matrix needs a table of one type, so it cannot go with type_column")
        return self


class LabelTable(Dated):
    """A row for each label, and so any number for a node."""

    id: Column = "id"
    """The column of the nodes' or graphs' ids."""
    time: Column | None = "time"
    """The column of each label's time, or `null` for none."""


class IdTable(Table):
    """Nodes or graphs to score. Each gets its row, so none may be skipped."""

    id: Column = "id"
    """The column of ids."""
    bad_rows: Literal["refuse"] = "refuse"


class GraphTable(Table):
    """A row for each of many small graphs."""

    id: Column = "id"
    """The column of ids."""


class Pairs(Table):
    src: Column = "src"
    """The column that messages travel from."""
    dst: Column = "dst"
    """The column that they travel to."""


class PairTable(Pairs):
    """Pairs to score. Each gets its row, so none may be skipped."""

    bad_rows: Literal["refuse"] = "refuse"


class EdgeTable(Pairs, Dated):
    relation: str = "edge"
    """The [relation](types.md)'s name."""
    src_type: str | None = None
    """By default the only node type."""
    dst_type: str | None = None
    """Likewise."""
    relation_column: Column | None = None
    """A column with each row's relation."""
    src_type_column: Column | None = None
    """A column with each source's type."""
    dst_type_column: Column | None = None
    """A column with each destination's type."""
    undirected: bool = False
    """Adds each edge the other way round too."""
    reverse: bool | None = None
    """Adds the edges the other way round, as the relation `NAME_reversed`. On by default where there are
    several types or relations."""
    weight: Column | None = None
    """A column of finite numbers, 0 or more."""
    repeats: Literal["max", "sum", "keep"] | None = None
    """By default `max`, or `keep` where edges have their own values. See [Repeated
    edges](tables.md#repeated-edges)."""

    @model_validator(mode="after")
    def _meaningful(self) -> Self:
        if self.src == self.dst:
            raise ValueError(f"src and dst are both {self.src!r}")
        if any(feature.matrix for feature in self.features):
            raise ValueError("a .npy matrix can hold node features only")
        return self

    @model_validator(mode="before")
    @classmethod
    def _every_relation(cls, value: Any) -> Any:
        has_column = isinstance(value, dict) and value.get("relation_column") is not None
        return {"relation": EVERY} | value if has_column else value

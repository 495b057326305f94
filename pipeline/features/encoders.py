"""Stored columns to numbers. An encoder is plain data, fitted once and carried by the model."""

import warnings
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from gnn.hashing import draw
from gnn.options import Options
from pipeline.config.tables import Feature, Normalization
from pipeline.errors import UserError
from pipeline.ingestion.ids import fingerprints
from pipeline.ingestion.plan import FEATURE
from pipeline.tables.values import TEXT

LIMIT = 60_000.0  # every encoded value fits in 16 bits
_MAX_ONE_HOT, _COMMON, _HASHED = 256, 64, 32
_KNOTS = 65
_DAY = 86_400.0
_PERIODS = (_DAY, 7 * _DAY, 365.2425 * _DAY)


def as_matrix(column: pa.Array) -> np.ndarray:
    """[rows, width], with NaN where a value is missing."""
    if pa.types.is_fixed_size_list(column.type):
        width = column.type.list_size
        values = column.values.slice(column.offset * width, len(column) * width).to_numpy(
            zero_copy_only=False
        )
        values = values.reshape(-1, width)
        return (
            np.where(np.asarray(column.is_null())[:, None], np.nan, values) if column.null_count else values
        )
    if pa.types.is_timestamp(column.type):
        return (
            column.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)[:, None]
            / 1e6
        )
    return column.cast(pa.float64()).to_numpy(zero_copy_only=False)[:, None]


def _choose(values: np.ndarray, kind: str) -> Normalization:
    known = values[np.isfinite(values)]
    if kind == "vector":
        # Standardising a bag of words would make it dense, and give rare words the most weight.
        return "unit" if len(known) and known.min() >= 0 and np.mean(known == 0) >= 0.7 else "standard"
    if np.isin(known, (0, 1)).all():
        return "none"
    centred = (known - known.mean()) / (known.std() or 1)
    return "log" if kind == "number" and abs(np.mean(centred**3)) > 2 else "standard"


class Numbers(Options):
    """Numbers, flags, times and vectors: imputed, normalised, and flagged if some fitted row was missing."""

    name: str
    kind: Literal["number", "boolean", "time", "vector"]
    method: Normalization
    fill: tuple[float, ...]
    shift: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    knots: tuple[tuple[float, ...], ...] = ()  # by column: its quantiles, or the logarithm's unit
    flags_missing: bool = False

    @property
    def width(self) -> int:
        return len(self.fill) + self.flags_missing + 2 * len(_PERIODS) * (self.kind == "time")

    @property
    def columns(self) -> list[object]:
        """What each stands for."""
        return [*range(self.width - self.flags_missing), *["missing"] * self.flags_missing]

    @classmethod
    def fit(cls, feature: Feature, kind: str, column: pa.Array) -> "Numbers":
        values = as_matrix(column).astype(np.float64).clip(-1e150, 1e150)
        values[np.isinf(as_matrix(column))] = np.nan
        method, missing = feature.normalize or _choose(values, kind), np.isnan(values)
        values[:, missing.all(axis=0)] = 0
        if not len(values):
            values = np.zeros((1, values.shape[1]))
        knots: np.ndarray = np.empty((0, 0))
        if method == "quantile":
            knots = np.nanquantile(values, np.linspace(0, 1, _KNOTS), axis=0).T
        elif method == "log":
            with warnings.catch_warnings(action="ignore"):  # a column of zeros has no such quantile
                knots = np.nan_to_num(
                    np.nanquantile(np.where(values == 0, np.nan, np.abs(values)), 0.1, axis=0), nan=1
                )[:, None]
        average = np.nanmedian if feature.impute == "median" or method == "log" else np.nanmean
        fill = (
            np.zeros(values.shape[1])
            if feature.impute == "zero" or method in ("row", "unit")
            else average(values, axis=0)
        )
        fitted = {"name": feature.name, "kind": kind, "method": method, "fill": fill, "knots": knots}
        plain = cls.model_validate(fitted | {"flags_missing": bool(missing.any())})
        if method not in ("standard", "log", "minmax"):
            return plain
        values = plain._warp(values)
        low, high = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
        shift, scale = (
            (low, high - low)
            if method == "minmax"
            else (np.nanmean(values, axis=0), np.nanstd(values, axis=0))
        )
        # A column that never varied taught the model nothing, so later values are muted too.
        scale = np.divide(1, scale, out=np.zeros_like(scale), where=(high > low) & (scale > 0))
        return plain.model_copy(update={"shift": tuple(shift.tolist()), "scale": tuple(scale.tolist())})

    def _warp(self, values: np.ndarray) -> np.ndarray:
        if self.method == "log":
            return np.sign(values) * np.log1p(np.abs(values) / np.array(self.knots)[:, 0])
        if self.method == "quantile":
            levels, knots = np.linspace(-(3**0.5), 3**0.5, _KNOTS), np.array(self.knots)
            # The mean of both directions puts a repeated value in the middle of its ties.
            halves = [
                np.interp(v, k, levels) - np.interp(-v, -k[::-1], levels)
                for v, k in zip(values.T, knots, strict=True)
            ]
            return np.stack(halves, axis=1) / 2
        if self.method in ("row", "unit"):
            lengths = np.linalg.norm(values, 1 if self.method == "row" else 2, axis=1, keepdims=True)
            return values / np.where(lengths > 0, lengths, 1)
        return values

    def encode(self, column: pa.Array, out: np.ndarray) -> int:
        """Fills `out`, and returns how many values were imputed."""
        values, size = as_matrix(column), len(self.fill)
        if values.shape[1] != size:
            raise UserError(
                f"The feature {self.name!r} has {values.shape[1]} values a row, and the model takes {size}."
            )
        missing = ~np.isfinite(values)
        if imputed := int(np.count_nonzero(missing)):
            values = np.where(missing, np.array(self.fill), values)
        with np.errstate(over="ignore", invalid="ignore"):
            encoded = self._warp(values)
            if self.scale:
                encoded = (encoded - np.array(self.shift, encoded.dtype)) * np.array(
                    self.scale, encoded.dtype
                )
            np.clip(encoded, -LIMIT, LIMIT, out=out[:, :size])
        np.nan_to_num(out[:, :size], copy=False)
        if self.kind == "time":
            angles = 2 * np.pi * values / _PERIODS
            out[:, size : size + 2 * len(_PERIODS)] = np.where(
                missing, 0, np.hstack([np.sin(angles), np.cos(angles)])
            )
        if self.flags_missing:
            out[:, -1] = missing.any(axis=1)
        return imputed


class Categories(Options):
    """One-hot, with all zeros for a missing or unseen value.

    With many values, only the commonest are one-hot, and every value also gets the signs of its hash.
    """

    name: str
    kind: Literal["category"] = "category"
    vocabulary: tuple[str, ...]
    hashed: int = 0

    @property
    def width(self) -> int:
        return max(len(self.vocabulary) + self.hashed, 1)

    @property
    def columns(self) -> list[object]:
        """What each stands for."""
        return [*self.vocabulary, *range(self.hashed)] or [None]

    @classmethod
    def fit(cls, feature: Feature, column: pa.Array) -> "Categories":
        counts = pa.Table.from_struct_array(pc.value_counts(column.drop_null())).sort_by(
            [("counts", "descending"), ("values", "ascending")]
        )
        if len(counts) <= _MAX_ONE_HOT:
            return cls(name=feature.name, vocabulary=tuple(sorted(counts["values"].to_pylist())))
        return cls(name=feature.name, vocabulary=counts["values"][:_COMMON].to_pylist(), hashed=_HASHED)

    def encode(self, column: pa.Array, out: np.ndarray) -> int:
        codes = np.asarray(pc.index_in(column, pa.array(self.vocabulary, TEXT)).fill_null(-1))
        out[:] = 0
        out[codes >= 0, codes[codes >= 0]] = 1
        if self.hashed:
            signs = np.sign(draw(fingerprints(column.fill_null("")).keys[:, None], np.arange(self.hashed)))
            out[:, -self.hashed :] = signs * np.asarray(column.is_valid())[:, None] * 2 * self.hashed**-0.5
        return column.null_count


Encoder = Annotated[Numbers | Categories, Field(discriminator="kind")]


def stored_features(schema: pa.Schema) -> dict[str, tuple[str, str]]:
    """Each feature's stored column and kind, by its name in lower case."""
    kinds = {TEXT: "category", pa.bool_(): "boolean", pa.timestamp("us"): "time"}
    return {
        field.name.removeprefix(FEATURE).casefold(): (
            field.name,
            "vector" if pa.types.is_fixed_size_list(field.type) else kinds.get(field.type, "number"),
        )
        for field in schema
        if field.name.startswith(FEATURE)
    }


def fit_encoder(feature: Feature, kind: str, column: pa.Array) -> Encoder:
    if kind != "category":
        return Numbers.fit(feature, kind, column)
    if feature.normalize:
        raise UserError(
            f"The feature {feature.name!r} holds categories, which cannot be normalised. Set its `kind`."
        )
    return Categories.fit(feature, column)

"""Users' labels to the numbers that a loss takes, and predictions back."""

from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn.options import Options
from pipeline.errors import UserError
from pipeline.tables.values import INTEGER, TEXT, matches, to_number, without_blanks

MAX_CLASSES = 100_000
_MANY_INTEGERS = 1000


class Labels(Options):
    objective: Literal["binary", "multiclass", "multilabel", "regression"]
    names: tuple[str, ...] = ()  # the classes, as text
    type: str = "large_string"  # the Arrow type in which they go back to the user
    flags: bool = False  # multilabel rows are vectors of 0 and 1, not lists of names

    @property
    def classes(self) -> pa.Array:
        return pa.array(self.names, TEXT).cast(pa.type_for_alias(self.type))

    def _text(self, values: pa.Array) -> pa.Array:
        return values if self.classes.type == TEXT else _plain(values)

    def encode(self, values: pa.Array) -> np.ndarray:
        """Of rows that have a label."""
        if self.objective == "regression":
            return np.asarray(to_number(values, delimiter=";")[0])
        if self.flags:
            return np.asarray(values.flatten()).reshape(len(values), len(self.names)) > 0
        names = pa.array(self.names, TEXT)
        if self.objective != "multilabel":
            return np.asarray(pc.index_in(self._text(values), names)).astype(np.int64)
        codes = np.asarray(pc.index_in(self._text(values.flatten()), names).fill_null(-1))
        rows = np.repeat(np.arange(len(values)), pc.list_value_length(values))
        flags = np.zeros((len(values), len(names)), bool)
        flags[rows[codes >= 0], codes[codes >= 0]] = True
        return flags

    def decode(self, predicted: np.ndarray) -> pa.Array:
        if self.objective == "regression":
            return pa.array(predicted)
        if self.flags:
            return pa.FixedSizeListArray.from_arrays(predicted.ravel().astype(np.int8), len(self.names))
        if self.objective == "multilabel":
            offsets = np.concatenate([[0], np.cumsum(predicted.sum(axis=1))]).astype(np.int32)
            return pa.ListArray.from_arrays(offsets, self.classes.take(predicted.nonzero()[1]))
        return self.classes.take(predicted)


def _plain(text: pa.Array) -> pa.Array:
    """One spelling for each number or flag."""
    return pc.ascii_lower(pc.replace_substring_regex(text, r"^\+?(-?[0-9]+)[.,]0+$", r"\1"))


def unlabelled(values: pa.Array, labels: Labels) -> np.ndarray:
    """Rows such as `NA` among numbers, which only the whole column shows to be missing."""
    if values.type != TEXT or (labels.classes.type == TEXT and labels.objective != "regression"):
        return np.zeros(len(values), bool)
    return np.asarray(without_blanks(values).is_null())


def _classes(names: pa.Array, given: str | None) -> pa.Array:
    """Sorted, in the type that the user's file gave them or, from text, that their spelling has."""
    if given not in ("large_string", "string"):
        plain = pc.unique(_plain(without_blanks(names)).drop_null())
        if len(plain) and matches(plain, "^(true|false)$").all():
            return plain.cast(pa.bool_()).sort()
        if given in ("float", "double") and matches(plain, r"^[-0-9.e+]+$").all():
            return plain.cast(pa.type_for_alias(given)).sort()
        if len(plain) and matches(plain, INTEGER).all() and pc.max(pc.binary_length(plain)).as_py() < 19:
            return plain.cast(pa.type_for_alias(given) if given and "int" in given else pa.int64()).sort()
    return names.sort()


def _has_fractions(names: pa.Array) -> bool:
    """Ingest judges a column by its first values, and those may all have been whole."""
    numbers, bad = to_number(names, delimiter=";")
    return not (bad is not None and bad.any()) and bool(np.any(np.asarray(numbers.drop_null()) % 1))


def fit_labels(values: pa.Array, given_type: str | None, objective: str | None, column: object) -> Labels:
    """From every labelled row, so that a class seen only in the test rows still counts against the model."""
    if pa.types.is_floating(values.type):
        return Labels(objective="regression")
    is_flags, is_list = pa.types.is_fixed_size_list(values.type), pa.types.is_list(values.type)
    if (is_flags or is_list) and objective not in (None, "multilabel"):
        raise UserError(
            f"The label {column!r} holds lists, so task.objective must be multilabel, not {objective}."
        )
    if is_flags and not np.isin(np.asarray(values.flatten()), (0, 1)).all():
        raise UserError(
            f"Some rows of the label {column!r} hold other values than 0 and 1, "
            "or are partly missing. Fill them in, or blank them whole."
        )
    if is_flags:
        return Labels(
            objective="multilabel",
            names=tuple(map(str, range(values.type.list_size))),
            type="int64",
            flags=True,
        )
    names = pc.unique(values.flatten() if is_list else values).drop_null()
    if objective is None and not is_list and given_type != "large_string" and _has_fractions(names):
        return Labels(objective="regression")
    classes = _classes(names, given_type)
    if (
        objective is None
        and not is_list
        and (pa.types.is_integer(classes.type) or pa.types.is_floating(classes.type))
    ):
        # Classes aren't numbered below -1, and each has more than a row or two.
        many = len(classes) > min(_MANY_INTEGERS, max(20, len(values) // 4))
        if many or classes[0].as_py() < -1:
            return Labels(objective="regression")
    if (
        len(classes) > MAX_CLASSES
        or len(classes) < 2 - is_list
        or (objective == "binary" and len(classes) != 2)
    ):
        wanted = "2" if objective == "binary" else f"from 2 to {MAX_CLASSES:,}"
        raise UserError(
            f"The label {column!r} has {len(classes):,} distinct values "
            f"({classes[:3].to_pylist()}), and the task "
            f"needs {wanted}. Check task.label and task.objective."
        )
    kind = "multilabel" if is_list else "binary" if len(classes) == 2 else "multiclass"
    return Labels.model_validate(
        {"objective": kind, "names": classes.cast(TEXT).to_pylist(), "type": str(classes.type)}
    )

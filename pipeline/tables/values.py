"""Columns as files have them, converted to one Arrow type for each kind of value.

A converter returns the values, and a mask of the rows that hold something else (None if no row does).
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pa.large_string()
SPLITS = ("train", "val", "test")
Converted = tuple[pa.Array, np.ndarray | None]

INTEGER = r"^(0|-?[1-9][0-9]*)$"
NUMBER = r"^[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|(?i:inf|infinity))$"
_GROUPED = r"^[-+]?[1-9][0-9]{0,2}(,[0-9]{3})+$"
_NO_NUMBER = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", "-", "?")
_TRUE, _FALSE = ("true", "t", "yes", "y", "1", "1.0"), ("false", "f", "no", "n", "0", "0.0")
_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), 0),
    **dict.fromkeys(("val", "valid", "validation", "dev"), 1),
    **dict.fromkeys(("test", "testing"), 2),
}


class ColumnError(Exception):
    """A whole column is unfit. The caller adds the file and the column to the message."""


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def mask(flags: pa.Array) -> np.ndarray:
    return np.asarray(flags.fill_null(False))


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return mask(pc.match_substring_regex(text, pattern))


def null_where(values: pa.Array, missing: pa.Array | np.ndarray) -> pa.Array:
    return pc.if_else(missing, pa.scalar(None, values.type), values)


def _one_of(text: pa.Array, spellings: tuple[str, ...]) -> pa.Array:
    return pc.is_in(pc.ascii_lower(text), pa.array(spellings, TEXT))


def without_blanks(text: pa.Array) -> pa.Array:
    """Text that should hold a number, date or flag, with every spelling of "no value" made null."""
    text = pc.utf8_trim_whitespace(text)
    return null_where(text, _one_of(text, _NO_NUMBER))


def failed(given: pa.Array, parsed: pa.Array) -> np.ndarray:
    return mask(pc.and_(given.is_valid(), parsed.is_null()))


def to_id(values: pa.Array) -> Converted:
    """int64 or text. An integer and its plain spelling are the same id."""
    kind = values.type
    if pa.types.is_floating(kind):
        numbers = values.to_numpy(zero_copy_only=False)
        exact = (np.floor(numbers) == numbers) & (
            np.abs(numbers) < 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
        )
        return pa.array(np.where(exact, numbers, 0).astype(np.int64)), ~exact
    if pa.types.is_integer(kind) and kind != pa.uint64():
        return values.cast(pa.int64()), mask(values.is_null()) if values.null_count else None
    if isinstance(kind, pa.UuidType):
        values = pa.array([value and str(value) for value in values.to_pylist()], TEXT)
    text = to_category(values)[0]
    return text, mask(text.is_null()) if text.null_count else None


def to_category(values: pa.Array) -> Converted:
    if pa.types.is_nested(values.type):
        raise ColumnError(f"holds {values.type}, where single values are needed")
    if pa.types.is_floating(values.type):
        values = null_where(values, pc.is_nan(values))
    text = values.cast(TEXT)
    blank = pc.equal(pc.binary_length(text), 0)
    return null_where(text, blank) if pc.any(blank).as_py() else text, None


def to_number(values: pa.Array, decimal: str | None = None, delimiter: str | None = None) -> Converted:
    if is_numeric(values.type) or pa.types.is_boolean(values.type):
        return values.cast(pa.float64(), safe=False), None
    if pa.types.is_duration(values.type):
        return pc.divide(
            values.cast(pa.duration("us"), safe=False).cast(pa.int64()).cast(pa.float64(), safe=False), 1e6
        ), None
    if values.type != TEXT:
        raise ColumnError(f"holds {values.type}, not numbers")
    if decimal != ",":
        try:
            return values.cast(pa.float64()), None
        except pa.ArrowInvalid:
            pass  # blanks, commas or a bad row: the slower way below tells which
    given = without_blanks(values)
    text = pc.replace_substring(pc.utf8_normalize(given, "NFKC"), "\N{MINUS SIGN}", "-")
    point = decimal or ("," if _has_decimal_commas(text, delimiter) else ".")
    group = "., '".replace(point, "")
    # Without the option, a lone `1,234` is not taken for thousands unless a fraction shows which mark
    # is which.
    fraction = f"([{point}][0-9]*)" + "?" * bool(
        decimal or matches(text, f"[{group}][0-9]{{3}}[{point}]").any()
    )
    grouped = matches(text, rf"^[-+]?[1-9][0-9]{{0,2}}(([{group}][0-9]{{3}})+{fraction}|([ '][0-9]{{3}})+)$")
    text = pc.if_else(grouped, pc.replace_substring_regex(text, f"[{group}]", ""), text)
    text = pc.replace_substring(null_where(text, matches(text, f"[{group}]")), point, ".")
    numbers = pc.ascii_ltrim(null_where(text, ~matches(text, NUMBER)), "+").cast(pa.float64())
    return numbers, failed(given, numbers)


def _has_decimal_commas(text: pa.Array, delimiter: str | None) -> bool:
    with_comma = text.filter(matches(text, r"^[-+]?[0-9. ']*,[0-9]+([eE][-+]?[0-9]+)?$"))
    if len(with_comma) <= matches(text, r"\.[0-9]*$").sum():
        return False
    if delimiter != ";" and matches(with_comma, _GROUPED).all():
        raise ColumnError(
            f"has {with_comma[0].as_py()!r}, whose comma may mark decimals or thousands. "
            'Set the table\'s `decimal` option to "," or "."'
        )
    return True


def to_boolean(values: pa.Array) -> Converted:
    if pa.types.is_boolean(values.type):
        return values, None
    text = without_blanks(to_category(values)[0])
    true = _one_of(text, _TRUE)
    flags = null_where(true, pc.invert(pc.or_(true, _one_of(text, _FALSE))))
    return flags, failed(text, flags)


def to_list(values: pa.Array, separator: str = r"\s*[,;|]\s*|\s+") -> pa.Array:
    """A list column as it is, or text such as `[1, 2]` or `a|b` split into its items."""
    if is_list(values.type):
        return values
    text = pc.utf8_trim(without_blanks(to_category(values)[0]), "[](){} \n")
    items = pc.split_pattern_regex(text, separator)
    return pc.if_else(pc.equal(text, "").fill_null(False), pa.scalar([], items.type), items)


def to_vector(values: pa.Array, width: int) -> Converted:
    """float32 rows of one width. A missing or empty row is all NaN."""
    lists = to_list(values)
    lengths = np.asarray(pc.list_value_length(lists).fill_null(0))
    whole = lengths == width
    bad = ~whole & (lengths > 0)
    items = (lists if whole.all() else lists.filter(whole)).flatten()
    if not pa.types.is_float32(items.type):
        items, unparsed = to_number(items.cast(TEXT) if items.type == pa.string() else items, ".")
        if unparsed is not None:
            bad[whole] |= unparsed.reshape(-1, width).any(axis=1)
        items = items.cast(pa.float32(), safe=False)
    rows = items.to_numpy(zero_copy_only=False).reshape(-1, width)
    if not whole.all():
        rows, given = np.full((len(lists), width), np.nan, np.float32), rows
        rows[whole] = given
    return pa.FixedSizeListArray.from_arrays(rows.ravel(), width), bad


def to_class(values: pa.Array) -> Converted:
    """Text. `NA` and `None` may be real classes, so only spellings that can't be count as missing."""
    text = to_category(values)[0]
    return null_where(text, _one_of(text, ("nan", "null", "n/a", "#n/a", "<na>", "\\n"))), None


def to_label_list(values: pa.Array) -> Converted:
    if is_list(values.type):
        return values.cast(pa.list_(TEXT)), None
    # Names may hold spaces, and Python writes them in quotes.
    items = to_list(values, r"\s*[,;|]\s*").cast(pa.list_(TEXT))
    return pa.ListArray.from_arrays(
        items.offsets, pc.utf8_trim(items.values, "'\""), mask=items.is_null()
    ), None


def to_split(values: pa.Array) -> Converted:
    """0, 1 or 2, as in SPLITS, or null for a row that is in none."""
    text = without_blanks(to_category(values)[0])
    places = pc.index_in(pc.ascii_lower(text), pa.array(list(_SPLIT_NAMES), TEXT))
    codes = pa.array(list(_SPLIT_NAMES.values()), pa.int8()).take(places)
    return codes, failed(text, codes)

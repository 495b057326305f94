"""Times as timestamps, ISO text, other spellings or epoch numbers, converted to UTC microseconds."""

from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.tables.values import (
    TEXT,
    ColumnError,
    Converted,
    failed,
    is_numeric,
    matches,
    to_number,
    without_blanks,
)

TIME = pa.timestamp("us")
LOOKS_LIKE_A_DATE = (
    r"^([0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}|[0-9]{1,2}[-/.][0-9]{1,2}[-/.]([0-9]{4}|[0-9]{2})"
    r"|[0-9]{1,2}[- ][A-Za-z]{3,9}[- ][0-9]{2,4}|[A-Za-z]{3,9} [0-9]{1,2},? [0-9]{4})([ T,].*)?$"
)
_MICROSECONDS = {"epoch_s": 1e6, "epoch_ms": 1e3, "epoch_us": 1.0, "epoch_ns": 1e-3}
_SERIALS = 25_569, 73_051  # a spreadsheet's numbers for the years 1970 and 2100
_DATES = [
    *(
        mark.join(order)
        for mark in "/.-"
        for order in (("%Y", "%m", "%d"), ("%d", "%m", "%Y"), ("%m", "%d", "%Y"))
    ),
    *(mark.join(order) for mark in "/.-" for order in (("%d", "%m", "%y"), ("%m", "%d", "%y"))),
    *("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y"),
]
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


def find_format(sample: pa.Array) -> str:
    """`ISO8601`, an epoch unit or a strptime pattern: the one reading that fits the most values."""
    if pa.types.is_temporal(sample.type):
        return "ISO8601"
    text = without_blanks(sample.cast(TEXT)).drop_null()
    if len(text) and matches(text, r"^(19|20)[0-9]{2}(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])$").all():
        return "%Y%m%d"
    if is_numeric(sample.type) or (
        len(text) and matches(text, r"^[-+]?[0-9]+[.,]?[0-9]*([eE].*)?$").mean() > 0.5
    ):
        numbers = to_number(text, delimiter=";")[0].to_numpy(zero_copy_only=False)
        if len(text) and np.nanmin(numbers) >= _SERIALS[0] and np.nanmax(numbers) <= _SERIALS[1]:
            raise ColumnError(
                f"has numbers such as {text[0].as_py()}, which may be a spreadsheet's days or epoch seconds. "
                "Give `excel` or `epoch_s` as the feature's `format`, or as the table's `time_format`"
            )
        size = np.nanmedian(np.abs(numbers)) if len(text) else 0
        return next((unit for unit, scale in _MICROSECONDS.items() if size * scale < 1e17), "epoch_ns")
    if not len(text) or matches(text, r"^[0-9]{4}-[0-9]{2}-[0-9]{2}").mean() > 0.5:
        return "ISO8601"
    text = pc.unique(text)[:2000]
    readings = {date + clock: _parse(text, date + clock) for date in _DATES for clock in _CLOCKS}
    fewest = min(reading.null_count for reading in readings.values())
    best = [pattern for pattern, reading in readings.items() if reading.null_count == fewest]
    if fewest > len(text) / 2:
        raise ColumnError(f"has {text[0].as_py()!r}, which is no known spelling of a time. Give its `format`")
    for other in best[1:]:
        if not readings[other].equals(readings[best[0]]):
            raise ColumnError(
                f"has dates such as {text[0].as_py()!r}, which may be {best[0]} or {other}. "
                "Give one as the feature's `format`, or as the table's `time_format`"
            )
    return best[0]


def parse_moment(value: object) -> datetime:
    """One time, read as a column of it would be."""
    given = pa.array([value], TEXT if isinstance(value, str) else None)
    try:
        moment = to_time(given, find_format(given))[0][0].as_py()
    except ColumnError:
        moment = None
    if moment is None:
        raise ValueError(
            f"{value!r} is no time, or is ambiguous. Write it as 2024-03-31 or 2024-03-31T12:00:00Z"
        )
    return moment.replace(tzinfo=UTC)


def iso(microseconds: int) -> str:
    return str(np.datetime_as_string(np.datetime64(int(microseconds), "us"), "auto", "UTC"))


def _parse(text: pa.Array, pattern: str) -> pa.Array:
    import pandas as pd  # Arrow's strptime takes 31 February, and has no fractions of a second

    parsed = pd.to_datetime(text.to_pandas(), format=pattern, errors="coerce", utc=True)
    return pa.array(parsed).cast(TIME, safe=False)


def to_time(values: pa.Array, pattern: str) -> Converted:
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        return values.cast(TIME, safe=False), None
    if pattern in (*_MICROSECONDS, "excel"):
        numbers, bad = to_number(values, delimiter=";")
        counts = numbers.to_numpy(zero_copy_only=False)
        micro = (counts - _SERIALS[0]) * 86_400e6 if pattern == "excel" else counts * _MICROSECONDS[pattern]
        known = np.abs(micro) < 2.0**62
        return pa.array(np.where(known, micro, 0).round().astype(np.int64), TIME, mask=~known), bad
    text = without_blanks(values.cast(TEXT))
    try:
        times = _parse(text, pattern)
    except ValueError as error:
        raise ColumnError(f"cannot be read with the format {pattern!r}: {error}") from error
    return times, failed(text, times)

"""Parquet's older ways to store a time: INT96 timestamps, and the calendar of Spark 2.

Spark 2 counts days before 1582-10-15 in the Julian calendar, as later versions do in their LEGACY mode.
Everything else, Slicebeam included, carries the Gregorian calendar back. The file's footer tells which is meant.
"""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from slicebeam._base import run_warnings
from slicebeam._base.text import quote
from slicebeam._columns import arrays, casting, time_columns
from slicebeam._columns.batch import Faults
from slicebeam._columns.types import ValueType

_DAY_US = 86_400_000_000
_INT96 = np.dtype([("nanoseconds", "<i8"), ("julian_day", "<i4")])
_JULIAN_DAY_OF_1970 = 2_440_588
_FIRST_GREGORIAN_DAY = int(np.datetime64("1582-10-15").astype(np.int64))
# Before this, Spark's two calendars also disagree about most time zones' offsets.
_START_OF_1900_US = int(np.datetime64("1900-01-01", "us").astype(np.int64))
# March 1 of the year 0 in the Julian calendar, in days since 1970.
_JULIAN_ORIGIN = -719_470
_UTC = re.compile(rb"(Etc/)?(UTC|GMT|UCT|Universal|Zulu)|Z|(UTC|GMT)?[+-]00:00")
_REWRITE = "Write the file again with Spark 3.1 or later, with its rebase modes for writing set to CORRECTED."


class TimeReader:
    """Brings the time columns of one file to Gregorian dates and timestamps."""

    def __init__(self, metadata: pq.FileMetaData, path: str) -> None:
        footer = metadata.metadata or {}
        is_java = (metadata.created_by or "").startswith("parquet-mr")
        version = tuple(map(int, re.findall(rb"\d{1,9}", footer.get(b"org.apache.spark.version", b""))[:2]))
        if not version and is_java and b"org.apache.spark.sql.parquet.row.metadata" in footer:
            version = (2, 0)  # Every later Spark records its version.
        self._path = path
        self._is_legacy = (0,) < version < (3, 0) or b"org.apache.spark.legacyDateTime" in footer
        self._is_int96_legacy = (0,) < version < (3, 1) or b"org.apache.spark.legacyINT96" in footer
        self._may_be_hive = is_java and not version
        self._is_utc = bool(_UTC.fullmatch(footer.get(b"org.apache.spark.timeZone", b"")))
        self._with_nanoseconds: set[str] = set()
        self._with_doubts: set[str] = set()

    def read(self, name: str, column: pa.Array) -> tuple[pa.Array, Faults]:
        """Returns the converted column, and the rows to reject. An INT96 column must be given as its 12 raw bytes."""
        arrow = casting.value_type(column.type)
        if time_columns.has_nanoseconds(column):
            self._warn_of_nanoseconds(name)
        is_int96 = pa.types.is_fixed_size_binary(arrow)
        # Spark leaves timestamps without a zone alone.
        has_calendar = pa.types.is_date32(arrow) or bool(getattr(arrow, "tz", None))
        if not is_int96 and not (self._is_legacy and has_calendar):
            return column, {}
        values = casting.flat_values(column)
        faults: Faults = {}
        if pa.types.is_date32(arrow):
            days = arrays.to_numpy(values.view(pa.int32())).astype(np.int64)
            counts, arrow = _gregorian_days(days).astype(np.int32), pa.date32()
        else:
            counts, beyond = self._from_int96(name, values) if is_int96 else _microseconds(values)
            arrow = pa.timestamp("us")
            if self._is_int96_legacy if is_int96 else self._is_legacy:
                counts, faults = self._gregorian_times(name, counts)
            elif self._may_be_hive and (counts < _FIRST_GREGORIAN_DAY * _DAY_US).any():
                self._warn_of_calendar(
                    name,
                    "before 1582-10-15, and the file does not name its calendar. They are read as Gregorian; "
                    "if Hive wrote them, they are Julian, and off by up to 10 days.",
                )
            faults |= dict.fromkeys(
                beyond, (f"column {quote(name)} {casting.BEYOND_MICROSECONDS}", "Correct the value.")
            )
        times = arrays.with_validity(arrays.from_numpy(counts), arrays.validity(values)).view(arrow)
        return _in_rows(column, times, faults)

    def _from_int96(self, name: str, values: pa.Array) -> tuple[NDArray[Any], list[int]]:
        if values.null_count == len(values):
            return np.zeros(len(values), np.int64), []
        raw = np.frombuffer(values.buffers()[1], _INT96, len(values), values.offset * _INT96.itemsize)
        valid = arrays.validity(values)
        nanoseconds = raw["nanoseconds"] * valid
        microseconds = nanoseconds // 1000
        if (microseconds * 1000 != nanoseconds).any():
            self._warn_of_nanoseconds(name)
        days = (raw["julian_day"].astype(np.int64) - _JULIAN_DAY_OF_1970) * valid
        beyond = np.abs(days + microseconds // _DAY_US) >= 2**63 // _DAY_US
        return days * _DAY_US + microseconds, arrays.rows_where(beyond)

    def _gregorian_times(self, name: str, counts: NDArray[Any]) -> tuple[NDArray[Any], Faults]:
        if counts.min(initial=0) >= _START_OF_1900_US:
            return counts, {}
        days, within = np.divmod(counts, _DAY_US)
        if self._is_utc:
            return _gregorian_days(days) * _DAY_US + within, {}
        # In other zones the right value depends on Java's tables of offsets.
        is_julian = days <= _FIRST_GREGORIAN_DAY
        if (~is_julian & (counts < _START_OF_1900_US)).any():
            self._warn_of_calendar(
                name,
                "before 1900 in Spark's legacy calendar. They are exported as stored; unless they were written "
                f"in UTC, Spark 3 reads them with another zone offset. {_REWRITE}",
            )
        cause = (
            f"column {quote(name)} holds a timestamp in Spark's legacy Julian calendar, and the file does not "
            "say that it was written in UTC"
        )
        return counts, dict.fromkeys(arrays.rows_where(is_julian), (cause, _REWRITE))

    def _warn_of_nanoseconds(self, name: str) -> None:
        if name not in self._with_nanoseconds:
            self._with_nanoseconds.add(name)
            time_columns.warn_of_nanoseconds(f"{self._path}: column {quote(name)}", name)

    def _warn_of_calendar(self, name: str, doubt: str) -> None:
        if name not in self._with_doubts:
            self._with_doubts.add(name)
            subject = f"column {quote(name)}"
            run_warnings.warn(f"{self._path}: {subject} has timestamps {doubt}", f"calendar of {subject}")


def _microseconds(times: pa.Array) -> tuple[NDArray[Any], list[int]]:
    counts, beyond = casting.cast(times, ValueType("int64"))
    return arrays.to_numpy(counts), list(beyond)


def _gregorian_days(days: NDArray[Any]) -> NDArray[Any]:
    """Each Julian date becomes the Gregorian one that is written alike. A missing February 29 is March 1."""
    if days.min(initial=0) >= _FIRST_GREGORIAN_DAY:
        return days
    # Years start on March 1 here, so that a leap day is the last of its year. Four years have 1,461 days.
    years = (4 * (days - _JULIAN_ORIGIN) + 3) // 1461
    # The calendars agree in the third century, and drift apart by each leap day that only one of them has.
    drift = years // 100 - years // 400 - 2
    return np.where(days < _FIRST_GREGORIAN_DAY, days - drift, days)


def _in_rows(column: pa.Array, values: pa.Array, faults: Faults) -> tuple[pa.Array, Faults]:
    """The flat values and their faults, back in the column's rows."""
    column = getattr(column, "storage", column)
    if not isinstance(column.type, casting.LISTS):
        return values, faults
    splits = arrays.row_splits(column)
    return arrays.from_row_splits(splits, values, column), arrays.by_row(splits, faults)

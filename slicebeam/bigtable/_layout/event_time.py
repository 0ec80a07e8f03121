"""Event time: a cell's timestamp, taken from an output."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slicebeam._base.text import quote, suggest
from slicebeam._columns import arrays
from slicebeam._columns.types import ValueType
from slicebeam.errors import JobError

_PER_SECOND = {"s": 1, "ms": 1_000, "us": 1_000_000}
# Bigtable counts microseconds in an int64, and a delete's range ends a millisecond later.
LAST_MS = (2**63 - 1) // 1000 - 1


@dataclass(frozen=True)
class EventTime:
    output: str
    unit: str

    def check(self, types: Mapping[str, ValueType]) -> None:
        kind = types.get(self.output)
        if self.unit not in _PER_SECOND:
            raise JobError(f"there is no time unit {quote(self.unit)}.\n{suggest(self.unit, _PER_SECOND)}")
        if kind is None:
            raise JobError(
                f"the timestamp takes {quote(self.output)}, which is not an output.\n{suggest(self.output, types)}"
            )
        if not kind.is_scalar or not (kind.is_integer or kind.name == "double"):
            raise JobError(
                f"the timestamp takes {quote(self.output)}, which is {kind}.\n"
                "Use an integer or a double that counts from 1970."
            )

    def milliseconds(self, column: pa.Array) -> NDArray[np.int64]:
        """Each time, cut to whole milliseconds; -1 where it is null or outside Bigtable's range."""
        values, per_second = arrays.to_numpy(column), _PER_SECOND[self.unit]
        values = values.astype(np.int64) if values.dtype == np.int32 else values
        fits = (values >= 0) & (values < min((LAST_MS + 1) * per_second // 1000, 2**63 - 1024))
        fits &= arrays.validity(column)
        values = np.where(fits, values, values.dtype.type(0))
        scaled = values * 1000 if per_second == 1 else values // (per_second // 1000)
        return np.where(fits, scaled.astype(np.int64), -1)


def format_ms(timestamp_ms: int) -> str:
    """In ISO 8601, for any year."""
    return f"{np.datetime64(timestamp_ms, 'ms')}Z"

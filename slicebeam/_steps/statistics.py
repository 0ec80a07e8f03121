"""Totals of an output's values. They are taken from each column as it is appended, and add up across shards."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slicebeam._columns import arrays

_FLOATS = (pa.float32(), pa.float64())


class Statistics(NamedTuple):
    # Of rows. The other counts are of values, of which a row may have many.
    nulls: int = 0
    nans: int = 0
    negative_infinities: int = 0
    positive_infinities: int = 0
    # Of the finite numbers, as Python's own, so that 64-bit integers stay exact. With none, least > greatest.
    least: float = math.inf
    greatest: float = -math.inf

    @classmethod
    def of(cls, column: pa.Array) -> "Statistics":
        nulls, kind = column.null_count, getattr(column.type, "value_type", column.type)
        if nulls == len(column) or not (kind in _FLOATS or pa.types.is_integer(kind)):
            return cls(nulls)
        flat = arrays.flatten(column)
        if not len(flat):
            return cls(nulls)
        values = arrays.stored_numbers(flat)
        if not flat.null_count:
            least, greatest = _range(values)
            # Any NaN or infinity shows in these two, so most columns need no further pass.
            if math.isfinite(least) and math.isfinite(greatest):
                return cls(nulls, 0, 0, 0, least, greatest)
        if kind not in _FLOATS:
            return cls(nulls, 0, 0, 0, *_range_of_valid(values, arrays.validity(flat)))
        gaps = np.isnan(values)
        if flat.null_count:
            gaps |= ~arrays.validity(flat)
        nans, values = int(np.count_nonzero(gaps)) - flat.null_count, _nan_where(gaps, values)
        least, greatest = np.fmin.reduce(values).item(), np.fmax.reduce(values).item()
        if math.isfinite(least) and math.isfinite(greatest):
            return cls(nulls, nans, 0, 0, least, greatest)
        below, above = (int(np.count_nonzero(values == end)) for end in (-math.inf, math.inf))
        return cls(nulls, nans, below, above, *_range_of_valid(values, np.isfinite(values)))

    def merged(self, other: "Statistics") -> "Statistics":
        return Statistics(
            self.nulls + other.nulls,
            self.nans + other.nans,
            self.negative_infinities + other.negative_infinities,
            self.positive_infinities + other.positive_infinities,
            min(self.least, other.least),
            max(self.greatest, other.greatest),
        )

    @property
    def infinities(self) -> int:
        return self.negative_infinities + self.positive_infinities

    @property
    def has_finite(self) -> bool:
        return self.least <= self.greatest


def _range(values: NDArray[Any]) -> tuple[float, float]:
    """On columns of a chunk's length, `min` and `max` take twice as long."""
    return values.item(values.argmin()), values.item(values.argmax())


def _range_of_valid(values: NDArray[Any], valid: NDArray[np.bool_]) -> tuple[float, float]:
    """Writing one valid value over the others is faster than selecting the valid."""
    first = valid.argmax()
    if not valid[first]:
        return math.inf, -math.inf
    filled = values.copy()
    filled[np.flatnonzero(~valid)] = values[first]
    return _range(filled)


def _nan_where(condition: NDArray[np.bool_], floats: NDArray[Any]) -> NDArray[Any]:
    """Sets all bits, which makes a quiet NaN for `fmin` to skip. Unlike `np.where`, this has no branch per value."""
    return (floats.view(f"i{floats.itemsize}") | -condition.view(np.int8)).view(floats.dtype)


def add_statistics(totals: dict[str, Statistics], more: Mapping[str, Statistics]) -> None:
    for name, found in more.items():
        totals[name] = totals[name].merged(found) if name in totals else found


def add_columns(totals: dict[str, Statistics], columns: Mapping[str, pa.Array]) -> None:
    add_statistics(totals, {name: Statistics.of(column) for name, column in columns.items()})

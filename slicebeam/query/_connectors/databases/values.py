"""Finds the rows of a fetched column whose values no output can hold."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slicebeam._columns import arrays, casting
from slicebeam._columns.batch import Faults
from slicebeam.query._formats.text.spelling import Mask

_INFINITE = "holds an infinite time", "Replace it in the statement, as with nullif(COLUMN, 'infinity')."
# Infinity is the greatest or the least count, which PostgreSQL's driver then shifts by 30 years.
_FINITE_BELOW = {32: 2**31 - 2**14, 64: 2**63 - 2**50}


def infinite_times(column: pa.Array) -> Faults:
    if not _holds_moments(column.type):
        return {}
    return dict.fromkeys(arrays.rows_where(_rows_with(column, _is_infinite)), _INFINITE)


def _holds_moments(arrow: pa.DataType) -> bool:
    inner = (arrow.field(index).type for index in range(arrow.num_fields))
    return pa.types.is_timestamp(arrow) or pa.types.is_date(arrow) or any(map(_holds_moments, inner))


def _is_infinite(values: pa.Array) -> Mask:
    if not (pa.types.is_timestamp(values.type) or pa.types.is_date(values.type)):
        return np.zeros(len(values), bool)
    bits = values.type.bit_width
    counts = arrays.to_numpy(values.view(pa.int32() if bits == 32 else pa.int64()))
    return (counts >= _FINITE_BELOW[bits]) | (counts <= -_FINITE_BELOW[bits])


def _rows_with(column: pa.Array, test: Callable[[pa.Array], Mask]) -> Mask:
    """Marks the rows in which any value, at any depth, meets the test."""
    if pa.types.is_struct(column.type):
        return np.any([_rows_with(field, test) for field in column.flatten()], axis=0)
    if pa.types.is_map(column.type):
        column = column.cast(pa.list_(column.type.field(0).type))
    if isinstance(column.type, casting.LISTS):
        return in_rows(column, _rows_with(column.flatten(), test))
    return test(column)


def in_rows(lists: pa.Array, marked: Mask) -> Mask:
    """Marks the lists that hold a marked value. `marked` follows the flattened lists."""
    rows = np.zeros(len(lists), bool)
    if marked.any():
        rows[np.repeat(np.arange(len(lists)), arrays.to_numpy(pc.list_value_length(lists)))[marked]] = True
    return rows

"""Moves between Arrow columns and NumPy arrays, without copying where it can."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from slicebeam._columns.types import NUMPY_TYPES, TYPE_NAMES

_Note = TypeVar("_Note")


def from_numpy(values: NDArray[Any]) -> pa.Array:
    """A column over a one-dimensional array. Unlike `pa.array`, this does not import pandas."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(data)])


def to_numpy(column: pa.Array) -> NDArray[Any]:
    """A flat column of numbers or bools, with zero for a null."""
    name = TYPE_NAMES[column.type]
    if not len(column):
        return np.empty(0, NUMPY_TYPES[name])
    values: NDArray[Any] = _bits(column.buffers()[1], column) if name == "bool" else stored_numbers(column)
    return np.where(validity(column), values, values.dtype.type(0)) if column.null_count else values


def stored_numbers(column: pa.Array) -> NDArray[Any]:
    """The buffer of a flat column of numbers, which may hold anything for a null."""
    dtype = NUMPY_TYPES[TYPE_NAMES[column.type]]
    return np.frombuffer(column.buffers()[1], dtype, len(column), column.offset * dtype.itemsize)


def validity(column: pa.Array) -> NDArray[np.bool_]:
    """True for each row that is not null."""
    return _bits(column.buffers()[0], column) if column.null_count else np.ones(len(column), bool)


def rows_where(condition: NDArray[np.bool_]) -> list[int]:
    return np.flatnonzero(condition).tolist()


def _bits(buffer: pa.Buffer, column: pa.Array) -> NDArray[np.bool_]:
    first_byte, skipped = divmod(column.offset, 8)
    stored = np.frombuffer(buffer, np.uint8)[first_byte:]
    return np.unpackbits(stored, count=skipped + len(column), bitorder="little")[skipped:].view(bool)


def with_validity(column: pa.Array, valid: NDArray[np.bool_]) -> pa.Array:
    """The same values, null exactly where `valid` is false."""
    bits = pa.py_buffer(
        np.packbits(np.concatenate([np.zeros(column.offset, bool), valid]), bitorder="little")
    )
    buffers = [bits, *column.buffers()[1 : column.type.num_buffers]]
    children = [column.values] if column.type.num_fields else None
    return pa.Array.from_buffers(column.type, len(column), buffers, offset=column.offset, children=children)


def with_nulls_of(original: pa.Array, column: pa.Array) -> pa.Array:
    """`column`, which has no nulls, with those of `original`."""
    return with_validity(column, validity(original)) if original.null_count else column


def flatten(column: pa.Array) -> pa.Array:
    """All values, row after row. A null row gives `width` nulls, and a null list gives nothing."""
    if pa.types.is_large_list(column.type):
        return column.flatten()
    if not pa.types.is_fixed_size_list(column.type):
        return column
    width = column.type.list_size
    values = column.values.slice(column.offset * width, len(column) * width)
    return with_validity(values, np.repeat(validity(column), width)) if column.null_count else values


def with_width(values: pa.Array, width: int | None) -> pa.Array:
    """The reverse of `flatten`."""
    return values if width is None else pa.FixedSizeListArray.from_arrays(values, width)


def row_splits(column: pa.Array) -> NDArray[np.int64]:
    """Where each row of any list column starts in `column.flatten()`, and where the last one ends."""
    splits = np.zeros(len(column) + 1, np.int64)
    np.cumsum(to_numpy(pc.list_value_length(column)), out=splits[1:])
    return splits


def from_row_splits(
    splits: NDArray[np.int64], values: pa.Array, nulls_of: pa.Array | None = None
) -> pa.Array:
    """Lists of `values`, which are null where the column `nulls_of` is."""
    mask = nulls_of.is_null() if nulls_of is not None and nulls_of.null_count else None
    return pa.LargeListArray.from_arrays(from_numpy(splits), values, mask=mask)


def by_row(splits: NDArray[np.int64], by_value: Mapping[int, _Note]) -> dict[int, _Note]:
    """Moves notes on single values to the rows that hold them. The first note in a row stays."""
    values = sorted(by_value, reverse=True)
    rows = np.searchsorted(splits, values, side="right") - 1
    return {row: by_value[value] for row, value in zip(rows.tolist(), values, strict=True)}


def spread(present: pa.Array, valid: NDArray[np.bool_]) -> pa.Array:
    """The reverse of `drop_null`: the rows in order where `valid` is true, and nulls between them."""
    if len(present) == len(valid):
        return present
    return present.take(with_validity(from_numpy(np.cumsum(valid, dtype=np.int64) - 1), valid))

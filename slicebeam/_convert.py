"""Brings any Arrow column into one of our column types, without changing a value."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slicebeam import _columns
from slicebeam._text import plural, quote
from slicebeam.errors import DataError, JobError

_TYPE_NAMES: dict[pa.DataType, str] = {
    **{arrow: name for name, arrow in _columns.ARROW_TYPES.items()},
    **dict.fromkeys([pa.int8(), pa.int16(), pa.uint8(), pa.uint16()], "int32"),
    pa.uint32(): "int64",
    pa.float16(): "float",
    **dict.fromkeys([pa.string(), pa.string_view()], "string"),
    **dict.fromkeys([pa.binary(), pa.binary_view()], "bytes"),
}
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)


def normalize_table(table: pa.Table | pa.RecordBatch | Mapping[str, Any], place: str) -> dict[str, pa.Array]:
    """At least one column, all of one length. A mapping may hold Arrow arrays, NumPy arrays or lists."""
    if isinstance(table, pa.Table | pa.RecordBatch):
        named = list(zip(table.column_names, table.columns, strict=True))
    elif isinstance(table, Mapping):
        named = list(table.items())
    else:
        raise JobError(
            f"{place}: the table is a {type(table).__name__}.\n"
            "Give an Arrow table or record batch, or a dict of columns."
        )
    if not named:
        raise JobError(f"{place}: the table has no columns.\nGive it at least one.")
    columns: dict[str, pa.Array] = {}
    for name, values in named:
        if not isinstance(name, str) or name in columns:
            raise JobError(f"{place}: column name {name!r} is repeated, or is not text.\nRename the column.")
        label = f"{place}: column {quote(name)}"
        columns[name] = normalize(_to_arrow(values, label), label)
        first = named[0][0]
        if len(columns[name]) != len(columns[first]):
            raise DataError(
                f"{label} has {plural(len(columns[name]), 'row')}, but column {quote(first)} has "
                f"{len(columns[first]):,}.\nGive every column the same length."
            )
    return columns


def normalize(column: pa.Array | pa.ChunkedArray, label: str) -> pa.Array:
    """The column in its `ValueType.arrow`, nulls kept. An error starts with `label`, which names it."""
    is_list = isinstance(column.type, _LISTS)
    type_name = _type_name(column.type.value_type if is_list else column.type)
    if type_name is None:
        raise DataError(
            f"{label} has the type {column.type}, which no output can hold.\n"
            "Cast it to integers, floats, bools, strings, bytes or lists of one length, or leave it out."
        )
    target = _columns.ARROW_TYPES[type_name]
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    parts = [_widen(chunk.flatten() if is_list else chunk, target) for chunk in chunks]
    values = parts[0] if len(parts) == 1 else pa.concat_arrays([pa.nulls(0, target), *parts])
    return _as_rows(column, values, label) if is_list else values


def _to_arrow(values: Any, label: str) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, str | bytes):
        raise JobError(f"{label} is one string, not a column.\nGive a list or an array.")
    if isinstance(values, np.ndarray) and values.dtype.kind in "SU":
        values = values.astype(object)  # Arrow would cut each string at its first NUL.
    try:
        if isinstance(values, np.ndarray) and values.ndim == 2 and values.shape[1]:
            return _columns.with_width(pa.array(values.reshape(-1)), values.shape[1])
        return pa.array(values)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise DataError(f"{label} is not a column of one type ({error}).\nGive an Arrow array.") from error


def _type_name(arrow: pa.DataType) -> str | None:
    if pa.types.is_dictionary(arrow):
        return _type_name(arrow.value_type)
    if isinstance(arrow, pa.BaseExtensionType):
        return None
    return "bytes" if pa.types.is_fixed_size_binary(arrow) else _TYPE_NAMES.get(arrow)


def _widen(values: pa.Array, target: pa.DataType) -> pa.Array:
    if pa.types.is_dictionary(values.type):
        # The dictionary first: expanded, its strings might overflow 32-bit offsets.
        return _widen(values.dictionary, target).take(values.indices)
    return values if values.type == target else values.cast(target)


def _as_rows(lists: pa.Array | pa.ChunkedArray, values: pa.Array, label: str) -> pa.Array:
    """`values`, which are those of the lists that are not null, as lists of one fixed width."""
    counted = pc.list_value_length(lists)
    if isinstance(counted, pa.ChunkedArray):
        counted = counted.combine_chunks()
    valid = _columns.validity(counted)
    rows = np.flatnonzero(valid)
    lengths = _columns.to_numpy(counted)[rows]
    width = int(lengths[0]) if len(rows) else getattr(lists.type, "list_size", 1)
    if len(odd := np.flatnonzero(lengths != width)):
        raise DataError(
            f"{label} has {plural(width, 'value')} in row {rows[0]}, but {lengths[odd[0]]:,} in row "
            f"{rows[odd[0]]}.\nPad its lists to one length, or leave it out."
        )
    if not width:
        raise DataError(f"{label} holds only empty lists.\nLeave it out.")
    if values.null_count:
        row = rows[np.argmin(_columns.validity(values)) // width]
        raise DataError(
            f"{label} has a null inside the list in row {row}.\nFill it, or leave the column out."
        )
    present = _columns.with_width(values, width)
    if len(rows) == len(valid):
        return present
    return present.take(_columns.with_validity(_columns.from_numpy(np.cumsum(valid) - 1), valid))

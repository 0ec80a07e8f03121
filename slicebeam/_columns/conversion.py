"""Brings any Arrow column into one of our column types, without changing a value."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slicebeam._base.text import plural, quote
from slicebeam._columns import arrays, casting, time_columns
from slicebeam._columns.types import ValueType
from slicebeam.errors import DataError, JobError


def normalize_table(table: pa.Table | pa.RecordBatch | Mapping[str, Any], place: str) -> dict[str, pa.Array]:
    """Converts a table to our types, and checks that it has columns and that they have one length.

    A mapping may hold Arrow arrays, NumPy arrays or lists.
    """
    return convert_table(table, {}, place)


def convert_table(
    table: pa.Table | pa.RecordBatch | Mapping[str, Any], types: Mapping[str, ValueType], place: str
) -> dict[str, pa.Array]:
    """As `normalize_table`, but a column that `types` names gets that type."""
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
        column = _to_arrow(values, label, types.get(name))
        columns[name] = convert(column, types[name], label) if name in types else normalize(column, label)
        first = named[0][0]
        if len(columns[name]) != len(columns[first]):
            raise DataError(
                f"{label} has {plural(len(columns[name]), 'row')}, but column {quote(first)} has "
                f"{len(columns[first]):,}.\nGive every column the same length."
            )
    return columns


def normalize(column: pa.Array | pa.ChunkedArray, label: str, hint: str = "") -> pa.Array:
    """The column in its `ValueType.arrow`, nulls kept. An error starts with `label`, which names it.

    It gives no list of any length and no JSON. `hint` ends the remedy for a column that would need one.
    """
    is_list = isinstance(column.type, casting.LISTS)
    type_name = casting.own_type(column.type.value_type if is_list else column.type)
    if type_name is None:
        raise DataError(
            f"{label} has the type {column.type}, which no output can hold.\n"
            "Cast it to integers, floats, bools, strings, bytes or lists of one length, or leave it out."
            + hint
        )
    return convert(
        column, ValueType(type_name, _first_width(column, label, hint) if is_list else None), label, hint
    )


def convert(column: pa.Array | pa.ChunkedArray, kind: ValueType, label: str, hint: str = "") -> pa.Array:
    """The column in that type, by the rules for a job's outputs. A value that does not fit is an error."""
    parts, rows = [pa.nulls(0, kind.arrow)], 0
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    for chunk in chunks:
        try:
            part, misfits = casting.cast(chunk, kind)
        except casting.Mismatch as mismatch:
            raise DataError(
                f"{label} is declared {kind}, but {mismatch}.\nCorrect its type, or convert it first."
            ) from None
        if misfits:
            index = min(misfits)
            raise DataError(
                f"{label} {misfits[index]}, in row {rows + index}.\nCorrect that row, or leave the column out."
                + hint * isinstance(misfits[index], casting.OtherLength)
            )
        parts.append(part)
        rows += len(part)
    if any(map(time_columns.has_nanoseconds, chunks)):
        time_columns.warn_of_nanoseconds(label, label)
    return parts[1] if len(parts) == 2 else pa.concat_arrays(parts)


def _first_width(lists: pa.Array | pa.ChunkedArray, label: str, hint: str) -> int:
    lengths = pc.list_value_length(lists).drop_null()
    if not len(lengths):
        return getattr(lists.type, "list_size", 1)
    if not pc.max(lengths).as_py():
        raise DataError(f"{label} holds only empty lists.\nLeave it out.{hint}")
    return lengths[0].as_py() or pc.max(lengths).as_py()


def _to_arrow(values: Any, label: str, kind: ValueType | None) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, str | bytes):
        raise JobError(f"{label} is one string, not a column.\nGive a list or an array.")
    if isinstance(values, np.ndarray) and values.dtype.kind in "SU":
        values = values.astype(object)  # Arrow would cut each string at its first NUL.
    try:
        if isinstance(values, np.ndarray) and values.ndim == 2 and values.shape[1]:
            return arrays.with_width(pa.array(values.reshape(-1)), values.shape[1])
        # Arrow would take Python's integers for signed ones.
        return pa.array(values, pa.uint64() if kind == ValueType("uint64") else None)
    except MemoryError:
        raise
    except OverflowError as error:
        raise DataError(
            f"{label} has an integer that its type cannot hold ({error}).\nCorrect it."
        ) from error
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise DataError(f"{label} is not a column of one type ({error}).\nGive an Arrow array.") from error

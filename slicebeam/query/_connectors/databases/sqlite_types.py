"""Gives SQLite's values, each of which has a type of its own, one type for each column."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from slicebeam._base.text import quote
from slicebeam._columns import arrays, casting
from slicebeam._columns.batch import Faults
from slicebeam._columns.types import ARROW_TYPES, ValueType
from slicebeam.query._connectors.databases.connector import Fetched
from slicebeam.query._formats.text.times import iso_times, parse_times

TIME = pa.timestamp("us")
# By a word in the column's declared type. The first that occurs counts, as in SQLite's own rules.
_BY_WORD = {
    "INT": pa.int64(),
    "BOOL": pa.bool_(),
    "JSON": pa.json_(pa.large_string()),
    **dict.fromkeys(["CHAR", "CLOB", "TEXT"], pa.large_string()),
    **dict.fromkeys(["REAL", "FLOA", "DOUB", "DEC", "NUMERIC"], pa.float64()),
    **dict.fromkeys(["DATE", "TIMESTAMP"], TIME),
}
_NAMES = {ARROW_TYPES[name]: name for name in ("bool", "int64", "uint64", "double", "string", "bytes")}
# Asked for another type, such as int64, Arrow would cut 2.5 to 2.
_CHECKED_BY_ARROW = (pa.float64(), pa.large_string(), pa.large_binary())
_NOUNS = {int: "the integer", float: "the number", str: "the text", bytes: "the blob"}
_REMEDY = (
    'Correct the value, CAST the column in the statement, or under "outputs" give it a type that holds it.'
)


def stated_type(declaration: str) -> pa.DataType:
    """Null for an expression or a BLOB column, which SQLite does not tell from one that has no type."""
    return next((arrow for word, arrow in _BY_WORD.items() if word in declaration.upper()), pa.null())


def declared_type(declared: ValueType) -> pa.DataType:
    if declared.name == "json" or declared.is_list:  # SQLite has lists only as JSON arrays.
        return _BY_WORD["JSON"]
    return ARROW_TYPES[{"int32": "int64", "float": "double"}.get(declared.name, declared.name)]


def found_type(stated: pa.DataType, found: set[type]) -> pa.DataType:
    """The type for values of these classes. A stray text among numbers is a bad value, and not the column's type."""
    if stated in (pa.int64(), TIME) and float in found:
        return pa.float64()
    if not pa.types.is_null(stated):
        return pa.int64() if stated == TIME and found == {int} else stated
    by_class = {float: pa.float64(), int: pa.int64(), bytes: pa.large_binary(), str: pa.large_string()}
    return next((arrow for kind, arrow in by_class.items() if kind in found), stated)


def converted(values: Sequence[object], arrow: pa.DataType) -> Fetched:
    with suppress(pa.ArrowInvalid, pa.ArrowTypeError, casting.Mismatch):
        if arrow in _CHECKED_BY_ARROW:
            return Fetched(pa.array(values, arrow), {})
        column, misfits = _cast(pa.array(values), arrow)
        return Fetched(column, {row: (cause, _REMEDY) for row, cause in misfits.items()})
    # The values are of several classes, or of one that the type does not take.
    classes = list(map(type, values))
    parts, order = [], []
    faults: Faults = {}
    for kind in set(classes):
        rows = [row for row, one in enumerate(classes) if one is kind]
        try:
            column, misfits = _cast(pa.array([values[row] for row in rows]), arrow)
        except casting.Mismatch:
            column = pa.nulls(len(rows), arrow)
            misfits = {index: _misfit(values[row], arrow) for index, row in enumerate(rows)}
        faults |= {rows[index]: (cause, _REMEDY) for index, cause in misfits.items()}
        parts.append(column)
        order += rows
    return Fetched(pa.concat_arrays(parts).take(arrays.from_numpy(np.argsort(order))), faults)


def _misfit(value: object, arrow: pa.DataType) -> str:
    shown = quote(value) if isinstance(value, str | bytes) else value
    name = "a time in text" if arrow == TIME else _NAMES.get(arrow, "null" if arrow == pa.null() else "json")
    return f"holds {_NOUNS[type(value)]} {shown}, and is read as {name}"


def _cast(column: pa.Array, arrow: pa.DataType) -> tuple[pa.Array, casting.Misfits]:
    if isinstance(column, pa.ChunkedArray):  # Text of more than 2 GiB.
        column = column.cast(pa.large_binary()).combine_chunks()
    if column.null_count == len(column):
        return pa.nulls(len(column), arrow), {}
    if pa.types.is_null(arrow):  # It held only nulls when the job was planned.
        raise casting.Mismatch
    if isinstance(arrow, pa.JsonType):
        # A JSON column has numeric affinity, so SQLite stores the document 1.5 as a number.
        is_number = pa.types.is_floating(column.type)
        texts, misfits = _cast(column.cast(pa.string()) if is_number else column, pa.large_string())
        return arrow.wrap_array(texts), misfits
    if arrow == TIME:
        return _times(column)
    if column.type == arrow:
        return column, {}
    return casting.cast(column, ValueType(_NAMES[arrow]))


def _times(column: pa.Array) -> tuple[pa.Array, casting.Misfits]:
    if column.type != pa.string():
        raise casting.Mismatch
    if (counts := iso_times(column)) is not None:
        return counts.view(TIME), {}
    values, fits, _ = parse_times(column.cast(pa.large_string()), lambda: None)
    misfits = {
        row: f"holds {quote(column[row].as_py())}, which is not a time"
        for row in arrays.rows_where(~fits & arrays.validity(column))
    }
    return arrays.with_validity(arrays.from_numpy(values), fits).view(TIME), misfits

"""Brings a stored Arrow column into an output's type, and tells which values would not survive that."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slicebeam._base.text import plural, quote
from slicebeam._columns import arrays, json_text
from slicebeam._columns.types import ARROW_TYPES, ValueType
from slicebeam._columns.value_casting import BEYOND_MICROSECONDS as BEYOND_MICROSECONDS
from slicebeam._columns.value_casting import Misfits as Misfits
from slicebeam._columns.value_casting import Mismatch as Mismatch
from slicebeam._columns.value_casting import cast_values
from slicebeam._columns.value_casting import failing_rows as failing_rows
from slicebeam._columns.value_casting import own_type as own_type

LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
NULL_INSIDE = "has a null inside its list"


class OtherLength(str):
    """The cause of a misfit that `list: true` would mend."""


def value_type(arrow: pa.DataType) -> pa.DataType:
    """The type of the single values, inside any lists, dictionaries and extension types."""
    if isinstance(arrow, pa.BaseExtensionType):
        return value_type(arrow.storage_type)
    return value_type(arrow.value_type) if isinstance(arrow, (*LISTS, pa.DictionaryType)) else arrow


def is_nested(arrow: pa.DataType) -> bool:
    """Whether a value of this type has parts, as a list, a map and a struct have."""
    return pa.types.is_nested(getattr(arrow, "storage_type", arrow))


def fits_json(arrow: pa.DataType) -> bool:
    arrow = getattr(arrow, "storage_type", arrow)
    if pa.types.is_nested(arrow):
        parts = (arrow.field(index).type for index in range(arrow.num_fields))
        is_plain = not (pa.types.is_union(arrow) or pa.types.is_run_end_encoded(arrow))
        return is_plain and all(map(fits_json, parts))
    return pa.types.is_null(arrow) or own_type(arrow) is not None


def flat_values(column: pa.Array) -> pa.Array:
    """The values inside any lists and extension types. A null list has none."""
    if isinstance(column.type, pa.BaseExtensionType):
        return flat_values(column.storage)
    return flat_values(column.flatten()) if isinstance(column.type, LISTS) else column


def cast(column: pa.Array, kind: ValueType, uint64_as_bits: bool = False) -> tuple[pa.Array, Misfits]:
    """Converts the column, and reports the rows that do not fit. Raises Mismatch if no row could."""
    if isinstance(column.type, pa.BaseExtensionType):
        column = column.storage
    if column.null_count == len(column):  # Writers guess the type of a column that has no values.
        return pa.nulls(len(column), kind.arrow), {}
    if kind.name == "json":
        return _to_json(column)
    if pa.types.is_map(column.type):
        raise Mismatch("holds maps, which only json can hold")
    if isinstance(column.type, LISTS):
        return (_to_lists if kind.is_list else _to_vectors)(column, kind, uint64_as_bits)
    if kind.is_list and own_type(column.type) == "string":
        return _from_json_arrays(column, kind)
    if kind.is_list or (kind.width or 1) != 1:
        raise Mismatch("holds one value a row")
    values, misfits = cast_values(column, kind.name, uint64_as_bits)
    rows = arrays.with_width(values, kind.width)
    return arrays.with_validity(rows, arrays.validity(values)) if values.null_count else rows, misfits


def _to_vectors(column: pa.Array, kind: ValueType, uint64_as_bits: bool) -> tuple[pa.Array, Misfits]:
    width, lengths = kind.width or 1, arrays.to_numpy(pc.list_value_length(column))
    whole = lengths == width
    misfits: Misfits = {
        index: OtherLength(f"has {plural(int(lengths[index]), 'value')}, not {width:,}")
        for index in arrays.rows_where(~whole & arrays.validity(column))
    }
    present = column.filter(arrays.from_numpy(whole)) if misfits else column
    values, inner = cast_values(present.flatten(), kind.name, uint64_as_bits)
    if kind.width:
        inner |= _nulls_inside(values)
    numbers = np.flatnonzero(whole)
    misfits |= {int(numbers[index // width]): cause for index, cause in inner.items()}
    return arrays.spread(arrays.with_width(values, kind.width), whole), misfits


def _to_lists(column: pa.Array, kind: ValueType, uint64_as_bits: bool) -> tuple[pa.Array, Misfits]:
    splits = arrays.row_splits(column)
    values, inner = cast_values(column.flatten(), kind.name, uint64_as_bits)
    return arrays.from_row_splits(splits, values, column), arrays.by_row(
        splits, inner | _nulls_inside(values)
    )


def _nulls_inside(values: pa.Array) -> Misfits:
    nulls = arrays.rows_where(~arrays.validity(values)) if values.null_count else ()
    return dict.fromkeys(nulls, NULL_INSIDE)


def _from_json_arrays(column: pa.Array, kind: ValueType) -> tuple[pa.Array, Misfits]:
    """This is how a CSV file or SQLite holds a list."""
    texts, _ = cast_values(column, "bytes", False)
    # Parsed as a float, a number that is too large would become infinite.
    parsed_as = {"bytes": "string", "float": "double"}.get(kind.name, kind.name)
    parse = partial(json_text.parse_arrays, value_type=ARROW_TYPES[parsed_as])
    try:
        return _to_lists(parse(texts), kind, False)
    except pa.ArrowInvalid:
        bad = failing_rows(texts, parse)
    misfits = {
        row: f"holds {quote(texts[row].as_py())}, which is not a JSON array of {kind.name}" for row in bad
    }
    valid = arrays.validity(texts)
    valid[bad] = False
    lists, inner = _to_lists(parse(arrays.with_validity(texts, valid)), kind, False)
    return lists, inner | misfits


def _to_json(column: pa.Array) -> tuple[pa.Array, Misfits]:
    """A stored string is taken for JSON text."""
    # Not at the top, since the Reader's distribution lacks its library.
    from slicebeam._columns import json_values

    if not fits_json(column.type):
        raise Mismatch(f"has the type {column.type}")
    if own_type(column.type) in ("string", "bytes"):
        texts, misfits = json_values.from_text(cast_values(column, "bytes", False)[0])
    else:
        texts, misfits = json_values.from_values(
            column, lambda values: cast_values(values, own_type(values.type) or "", False)
        )
    return texts.view(pa.large_string()), misfits

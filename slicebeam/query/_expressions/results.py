"""The output that holds an expression's result."""

import numpy as np
import pyarrow as pa

from slicebeam._columns import arrays, casting
from slicebeam._columns.types import ValueType
from slicebeam.query._expressions.syntax import Parsed
from slicebeam.query._formats.arrow_columns import column_type
from slicebeam.query._interface.file_format import Unusable


def result_type(arrow: pa.DataType) -> ValueType | Unusable:
    """As for a stored column, but a decimal is a number: in SQL, that is what 1.5 and a sum of integers are."""
    kind, value = column_type(arrow, lambda: 0), casting.value_type(arrow)
    if isinstance(kind, ValueType) and kind.name != "json" and pa.types.is_decimal(value):
        return ValueType("double" if value.scale else "int64", kind.width, kind.is_list)
    return kind


def check_fit(parsed: Parsed, arrow: pa.DataType, kind: ValueType) -> None:
    """Refuses a declared type that could hold no row's result."""
    found = result_type(arrow)
    try:
        if pa.types.is_nested(casting.value_type(arrow)) or (
            isinstance(found, ValueType) and found.name == "json"
        ):
            fits = kind.name == "json" or (isinstance(arrow, pa.JsonType) and kind.is_text and kind.is_scalar)
        else:
            casting.cast(_some_value(arrow), kind)
            fits = not (
                isinstance(found, ValueType) and found.width and kind.width not in (None, found.width)
            )
    except casting.Mismatch:
        fits = False
    if not fits:
        raise parsed.error(
            f"this gives {found}, and the output is declared {kind}",
            "Correct the output's type, or cast the result, as in (x)::DOUBLE.",
        )


def _some_value(arrow: pa.DataType) -> pa.Array:
    """One row that is not null, since `casting` lets nulls have any type."""
    if isinstance(arrow, casting.LISTS):
        return pa.LargeListArray.from_arrays(arrays.from_numpy(np.arange(2)), _some_value(arrow.value_type))
    null = pa.nulls(1, arrow.value_type if pa.types.is_dictionary(arrow) else arrow)
    return null if pa.types.is_null(arrow) else arrays.with_validity(null, np.ones(1, bool))

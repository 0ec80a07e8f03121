"""How each of PostgreSQL's types is fetched. What the driver would garble, the server first casts to another type."""

import numpy as np
import pyarrow as pa

from slicebeam._columns import arrays
from slicebeam._columns.types import ValueType
from slicebeam.query._connectors.databases.connector import Fetched
from slicebeam.query._connectors.databases.statement import identifier
from slicebeam.query._connectors.databases.values import in_rows, infinite_times
from slicebeam.query._formats.text.numbers import to_doubles, to_integers
from slicebeam.query._formats.text.spelling import Mask, matches, only

_NUMERICS = ("numeric", "money")
_VECTORS = ("vector", "halfvec")
_MOST_DIGITS = 76
# A numeric with no stated precision, such as a sum or an average, has no Arrow type of its own.
_FREE_NUMERIC = {
    **dict.fromkeys(["string", "bytes"], pa.string()),
    **dict.fromkeys(["int32", "int64"], pa.int64()),
    "uint64": pa.uint64(),
}
_UNFIT_NUMBER = 'Correct the value, or under "outputs" give the column the type string.'


def fetched_type(stored: pa.Field, wanted: ValueType | None) -> pa.DataType:
    declared = wanted.name if wanted else None
    name, modifier = _type_name(stored), int((stored.metadata or {}).get(b"POSTGRESQL:typmod", -1))
    is_array = pa.types.is_list(stored.type)
    value = stored.type.value_type if is_array else stored.type
    if name in _VECTORS and not is_array:
        return pa.list_(pa.float32())
    if pa.types.is_struct(value) or isinstance(value, pa.JsonType) or declared == "json":
        return pa.json_()
    if name in _NUMERICS:
        value = _numeric_type(modifier, declared)
    elif name == "oid":
        value = pa.int64()
    elif isinstance(value, pa.BaseExtensionType):
        value = pa.string()
    return pa.list_(value) if is_array else value


def expression(stored: pa.Field, fetched: pa.DataType) -> str:
    """What to select for the column."""
    column, name = identifier(stored.name), _type_name(stored)
    brackets = "[]" if pa.types.is_list(stored.type) else ""
    if isinstance(fetched, pa.JsonType):
        is_text = stored.type in (pa.string(), pa.json_())
        return f"{column}::text" if is_text else f"to_json({column})::text"
    if name in _NUMERICS:
        return f"{column}::numeric{brackets}::text{brackets}"
    if stored.type == fetched:
        return column
    if name in _VECTORS and not brackets:
        return f"{column}::real[]"
    return f"{column}::{'int8' if name == 'oid' else 'text'}{brackets}"


def converted(column: pa.Array, stored: pa.Field, fetched: pa.DataType) -> Fetched:
    """Brings what `expression` selected into its type."""
    if isinstance(fetched, pa.JsonType):
        return Fetched(fetched.wrap_array(column), {})
    if _type_name(stored) not in _NUMERICS or column.type == fetched:
        return Fetched(column, infinite_times(column))
    if pa.types.is_list(fetched):
        values, unfit = _numbers(column.values, fetched.value_type)
        numbers = pa.ListArray.from_arrays(column.offsets, values, mask=column.is_null())
        unfit, name = in_rows(column, unfit), fetched.value_type
    else:
        (numbers, unfit), name = _numbers(column, fetched), fetched
    faults = {
        row: (f"holds {str(column[row].as_py())[:80]}, which {name} cannot hold exactly", _UNFIT_NUMBER)
        for row in arrays.rows_where(unfit)
    }
    return Fetched(numbers, faults)


def _type_name(stored: pa.Field) -> str:
    """An array's type has the name of its values, after an underscore."""
    return (stored.metadata or {}).get(b"POSTGRESQL:type", b"").decode().removeprefix("_")


def _numeric_type(modifier: int, declared: str | None) -> pa.DataType:
    digits, scale = divmod(modifier - 4, 1 << 16)
    if modifier < 0 or not scale <= digits <= _MOST_DIGITS or declared in ("string", "bytes"):
        return _FREE_NUMERIC.get(declared or "", pa.float64())
    return (pa.decimal128 if digits <= 38 else pa.decimal256)(digits, scale)


def _numbers(texts: pa.Array, arrow: pa.DataType) -> tuple[pa.Array, Mask]:
    """The numbers, and which of the texts have none of this type."""
    present = arrays.validity(texts)
    if pa.types.is_decimal(arrow):
        is_nan = matches(texts, "NaN")
        return only(texts, ~is_nan).cast(arrow), is_nan
    values, fits = (
        to_doubles(texts, refuse_large=False)
        if pa.types.is_floating(arrow)
        else to_integers(texts, str(arrow), only_digits=False)
    )
    return arrays.with_validity(arrays.from_numpy(values), fits), np.asarray(present & ~fits)

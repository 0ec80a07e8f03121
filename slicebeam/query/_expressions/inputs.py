"""The stored columns that expressions use. Each has one type in SQL, whichever way a file stores it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from slicebeam._columns import arrays, casting, time_columns
from slicebeam._columns.types import ARROW_TYPES, TYPE_NAMES, ValueType
from slicebeam.query._expressions.syntax import Reference

_TIMES = {"date": pa.date32(), "time": pa.time64("us"), "duration": pa.duration("us")}


@dataclass(frozen=True)
class Input:
    # Its name in SQL, and in the batches of the stored source.
    column: str
    name: str
    type: pa.DataType

    @property
    def is_json(self) -> bool:
        return isinstance(self.type, pa.JsonType)

    def convert(self, stored: pa.Array, uint64_as_bits: bool) -> tuple[pa.Array, casting.Misfits]:
        """As `casting.cast`, but to this input's type."""
        if stored.null_count == len(stored):
            return pa.nulls(len(stored), self.type), {}
        if pa.types.is_dictionary(stored.type):
            stored = stored.dictionary_decode()
        if self.type == pa.date32() and stored.type in (pa.large_binary(), pa.large_string()):
            return _cast(stored.view(pa.large_string()), self.type)  # The name of a folder.
        if pa.types.is_null(casting.value_type(stored.type)) and isinstance(self.type, casting.LISTS):
            return _cast(stored, self.type)  # A writer does not know the type of lists that are all empty.
        if pa.types.is_null(self.type) or _time_kind(stored.type) != _time_kind(self.type):
            raise casting.Mismatch(f"has the type {stored.type}")
        if self.type in TYPE_NAMES:
            return casting.cast(stored, ValueType(TYPE_NAMES[self.type]), uint64_as_bits)
        if self.is_json:
            texts, misfits = casting.cast(stored, ValueType("string"))
            return self.type.wrap_array(texts), misfits
        values = pa.types.is_large_list(self.type) and TYPE_NAMES.get(self.type.value_type)
        if values and casting.own_type(stored.type) == "string":  # A JSON array, as CSV holds a list.
            return casting.cast(stored, ValueType(values, is_list=True))
        if pa.types.is_temporal(self.type) and self.type != pa.date32():
            counts, misfits = casting.cast(stored, ValueType("int64"))
            return counts.view(self.type), misfits
        return _cast(stored, self.type)


def resolve(reference: Reference, columns: Iterable[str]) -> Reference | None:
    """The column that a name starts with, and then the fields to take from its value.

    A struct's fields are columns with dotted names. As in DuckDB, case matters only where it has to.
    """
    known = list(columns)
    for length in range(len(reference), 0, -1):
        name = ".".join(reference[:length])
        found = [name] if name in known else [one for one in known if one.lower() == name.lower()]
        if len(found) == 1:
            return found[0], *reference[length:]
    return None


def sql_type(kind: ValueType, stored: pa.DataType) -> pa.DataType:
    """`kind` holds the column in all files. `stored` is its type in one, which tells a time or a decimal apart."""
    if kind.name == "json" or isinstance(stored, pa.JsonType):
        return stored if pa.types.is_nested(stored) else pa.json_(pa.large_string())
    if isinstance(stored, pa.UuidType):
        return stored
    value = casting.value_type(stored)
    if not (pa.types.is_decimal(value) or pa.types.is_temporal(value)):
        value = ARROW_TYPES[kind.name]
    if not kind.is_scalar:
        return pa.large_list(value)
    if pa.types.is_timestamp(value):
        return pa.timestamp("us", value.tz and "UTC")
    if pa.types.is_decimal(value):
        return pa.decimal128(value.precision, value.scale) if value.precision <= 38 else pa.large_string()
    return _TIMES.get(_time_kind(value), value)


def _time_kind(arrow: pa.DataType) -> str:
    """Such as "date", in whatever unit. It is empty for what is no time."""
    if not time_columns.holds_times(arrow):
        return ""
    return str(casting.value_type(arrow)).partition("[")[0].rstrip("2346")


def _cast(stored: pa.Array, arrow: pa.DataType) -> tuple[pa.Array, casting.Misfits]:
    """For dates, decimals, lists and nested values. DuckDB trusts that the text within them is UTF-8."""
    if isinstance(stored.type, pa.BaseExtensionType) and stored.type != arrow:
        stored = stored.storage
    if not set(_struct_fields(stored.type)) <= set(_struct_fields(arrow)):  # Arrow would drop the others.
        raise casting.Mismatch(f"has the type {stored.type}")
    try:
        unfit = casting.failing_rows(stored, lambda part: part.cast(arrow).validate(full=True))
        if unfit:
            rows = np.arange(len(stored))
            stored = stored.take(arrays.with_validity(arrays.from_numpy(rows), ~np.isin(rows, unfit)))
        converted = stored.cast(arrow)
    except (pa.ArrowNotImplementedError, pa.ArrowTypeError, pa.ArrowInvalid):
        raise casting.Mismatch(f"has the type {stored.type}") from None
    return converted, dict.fromkeys(unfit, f"holds a value that {arrow}, its type in SQL, cannot hold")


def _struct_fields(arrow: pa.DataType, above: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """The path of each, at any depth."""
    for field in map(arrow.field, range(arrow.num_fields)):
        path = (*above, field.name) if pa.types.is_struct(arrow) else above
        if path:
            yield path
        yield from _struct_fields(field.type, path)


def input_table(columns: Mapping[str, pa.Array | pa.ChunkedArray], rows: int) -> pa.Table:
    """DuckDB takes no table without a column."""
    columns = columns or {"nothing": pa.nulls(rows)}
    return pa.Table.from_arrays(list(columns.values()), list(columns))

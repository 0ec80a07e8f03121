"""An Avro schema as Arrow types."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from slicebeam._base.text import listed, quote
from slicebeam.query._interface.file_format import MAX_NESTING, Unusable

_PRIMITIVES = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    **dict.fromkeys(["string", "enum"], pa.large_string()),
    **dict.fromkeys(["bytes", "fixed"], pa.large_binary()),
}
_UNITS = {"millis": "ms", "micros": "us", "nanos": "ns"}
_TIMES = {
    ("int", "date"): pa.date32(),
    ("int", "time-millis"): pa.time32("ms"),
    ("long", "time-micros"): pa.time64("us"),
    **{("long", f"timestamp-{name}"): pa.timestamp(unit, "UTC") for name, unit in _UNITS.items()},
    **{("long", f"local-timestamp-{name}"): pa.timestamp(unit) for name, unit in _UNITS.items()},
}
# Unions whose values one type holds exactly.
_WIDENED = {
    frozenset([pa.int32(), pa.int64()]): pa.int64(),
    frozenset([pa.float32(), pa.float64()]): pa.float64(),
    frozenset([pa.int32(), pa.float64()]): pa.float64(),
}
_MAX_DIGITS = 76


class _UnfitType(Exception):
    """Its message continues a sentence about a column."""


def arrow_schema(record: Any, named: Mapping[str, Any]) -> tuple[pa.Schema, dict[str, Unusable]]:
    """The fields that Arrow can hold, and the others. Both arguments are as `fastavro.parse_schema` gives them."""
    usable, unusable = [], {}
    for field in record["fields"]:
        try:
            usable.append((field["name"], _arrow_type(field["type"], named, (record["name"],))))
        except _UnfitType as error:
            unusable[field["name"]] = Unusable(f"{error}, which no output can hold")
    return pa.schema(usable), unusable


def without_logical_types(schema: Any) -> Any:
    """Keeps only decimals. Times are then read as their stored numbers, which is faster, and fits any year."""
    if isinstance(schema, list):
        return list(map(without_logical_types, schema))
    if not isinstance(schema, dict):
        return schema
    kept = {key: value for key, value in schema.items() if key != "logicalType" or value == "decimal"}
    return kept | {
        key: without_logical_types(kept[key]) for key in kept.keys() & {"type", "fields", "items", "values"}
    }


def _arrow_type(avro: Any, named: Mapping[str, Any], above: tuple[str, ...]) -> pa.DataType:
    if isinstance(avro, list):
        return _union(avro, named, above)
    if isinstance(avro, str):
        return (
            _PRIMITIVES[avro]
            if avro in _PRIMITIVES and avro not in named
            else _arrow_type(named[avro], named, above)
        )
    kind, logical = avro["type"], avro.get("logicalType")
    if kind in ("record", "error"):
        if avro["name"] in above or len(above) >= MAX_NESTING:
            raise _UnfitType(f"has the endlessly or very deeply nested record {quote(avro['name'])}")
        above = (*above, avro["name"])
        return pa.struct([(one["name"], _arrow_type(one["type"], named, above)) for one in avro["fields"]])
    if kind == "array":
        return pa.large_list(_arrow_type(avro["items"], named, above))
    if kind == "map":
        return pa.map_(pa.string(), _arrow_type(avro["values"], named, above))
    if logical == "decimal" and kind in ("bytes", "fixed"):
        if not 0 < (digits := avro.get("precision", 0)) <= _MAX_DIGITS:
            raise _UnfitType(f"has decimals of {digits} digits")
        return (pa.decimal128 if digits <= 38 else pa.decimal256)(digits, avro.get("scale", 0))
    return _TIMES.get((kind, str(logical))) or _arrow_type(kind, named, above)


def _union(branches: list[Any], named: Mapping[str, Any], above: tuple[str, ...]) -> pa.DataType:
    types = frozenset(_arrow_type(one, named, above) for one in branches) - {pa.null()}
    if len(types) < 2:
        return next(iter(types), pa.null())
    if types not in _WIDENED:
        names = (one if isinstance(one, str) else one.get("name", one["type"]) for one in branches)
        raise _UnfitType(f"has a union of {listed(name for name in names if name != 'null')}")
    return _WIDENED[types]

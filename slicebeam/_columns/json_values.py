"""Any column as canonical JSON, in which equal values have equal bytes.

There is no white space, keys are sorted by their bytes, and of a repeated key the last stays. A float has its shortest
spelling, and a whole one has no fraction. Bytes are base64. Other values are as in outputs of their own: a time is
microseconds, and a decimal is a string.
"""

import json
from collections.abc import Callable
from decimal import Decimal
from functools import partial

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from slicebeam._base.text import quote
from slicebeam._columns import arrays, byte_strings, json_text
from slicebeam._columns.types import ValueType

# The texts, and for each row that has none, why, in words that follow the column's name.
Encoded = tuple[pa.Array, dict[int, str]]
# Brings single values into their own output type.
ConvertValues = Callable[[pa.Array], Encoded]

_NULL = byte_strings.scalar(b"null")
_dump = partial(orjson.dumps, option=orjson.OPT_SORT_KEYS)
# Strings are matched whole and kept, so that only numbers lose a ".0".
_WHOLE_FLOAT = r'("(?:[^"\\]|\\.)*")|-(0)\.0\b|(\d)\.0\b'
# orjson would round a number of more digits to a double.
_LONG_NUMBER = r"[0-9.]{19}"


def from_text(texts: pa.Array) -> Encoded:
    """Writes JSON texts again. The library is called for each, from a loop that runs in C."""
    raw = texts.view(pa.large_binary()).fill_null(_NULL)
    given, misfits = raw.to_pylist(), {}
    try:
        written = list(map(_dump, map(orjson.loads, given)))
        careful = arrays.rows_where(arrays.to_numpy(pc.match_substring_regex(raw, _LONG_NUMBER)))
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        written, careful = given.copy(), list(range(len(given)))
    for row in careful:
        try:
            orjson.loads(given[row])  # It is stricter than Python's own parser.
            written[row] = _dump(json.loads(given[row], parse_int=orjson.Fragment, parse_float=_exact_float))
        except (ValueError, RecursionError, orjson.JSONEncodeError) as error:
            written[row], misfits[row] = b"null", f"holds {quote(given[row])}, which is not JSON ({error})"
    column = byte_strings.from_list(written)
    if pc.match_substring_regex(column, r"\.0\b").true_count:
        column = pc.replace_substring_regex(column, _WHOLE_FLOAT, r"\1\2\3")
    return arrays.with_validity(column, arrays.validity(texts)), misfits


def _exact_float(digits: str) -> float | orjson.Fragment:
    is_exact = len(digits) < 19 or Decimal(repr(float(digits))) == Decimal(digits)
    return float(digits) if is_exact else orjson.Fragment(digits)


def from_values(column: pa.Array, convert: ConvertValues) -> Encoded:
    """Writes a column of any nesting. A null stays one, and inside a value it is `null`."""
    if isinstance(column.type, pa.JsonType):
        return from_text(column.storage.cast(pa.large_string()))
    column = getattr(column, "storage", column)
    if column.null_count == len(column):
        return pa.nulls(len(column), pa.large_binary()), {}
    if not pa.types.is_nested(column.type):
        values, misfits = convert(column)
        texts, unfit = _single_values(values)
        return texts, unfit | misfits
    write = _maps if pa.types.is_map(column.type) else _structs if pa.types.is_struct(column.type) else _lists
    texts, misfits = write(column, convert)
    return arrays.with_validity(texts, arrays.validity(column)), misfits


def _inner(column: pa.Array, convert: ConvertValues) -> Encoded:
    texts, misfits = from_values(column, convert)
    return texts.fill_null(_NULL), misfits


def _lists(column: pa.Array, convert: ConvertValues) -> Encoded:
    splits = arrays.row_splits(column)
    items, misfits = _inner(column.flatten(), convert)
    return json_text.joined(splits, items), arrays.by_row(splits, misfits)


def _structs(column: pa.Array, convert: ConvertValues) -> Encoded:
    fields = {field.name: values for field, values in zip(column.type, column.flatten(), strict=True)}
    if not fields:
        return pa.repeat(byte_strings.scalar(b"{}"), len(column)), {}
    operands, misfits = list[pa.Array | bytes](), dict[int, str]()
    for name in sorted(fields):
        texts, found = _inner(fields[name], convert)
        operands += [(b"," if operands else b"{") + orjson.dumps(name) + b":", texts]
        misfits = found | misfits
    return byte_strings.join(*operands, b"}"), misfits


def _maps(column: pa.Array, convert: ConvertValues) -> Encoded:
    lists = column.view(pa.list_(column.type.field(0)))
    splits, (keys, values) = arrays.row_splits(lists), lists.flatten().flatten()
    names, misfits = _key_names(keys, convert)
    texts, found = _inner(values, convert)
    rows = np.repeat(np.arange(len(column)), np.diff(splits))
    # The sort is stable, and leaves each entry in its row.
    by_name = pa.record_batch([arrays.from_numpy(rows), names], ["row", "name"])
    order = pc.sort_indices(by_name, [("row", "ascending"), ("name", "ascending")])
    names = names.take(order)
    is_last = np.ones(len(rows), bool)
    is_last[:-1] = (rows[1:] != rows[:-1]) | ~arrays.to_numpy(pc.equal(names[1:], names[:-1]))
    entries = byte_strings.join(json_text.quoted(names), b":", texts.take(order))
    kept = np.append(0, np.cumsum(is_last))[splits]
    objects = json_text.joined(kept, entries.filter(arrays.from_numpy(is_last)), b"{}")
    return objects, arrays.by_row(splits, found | misfits)


def _key_names(keys: pa.Array, convert: ConvertValues) -> Encoded:
    """A key that is no string is named by its JSON."""
    if not pa.types.is_nested(keys.type):
        keys, misfits = convert(keys)
        if ValueType.of(keys).is_text:
            return json_text.to_base64(keys) if keys.type == pa.large_binary() else keys.view(
                pa.large_binary()
            ), misfits
    return _inner(keys, convert)


def _single_values(values: pa.Array) -> Encoded:
    kind = ValueType.of(values)
    if kind.is_text:
        return json_text.quoted(json_text.to_base64(values) if kind.name == "bytes" else values), {}
    if not kind.is_float:
        return values.cast(pa.large_string()).view(pa.large_binary()), {}
    numbers = arrays.to_numpy(values)
    misfits = {
        index: f"holds {numbers[index]}, which JSON cannot hold"
        for index in arrays.rows_where(~np.isfinite(numbers))
    }
    # Adding zero makes -0.0 plain zero.
    text = orjson.dumps(numbers + 0, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1] + b","
    text = text.replace(b".0,", b",")
    ends = np.flatnonzero(np.frombuffer(text, np.uint8) == ord(","))
    texts = byte_strings.parts(text, np.append(0, ends[:-1] + 1), ends)
    return arrays.with_validity(texts, arrays.validity(values)), misfits

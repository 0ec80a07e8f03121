"""Parses records one at a time, and tells what is wrong with each. It is slower than Arrow, and exact."""

import json
import math
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from slicebeam._base.text import printable, quote
from slicebeam._columns.batch import Faults
from slicebeam._columns.types import ARROW_TYPES, NUMPY_TYPES, ValueType
from slicebeam.query._formats.jsonl.by_block import EXACT_BELOW, paths
from slicebeam.query._formats.text.spelling import text_column
from slicebeam.query._formats.text.times import iso_times

MEND_LINE = "Write each record as one JSON object on one line, in UTF-8."
_MEND_VALUE = 'Correct the value, or under "outputs" give the column a type that holds it, such as json.'
# orjson rounds an integer beyond 64 bits.
_LONG_INTEGER = re.compile(rb"(?<![\d.])(?:-\d{19}|\d{20})")
_SHOWN_LENGTH = 60
_LARGEST_FLOAT = float(np.finfo(np.float32).max)
_RANGES = {
    name: range(np.iinfo(NUMPY_TYPES[name]).min, np.iinfo(NUMPY_TYPES[name]).max + 1)
    for name in ("int32", "int64", "uint64")
}


class NotFinite(float):
    """NaN or Infinity, as Python writes them. orjson refuses this class, where it would write a float as null."""


class _Unfit(Exception):
    """Its message follows the column's name."""


def parse_lines(texts: pa.Array) -> tuple[list[dict[str, Any]], Faults]:
    """A faulty line gives an empty object."""
    objects: list[dict[str, Any]] = []
    faults: Faults = {}
    for index, text in enumerate(texts.to_pylist()):
        try:
            parsed = _parse(text)
            cause = None if isinstance(parsed, dict) else f"there is {_shown(parsed)}, and not an object"
        except UnicodeError:
            cause = "the text is not UTF-8"
        except json.JSONDecodeError as error:
            cause = f"the text is not JSON ({error.msg.removesuffix(' at')} at character {error.pos + 1:,})"
        except (ValueError, RecursionError) as error:
            cause = f"the JSON cannot be read ({printable(str(error)[:100])})"
        objects.append({} if cause else parsed)
        if cause:
            faults[index] = cause, MEND_LINE
    return objects, faults


def _parse(text: bytes) -> Any:
    try:
        if not _LONG_INTEGER.search(text):
            return orjson.loads(text)
    except orjson.JSONDecodeError:
        pass
    parsed = json.loads(text.decode(), parse_constant=NotFinite, parse_float=_finite)
    json.dumps(parsed, ensure_ascii=False).encode()  # Fails on half a surrogate pair.
    return parsed


def _finite(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueError(f"{text} is too large for a double")
    return number


def take_column(
    objects: Sequence[Mapping[str, Any]], name: str, kind: ValueType, takes_times: bool = False
) -> tuple[pa.Array, Faults]:
    """The column in the values of this type, with a null for each fault. Lists are left at any length."""
    convert: Callable[[Any], Any] = (
        _integer_or_time
        if takes_times and kind.name == "int64"
        else partial(_CONVERTERS[kind.name], kind.name)
    )
    arrow = pa.float64() if kind.name == "float" else ARROW_TYPES[kind.name]
    if not kind.is_scalar:
        convert, arrow = partial(_list, convert), pa.list_(arrow)
    values: list[Any] = [None] * len(objects)
    faults: Faults = {}
    for index, one in enumerate(objects):
        try:
            if (value := value_of(one, name)) is not None:
                values[index] = convert(value)
        except _Unfit as error:
            faults[index] = f"column {quote(name)} {error}", _MEND_VALUE
    column = pa.array(values, arrow)
    return pa.ExtensionArray.from_storage(pa.json_(arrow), column) if kind.name == "json" else column, faults


def value_of(record: Mapping[str, Any], name: str) -> Any:
    if "." not in name:
        return record.get(name)
    found, obstacle = [], None
    for path in paths(name):
        value: Any = record
        for depth, key in enumerate(path):
            if not isinstance(value, dict):
                if value is not None:
                    obstacle = f"lies in {quote('.'.join(path[:depth]))}, which is {_shown(value)}, and not an object"
                break
            value = value.get(key)
        else:
            found += [] if value is None else [value]
    if len(found) > 1:
        raise _Unfit("stands twice: within an object, and as a key with a dot")
    if obstacle and not found:
        raise _Unfit(obstacle)
    return found[0] if found else None


def _list(convert: Callable[[Any], Any], value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise _Unfit(f"holds {_shown(value)}, which is not a list")
    return [None if one is None else convert(one) for one in value]


def _integer_or_time(value: Any) -> int:
    if type(value) is str and (times := iso_times(text_column([value]))) is not None:
        return times[0].as_py()
    return _integer("int64", value)


def _integer(name: str, value: Any) -> int:
    # pandas writes integers as 1.0 where a column has nulls.
    is_whole = type(value) is float and value.is_integer() and abs(value) < EXACT_BELOW["double"]
    if (type(value) is int or is_whole) and int(value) in _RANGES[name]:
        return int(value)
    raise _unfit(name, value)


def _real(name: str, value: Any) -> float:
    largest = _LARGEST_FLOAT if name == "float" else sys.float_info.max
    if isinstance(value, float) and (type(value) is NotFinite or abs(value) <= largest * (1 + 2**-25)):
        return float(value)
    if type(value) is int and abs(value) <= largest and float(NUMPY_TYPES[name].type(value)) == value:
        return float(value)
    raise _unfit(name, value)


def _bool(name: str, value: Any) -> bool:
    if type(value) is not bool:
        raise _unfit(name, value)
    return value


def _text(name: str, value: Any) -> str:
    if type(value) not in (str, int):
        raise _unfit(name, value)
    return str(value)


def _json(name: str, value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        return json.dumps(value).encode()


_CONVERTERS: dict[str, Callable[[str, Any], Any]] = {
    **dict.fromkeys(_RANGES, _integer),
    **dict.fromkeys(EXACT_BELOW, _real),
    **dict.fromkeys(["string", "bytes"], _text),
    "bool": _bool,
    "json": _json,
}


def _unfit(name: str, value: Any) -> _Unfit:
    is_near = type(value) in (int, float) and name in (*_RANGES, *EXACT_BELOW)
    return _Unfit(f"holds {_shown(value)}, which {name} cannot hold" + " exactly" * is_near)


def _shown(value: Any) -> str:
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    return quote(value) if isinstance(value, str) else json.dumps(value)[:_SHOWN_LENGTH]

"""The `outputs` and `types` arguments, which are spelled as a job's outputs."""

from collections.abc import Mapping, Sequence
from typing import Any

from slicebeam._columns import ARROW_TYPES, ValueType
from slicebeam._text import quote, suggest
from slicebeam.errors import JobError
from slicebeam.query._source import Declared

# By name: "float", or the long form, such as {"type": "float", "width": 16}.
Spelled = Mapping[str, str | Mapping[str, Any] | None]


def parse_outputs(outputs: Spelled | None, transform: str) -> list[Declared] | None:
    return (
        None
        if outputs is None
        else _parse(outputs, f"{transform}, outputs", ["column", "type", "width", "required"])
    )


def parse_types(types: Spelled | None, transform: str) -> dict[str, ValueType] | None:
    if types is None:
        return None
    parsed = {}
    for output in _parse(types, f"{transform}, types", ["type", "width"]):
        if output.type is None:
            raise JobError(
                f"{transform}, types: {quote(output.name)} has no type.\n{suggest('', ARROW_TYPES)}"
            )
        parsed[output.name] = ValueType(output.type, output.width)
    return parsed


def _parse(given: Spelled, place: str, allowed: Sequence[str]) -> list[Declared]:
    if not isinstance(given, Mapping) or not given or not all(isinstance(key, str) and key for key in given):
        raise JobError(
            f'{place}: this is not a dict by name with at least one entry.\nGive one such as {{"fare": "float"}}.'
        )
    return [_parse_one(name, spelled, f"{place}: {quote(name)}", allowed) for name, spelled in given.items()]


def _parse_one(name: str, spelled: object, label: str, allowed: Sequence[str]) -> Declared:
    keys = spelled if isinstance(spelled, Mapping) else {"type": spelled}
    for key in keys:
        if key not in allowed:
            raise JobError(f"{label} has the unknown key {quote(str(key))}.\n{suggest(str(key), allowed)}")
    column, type_name, width = keys.get("column"), keys.get("type"), keys.get("width")
    if type_name is not None and not (isinstance(type_name, str) and type_name in ARROW_TYPES):
        raise JobError(f"{label} has the unknown type {type_name!r}.\n{suggest(str(type_name), ARROW_TYPES)}")
    if width is not None and not (type(width) is int and 0 < width < 2**31):
        raise JobError(f"{label} has the width {width!r}.\nGive a whole number of at least 1.")
    if column is not None and not isinstance(column, str):
        raise JobError(f"{label} has the column {column!r}.\nGive its name as a string.")
    return Declared(name, column or name, type_name, width, bool(keys.get("required")))

"""The `outputs` and `types` arguments, which are spelled as a job's outputs."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from slicebeam._base.job_keys import Keys, OutputKeys, Outputs
from slicebeam._base.mistakes import first_mistake
from slicebeam._base.text import printable, quote, suggest
from slicebeam._columns.types import ARROW_TYPES, ValueType
from slicebeam.errors import JobError
from slicebeam.query._interface.source import Declared

# By name: "float", or the long form, such as {"type": "float", "width": 16}.
Spelled = Mapping[str, str | Mapping[str, Any] | None]


class _Argument(Keys):
    outputs: Outputs


def declared(outputs: Mapping[str, OutputKeys]) -> list[Declared]:
    return [
        Declared(
            name,
            one.expr or one.column or name,
            one.type,
            one.width,
            one.required,
            one.optional,
            one.list,
            one.expr,
        )
        for name, one in outputs.items()
    ]


def parse_outputs(outputs: Spelled | None, transform: str) -> list[Declared] | None:
    return None if outputs is None else declared(_parse(outputs, f"{transform}, outputs"))


def parse_types(types: Spelled | None, transform: str) -> dict[str, ValueType] | None:
    if types is None:
        return None
    place, parsed = f"{transform}, types", {}
    for name, keys in _parse(types, place).items():
        if unfit := keys.model_fields_set - {"type", "width", "list"}:
            raise JobError(
                f"{place}: {quote(name)} has the key {quote(min(unfit))}.\nGive only type, width and list."
            )
        if keys.type is None:
            raise JobError(f"{place}: {quote(name)} has no type.\n{suggest('', ARROW_TYPES)}")
        parsed[name] = ValueType(keys.type, keys.width, keys.list)
    return parsed


def _parse(given: Spelled, place: str) -> dict[str, OutputKeys]:
    if not isinstance(given, Mapping) or not given or not all(isinstance(key, str) and key for key in given):
        raise JobError(
            f'{place}: this is not a dict by name with at least one entry.\nGive one such as {{"fare": "float"}}.'
        )
    for name, spelled in given.items():
        if not isinstance(spelled, str | Mapping | None):
            raise JobError(
                f'{place}: {quote(name)} has the type {spelled!r}.\nGive a type\'s name, such as "float".'
            )
    try:
        return _Argument.model_validate(
            {"outputs": {name: _plain(one) for name, one in given.items()}}
        ).outputs
    except ValidationError as invalid:
        location, mistake = first_mistake(_Argument, invalid)
        raise JobError(f"{place} ({printable('.'.join(map(str, location[1:])))}): {mistake}") from None


def _plain(spelled: str | Mapping[str, Any] | None) -> str | dict[str, Any] | None:
    """Relaxes two keys for Python callers: an empty `column` is unset, and `required` may be any truthy value."""
    if not isinstance(spelled, Mapping):
        return spelled
    keys = {key: value for key, value in spelled.items() if (key, value) != ("column", "")}
    return keys | {"required": bool(keys["required"])} if "required" in keys else keys

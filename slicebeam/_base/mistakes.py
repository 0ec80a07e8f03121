"""Turns pydantic's validation errors into our messages, and suggests the nearest valid spelling."""

import typing
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from slicebeam._base.passwords import without_password
from slicebeam._base.text import quote, suggest

# The keys and list indexes that lead to a value.
Location = tuple[str | int, ...]

_SHAPES: dict[type, str] = {dict: "a mapping", list: "a list"}
# Other systems' names for our types, where the nearest spelling would mislead.
_SYNONYMS = {"float64": "double", "long": "int64", "bigint": "int64", "text": "string", "binary": "bytes"}
_EXPECTED = {
    "int_parsing": "a whole number",
    "int_type": "a whole number",
    "float_parsing": "a number",
    "float_type": "a number",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "list_type": 'a list, each entry starting with "- "',
    "dict_type": '"key: value" lines',
    "model_type": '"key: value" lines',
    "string_type": 'text, in quotes if it starts with "{" or "[", or is the word null',
}


def first_mistake(model: type[BaseModel], invalid: ValidationError) -> tuple[Location, str]:
    """Returns the location of the error to report, and a message with its cause and remedy."""
    # A misspelt key also makes the right one look missing, and is the better thing to report.
    first = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
    return first["loc"], _explain(model, first)


def kinds_at(model: type[BaseModel], location: Location) -> list[Any]:
    """The types that the schema allows at this place."""
    kinds: list[Any] = [model]
    for step in location:
        kinds = list(_alternatives(inner for kind in kinds for inner in _inside(kind, step)))
    return kinds


def _choices_at(model: type[BaseModel], location: Location) -> list[str]:
    """The values of a key that has a fixed set of them."""
    literals = [one for one in kinds_at(model, location) if typing.get_origin(one) is typing.Literal]
    return [choice for literal in literals for choice in typing.get_args(literal)]


def _is_keys(kind: Any) -> bool:
    return typing.get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, BaseModel)


def _kinds_by_key(keys: type[BaseModel]) -> dict[str, Any]:
    return {field.alias or name: field.annotation for name, field in keys.model_fields.items()}


def _inside(kind: Any, step: str | int) -> list[Any]:
    if _is_keys(kind):
        return [inner for key, inner in _kinds_by_key(kind).items() if key == step]
    return [typing.get_args(kind)[-1]] if typing.get_origin(kind) in (list, dict) else []


def _alternatives(kinds: Iterable[Any]) -> Iterator[Any]:
    """Flattens unions and `Annotated` into the plain types inside them."""
    for kind in kinds:
        if typing.get_origin(kind) in (None, list, dict, typing.Literal):
            yield kind
        else:
            arguments = typing.get_args(kind)
            yield from _alternatives(
                arguments[:1] if typing.get_origin(kind) is typing.Annotated else arguments
            )


def _explain(model: type[BaseModel], error: ErrorDetails) -> str:
    location, kind, given = error["loc"], error["type"], error["input"]
    shown = quote(without_password(given)) if isinstance(given, str) else _SHAPES.get(type(given), given)
    if kind == "extra_forbidden":
        known = [
            name for keys in kinds_at(model, location[:-1]) if _is_keys(keys) for name in _kinds_by_key(keys)
        ]
        return f"{quote(str(location[-1]))} is not a key that a job has here.\n{suggest(str(location[-1]), known)}"
    if kind == "missing":
        return f"{quote(str(location[-1]))} is missing.\nAdd it."
    if kind == "literal_error":
        choices, meant = _choices_at(model, location), _SYNONYMS.get(str(given).lower(), "")
        remedy = suggest(meant if meant in choices else str(given), choices)
        return f"{shown} is not one of this key's values.\n{remedy}"
    if kind in _EXPECTED:
        return f"found {'nothing' if given is None else shown}.\nWrite {_EXPECTED[kind]}."
    if kind in ("too_short", "string_too_short"):
        return "this is empty.\nFill it in, or leave it out."
    return f"{shown} is not allowed.\n{error['msg'].replace('Input', 'It', 1)}."

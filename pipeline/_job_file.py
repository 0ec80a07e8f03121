"""Reads a job file, applies `--set`, and words what is wrong with it."""

import os
import typing
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from slicebeam import _files
from slicebeam._text import quote, suggest
from slicebeam.errors import JobError
from slicebeam.pipeline import _yaml
from slicebeam.pipeline._job import CsvKeys, Job, JobFile, Keys
from slicebeam.pipeline._yaml import Location

_MAX_JOB_BYTES = 16 << 20
_SHAPES: dict[type, str] = {dict: "a mapping", list: "a list"}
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


def load_job(path: _files.StrPath, overrides: Mapping[str, object] | None = None) -> Job:
    """Reads and checks a job file. `overrides` is `--set`, as in `{"queries.0.source": "today/*"}`."""
    name = os.fspath(path)
    found = _files.stat(name)
    if found is not None and found.size > _MAX_JOB_BYTES:
        raise JobError(f"{name}: this is too large to be a job file.\nGive the path of a YAML job file.")
    keys, lines = _yaml.parse(_files.read_bytes(name), name)
    if not isinstance(keys, dict):
        raise JobError(
            f'{name}: this is not a job file.\nA job has "queries:" and "output:" at its top level.'
        )
    overridden = {_override(keys, key, value) for key, value in (overrides or {}).items()}
    folder = name.rpartition("/")[0] if _files.is_remote(name) else os.path.dirname(os.path.abspath(name))
    file = JobFile(name, folder, lines, overridden)
    try:
        job = Job.model_validate(keys)
    except ValidationError as invalid:
        # A misspelt key also makes the right one look missing, and is the better thing to report.
        first = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
        raise file.error(first["loc"], _explain(first)) from None
    if (job.queries is None) == (job.plan is None):
        raise file.error((), 'a job needs either "queries" or "plan".\nGive exactly one of them.')
    if job.sparse and not job.incremental:
        raise file.error(
            ("sparse",), 'each row may be applied to the table only once.\nAdd "incremental: true".'
        )
    job._file = file
    return job


def csv_options(given: Mapping[str, str]) -> dict[str, Any]:
    """A query's `csv` keys, from the command line."""
    place = ("queries", 0, "csv")
    keys = {key: _parsed(value, (*place, key), key) for key, value in given.items()}
    try:
        return CsvKeys.model_validate(keys).model_dump(exclude_unset=True)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        key, first["loc"] = first["loc"][0], (*place, *first["loc"])
        raise JobError(f"--csv {key}: {_explain(first)}") from None


def _override(keys: dict[str, Any], dotted: str, value: object) -> Location:
    node: Any = keys
    location: Location = ()
    parts = dotted.split(".")
    for depth, part in enumerate(parts, 1):
        step: str | int = part
        if isinstance(node, list):
            if not (part.isdecimal() and int(part) <= len(node)):
                raise JobError(
                    f"--set {dotted}: {quote(part)} is not an entry of that list.\n"
                    f"Use a number from 0 to {len(node)}, which adds one."
                )
            step = int(part)
            node += [None] * (step == len(node))
        elif isinstance(node, dict):
            node.setdefault(part, None)
        else:
            raise JobError(
                f"--set {dotted}: {quote(parts[depth - 2])} has no keys of its own.\nSet it whole."
            )
        location += (step,)
        if depth == len(parts):
            node[step] = _parsed(value, location, dotted)
        elif node[step] is None:
            node[step] = [] if any(typing.get_origin(kind) is list for kind in _kinds_at(location)) else {}
        node = node[step]
    return location


def _parsed(value: object, location: Location, dotted: str) -> Any:
    """Text stays text, as `{id}` must for a key, unless the key holds a list or a mapping."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value == "null":
        return None
    if isinstance(value, str) and value.startswith(("{", "[")) and str not in _kinds_at(location):
        return _yaml.parse(value, f"--set {dotted}")[0]
    return value


def _kinds_at(location: Location) -> list[Any]:
    """The types that the schema allows at this place."""
    kinds: list[Any] = [Job]
    for step in location:
        kinds = list(_alternatives(inner for kind in kinds for inner in _inside(kind, step)))
    return kinds


def choices_at(location: Location) -> list[str]:
    """The values of a key that has a fixed set of them."""
    literals = [one for one in _kinds_at(location) if typing.get_origin(one) is typing.Literal]
    return [choice for literal in literals for choice in typing.get_args(literal)]


def _is_keys(kind: Any) -> bool:
    return typing.get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, Keys)


def _inside(kind: Any, step: str | int) -> list[Any]:
    if _is_keys(kind):
        return [kind.model_fields[step].annotation] if step in kind.model_fields else []
    return [typing.get_args(kind)[-1]] if typing.get_origin(kind) in (list, dict) else []


def _alternatives(kinds: Iterable[Any]) -> Iterator[Any]:
    for kind in kinds:
        if typing.get_origin(kind) in (None, list, dict, typing.Literal):
            yield kind
        else:
            arguments = typing.get_args(kind)
            yield from _alternatives(
                arguments[:1] if typing.get_origin(kind) is typing.Annotated else arguments
            )


def _explain(error: ErrorDetails) -> str:
    location, kind, given = error["loc"], error["type"], error["input"]
    shown = quote(given) if isinstance(given, str) else _SHAPES.get(type(given), given)
    if kind == "extra_forbidden":
        known = [name for keys in _kinds_at(location[:-1]) if _is_keys(keys) for name in keys.model_fields]
        return f"{quote(str(location[-1]))} is not a key that a job has here.\n{suggest(str(location[-1]), known)}"
    if kind == "missing":
        return f"{quote(str(location[-1]))} is missing.\nAdd it."
    if kind == "literal_error":
        return f"{shown} is not one of this key's values.\n{suggest(str(given), choices_at(location))}"
    if kind in _EXPECTED:
        return f"found {'nothing' if given is None else shown}.\nWrite {_EXPECTED[kind]}."
    if kind in ("too_short", "string_too_short"):
        return "this is empty.\nFill it in, or leave it out."
    return f"{shown} is not allowed.\n{error['msg'].replace('Input', 'It', 1)}."

"""Prints the job file's JSON Schema, for `make schema`."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from slicebeam.pipeline._config.job import Job

_NULL = {"type": "null"}


class _AsLoaded(GenerateJsonSchema):
    """Adds what the loader accepts before the model sees it."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        # An editor takes 2024 for a number, where we take it as typed.
        return super().str_schema(schema) | {"type": ["string", "number", "boolean"]}

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        # A key with no value counts as absent.
        own = super().default_schema(schema)
        default = own.pop("default", None)
        choices = [choice for choice in own.get("anyOf", [own]) if choice != _NULL]
        shown = {} if default is None or isinstance(default, dict) else {"default": default}
        return {"anyOf": [*choices, _NULL], **shown}


def job_schema() -> dict[str, Any]:
    schema = Job.model_json_schema(schema_generator=_AsLoaded)
    long_form = schema["$defs"]["OutputKeys"]
    schema["$defs"]["OutputKeys"] = {"anyOf": [*long_form["properties"]["type"]["anyOf"], long_form]}
    schema["$defs"]["RowsKeys"] |= _one_of("key", "feast")
    return {
        "$schema": _AsLoaded.schema_dialect,
        **schema,
        "title": "Slicebeam job",
        **_one_of("queries", "plan"),
    }


def _one_of(*keys: str) -> dict[str, Any]:
    return {"oneOf": [{"required": [key], "properties": {key: {"not": _NULL}}} for key in keys]}


if __name__ == "__main__":
    print(json.dumps(job_schema(), indent=2))

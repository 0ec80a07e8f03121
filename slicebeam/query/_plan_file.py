"""Plan files: an ExampleQuerySpec as a text, JSON or binary proto."""

import re

from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError

from slicebeam import _files
from slicebeam._text import printable, quote
from slicebeam.errors import JobError
from slicebeam.protos.plan_pb2 import ExampleQuerySpec, PrivacyIdConfig
from slicebeam.query._source import Declared

# The tags of a binary plan are control characters. Its first bytes prove nothing: they may read "\n{".
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_SHOWN_CHARACTERS = 300
_DATA_TYPE = ExampleQuerySpec.OutputVectorSpec.DataType
# UNSPECIFIED leaves the type to the stored vector.
_TYPE_NAMES = {number: name.lower() if number else None for name, number in _DATA_TYPE.items()}


def load_plan(path: str) -> ExampleQuerySpec:
    spec = _parse(path, _files.read_bytes(path))
    if spec.HasField("privacy_id_config"):
        raise _privacy_error(path)
    if not spec.example_queries:
        raise JobError(
            f"{path}: the plan has no example_queries.\nGive an ExampleQuerySpec with at least one."
        )
    return spec


def declared_outputs(example_query: ExampleQuerySpec.ExampleQuery) -> list[Declared]:
    """The query's output vectors, sorted by name."""
    outputs = []
    for name, vector in sorted(example_query.output_vector_specs.items()):
        if vector.data_type not in _TYPE_NAMES:
            raise JobError(
                f"The plan's output {quote(name)}: data_type {vector.data_type} is unknown.\n"
                f"Use one of {', '.join(_DATA_TYPE.keys()[1:])}."
            )
        outputs.append(Declared(name, vector.vector_name, _TYPE_NAMES[vector.data_type]))
    return outputs


def _parse(path: str, content: bytes) -> ExampleQuerySpec:
    form, spec = "binary", ExampleQuerySpec()
    try:
        if _CONTROL.search(content):
            return ExampleQuerySpec.FromString(content)
        form = "text"
        text = content.decode("utf-8-sig")
        if text.lstrip().startswith("{"):
            form = "JSON"
            return json_format.Parse(text, spec)
        return text_format.Parse(text, spec)
    except (DecodeError, UnicodeDecodeError, json_format.ParseError, text_format.ParseError) as error:
        # We declare none of this message's fields, so text that sets one does not parse.
        if PrivacyIdConfig.DESCRIPTOR.full_name in str(error):
            raise _privacy_error(path) from error
        detail = printable(" ".join(str(error).split())[:_SHOWN_CHARACTERS]).rstrip(".")
        raise JobError(
            f"{path}: not an ExampleQuerySpec in {form} form: {detail}.\n"
            "Correct it. A plan is a text or JSON proto in UTF-8, or a binary one."
        ) from error


def _privacy_error(path: str) -> JobError:
    return JobError(
        f"{path}: the plan sets privacy_id_config, and Slicebeam does not split results by privacy id.\n"
        "Remove it if the results may be exported together."
    )

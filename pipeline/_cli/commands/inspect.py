"""`slicebeam inspect`."""

import os
from argparse import Namespace
from collections.abc import Sequence
from itertools import filterfalse
from typing import Any

from slicebeam._base import run_warnings
from slicebeam._base.job_keys import FORMATS
from slicebeam._base.passwords import without_password
from slicebeam._base.shown_values import shown_value, to_json
from slicebeam._base.text import byte_size, listed, plural, quote
from slicebeam._columns.batch import refuse
from slicebeam._columns.types import Output, ValueType
from slicebeam._output.folder import RunFolder
from slicebeam._storage import filesystem
from slicebeam.checkpoint._formats.catalog import listed_tensors
from slicebeam.checkpoint._formats.opening import is_checkpoint_file, open_checkpoint
from slicebeam.checkpoint._formats.v1 import V1Checkpoint
from slicebeam.errors import JobError
from slicebeam.pipeline._cli.commands import Answer
from slicebeam.pipeline._cli.commands.inspect_native import native_save, table_lines
from slicebeam.pipeline._cli.drafting.stored_columns import read_all
from slicebeam.pipeline._cli.terminal import at_most, facts, grid, shown_shape, stacked
from slicebeam.query._connectors.listing import list_inputs
from slicebeam.query._connectors.one_version import one_version
from slicebeam.query._connectors.registry import connect_to_address, connect_to_table
from slicebeam.query._formats import empty_files
from slicebeam.query._formats.detect import detect_format
from slicebeam.query._formats.paddle.reader import table_facts, table_of
from slicebeam.query._interface.connector import Connector, SourceSpec
from slicebeam.query._interface.file_format import ColumnTypes, OpenRequest, Unusable
from slicebeam.query._interface.source import Declared, InputFile, Source
from slicebeam.query._sources.opening import open_format, open_source
from slicebeam.query._sources.tabular import TabularSource

_FIRST_VALUES = 5
_SHOWN_SLICES = 3
_SHOWN_CHUNKS = 10
# People see a type as a job spells it. JSON keeps TensorFlow's name.
_JOB_TYPES = {"float32": "float", "float64": "double"}
_KINDS = {
    "v1": "A V1 checkpoint",
    "v2": "A V2 checkpoint",
    "appended": "An appended-slices file",
    "native": "A native sparse save",
    "paddle": "A Paddle save",
    "empty": "An empty source",
    "delta": "A Delta table",
    "iceberg": "An Iceberg table",
}


def run(arguments: Namespace) -> Answer:
    with run_warnings.collecting() as warnings, filesystem.explained():
        data = _describe(SourceSpec(arguments.path, os.getcwd(), sql=arguments.sql))
    run_warnings.log(warnings.values())
    kind = _KINDS.get(data["kind"]) or (
        plural(data["files"], f"{data['kind']} file")
        if data["kind"] in FORMATS
        else f"A {data['kind']} source"
    )
    chunks = [
        f"{byte_size(chunk['bytes'])} at {chunk['offset']:,}: {listed(chunk['tensors'])}"
        for chunk in data.get("chunks", ())
    ]
    tables = [table_lines(name, table) for name, table in data.get("tables", {}).items()]
    notes = {
        "tables": "\n".join(tables) or None,
        "chunks": "\n".join(at_most(chunks, _SHOWN_CHUNKS)) or None,
        "torn tail": f"{byte_size(torn)}, which the next append or merge drops"
        if (torn := data.get("torn_bytes"))
        else None,
        "unusable": "\n".join(f"{quote(name)} {why}" for name, why in data.get("unusable", {}).items())
        or None,
    }
    lines = [
        [
            name,
            _JOB_TYPES.get(tensor["dtype"], tensor["dtype"]),
            shown_shape(tensor["shape"]),
            " ".join(at_most(tensor["slices"], _SHOWN_SLICES)) + ("" if tensor["covered"] else " (gaps)"),
            _shown_first(tensor["first_values"]),
        ]
        for name, tensor in data["tensors"].items()
    ]
    headline = f"{kind} with {plural(len(lines), 'tensor')}."
    table = grid(["Tensor", "Type", "Shape", "Slices", "First values"], lines)
    return Answer(to_json(data), stacked(facts(headline, notes), table))


def _shown_first(values: list[Any]) -> str:
    """One vector is enough."""
    vector = next((value for value in values if isinstance(value, list)), None)
    return ", ".join(map(shown_value, values[: values.index(vector) + 1] if vector else values))


def _describe(spec: SourceSpec) -> dict[str, Any]:
    path = spec.source if filesystem.has_store(spec.source) else without_password(spec.source)
    if table := connect_to_table(spec) or connect_to_address(spec):
        return _of_table(table)
    if path and filesystem.has_store(path) and (save := native_save(path, _FIRST_VALUES)):
        return save
    if filesystem.stat(path):
        return _checkpoint(path) if is_checkpoint_file(path) else _query_input(path, list_inputs(path))
    try:
        return _checkpoint(path)
    except JobError:
        if not (path and filesystem.has_store(path)):
            raise
        if not (files := list_inputs(path)):
            raise JobError(
                f"{path}: there is no checkpoint here, and no file matches.\nCheck the path."
            ) from None
    return _own_folder(path, files) or _query_input(path, files)


def _own_folder(path: str, files: Sequence[InputFile]) -> dict[str, Any] | None:
    """A run's folder stands for its checkpoint. The other files of an output folder are no source."""
    paths = {file.path for file in files}
    if len(files) == 1 and is_checkpoint_file(files[0].path):
        return _checkpoint(files[0].path)
    for file in files:
        output, _, inside = file.path.rpartition("/runs/")
        run = RunFolder(output, inside.partition("/")[0])
        if file.path == run.index and run.manifest in paths:
            raise JobError(
                f"{path}: this is no checkpoint, but has runs below it.\nGive one, such as {run.path}."
            )
    if any(file.name == "state.json" for file in files):
        raise JobError(f"{path}: no run has been committed here.\nSee `slicebeam status` of its job.")
    return None


def _checkpoint(path: str) -> dict[str, Any]:
    with open_checkpoint(path) as stored:
        data: dict[str, Any] = {"path": path, "kind": stored.kind}
        if isinstance(stored, V1Checkpoint):
            data["torn_bytes"] = stored.torn_bytes
            data["chunks"] = [
                {
                    "offset": table.start,
                    "bytes": table.stop - table.start,
                    "tensors": [one.name.decode(errors="backslashreplace") for one in listed_tensors(table)],
                }
                for table in stored.tables
                if stored.kind == "appended"
            ]
            for table in stored.tables:
                table.verify()
        data["tensors"] = {
            name: {
                "dtype": tensor.dtype,
                "shape": list(tensor.shape),
                "slices": [one for one in tensor.slices if one.strip("-:")],
                "covered": tensor.is_covered,
                "first_values": stored.first_values(name, _FIRST_VALUES).tolist()
                if tensor.dtype != "variant"
                else [],
            }
            for name, tensor in stored.tensors.items()
        }
    return data


def _query_input(path: str, files: Sequence[InputFile]) -> dict[str, Any]:
    """The tensors that exporting the files would give."""
    empty_files.warn_of_skipped(files)
    with one_version(files):
        format = detect_format(files)
        return _paddle_save(path, files) if format == "paddle" else _exported(path, files, format)


def _paddle_save(path: str, files: Sequence[InputFile]) -> dict[str, Any]:
    """With several tables, a tensor's name starts with its table's."""
    by_table: dict[str, list[InputFile]] = {}
    for file in filterfalse(empty_files.is_skipped, files):
        by_table.setdefault(table_of(file.path)[1], []).append(file)
    data: dict[str, Any] = {"path": path, "kind": "paddle", "files": len(files), "tables": {}, "tensors": {}}
    for name, own in by_table.items():
        prefix = f"{name}/" if len(by_table) > 1 else ""
        data["tensors"] |= {
            prefix + key: one for key, one in _exported(path, own, "paddle")["tensors"].items()
        }
        data["tables"][name] = table_facts(own[0].path)
    return data


def _of_table(table: Connector) -> dict[str, Any]:
    columns = table.columns()
    usable = [Declared.of(output) for output in _usable(columns)]
    tensors = _tensors(table.open(usable, aligned=False), table.files) if usable else {}
    summary = {"path": table.address, "kind": table.kind, "files": len(table.files)}
    return summary | {"tensors": tensors, "unusable": _unusable(columns)}


def _usable(columns: ColumnTypes) -> tuple[Output, ...]:
    return tuple(Output(name, name, kind) for name, kind in columns.items() if isinstance(kind, ValueType))


def _unusable(columns: ColumnTypes) -> dict[str, str]:
    return {name: kind.reason for name, kind in columns.items() if isinstance(kind, Unusable)}


def _exported(path: str, files: Sequence[InputFile], format: str) -> dict[str, Any]:
    unusable: dict[str, str] = {}
    source: Source
    if format == "results":
        source = open_source(files, None, aligned=False, format=format)
    else:
        reader, columns = open_format(format, OpenRequest(files, None, thorough=True))
        source, unusable = TabularSource(reader, _usable(columns)), _unusable(columns)
    kind = format if any(file.size for file in files) else "empty"
    return {
        "path": path,
        "kind": kind,
        "files": len(files),
        "tensors": _tensors(source, files),
        "unusable": unusable,
    }


def _tensors(source: Source, files: Sequence[InputFile]) -> dict[str, Any]:
    tensors: dict[str, Any] = {
        output.name: {
            "dtype": output.type.name,
            "shape": [0] if output.type.is_scalar else [0, output.type.width],
            "slices": [],
            "covered": True,
            "first_values": [],
        }
        for output in source.outputs
    }
    for batch in read_all(source, files, refuse) if tensors else ():
        for name, column in batch.columns.items():
            tensors[name]["shape"][0] += len(column)
            first = tensors[name]["first_values"]
            first += column[: _FIRST_VALUES - len(first)].to_pylist()
    return tensors

"""`slicebeam init`."""

import math
import os
import re
import sys
import textwrap
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import yaml
from rich.text import Text

from slicebeam._base import run_warnings
from slicebeam._base.job_keys import FORMATS
from slicebeam._base.passwords import without_password
from slicebeam._base.text import plural, printable, quote, suggest
from slicebeam._columns.types import Output
from slicebeam._storage import filesystem
from slicebeam.bigtable._layout.key_template import KeyTemplate
from slicebeam.errors import DataError, JobError
from slicebeam.pipeline._cli.commands import Answer
from slicebeam.pipeline._cli.drafting.draft import PLACE_FIELDS, Draft, draft_job, draft_warnings
from slicebeam.pipeline._cli.progress_display import progress
from slicebeam.pipeline._config.job_file import csv_options
from slicebeam.query._connectors.files import FileConnector
from slicebeam.query._connectors.one_version import one_version
from slicebeam.query._connectors.registry import connect
from slicebeam.query._interface.connector import Connector, SourceSpec

_SCHEMA = Path(__file__).resolve().parents[2] / "job.schema.json"
_SUGGESTED_OUTPUTS = 3
_PLAIN = re.compile(r"(?!(?i:null|true|false|yes|no|on|off|y|n)$)[A-Za-z_/][\w./=-]*", re.ASCII)


def run(arguments: Namespace) -> Answer:
    if arguments.format not in (None, *FORMATS):
        raise JobError(f"there is no format {quote(arguments.format)}.\n{suggest(arguments.format, FORMATS)}")
    key = None if arguments.key is None else KeyTemplate(arguments.key)
    source = without_password(filesystem.resolve(arguments.source, os.getcwd()))
    if re.search("[\ud800-\udfff]", source):
        raise JobError(f"{source}: a job file cannot hold a path that is not UTF-8.\nRename it.")
    options = csv_options(dict(arguments.csv))
    spec = SourceSpec(arguments.source, os.getcwd(), arguments.format, options, sql=arguments.sql)
    with run_warnings.collecting() as of_listing:
        connector = connect(spec)
    if connector is None:
        raise JobError(f"no file matches {source}.\nGive a file, a folder, or a glob in quotes.")
    files, is_files = connector.files, isinstance(connector, FileConnector)
    if is_files and not files:
        raise DataError(f"{connector.address}: the table is empty.\nGive one that holds rows.")
    if is_files and not any(file.size for file in files):
        raise DataError(f"{files[0].path}: the file is empty.\nGive files that hold rows.")
    with (
        progress() as watcher,
        one_version(files),
        filesystem.explained(),
        run_warnings.collecting() as of_reading,
    ):
        if is_files and connector.kind in FORMATS:
            connector = replace(connector, spec=replace(spec, format=connector.kind))
        draft = draft_job(connector, key, watcher)
    warnings = [*of_listing.values(), *of_reading.values(), *draft_warnings(draft)]
    run_warnings.log(warnings)
    lines = [
        f"# yaml-language-server: $schema={_SCHEMA.as_uri()}",
        f"# {plural(draft.rows, 'row')} in {plural(len(files), 'file') if is_files else connector.kind}. "
        "Next: slicebeam check JOB, then slicebeam export JOB.",
        *(line for warning in warnings for line in _comment(f"Warning: {warning}")),
        *_query(draft, connector),
        *_destination(draft, connector.address),
        *_rows(draft, proposed=key is None),
        *_checks(draft),
    ]
    data = {
        "job": "\n".join(lines) + "\n",
        "format": connector.kind,
        "rows": draft.rows,
        "key": draft.key.text,
        "left_out": draft.left_out,
        "warnings": warnings,
    }
    return Answer(data, Text("\n".join(lines)))


def _query(draft: Draft, connector: Connector) -> Iterator[str]:
    yield "queries:"
    yield f"  - source: {_scalar(connector.address)}"
    if without_password(connector.spec.source) != connector.spec.source:
        yield "    # The password is left out. Put it in PGPASSWORD or ~/.pgpass."
    if connector.spec.sql:
        yield f"    sql: {_scalar(connector.spec.sql)}"
    if connector.spec.format:
        yield f"    format: {connector.spec.format}"
    if options := connector.spec.options:
        yield f"    csv: {yaml.safe_dump(options, default_flow_style=True, width=sys.maxsize).strip()}"
    yield "    outputs:  # Each becomes a tensor. Remove those that you do not need."
    for output in draft.outputs:
        yield f"      {_scalar(output.name)}: {_output(output)}"
    for column, reason in draft.left_out.items():
        yield from _comment(f"Left out: {quote(column)} {reason}.".replace("\n", " "), "      ")


def _output(output: Output) -> str:
    column = f"column: {_scalar(output.column)}, " if output.column != output.name else ""
    shape = f", width: {output.type.width}" if output.type.width else ", list: true" * output.type.is_list
    return f"{{{column}type: {output.type.name}{shape}}}" if column or shape else output.type.name


def _destination(draft: Draft, source: str) -> Iterator[str]:
    stem = re.sub(r"\?\w+=.*", "", source).rstrip("/").rpartition("/")[2].partition(".")[0]
    name = "-".join(re.findall(r"[A-Za-z0-9_]+", stem))[:50] or "data"
    # An earlier export may be the source.
    folder = "exported" if "out" in source.split("/") else "out"
    yield f"output: {folder}/{name}  # A relative path starts at this file's folder."
    yield "# Rows go to table.sqlite in the output folder. For Bigtable:"
    yield f"# table: bigtable://my-project/my-instance/{name}"
    if draft.rejects.count:
        yield f"max_rejected: {draft.rejects.count}"


def _rows(draft: Draft, proposed: bool) -> Iterator[str]:
    yield "rows:"
    if proposed and draft.key.fields == PLACE_FIELDS:
        yield "  # No small set of columns is unique, so the key is the file's name and the row's place in it."
    elif not draft.repeated_keys and not draft.bad_keys.count:
        yield "  # This key is unique and never null in these files. Later files must keep it so."
    yield f"  - key: {_scalar(draft.key.text)}"
    yield "    family: f"
    if all(output.name in draft.key.fields for output in draft.outputs):
        yield "    cells:  # A row needs a cell besides its key."
        yield from (f"      {_scalar(output.name)}: {_scalar(output.name)}" for output in draft.outputs)
    if draft.repeated_keys:
        yield "    # duplicates: last"
    if draft.hot_spot:
        yield from _comment(
            f"Writes would hit one tablet at a time: {draft.hot_spot}. A salt spreads them:", "    "
        )
        yield "    # salt: 16"


def _checks(draft: Draft) -> Iterator[str]:
    """As comments: one delivery shows what holds now, and not what must."""
    yield "# checks:  # These files meet them. A run that does not would stop before it writes."
    if draft.rows:
        yield f"#   min_rows: {max(draft.rows // 2, 1)}"
    yield "#   max_row_change: 20%"
    yield "#   schema: additive"
    outputs = [one for one in draft.outputs if one.name not in (*draft.key.fields, "*") and draft.rows]
    # Floats have the most ways to go wrong.
    outputs.sort(key=lambda one: (not one.type.is_float, one.type.is_text))
    if outputs:
        yield "#   outputs:"
    for output in outputs[:_SUGGESTED_OUTPUTS]:
        found = draft.statistics[output.name]
        checks = [f"max_null: {min(math.ceil(100 * found.nulls / draft.rows) + 5, 100)}%"]
        checks += ["min: 0"] * (found.has_finite and found.least >= 0 and not found.negative_infinities)
        is_finite = output.type.is_float and not (found.nans or found.infinities)
        checks += ["finite: true"] * is_finite
        yield f"#     {_scalar(output.name)}: {{{', '.join(checks)}}}"


def _comment(text: str, indent: str = "") -> list[str]:
    return [f"{indent}# {line}" for line in textwrap.wrap(printable(text), 100, break_long_words=False)]


def _scalar(text: str) -> str:
    if _PLAIN.fullmatch(text):
        return text
    return yaml.safe_dump(
        text, default_style='"', allow_unicode=text.isprintable(), width=sys.maxsize
    ).removesuffix("\n")

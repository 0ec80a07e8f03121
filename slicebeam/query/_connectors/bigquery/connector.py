"""The launcher pins a time. A worker opens a session at that time for the columns in use, and splits it by stream."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

from slicebeam._base.text import quote
from slicebeam._columns.batch import OnReject
from slicebeam.errors import JobError
from slicebeam.query._connectors.arrow_table import TableConnector, TableReader
from slicebeam.query._connectors.bigquery.service import Table
from slicebeam.query._interface.connector import Connector, SourceSpec, Split
from slicebeam.query._interface.source import Span

_PROJECT = r"[\w.:-]+"
_ADDRESS = re.compile(rf"(?i:bigquery)://({_PROJECT})/(\w+)/([^/?]+)(?:\?billing_project=({_PROJECT}))?")
_IS_JSON = (b"ARROW:extension:name", b"google:sqlType:json")


def connect(spec: SourceSpec) -> Connector:
    address = _ADDRESS.fullmatch(spec.source)
    if address is None or not spec.source.isprintable():
        raise JobError(
            f"{quote(spec.source)} is not the address of a BigQuery table.\n"
            "Write bigquery://PROJECT/DATASET/TABLE, and then ?billing_project=PROJECT if another one pays."
        )
    project, dataset, name, payer = address.groups()
    place = f"bigquery://{project}/{dataset}/{name}"
    if key := spec.first_given("sql", "format", "version", "labels"):
        remedy = 'Store its result as a table, or use "where".' if key == "sql" else "Remove it."
        raise JobError(f'{place}: "{key}" is not for a BigQuery table.\n{remedy}')
    table = Table(place, f"projects/{project}/datasets/{dataset}/tables/{name}", payer or project)
    # No row of this session is read. The service's clock is preferred, since ours may be behind the last write.
    session = table.new_session(None, (), most_streams=1)
    at = session.table_modifiers.snapshot_time or datetime.now(UTC)
    at = datetime.fromisoformat(at.isoformat())  # A plain datetime, in place of the client's own subclass.
    whole = Split(place, name, session.estimated_total_bytes_scanned, 0)
    return BigQueryConnector(spec, [whole], place, _schema(session), _Reader(table, at))


@dataclass(frozen=True)
class BigQueryConnector(TableConnector):
    kind = "bigquery"
    is_local = False
    finds_widths = False


@dataclass(frozen=True)
class _Stream:
    # None for an empty table, which has no stream.
    name: str | None
    schema: pa.Schema


@dataclass(frozen=True)
class _Reader(TableReader):
    table: Table
    at: datetime

    def split(self, span: Span, fields: Sequence[str], shard_bytes: int) -> list[Span]:
        session = self.table.new_session(self.at, fields, most_streams=0)
        streams = _streams(session)
        size = session.estimated_total_bytes_scanned // len(streams)
        return [
            Span(
                Split(f"{span.file.path}, stream {number}", f"{span.file.name}/{number}", size, 0, detail=one)
            )
            for number, one in enumerate(streams)
        ]

    def read(self, span: Span, fields: Sequence[str], on_reject: OnReject) -> Iterator[pa.RecordBatch]:
        assert isinstance(span.file, Split)
        detail = span.file.detail
        # `init` and `inspect` read the table without splitting it.
        for stream in (
            [detail] if detail else _streams(self.table.new_session(self.at, fields, most_streams=1))
        ):
            if stream.name:
                yield from (one.select(fields) for one in self.table.read_stream(stream.name, stream.schema))


def _streams(session: Any) -> list[_Stream]:
    schema = _schema(session)
    return [_Stream(one.name, schema) for one in session.streams] or [_Stream(None, schema)]


def _schema(session: Any) -> pa.Schema:
    return pa.schema(
        map(_with_json, pa.ipc.read_schema(pa.py_buffer(session.arrow_schema.serialized_schema)))
    )


def _with_json(field: pa.Field, is_json: bool = False) -> pa.Field:
    """BigQuery sends JSON as text, with a mark of its own on the field."""
    arrow, is_json = field.type, is_json or _IS_JSON in (field.metadata or {}).items()
    if pa.types.is_struct(arrow):
        arrow = pa.struct(map(_with_json, arrow))
    elif pa.types.is_list(arrow):
        arrow = pa.list_(_with_json(arrow.value_field, is_json))
    elif is_json and pa.types.is_string(arrow):
        arrow = pa.json_()
    return pa.field(field.name, arrow)

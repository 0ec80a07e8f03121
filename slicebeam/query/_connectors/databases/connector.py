"""The connector that all databases share. The launcher asks for a statement's types, and one task runs it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from slicebeam._base.text import quote
from slicebeam._columns.batch import Faults, OnReject
from slicebeam._columns.types import ValueType
from slicebeam._storage import filesystem
from slicebeam.errors import DataError, JobError, UnavailableError
from slicebeam.query._connectors.arrow_table import NumberedBatch, TableConnector, TableReader
from slicebeam.query._connectors.second_read import fetched_once
from slicebeam.query._interface.connector import SourceSpec, Split
from slicebeam.query._interface.file_format import ColumnTypes, Format, OpenRequest, RawBatch
from slicebeam.query._interface.source import Span

# The type that the job declares for each column in use, or None. Other columns are left out.
Wanted = Mapping[str, ValueType | None]


class Fetched(NamedTuple):
    column: pa.Array
    # Each cause is worded to follow the column's name.
    faults: Faults


class Database(Protocol):
    """One statement on one database. It is small and picklable, because it is sent to a worker."""

    kind: ClassVar[str]
    is_local: ClassVar[bool]

    @property
    def place(self) -> str:
        """Its address, with no password."""

    def describe(self) -> pa.Schema:
        """The columns as the database has them. This does not run the statement."""

    def choose_types(self, described: pa.Schema, wanted: Wanted, thorough: bool) -> pa.Schema:
        """The types in which the columns are best fetched. With `thorough`, all rows must fit them."""

    def fetch(self, schema: pa.Schema) -> Iterator[dict[str, Fetched]]:
        """Runs the statement in one transaction, and streams these of its columns."""


def connect_to(database: Database, spec: SourceSpec) -> "DatabaseConnector":
    if key := spec.first_given("format", "csv", "version", "labels"):
        raise JobError(f'{database.place}: "{key}" is not for a database.\nRemove it.')
    described = database.describe()
    if not described.names:
        raise JobError(f"{database.place}: the statement gives no columns.\nSelect at least one.")
    split = Split(database.place, "sql", 0, 0)
    reader = _Reader(database, described)
    return DatabaseConnector(spec, [split], database.place, described, reader, database)


def database_file(spec: SourceSpec, noun: str, magic: bytes, offset: int = 0) -> str:
    """The path after the scheme. It is checked here, since DuckDB would take a file of another kind too."""
    scheme, _, given = spec.source.partition(":")
    path = spec.resolve(given)
    if not given or given.startswith("//") or filesystem.is_remote(path):
        raise JobError(
            f"{quote(spec.source)} is not the address of a local {noun} database.\n"
            f"Write {scheme}:PATH, as in {scheme}:data/shop.db or {scheme}:/data/shop.db."
        )
    if not os.path.isfile(path):
        # A day's file that has not arrived is no mistake in the job.
        raise (UnavailableError if spec.is_dated else JobError)(
            f"{path}: there is no such file.\nCheck the source. A relative path starts at the job file's folder."
        )
    with filesystem.explained(), open(path, "rb") as file:
        if not file.read(offset + len(magic)).startswith(magic, offset):
            raise DataError(f"{path}: this is not a {noun} database.\nCheck the source.")
    return path


@dataclass(frozen=True)
class DatabaseConnector(TableConnector):
    database: Database
    finds_widths: ClassVar[bool] = False

    @property
    def kind(self) -> str:
        return self.database.kind

    @property
    def is_local(self) -> bool:
        return self.database.is_local

    @property
    def address(self) -> str:
        return self.place

    def _open_format(self, request: OpenRequest) -> tuple[Format, ColumnTypes]:
        schema = self.database.choose_types(self.schema, _wanted(self.schema, request), request.thorough)
        typed = replace(self, schema=schema, reader=_Reader(self.database, schema))
        return TableConnector._open_format(typed, request)


def _wanted(schema: pa.Schema, request: OpenRequest) -> Wanted:
    if request.declared is None:
        return dict.fromkeys(schema.names)
    wanted: dict[str, ValueType | None] = {}
    for one in request.declared:
        # A column is fetched once. Where its outputs differ in type, each is made from the column's own type.
        kind = ValueType(one.type, one.width, one.is_list) if one.type else None
        wanted[one.column] = kind if wanted.get(one.column, kind) == kind else None
    return wanted


@dataclass(frozen=True)
class _Reader(TableReader):
    database: Database
    schema: pa.Schema

    def read(self, span: Span, fields: Sequence[str], on_reject: OnReject) -> Iterator[NumberedBatch]:
        if twice := next((name for name in fields if self.schema.names.count(name) > 1), None):
            raise JobError(
                f"{span.file.path}: the statement gives two columns called {quote(twice)}.\nRename one with AS."
            )
        first = 0
        for fetched in fetched_once(partial(self.database.fetch, pa.schema(map(self.schema.field, fields)))):
            count = len(fetched[fields[0]].column)
            raw = RawBatch({name: fetched[name].column for name in fields}, np.arange(first, first + count))
            faults = {
                row: (f"column {quote(name)} {cause}", remedy)
                for name in reversed(fields)
                for row, (cause, remedy) in fetched[name].faults.items()
            }
            kept, first = raw.rejecting(faults, span.file.path, on_reject), first + count
            yield NumberedBatch(pa.record_batch(kept.columns), kept.numbers)

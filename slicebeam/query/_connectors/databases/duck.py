"""A DuckDB file. It is opened read-only, and no extension is installed or loaded for it."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa

from slicebeam._base.extras import import_extra
from slicebeam._base.sizes import BATCH_ROWS
from slicebeam._base.text import one_line
from slicebeam.errors import DataError, Error, JobError, UnavailableError
from slicebeam.query._connectors.databases.connector import Fetched, Wanted, connect_to, database_file
from slicebeam.query._connectors.databases.statement import (
    ONLY_SELECT,
    Statement,
    identifier,
    wrong_statement,
)
from slicebeam.query._connectors.databases.values import infinite_times
from slicebeam.query._interface.connector import Connector, SourceSpec

_SETTINGS = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    # DuckDB keeps every block that it has read, up to this limit, which by default is most of the machine's memory.
    # Sorts, joins and groups spill to disk beyond it. Each thread needs its share.
    "memory_limit": "1GiB",
    "threads": min(os.cpu_count() or 1, 4),
}
_JSON = {"JSON", "VARIANT"}
# Arrow would get these wrong, or as DuckDB's own bytes.
_AS_TEXT = {"BIT", "BIGNUM", "GEOMETRY", "TIME WITH TIME ZONE", "UHUGEINT"}
_NESTED = ("struct", "list", "array", "map")
# A field's metadata: what to select for it, and whether it is a HUGEINT.
_SELECT, _IS_HUGE = b"select", b"huge"


def connect(spec: SourceSpec) -> Connector:
    path = database_file(spec, "DuckDB", b"DUCK", offset=8)
    return connect_to(Duck(path, Statement.of(spec, f"duckdb:{path}")), spec)


@dataclass(frozen=True)
class Duck:
    path: str
    statement: Statement
    kind: ClassVar[str] = "duckdb"
    is_local: ClassVar[bool] = True

    @property
    def place(self) -> str:
        return f"duckdb:{self.path}"

    def describe(self) -> pa.Schema:
        with self._relation() as relation:
            # As a subquery, its columns get names that differ.
            empty = relation.limit(0).select("*")
            return pa.schema(map(_field, empty.columns, empty.types, empty.to_arrow_reader().schema.types))

    def choose_types(self, described: pa.Schema, wanted: Wanted, thorough: bool) -> pa.Schema:
        def chosen(one: pa.Field) -> pa.Field:
            # Every sum of integers is a HUGEINT, which as a decimal would be exported as text.
            if _IS_HUGE in one.metadata and wanted.get(one.name) is None:
                return pa.field(one.name, pa.int64(), metadata={_SELECT: f"{identifier(one.name)}::BIGINT"})
            return one

        return pa.schema(map(chosen, described))

    def fetch(self, schema: pa.Schema) -> Iterator[dict[str, Fetched]]:
        with self._relation() as relation:
            selected = ", ".join(one.metadata[_SELECT].decode() for one in schema)
            for batch in relation.project(selected).to_arrow_reader(BATCH_ROWS):
                yield {
                    one.name: Fetched(one.type.wrap_array(column), {})
                    if isinstance(one.type, pa.JsonType)
                    else Fetched(column, infinite_times(column))
                    for one, column in zip(schema, batch.columns, strict=True)
                }

    @contextmanager
    def _relation(self) -> Iterator[Any]:
        """The statement, bound but not yet run."""
        duckdb = import_extra("duckdb", "sql", f"{self.place}: DuckDB")
        # By default it spills beside the file. All connections of one process must have the same settings.
        spill = os.path.join(tempfile.gettempdir(), f"slicebeam-duckdb-{os.getpid()}-{hash(self.path):x}")
        try:
            connection = duckdb.connect(
                self.path, read_only=True, config={**_SETTINGS, "temp_directory": spill}
            )
        except duckdb.Error as error:
            raise self._not_opened(str(error)) from error
        try:
            with connection:
                connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
                found = connection.extract_statements(self.statement.text)
                if [one.type for one in found] != [duckdb.StatementType.SELECT]:
                    raise JobError(f'{self.place}: "sql" is no plain SELECT.\n{ONLY_SELECT}')
                bound = {"as_of": self.statement.as_of} if "as_of" in found[0].named_parameters else None
                yield connection.sql(self.statement.spelled("$as_of", ""), params=bound)
        except (duckdb.Error, OSError) as error:
            raise self._failed(str(error)) from error

    def _not_opened(self, message: str) -> Error:
        if "Could not set lock" in message or "different configuration" in message:
            return UnavailableError(
                f"{self.place}: it is open elsewhere ({one_line(message)}).\n"
                "Close that connection, and run again."
            )
        return self._damaged(message)

    def _failed(self, message: str) -> Error:
        cause = message.partition("\n\nLINE ")[0]
        if "Corrupt" in cause or "Could not read enough bytes" in cause:
            return self._damaged(cause)
        if "Out of Memory" in cause:
            remedy = "DuckDB gets 1 GiB here. Store the statement's result as a table first."
            return wrong_statement(self.place, cause.splitlines()[0], remedy)
        if "No space left" in cause:
            return UnavailableError(
                f"{self.place}: the read broke off ({one_line(cause.splitlines()[0])}).\n"
                "Free some space in the temporary folder, and run again."
            )
        if "INT128" in cause and "destination type INT64" in cause:
            return wrong_statement(self.place, cause, 'Under "outputs", give the column the type string.')
        if " extension" in cause:
            remedy = "Slicebeam loads no extension of DuckDB's. Store the result as a table first."
            return wrong_statement(self.place, cause.splitlines()[0], remedy)
        return wrong_statement(self.place, cause)

    def _damaged(self, message: str) -> Error:
        return DataError(f"{self.place}: it cannot be read ({one_line(message)}).\nRestore the file.")


def _field(name: str, kind: Any, arrow: pa.DataType) -> pa.Field:
    column, held = identifier(name), set(_type_names(kind))
    if held & _JSON or (held & _AS_TEXT and kind.id in _NESTED):
        return pa.field(name, pa.json_(), metadata={_SELECT: f"to_json({column})"})
    if held & _AS_TEXT:
        return pa.field(name, pa.string(), metadata={_SELECT: f"{column}::VARCHAR"})
    return pa.field(
        name, arrow, metadata={_SELECT: column} | ({_IS_HUGE: ""} if kind.id == "hugeint" else {})
    )


def _type_names(kind: Any) -> Iterator[str]:
    """Those of the single values, at any depth."""
    if kind.id not in _NESTED:
        yield str(kind)
        return
    for _, inner in kind.children[:1] if kind.id == "array" else kind.children:
        yield from _type_names(inner)

"""A SQLite file, through Python's own module. ADBC's driver would guess each column's type from the first rows."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import ClassVar

import pyarrow as pa

from slicebeam._base.text import one_line
from slicebeam._columns.types import ValueType
from slicebeam.errors import DataError, Error, JobError, UnavailableError
from slicebeam.query._connectors.databases import sqlite_types
from slicebeam.query._connectors.databases.connector import Fetched, Wanted, connect_to, database_file
from slicebeam.query._connectors.databases.statement import (
    ONLY_SELECT,
    Statement,
    identifier,
    wrong_statement,
)
from slicebeam.query._interface.connector import Connector, SourceSpec

# Enough to hide the cost of each batch, and few enough that their Python objects stay in the processor's cache.
_FETCHED_ROWS = 5_000
_LOCK_WAIT_S = 5.0
_PASSING = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_FULL)
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def connect(spec: SourceSpec) -> Connector:
    path = database_file(spec, "SQLite", b"SQLite format 3\0")
    return connect_to(Sqlite(path, Statement.of(spec, f"sqlite:{path}")), spec)


@dataclass(frozen=True)
class Sqlite:
    path: str
    statement: Statement
    kind: ClassVar[str] = "sqlite"
    is_local: ClassVar[bool] = True

    @property
    def place(self) -> str:
        return f"sqlite:{self.path}"

    def describe(self) -> pa.Schema:
        """Only a view tells the declared types of a statement's columns. It takes nothing but a SELECT."""
        with self._connection() as connection:
            text = self.statement.spelled("NULL")
            try:
                connection.execute(f"CREATE TEMP VIEW _slicebeam_statement AS {text}")
            except sqlite3.ProgrammingError as error:
                raise wrong_statement(self.place, error, ONLY_SELECT) from error
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
                    raise
                raise wrong_statement(self.place, error, f'Correct "sql". {ONLY_SELECT}') from error
            columns = connection.execute("SELECT name, type FROM pragma_table_info('_slicebeam_statement')")
            return pa.schema((name, sqlite_types.stated_type(stated)) for name, stated in columns)

    def choose_types(self, described: pa.Schema, wanted: Wanted, thorough: bool) -> pa.Schema:
        """Rows are read only for a column whose type neither its table nor the job settles."""
        types = dict(zip(described.names, described.types, strict=True))
        # The integers in a column of times stay as they are, since only their writer knows their unit.
        unsettled = [
            name
            for name, declared in wanted.items()
            if name in types
            and (
                (types[name] == sqlite_types.TIME and declared in (None, ValueType("int64")))
                or (declared is None and (thorough or pa.types.is_null(types[name])))
            )
        ]
        found = self._classes(unsettled, thorough)
        for name, declared in wanted.items():
            if name in found:
                types[name] = sqlite_types.found_type(types[name], found[name])
            elif name in types and declared:
                types[name] = sqlite_types.declared_type(declared)
        return pa.schema(types)

    def fetch(self, schema: pa.Schema) -> Iterator[dict[str, Fetched]]:
        for columns in self._columns(schema.names):
            yield dict(zip(schema.names, map(sqlite_types.converted, columns, schema.types), strict=True))

    def _classes(self, names: list[str], thorough: bool) -> dict[str, set[type]]:
        """Those of each column's values: in all rows, or in the first ones that show a value of each."""
        found: dict[str, set[type]] = {name: set() for name in names}
        for columns in self._columns(names) if names else ():
            for name, values in zip(names, columns, strict=True):
                found[name] |= set(map(type, values)) - {type(None)}
            if not thorough and all(found.values()):
                break
        return found

    def _columns(self, names: list[str]) -> Iterator[list[list[object]]]:
        # Qualified, since SQLite takes a quoted name that it does not know for a string.
        selected = ", ".join(f"statement.{identifier(name)}" for name in names)
        text = f"SELECT {selected} FROM (\n{self.statement.spelled('$as_of', '')}\n) AS statement"
        # As SQLite's own datetime() writes it, so that the two compare as text.
        as_of = self.statement.as_of.replace(tzinfo=None).isoformat(" ")
        with self._connection() as connection:
            cursor = connection.execute(text, {"as_of": as_of})
            # Each row's tuple is freed at once, which spares the garbage collector.
            while values := list(chain.from_iterable(islice(cursor, _FETCHED_ROWS))):
                yield [values[index :: len(names)] for index in range(len(names))]

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        uri = f"{Path(self.path).as_uri()}?mode=ro"
        try:
            with closing(sqlite3.connect(uri, _LOCK_WAIT_S, uri=True, check_same_thread=False)) as connection:
                yield connection
        except sqlite3.Error as error:
            raise self._failed(error) from error

    def _failed(self, error: sqlite3.Error) -> Error:
        code, cause = getattr(error, "sqlite_errorcode", 0) & 0xFF, one_line(error)
        if code in _PASSING:
            return UnavailableError(f"{self.place}: the read broke off ({cause}).\nRun again.")
        if code in _DAMAGED:
            return DataError(f"{self.place}: it cannot be read ({cause}).\nRestore the file.")
        if code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY):
            return JobError(
                f"{self.place}: it cannot be opened ({cause}).\n"
                "Check that every worker can read it and, if it is in WAL mode, write to its folder."
            )
        if "decode to UTF-8" in cause:
            return DataError(f"{self.place}: {cause[:200]}.\nCorrect the value, or CAST the column AS BLOB.")
        return wrong_statement(self.place, error)

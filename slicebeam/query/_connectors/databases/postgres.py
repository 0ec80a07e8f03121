"""PostgreSQL, through ADBC. The rows come by COPY, which the driver turns into Arrow as they arrive."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar

import pyarrow as pa

from slicebeam._base.extras import import_extra
from slicebeam._base.passwords import without_password
from slicebeam._base.text import one_line
from slicebeam._columns import arrays
from slicebeam.errors import Error, JobError, UnavailableError
from slicebeam.query._connectors.databases import postgres_types
from slicebeam.query._connectors.databases.connector import Fetched, Wanted, connect_to
from slicebeam.query._connectors.databases.statement import (
    ONLY_SELECT,
    Statement,
    identifier,
    wrong_statement,
)
from slicebeam.query._interface.connector import Connector, SourceSpec

# libpq would cut any other URL in the wrong place, and take a part of the password for the host.
_URL = re.compile(r"postgres(?:ql)?://(?:[^@/?]*@)?[^@]*")
_BATCH_BYTES = 1 << 20
# With a parameter of its own, the driver would hold the whole result in memory. So the value is bound to a setting.
_SETTINGS = """SELECT set_config('slicebeam.as_of', $1, true), set_config('TimeZone', 'UTC', true),
    set_config('client_encoding', 'UTF8', true)"""
_AS_OF = "(SELECT current_setting('slicebeam.as_of')::timestamptz)"
# The classes of SQLSTATE for a lost connection, a conflict, a lack of resources, a lock, a shutdown and a failed disk.
_PASSING = ("08", "40", "53", "55P03", "57", "58")
# The driver gives no SQLSTATE for a failed connection. A server that speaks another language counts as an outage.
_WRONG_SIGN_IN = re.compile("authentication failed|no password supplied")
_WRONG_ADDRESS = re.compile(
    r'(database|role) ".*" does not exist|pg_hba|permission denied for|not permitted to log in'
    r"|^invalid |SSL was required"
)
_NESTED = "holds an array of several dimensions", 'Under "outputs", give the column the type json.'


def connect(spec: SourceSpec) -> Connector:
    scheme, _, rest = spec.source.partition(":")
    url = f"{scheme.lower()}:{rest}"
    if not _URL.fullmatch(url) or not url.isprintable():
        raise _malformed()
    return connect_to(Postgres(url, Statement.of(spec, without_password(url))), spec)


@dataclass(frozen=True)
class Postgres:
    url: str = field(repr=False)
    statement: Statement
    kind: ClassVar[str] = "postgresql"
    is_local: ClassVar[bool] = False

    @property
    def place(self) -> str:
        return without_password(self.url)

    def describe(self) -> pa.Schema:
        with self._transaction() as cursor:
            described = self._describe(cursor)
            try:
                cursor.adbc_execute_schema(self._select(["1"]))
            except self._driver().ProgrammingError:
                raise JobError(f'{self.place}: "sql" is no plain SELECT.\n{ONLY_SELECT}') from None
            return described

    def choose_types(self, described: pa.Schema, wanted: Wanted, thorough: bool) -> pa.Schema:
        return pa.schema(
            (one.name, postgres_types.fetched_type(one, wanted.get(one.name))) for one in described
        )

    def fetch(self, schema: pa.Schema) -> Iterator[dict[str, Fetched]]:
        with self._transaction() as cursor:
            # Asked again, since a table may have changed. The transaction now holds it as it is.
            described = self._describe(cursor)
            if lost := set(schema.names) - set(described.names):
                raise wrong_statement(self.place, f"it no longer gives the column {identifier(min(lost))}")
            stored = [described.field(name) for name in schema.names]
            lists = [one.name for one in schema if pa.types.is_list(one.type)]
            lists = [name for name in lists if pa.types.is_list(described.field(name).type)]
            # The driver fails on an array whose subscripts start above 1, as after `a[5] = 0`. A slice's start at 1.
            expressions = zip(schema.names, map(postgres_types.expression, stored, schema.types), strict=True)
            selected = [f"({one})[:]" if name in lists else one for name, one in expressions]
            # It flattens an array of several dimensions.
            selected += [f"array_ndims({identifier(name)}) > 1" for name in lists]
            cursor.adbc_statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(_BATCH_BYTES)})
            for batch in _batches(cursor.execute(self._select(selected))):
                columns = map(postgres_types.converted, batch.columns, stored, schema.types)
                fetched = dict(zip(schema.names, columns, strict=True))
                for name, is_nested in zip(lists, batch.columns[len(schema) :], strict=True):
                    fetched[name].faults.update(
                        dict.fromkeys(arrays.rows_where(arrays.to_numpy(is_nested)), _NESTED)
                    )
                yield fetched

    def _describe(self, cursor: Any) -> pa.Schema:
        return cursor.adbc_execute_schema(self.statement.spelled(_AS_OF))

    def _select(self, expressions: list[str]) -> str:
        return f"SELECT {', '.join(expressions)} FROM (\n{self.statement.spelled(_AS_OF, '')}\n) AS statement"

    def _driver(self) -> Any:
        return import_extra("adbc_driver_postgresql.dbapi", "sql", f"{self.place}: PostgreSQL")

    @contextmanager
    def _transaction(self) -> Iterator[Any]:
        """Gives a cursor. No error of the driver's is chained to ours, since it may quote the URL."""
        driver = self._driver()
        try:
            connection = driver.connect(self.url, autocommit=True)
        except driver.Error as error:
            raise self._not_connected(str(error)) from None
        try:
            with connection:
                with connection.cursor() as cursor:
                    cursor.executescript("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
                    cursor.execute(_SETTINGS, [self.statement.as_of.isoformat()]).fetchall()
                with connection.cursor() as cursor:
                    yield cursor
        except (driver.Error, OSError) as error:
            raise self._failed(str(error), getattr(error, "sqlstate", None)) from None

    def _not_connected(self, message: str) -> Error:
        if re.search('URI|percent-encoded|unexpected spaces|option "port"', message):
            return _malformed()
        cause = one_line(message.rpartition("Failed to connect:")[2])
        failure = f"{self.place}: there is no connection ({cause})."
        if _WRONG_SIGN_IN.search(cause):
            return JobError(
                f"{failure}\nCheck the user, and the password in PGPASSWORD, ~/.pgpass or the URL."
            )
        if _WRONG_ADDRESS.search(cause):
            return JobError(f"{failure}\nCheck the user, the database and the options in the URL.")
        return UnavailableError(f"{failure}\nCheck the address and the server, and run again.")

    def _failed(self, message: str, state: str | None) -> Error:
        # What follows the server's own words repeats the statement, with our additions.
        cause = re.sub(r"\nLINE \d+:.*\n *\^", "", message.partition("\nQuery was:")[0])
        _, is_refusal, said = cause.partition("ERROR:  ")
        # In the middle of a result, the driver gives no SQLSTATE.
        is_passing = state.startswith(_PASSING) if state else not is_refusal or "canceling statement" in said
        if is_passing:
            return UnavailableError(
                f"{self.place}: the read broke off ({one_line(said or cause.rpartition(']: ')[2])}).\n"
                "Check the server, and run again."
            )
        if "read-only transaction" in said or "multiple commands" in said:
            return wrong_statement(self.place, said, ONLY_SELECT)
        return wrong_statement(self.place, said or cause)


def _batches(cursor: Any) -> Iterator[pa.RecordBatch]:
    try:
        yield from cursor.fetch_record_batch()
    except pa.ArrowException as error:  # Some of the server's errors come in this class.
        raise OSError(str(error)) from None


def _malformed() -> JobError:
    return JobError(
        "the source is not a URL that PostgreSQL takes. It is not shown, since it may hold a password.\n"
        "Write postgresql://USER@HOST:PORT/DATABASE?OPTION=VALUE, with libpq's options. In a name or a password, "
        'write "@" as %40, "/" as %2F, "?" as %3F, "&" as %26 and "%" as %25.'
    )

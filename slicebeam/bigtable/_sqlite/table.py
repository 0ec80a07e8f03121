"""A table with no server: Bigtable's data model in a SQLite file. It keeps every version of a cell."""

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from slicebeam._base.lasting import LastingError
from slicebeam._storage import filesystem
from slicebeam.bigtable._sqlite.changes import change_rows
from slicebeam.bigtable._sqlite.writer import SqliteWriter
from slicebeam.bigtable._table import limits
from slicebeam.bigtable._table.address import SqliteAddress
from slicebeam.bigtable._table.interface import (
    Family,
    Guard,
    Mutations,
    OnThrottled,
    Settings,
    Table,
    Writer,
    missing_families,
    missing_table,
    unguarded,
)
from slicebeam.errors import DataError, Error, JobError, UnavailableError

APPLICATION_ID = int.from_bytes(b"SlBm", "big")
FORMAT_VERSION = 1

_SCHEMA = (
    "CREATE TABLE families (name TEXT NOT NULL PRIMARY KEY) WITHOUT ROWID",
    """CREATE TABLE cells (
    key BLOB NOT NULL,
    family TEXT NOT NULL,
    qualifier BLOB NOT NULL,
    timestamp INTEGER NOT NULL, -- microseconds since 1970
    value BLOB NOT NULL,
    PRIMARY KEY (key, family, qualifier, timestamp)
) WITHOUT ROWID""",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)

# SQLite cannot be interrupted while it waits for a lock, so it waits in short turns.
_LOCK_TURN_S = 0.1
# Enough for the pages that one batch changes, so that each is written once.
_CACHE_KIB = 64 << 10


class SqliteTable(Table):
    """Each operation is one transaction on its own connection, so threads and processes can share the file."""

    def __init__(self, address: SqliteAddress, settings: Settings) -> None:
        self.url = str(address)
        self._path = os.path.abspath(address.path)
        self._lock_timeout_s = settings.total_timeout_s

    def families(self) -> dict[str, Family] | None:
        if not os.path.exists(self._path):
            return None
        with self._transaction(write=False) as database:
            return dict.fromkeys(_family_names(database), Family()) if self._has_schema(database) else None

    def create(self, families: Iterable[str], splits: Sequence[bytes] = ()) -> None:
        names = list(families)
        for name in names:
            limits.check_family(name)
        with filesystem.explained(self._path):
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
        with self._transaction(write=True, create=True) as database:
            if not self._has_schema(database):
                for statement in _SCHEMA:
                    database.execute(statement)
            database.executemany("INSERT OR IGNORE INTO families VALUES (?)", zip(names))

    def writer(
        self, rows_per_second: float | None = None, guard: Guard = unguarded, on_throttled: OnThrottled = None
    ) -> Writer:
        return SqliteWriter(self._path, lambda mutations: self.apply(mutations, guard))

    def wait_for_replication(self) -> None:
        """There is only one copy."""

    def close(self) -> None:
        """No connection outlives its transaction."""

    def apply(self, mutations: Mutations, guard: Guard = unguarded) -> None:
        """Applies all of the mutations, durably, or none."""
        if not os.path.exists(self._path):
            raise missing_table(self.url)
        with self._transaction(write=True) as database:
            self._check_families(database, [family for family, _, _ in mutations.cells])
            guard()  # Only now, since the wait for the lock may have been long.
            change_rows(database, mutations)

    @contextmanager
    def snapshot(self) -> Iterator[sqlite3.Connection]:
        """A connection for reading. Writers wait until it is closed."""
        if not os.path.exists(self._path):
            raise missing_table(self.url)
        with self._transaction(write=False) as database:
            self._check_families(database, [])
            yield database

    def _check_families(self, database: sqlite3.Connection, wanted: list[str]) -> None:
        if not self._has_schema(database):
            raise missing_table(self.url)
        present = _family_names(database)
        if missing := sorted(set(wanted).difference(present)):
            raise missing_families(self.url, missing, present)

    def _has_schema(self, database: sqlite3.Connection) -> bool:
        """False for an empty file. Raises for a file that this code must not change."""
        (application,) = database.execute("PRAGMA application_id").fetchone()
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if application == version == 0 and not database.execute("SELECT 1 FROM sqlite_master").fetchone():
            return False
        if application != APPLICATION_ID:
            raise self._foreign_file()
        if version != FORMAT_VERSION:
            raise JobError(
                f"{self.url}: the table has format version {version}, and this Slicebeam knows only "
                f"{FORMAT_VERSION}.\nUpgrade Slicebeam, or choose another path."
            )
        return True

    @contextmanager
    def _transaction(self, write: bool, create: bool = False) -> Iterator[sqlite3.Connection]:
        uri = f"{Path(self._path).as_uri()}?mode={'rwc' if create else 'rw'}"
        try:
            with closing(
                sqlite3.connect(uri, timeout=_LOCK_TURN_S, isolation_level=None, uri=True)
            ) as database:
                self._begin(database, write)
                yield database
                database.execute("COMMIT")
        except sqlite3.DatabaseError as error:
            raise self._explain(error) from error

    def _begin(self, database: sqlite3.Connection, write: bool) -> None:
        """Takes the transaction's lock now, so that no later statement has to wait."""
        deadline = time.monotonic() + self._lock_timeout_s
        while True:
            try:
                # EXTRA also syncs the journal's removal, which is the commit.
                database.execute("PRAGMA synchronous = EXTRA")
                if write:
                    database.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
                database.execute("BEGIN EXCLUSIVE" if write else "BEGIN")
                database.execute("PRAGMA schema_version").fetchall()
                return
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                database.rollback()

    def _foreign_file(self) -> JobError:
        return JobError(
            f"{self.url}: this file is not a Slicebeam table, and is left as it is.\nChoose another path."
        )

    def _explain(self, error: sqlite3.DatabaseError) -> Error:
        cause = f"{self.url}: {error}."
        match _code(error):
            case sqlite3.SQLITE_NOTADB:
                return self._foreign_file()
            case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY | sqlite3.SQLITE_PERM:
                return JobError(
                    f"{cause}\nCheck the path, and that this user may write the file and its folder."
                )
            case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
                return UnavailableError(f"{cause}\nClose the program that holds it, and run again.")
            case sqlite3.SQLITE_FULL:
                return LastingError(f"{cause}\nFree some space and run again.")
            case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_ERROR | sqlite3.SQLITE_CONSTRAINT:
                return DataError(
                    f"{cause}\nThe file is damaged or was altered: restore it, or choose another path."
                )
        return UnavailableError(f"{cause}\nCheck the storage and run again.")


def _code(error: sqlite3.DatabaseError) -> int:
    """The primary result code, without the detail in its upper bytes."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _family_names(database: sqlite3.Connection) -> list[str]:
    return [name for (name,) in database.execute("SELECT name FROM families")]

"""One version of a Delta or Iceberg table, as the files that its log counts."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from slicebeam._base.text import one_line
from slicebeam._storage import filesystem
from slicebeam._storage.concurrent import map_paths
from slicebeam.errors import DataError, Error
from slicebeam.query._formats.lake.data_file import DataFile, LogEntry, TableSchema
from slicebeam.query._interface.source import InputFile


class NotAppendedError(Exception):
    """A table's history does not show that it was only appended to. The message follows "since the last run,"."""


class UnreadableLogError(DataError):
    REMEDY = "Restore the log if it is damaged. Or write the table's rows to plain Parquet files with its own tools."


@contextmanager
def reading_log(place: str, reader: str) -> Iterator[None]:
    """Wraps a library's work on a log. A damaged log can make it raise anything."""
    try:
        with filesystem.explained():
            yield
    except BaseException as error:
        # A panic in deltalake's Rust is no Exception, and its class cannot be imported.
        is_failure = isinstance(error, Exception) or type(error).__name__ == "PanicException"
        if not is_failure or isinstance(error, Error | NotAppendedError):
            raise
        raise UnreadableLogError(
            f"{place.rstrip('/')}: {reader} cannot read the table's log ({cause_of(error)}).\n"
            + UnreadableLogError.REMEDY
        ) from error


def cause_of(error: BaseException) -> str:
    """A library's message, on one line and without the credentials of any address in it."""
    text = re.sub(r"(?<=://)[^/\s]*@", "", one_line(error))
    return text[:400] or type(error).__name__


class LoggedFile(NamedTuple):
    """A data file as the log names it. It may be gone."""

    path: str
    entry: LogEntry


@dataclass(frozen=True)
class PinnedTable:
    format: str
    # Where its files' names start. It ends in a slash.
    folder: str
    id: str
    version: int
    schema: TableSchema
    # The files that commits appended after a version, or ever, whether or not they were compacted later.
    appended_since: Callable[[int | None], Iterable[LoggedFile]]

    def name_of(self, path: str) -> str:
        return path.removeprefix(self.folder)

    def find(self, logged: Iterable[LoggedFile]) -> list[InputFile]:
        """Looks the files up in storage. They are sorted by path, as a folder's are."""
        entries = dict(logged)
        # One request lists a thousand files.
        listing = filesystem.list_tree(self.folder) if filesystem.is_remote(self.folder) and entries else ()
        listed = {file.path: file for file in listing}
        others = [path for path in entries if path not in listed]
        stored = listed | dict(zip(others, map_paths(filesystem.stat, others), strict=True))
        files: list[InputFile] = []
        for path in sorted(entries):
            if not (file := stored[path]) or not file.size:
                raise DataError(
                    f"{path}: the table's log counts this file, but it is {'empty' if file else 'missing'}.\n"
                    "Restore it. If it was cleaned up with an old version of the table, read a later one."
                )
            known = file.size, file.modified_ns, file.version, file.checksum, file.updated_ns
            files.append(DataFile(path, self.name_of(path), *known, entry=entries[path]))
        return files


def check_reachable(path: str, table: str) -> None:
    """A job that names a local table has not asked for the network, whatever the log says."""
    if filesystem.is_remote(path) and not filesystem.is_remote(table):
        raise DataError(
            f"{table.rstrip('/')}: this table is local, but its log names {path}.\n"
            "Give the table's own address as the source, or write a copy that holds all its files."
        )

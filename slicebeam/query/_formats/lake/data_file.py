"""What a table's log says of its columns and of one data file. That is all a worker needs to read the file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slicebeam.query._interface.source import InputFile


@dataclass(frozen=True)
class TableColumn:
    name: str
    type: pa.DataType
    # A file holds the column under this field id or, where it has no ids, under one of these names.
    id: int | None
    stored_names: tuple[str, ...]
    # A struct's fields, a list's element, or a map's key and value. Without them, a nested value is taken as stored.
    children: tuple["TableColumn", ...] = ()
    # Its value in a file that is older than the column, in a form that `pa.scalar` takes.
    default: Any = None


@dataclass(frozen=True)
class TableSchema:
    columns: tuple[TableColumn, ...]
    # The columns that a file's `partitions` supply, unless it stores them.
    partitions: frozenset[str] = frozenset()
    # Whether the table can also be read as plain files, and must then give the same outputs in the same order.
    is_plain: bool = False

    def identities(self) -> dict[str, str]:
        """By dotted name, what tells each column from an earlier one of that name."""
        return dict(_identities(self.columns, ""))


def _identities(columns: Sequence[TableColumn], above: str) -> Iterator[tuple[str, str]]:
    for column in columns:
        yield above + column.name, column.stored_names[0] if column.id is None else str(column.id)
        yield from _identities(column.children, f"{above}{column.name}.")


class Deletes(Protocol):
    """Removes rows from a data file. It is small and picklable."""

    @property
    def name(self) -> str:
        """Tells it from the file's other deletes, past and future. It stays the same if the table is moved."""

    def rows(self) -> NDArray[np.int64]:
        """Reads the numbers of the deleted rows."""


@dataclass(frozen=True)
class LogEntry:
    schema: TableSchema
    # As partition folders would spell them.
    partitions: Mapping[str, bytes | None]
    deletes: tuple[Deletes, ...] = ()
    # By field id, like a column's `default`, and before it.
    constants: Mapping[int, Any] = field(default_factory=dict)


@dataclass(unsafe_hash=True)
class DataFile(InputFile):
    entry: LogEntry = field(compare=False, repr=False, kw_only=True)

    @property
    def logged_partitions(self) -> Mapping[str, bytes | None]:
        return self.entry.partitions

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.entry, *InputFile.__reduce__(self)[1])


def _restored(entry: LogEntry, *fields: Any) -> DataFile:
    return DataFile(*fields, entry=entry)


def entry_of(file: InputFile) -> LogEntry:
    assert isinstance(file, DataFile)
    return file.entry

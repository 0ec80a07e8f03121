"""The interface between a query's input and the rest of the pipeline."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from slicebeam._base.text import quote
from slicebeam._columns.batch import Batch, OnReject
from slicebeam._columns.types import Output, ValueType
from slicebeam._storage.store import FileInfo
from slicebeam.errors import JobError

# Ends the remedy for a column that the input lacks.
OR_OPTIONAL = 'If it may be absent, give the output "optional: true".'


@dataclass(slots=True, unsafe_hash=True)  # Never changed; a frozen one would slow a large listing.
class InputFile:
    path: str
    name: str  # The path within the source, which is the value of `_file`.
    size: int
    modified_ns: int
    # As in FileInfo, or 0 for a placeholder. It also covers companion files, such as V2's data files.
    version: int = 0
    # Both as in FileInfo.
    checksum: bytes = b""
    updated_ns: int = 0
    # False for a table's split, whose path is only a name for messages.
    is_file: ClassVar[bool] = True

    @classmethod
    def of(cls, file: FileInfo, path: str, name: str) -> "InputFile":
        return cls(path, name, file.size, file.modified_ns, file.version, file.checksum, file.updated_ns)

    @property
    def logged_partitions(self) -> Mapping[str, bytes | None] | None:
        """The values that a table's log gives in place of partition folders."""
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        # Several times as fast as the default, and a run's descriptors may name very many files.
        known = self.size, self.modified_ns, self.version, self.checksum, self.updated_ns
        return InputFile, (self.path, self.name, *known)


@dataclass(frozen=True)
class Span:
    """A file, or a range of one. The format decides what `start` and `stop` count."""

    file: InputFile
    start: int = 0
    stop: int | None = None
    first_record: int = 0


# The spans that one task reads.
Shard = tuple[Span, ...]


@dataclass(frozen=True)
class Declared:
    """An output as the job gives it. Without a `type`, it takes the stored one."""

    name: str
    column: str
    type: str | None = None
    width: int | None = None
    required: bool = False
    # Whether it is null where a file, or a record of results, lacks its column.
    optional: bool = False
    is_list: bool = False
    # SQL that computes it. `column` is then the same text, so that a job's signature has it.
    expr: str | None = None

    @classmethod
    def of(cls, output: Output) -> "Declared":
        """Declares an output's name, column and whole type."""
        return cls(
            output.name, output.column, output.type.name, output.type.width, is_list=output.type.is_list
        )

    def as_output(self, kind: ValueType) -> Output:
        return Output(self.name, self.column, kind, self.required, self.optional)

    def untyped_error(self, place: str) -> JobError:
        """Makes the error for an optional output that has no type, and no stored column to take one from."""
        return JobError(
            f"{place}: no file has the column {quote(self.column)}, so the type of the optional output "
            f"{quote(self.name)} is unknown.\n"
            "Give it one, as in {type: string, optional: true}."
        )


class Source(Protocol):
    """Reads one query's input. It is small and picklable, and holds no list of files."""

    @property
    def outputs(self) -> tuple[Output, ...]: ...

    def split(self, shard: Shard, shard_bytes: int) -> list[Shard]:
        """The shard, cut up if it is large. This may read the file, so it runs on a worker."""

    def read(self, shard: Shard, on_reject: OnReject) -> Iterator[Batch]:
        """The shard's rows in stored order, in batches of any size."""

"""What there is to read for one query: files, a factory's items, or a table."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, ClassVar, Self

from google.protobuf.any_pb2 import Any as Token

from slicebeam._storage import filesystem
from slicebeam.errors import JobError
from slicebeam.protos.plan_pb2 import ExampleSelector
from slicebeam.query._interface.file_format import ColumnTypes
from slicebeam.query._interface.source import Declared, InputFile, Source


@dataclass(frozen=True)
class SourceSpec:
    """A source as a job, a command or a transform names it. The fields are a query's keys."""

    # Never shown, since a database's address may hold a password.
    source: str = field(repr=False)
    # Where a relative path starts.
    folder: str
    format: str | None = None
    # The format's own, from the key `csv`.
    options: Mapping[str, Any] | None = None
    labels: Mapping[str, str] | None = None
    where: str | None = None
    sql: str | None = None
    version: int | None = None
    # The run's --as-of, and the job's key.
    as_of: datetime | None = None
    max_rejected: int = 0
    # Whether the source had a date filled in, and so may not have arrived yet.
    is_dated: bool = False

    def resolve(self, path: str) -> str:
        return filesystem.resolve(path, self.folder)

    def first_given(self, *keys: str) -> str | None:
        """The first of these keys of a query that the job sets."""
        values = {**vars(self), "csv": self.options}
        return next((key for key in keys if values[key] not in (None, {})), None)


@dataclass(unsafe_hash=True)
class Split(InputFile):
    """A part of a table, which stands where a file would. Its `path` names it in messages, and is never opened.

    `size` is an estimate, by which small splits are grouped into shards. `detail` is whatever its reader needs.
    """

    detail: Any = field(default=None, compare=False, repr=False)
    is_file: ClassVar[bool] = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Split, (*InputFile.__reduce__(self)[1], self.detail)


@dataclass(frozen=True)
class Connector(ABC):
    """One pinned version of a query's input. It stays in the launcher: workers get its source and its files."""

    spec: SourceSpec
    # In input order: the files, or the splits that stand for them.
    files: list[InputFile]
    takes_labels: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.spec.labels and not self.takes_labels:
            raise JobError(
                '"labels" names the rows of a file, and this source has no fixed order of rows.\nRemove it.'
            )

    @property
    @abstractmethod
    def kind(self) -> str:
        """The name of its format or its service, as `init` and `inspect` report it."""

    @property
    @abstractmethod
    def is_local(self) -> bool:
        """Whether only this machine can read it."""

    @property
    def address(self) -> str:
        """The source as it may be shown, and as `init` writes it: with a whole path, and with no password."""
        return self.spec.resolve(self.spec.source)

    @abstractmethod
    def open(
        self,
        declared: Sequence[Declared] | None,
        *,
        aligned: bool,
        implicit: Sequence[str] = (),
        direct: str | None = None,
    ) -> Source:
        """The source of these outputs. The arguments are those of `open_source`."""

    def columns(self) -> ColumnTypes:
        """Every stored column, in a type that all its rows fit. This may read all the input."""
        return {output.name: output.type for output in self.open(None, aligned=False).outputs}

    def for_markers(self) -> "Connector":
        """What a query with `ready` reads, whose markers may hold back any folder."""
        raise JobError(f"a {self.kind} source has no folders to wait for.\nRemove this key.")

    def resume(self, selector: ExampleSelector) -> tuple[Self, Token]:
        """For an incremental job: what the selector's resumption token has not consumed, and the token after that.

        Plain files are not asked, since workers make their token while they read.
        """
        raise JobError(
            f"a {self.kind} source cannot tell what is new since the last run.\n"
            'Replace "incremental" with "snapshot: true", which sends only the rows that changed.'
        )

"""What a file format with rows and columns provides. `_sources.tabular` makes a source of it."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slicebeam._base.text import quote
from slicebeam._columns import arrays
from slicebeam._columns.batch import Faults, OnReject, Place, Reject
from slicebeam._columns.types import Output, ValueType
from slicebeam.query._interface.source import Declared, InputFile, Span

# Far above real use. A file that claims more is refused before anything is allocated for it.
MAX_COLUMNS = 100_000
MAX_WIDTH = 1 << 24
MAX_NESTING = 32


@dataclass(frozen=True)
class Unusable:
    """A column that no output can hold. `reason` continues a sentence about it: "holds only nulls"."""

    reason: str
    # Whether declaring its type would make it usable.
    needs_type: bool = False


# By name, in stored order.
ColumnTypes = Mapping[str, ValueType | Unusable]


@dataclass(frozen=True)
class OpenRequest:
    """What a format is opened for, in the launcher."""

    # Never empty.
    files: Sequence[InputFile]
    # None asks for every column. A format looks at no more of the input than the undeclared types need.
    declared: Sequence[Declared] | None
    # Read whatever it takes to be sure that every row fits the types that are reported.
    thorough: bool = False
    # The format's own options, from the query's key of the same name, such as `csv`.
    options: Mapping[str, Any] = field(default_factory=dict)
    # The job's `max_rejected`. So many lists of another length do not cost an undeclared column its width.
    max_rejected: int = 0
    # By column: the path of a file whose lines name the rows. `_sources.labels` adds these to any format.
    labels: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class RawBatch:
    """Consecutive rows of one file as a format reads them: by stored column, in any type that `casting` takes.

    `numbers` has each row's index in its file, counting rejected rows too.
    """

    columns: Mapping[str, pa.Array]
    numbers: NDArray[np.int64]

    def rejecting(self, faults: Faults, path: str, on_reject: OnReject) -> "RawBatch":
        """Rejects the faulty rows, and returns the others."""
        for index in sorted(faults):
            on_reject(Reject(Place(path, row=int(self.numbers[index])), *faults[index]))
        return self.without(faults)

    def without(self, rows: Collection[int]) -> "RawBatch":
        if not rows:
            return self
        keep = np.ones(len(self.numbers), bool)
        keep[list(rows)] = False
        return self.only(keep)

    def only(self, keep: NDArray[np.bool_]) -> "RawBatch":
        if keep.all():
            return self
        mask = arrays.from_numpy(keep)
        return RawBatch(
            {name: column.filter(mask) for name, column in self.columns.items()}, self.numbers[keep]
        )


class Format(Protocol):
    """Reads files of one format. It must be small and picklable, because it is sent to every worker.

    Its module also has `open_format(request) -> tuple[Format, ColumnTypes]`.
    """

    # Whether each row is a record of its own, and is called so in messages.
    has_records: bool = False
    # Whether uint64 is stored as the int64 with the same bits.
    lacks_uint64: bool = False

    def split(self, span: Span, shard_bytes: int) -> list[Span]:
        """The span of a whole file, cut up if it is large."""
        return [span]

    def first_names(self, files: Sequence[InputFile]) -> Collection[str]:
        """The columns of the first records, for a format whose `open_format` may report only the declared ones."""
        return ()

    def stated_types(self, columns: Sequence[str]) -> Mapping[str, pa.DataType] | None:
        """The Arrow types in which `read` gives these columns, if they are known without reading."""
        return None

    def read(self, span: Span, outputs: Sequence[Output], on_reject: OnReject) -> Iterator[RawBatch]:
        """Reads the columns that these outputs take. A column that the file lacks is left out."""


OpenFormat = Callable[[OpenRequest], tuple[Format, ColumnTypes]]


def in_every_file(columns: ColumnTypes, held: Mapping[frozenset[str], str]) -> ColumnTypes:
    """Marks as unusable the columns that some file with rows lacks. `held` maps each set of columns to a file."""
    lacking = {name: file for names, file in reversed(list(held.items())) for name in columns.keys() - names}
    return {**columns, **{name: Unusable(f"is missing from {quote(file)}") for name, file in lacking.items()}}

"""Batches of columns, which know where each of their rows came from."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from slicebeam._base.sizes import BATCH_BYTES, BATCH_ROWS
from slicebeam._columns import arrays, byte_strings, casting
from slicebeam._columns.types import NUMPY_TYPES, ValueType
from slicebeam.errors import DataError


@dataclass(frozen=True)
class Place:
    """A position in the input. Numbers count from 0, and `row` counts within the record if there is one."""

    file: str
    record: int | None = None
    row: int | None = None

    def __str__(self) -> str:
        record = "" if self.record is None else f", record {self.record}"
        return self.file + record + ("" if self.row is None else f", row {self.row}")

    @property
    def number(self) -> int | None:
        """The row's index in its file, whether the format calls it a row or a record."""
        return self.record if self.row is None else self.row


@dataclass(frozen=True)
class Reject:
    """A record or row that cannot be exported, while those around it can."""

    place: Place
    reason: str
    remedy: str
    whole_record: bool = False
    key: bytes | None = None
    # A line of a text file that is no row at all, as when the file is cut short.
    is_malformed: bool = False

    def error(self) -> DataError:
        return DataError(f"{self.place}: {self.reason}.\n{self.remedy}")


# Takes each reject, and either sets it aside or raises its error.
OnReject = Callable[[Reject], None]
# By a row's index in its batch: why it is to be rejected, and the remedy.
Faults = dict[int, tuple[str, str]]


def refuse(reject: Reject) -> None:
    """The `OnReject` that allows no rejects: it raises the first one's error."""
    raise reject.error()


@dataclass(frozen=True)
class Batch:
    """Columns in memory, by output name, each in its `ValueType.arrow`.

    `origins` has three numbers for each row: an index into `files`, the record and the row, with -1 where a
    format has none. All batches of a shard have the same `files`. Columns may differ in length when nothing needs
    them as rows; `origins` is then None.
    """

    columns: Mapping[str, pa.Array]
    files: Sequence[str]
    origins: NDArray[np.int64] | None
    # How many rows a query's `where` has left out since the last batch. Cutting or joining batches loses this.
    filtered: int = 0

    @property
    def rows(self) -> int:
        return max(map(len, self.columns.values()), default=0)

    def place(self, index: int) -> Place:
        assert self.origins is not None
        file, record, row = self.origins[index].tolist()
        return Place(self.files[file], None if record < 0 else record, None if row < 0 else row)

    def slice(self, start: int, stop: int) -> "Batch":
        columns = {name: column[start:stop] for name, column in self.columns.items()}
        return Batch(columns, self.files, None if self.origins is None else self.origins[start:stop])

    def rejecting(self, faults: Faults, on_reject: OnReject) -> "Batch":
        """Rejects the faulty rows, and returns the others."""
        for index in sorted(faults):
            on_reject(Reject(self.place(index), *faults[index]))
        return self.without(faults)

    def without(self, rows: Collection[int]) -> "Batch":
        if not rows:
            return self
        assert self.origins is not None
        keep = np.ones(len(self.origins), bool)
        keep[list(rows)] = False
        return self.only(keep)

    def only(self, keep: NDArray[np.bool_]) -> "Batch":
        if keep.all():
            return self
        assert self.origins is not None
        mask = arrays.from_numpy(keep)
        columns = {name: column.filter(mask) for name, column in self.columns.items()}
        return Batch(columns, self.files, self.origins.compress(keep, axis=0), self.filtered)


def origins_of(file: int, numbers: NDArray[np.int64], are_records: bool = False) -> NDArray[np.int64]:
    """A batch's `origins`, for the rows or the records of one file."""
    origins = np.full((len(numbers), 3), -1, np.int64)
    origins[:, 0], origins[:, 1 if are_records else 2] = file, numbers
    return origins


def rebatch(batches: Iterable[Batch], most_rows: int = BATCH_ROWS) -> Iterator[Batch]:
    """The same rows, with small batches joined and large ones cut, to about `most_rows` or BATCH_BYTES."""
    held: list[Batch] = []
    rows = size = 0
    for batch in batches:
        for cut, cut_size in _cut(batch, most_rows):
            held.append(cut)
            rows, size = rows + cut.rows, size + cut_size
            if 2 * rows > most_rows or 2 * size > BATCH_BYTES:
                yield _concat(held)
                held, rows, size = [], 0, 0
    if held:
        yield _concat(held)


def decoded_bytes(column: pa.Array | pa.ChunkedArray) -> int:
    """Estimates the size of any Arrow column once its dictionary, if it has one, is expanded."""
    if isinstance(column, pa.ChunkedArray):
        return sum(map(decoded_bytes, column.chunks))
    values = casting.flat_values(column)
    if not pa.types.is_dictionary(values.type):
        return values.nbytes
    words = values.dictionary
    if words.type not in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return len(values) * words.nbytes // max(len(words), 1)
    return 8 * len(values) + pc.sum(pc.binary_length(words).take(values.indices), min_count=0).as_py()


def _cut(batch: Batch, most_rows: int) -> Iterator[tuple[Batch, int]]:
    """Yields slices of the batch that are within the limits on rows and bytes, each with its size."""
    rows, size = batch.rows, sum(column.nbytes for column in batch.columns.values())
    if rows <= most_rows and size <= BATCH_BYTES:
        if rows:
            yield batch, size
        return
    ends = np.zeros(rows + 1, np.int64)
    for column in batch.columns.values():
        ends[1 : len(column) + 1] += _row_sizes(column)
    np.cumsum(ends, out=ends)
    start = 0
    while start < rows:
        fitting = int(np.searchsorted(ends, ends[start] + BATCH_BYTES, side="right")) - 1
        stop = min(max(fitting, start + 1), start + most_rows)
        yield batch.slice(start, stop), int(ends[stop] - ends[start])
        start = stop


def _row_sizes(column: pa.Array) -> NDArray[np.int64] | int:
    kind = ValueType.of(column)
    if kind.is_list:
        splits = arrays.row_splits(column)
        if kind.is_text:
            return np.diff(byte_strings.offsets(column.flatten())[splits] + 8 * splits) + 8
        return np.diff(splits) * NUMPY_TYPES[kind.name].itemsize + 8
    width = kind.width or 1
    if kind.is_text:
        return np.diff(byte_strings.offsets(arrays.flatten(column))[::width]) + 8 * width
    return NUMPY_TYPES[kind.name].itemsize * width


def _concat(batches: Sequence[Batch]) -> Batch:
    first = batches[0]
    if len(batches) == 1:
        return first
    columns = {name: pa.concat_arrays([batch.columns[name] for batch in batches]) for name in first.columns}
    origins = [batch.origins for batch in batches if batch.origins is not None]
    return Batch(columns, first.files, np.concatenate(origins) if len(origins) == len(batches) else None)

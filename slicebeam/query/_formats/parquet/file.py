"""Opens a Parquet file, and reads its columns in batches of a bounded decoded size."""

import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from slicebeam._base.sizes import BATCH_BYTES, BATCH_ROWS
from slicebeam._base.text import printable
from slicebeam._columns import casting
from slicebeam._columns.batch import decoded_bytes
from slicebeam._storage import filesystem
from slicebeam.errors import DataError
from slicebeam.query._formats.arrow_columns import enclosing, leaf_columns, leaf_types
from slicebeam.query._interface.source import InputFile

_READING = {"buffer_size": 1 << 20, "pre_buffer": False, "page_checksum_verification": True}
# Thrift and the codecs report a failed allocation as they do bad data.
_NO_MEMORY = re.compile("bad_alloc|not enough memory|out of memory|alloc of size", re.IGNORECASE)
# In the footer's compact Thrift, the start of a schema element: its type, maybe a length, then its repetition.
_INT96_ELEMENT = re.compile(rb"\x15\x06(?:\x25|\x15[\x80-\xff]*[\x00-\x7f]\x15)(?=[\x00\x02\x04]\x18)")
_TWELVE_BYTES_ELEMENT = b"\x15\x0e\x15\x18\x15"
# What a decoded value takes. For a string this is its offset, and its bytes are counted apart.
_VALUE_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "INT96": 12, "BYTE_ARRAY": 8}
# The size of a batch if every string in it were its column's longest. Few batches come near that.
_WORST_CASE_BYTES = 4 * BATCH_BYTES


@contextmanager
def open_parquet(
    path: str, listed: InputFile | None = None, whole: Collection[str] = ()
) -> Iterator["ParquetFile"]:
    """`whole` names the structs that are columns themselves, besides their fields."""
    with filesystem.open_read(path, listed) as stream, filesystem.explained(path):
        try:
            yield ParquetFile(stream, path, whole)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno):
                raise
            if _NO_MEMORY.search(str(error)):
                raise MemoryError from error
            raise DataError(
                f"{path}: this is not a sound Parquet file ({printable(str(error)[:300].strip())}).\n"
                "Write or copy it again, or keep it out of the source with a glob."
            ) from error


class ParquetFile:
    def __init__(self, stream: BinaryIO, path: str, whole: Collection[str] = ()) -> None:
        self._stream, self._path, self._whole = stream, path, whole
        self._file = pq.ParquetFile(stream, **_READING)
        self.metadata = self._file.metadata
        # By Parquet column: the size of the last chunk whose dictionary was read, and its longest string.
        self._dictionaries: dict[int, tuple[int, int]] = {}
        self._has_values: dict[str, bool] = {}

    @cached_property
    def schema(self) -> pa.Schema:
        return self._file.schema_arrow

    @cached_property
    def types(self) -> dict[str, pa.DataType]:
        """The type of every column. A struct's fields are listed under dotted names."""
        return leaf_types(self.schema, self._path, self._whole)

    def with_values(self, names: Iterable[str]) -> set[str]:
        """Returns those of the named columns that have at least one value.

        The footer's null counts are not used, since Arrow aborts the process on damaged statistics.
        """
        asked = {name for name in names if not pa.types.is_null(self.types[name])}
        empty = unknown = asked - self._has_values.keys()
        # The first batch settles most columns, and only the others are read to their end.
        for limit in (1, None):
            batches = self.batches(sorted(empty), range(self.metadata.num_row_groups) if empty else ())
            for rows, columns in islice(batches, limit):
                if not (empty := {name for name in empty if columns[name].null_count == rows}):
                    break
        self._has_values |= {name: name not in empty for name in unknown}
        return {name for name in asked if self._has_values[name]}

    def has_int96(self, name: str) -> bool:
        return any(
            self.metadata.schema.column(leaf).physical_type == "INT96" for leaf in self._leaves.get(name, ())
        )

    def batches(
        self, names: Sequence[str], groups: Iterable[int], row_bytes: int = 0
    ) -> Iterator[tuple[int, dict[str, pa.Array]]]:
        """Yields each batch's row count and columns. INT96 values come as their 12 raw bytes.

        `row_bytes` is what a row without nulls is known to take, which may be far above the average.
        """
        durations = [name for name in names if _holds_durations(self.types[name])]
        for batch in self.record_batches(names, groups, row_bytes):
            columns = leaf_columns(batch, self._whole)
            # Only Arrow's schema tells a duration's unit.
            yield batch.num_rows, columns | {one: columns[one].cast(self.types[one]) for one in durations}

    def record_batches(
        self, names: Sequence[str], groups: Iterable[int], row_bytes: int = 0
    ) -> Iterator[pa.RecordBatch]:
        """As `batches`, with the columns still in their structs."""
        leaves = list(dict.fromkeys(leaf for name in names for leaf in self._leaves.get(name, ())))
        is_awkward = any(map(self.has_int96, names)) or any(
            pa.types.is_fixed_size_list(self.types[name]) and not _holds_durations(self.types[name])
            for name in names
        )
        file = self._plain_file if is_awkward else self._file
        structs = {name for name in names if pa.types.is_struct(self.types[name])}
        outermost = [name for name in names if structs.isdisjoint(enclosing(name))] if structs else names
        for number in groups:
            if not self.metadata.row_group(number).num_rows:
                continue
            most, is_sure = self._batch_rows(number, leaves, row_bytes)
            for batch in file.iter_batches(most if is_sure else 1, [number], outermost, use_threads=False):
                if not is_sure:  # Each batch then tells how large the next may be.
                    columns = leaf_columns(batch)
                    fitting = batch.num_rows * BATCH_BYTES // (1 + sum(map(decoded_bytes, columns.values())))
                    file.reader.set_batch_size(max(min(fitting, 4 * batch.num_rows, most), 1))
                yield batch

    def _chunks(self, number: int, leaves: Sequence[int]) -> list[pq.ColumnChunkMetaData]:
        """Returns the metadata of a row group's column chunks, which is Parquet's name for its columns."""
        # Damaged metadata aborts the process if it is accessed directly. Reading no rows first raises an error
        # instead.
        if leaves:
            list(self._file.reader.iter_batches(0, [number], leaves, use_threads=False))
        group = self.metadata.row_group(number)
        return [group.column(leaf) for leaf in leaves]

    def _batch_rows(self, number: int, leaves: Sequence[int], row_bytes: int) -> tuple[int, bool]:
        """The most rows of a row group that a batch may have, and whether so many are sure to be small.

        The footer has only encoded sizes, in which a dictionary or a run of equal values takes almost nothing.
        """
        group = self.metadata.row_group(number)
        size, worst, is_sure = 0, 0, True
        for leaf, chunk in zip(leaves, self._chunks(number, leaves), strict=True):
            each = _VALUE_BYTES.get(chunk.physical_type) or max(self.metadata.schema.column(leaf).length, 16)
            size += chunk.num_values * each
            if chunk.physical_type != "BYTE_ARRAY":
                continue
            size += (stored := chunk.total_uncompressed_size)
            if stored * chunk.num_values <= BATCH_BYTES:
                continue
            has_dictionary = any("DICTIONARY" in encoding for encoding in chunk.encodings)
            # A huge dictionary is too costly to read twice, and shared prefixes leave no record of their size.
            if "DELTA_BYTE_ARRAY" in chunk.encodings or (has_dictionary and stored > _WORST_CASE_BYTES):
                is_sure = False
            elif has_dictionary:
                worst += chunk.num_values * self._longest_word(number, leaf, stored)
        rows = min(
            BATCH_ROWS,
            BATCH_BYTES // max(size // group.num_rows, row_bytes, 1),
            _WORST_CASE_BYTES // max(worst // group.num_rows, 1),
        )
        return max(rows, 1), is_sure and rows * worst <= BATCH_BYTES * group.num_rows

    def _longest_word(self, number: int, leaf: int, stored: int) -> int:
        """Estimates the length of the longest string in a column chunk's dictionary.

        Reading every dictionary twice is slow, so the last result is reused for one of nearly the same size.
        """
        size, longest = self._dictionaries.get(leaf, (0, 0))
        if abs(stored - size) > size // 50:
            self._dictionaries[leaf] = stored, (longest := self._read_longest_word(number, leaf))
        return longest

    def _read_longest_word(self, number: int, leaf: int) -> int:
        """The longest string in the dictionary of a column chunk, which comes whole with the first value."""
        reader = self._dictionary_reader
        for batch in reader.iter_batches(1, [number], [leaf], use_threads=False):
            [column] = leaf_columns(batch).values()
            values = casting.flat_values(column)
            if not pa.types.is_dictionary(values.type):
                break
            if len(values.dictionary):
                return pc.max(pc.binary_length(values.dictionary)).as_py()
            reader.set_batch_size(min(4 * batch.num_rows, BATCH_ROWS))
        return 0

    @cached_property
    def _leaves(self) -> dict[str, list[int]]:
        """By column, the numbers of the Parquet columns that hold it."""
        leaves: dict[str, list[int]] = {}
        for number, path in enumerate(self._file.reader.column_paths):
            for depth in range(len(path)):
                if (name := ".".join(path[: depth + 1])) in self.types:
                    leaves.setdefault(name, []).append(number)
        return leaves

    @cached_property
    def _dictionary_reader(self) -> pq.ParquetReader:
        reader, leaves = pq.ParquetReader(), range(self.metadata.num_columns)
        reader.open(self._stream, metadata=self._plain_metadata, read_dictionary=leaves, **_READING)
        return reader

    @cached_property
    def _plain_file(self) -> pq.ParquetFile:
        return pq.ParquetFile(self._stream, metadata=self._plain_metadata, **_READING)

    @cached_property
    def _plain_metadata(self) -> pq.FileMetaData:
        """The footer, changed in memory to get around two faults of Arrow's reader.

        With the schema that Arrow left in the file, it cannot read back a null fixed-size list.
        It also wraps an INT96 outside the years 1677 to 2262, or else drops its nanoseconds unseen. The same
        pages can be read as strings of 12 bytes.
        """
        self._stream.seek(-8, io.SEEK_END)
        size = int.from_bytes(self._stream.read(4), "little")
        self._stream.seek(-8 - size, io.SEEK_END)
        footer = self._stream.read(size).replace(b"ARROW:schema", b"ARROW:hidden")
        # The schema comes first, so the count keeps the change away from statistics that look alike.
        if count := sum(column.physical_type == "INT96" for column in self.metadata.schema):
            footer = _INT96_ELEMENT.sub(_TWELVE_BYTES_ELEMENT, footer, count)
        metadata = pq.read_metadata(
            io.BytesIO(b"PAR1" + footer + len(footer).to_bytes(4, "little") + b"PAR1")
        )
        if count and any(column.physical_type == "INT96" for column in metadata.schema):
            raise pa.ArrowInvalid("an INT96 column is described in an unknown way")
        return metadata


def _holds_durations(arrow: pa.DataType) -> bool:
    return pa.types.is_duration(arrow) or (
        isinstance(arrow, casting.LISTS) and _holds_durations(arrow.value_type)
    )

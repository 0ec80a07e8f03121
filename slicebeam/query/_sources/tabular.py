"""The source for every format with rows and columns: it converts each batch to the outputs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from slicebeam._base.sizes import BATCH_BYTES
from slicebeam._base.text import quote
from slicebeam._columns import layouts
from slicebeam._columns.batch import Batch, OnReject, Place, origins_of
from slicebeam._columns.types import Output, ValueType
from slicebeam.errors import DataError
from slicebeam.query._formats import empty_files, memory
from slicebeam.query._formats.partition_folders import PartitionValues, partition_column, partitions
from slicebeam.query._interface.file_format import Format, RawBatch
from slicebeam.query._interface.source import OR_OPTIONAL, Shard
from slicebeam.query._sources.converting import converted


@dataclass(frozen=True)
class TabularSource:
    format: Format
    outputs: tuple[Output, ...]
    # False where only the columns that are read tell how many rows a file has.
    knows_rows: bool = True
    # The columns of partition folders, which may be added to the outputs, and those that no file was seen to store.
    folders: Mapping[str, ValueType] = field(default_factory=dict)
    unstored: frozenset[str] = frozenset()
    # False leaves each column as it is stored, for a source that filters the rows first.
    converts: bool = True
    # Every column that was seen while the input was opened, whether or not it is read.
    seen: frozenset[str] = frozenset()

    def split(self, shard: Shard, shard_bytes: int) -> list[Shard]:
        return [(span,) for span in self.format.split(shard[0], shard_bytes)] if len(shard) == 1 else [shard]

    def read(self, shard: Shard, on_reject: OnReject) -> Iterator[Batch]:
        files = tuple(span.file.path for span in shard)
        # A null takes its full width once converted, so a batch may be far larger than it was stored.
        step = 1 + BATCH_BYTES // (1 + sum(output.type.width or 1 for output in self.outputs))
        for file, span in enumerate(shard):
            if empty_files.is_still_skipped(span.file):
                continue
            folders = partitions(span.file)
            try:
                for raw in self.format.read(span, self.outputs, on_reject):
                    for start in range(0, len(raw.numbers), step):
                        rows = slice(start, start + step)
                        yield self._convert(raw, rows, files, file, folders, on_reject)
            except MemoryError as error:
                memory.raise_at(Place(span.file.path), error)

    def _convert(
        self,
        raw: RawBatch,
        rows: slice,
        files: Sequence[str],
        file: int,
        folders: PartitionValues,
        on_reject: OnReject,
    ) -> Batch:
        numbers = raw.numbers[rows]
        columns, folder_values = {}, {}
        for output in self.outputs:
            if self._is_stored(output.column, raw):
                columns[output.name] = raw.columns[output.column][rows]
            elif output.column in folders:
                folder_values[output.name] = folders[output.column]
                columns[output.name] = partition_column(folders[output.column], output.type, len(numbers))
            elif output.optional:
                columns[output.name] = pa.nulls(len(numbers))
            else:
                raise DataError(
                    f"{files[file]}: there is no column {quote(output.column)}.\n"
                    'Add it to this file, export the file apart, or leave the column out under "outputs". '
                    + OR_OPTIONAL
                )
        if not raw.columns and not self.knows_rows:
            raise DataError(
                f"{files[file]}: it holds none of the query's tensors, so its number of rows is unknown.\n"
                'Add one that every file holds under "outputs".'
            )
        origins = origins_of(file, numbers, self.format.has_records)
        if not self.converts:
            return Batch({name: layouts.plain(column) for name, column in columns.items()}, files, origins)
        batch = Batch(columns, files, origins)
        return converted(
            batch, self.outputs, on_reject, self.format.lacks_uint64, folder_values=folder_values
        )

    def _is_stored(self, column: str, raw: RawBatch) -> bool:
        # The reader of tf.Examples gives untyped nulls for a feature that no record has.
        values = raw.columns.get(column)
        return values is not None and not (column in self.unstored and pa.types.is_null(values.type))

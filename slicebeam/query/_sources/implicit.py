"""The columns `_file` and `_row`, added to a source of any format."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from slicebeam._base.text import quote
from slicebeam._columns import arrays, byte_strings
from slicebeam._columns.batch import Batch, OnReject
from slicebeam._columns.types import FILE_COLUMN, ROW_COLUMN, Output, ValueType
from slicebeam.errors import JobError
from slicebeam.query._interface.source import Declared, Shard, Source

IMPLICIT_TYPES = {FILE_COLUMN: "string", ROW_COLUMN: "int64"}


def implicit_output(declared: Declared) -> Output:
    type_name = IMPLICIT_TYPES[declared.column]
    if declared.type not in (None, type_name) or declared.width is not None or declared.is_list:
        raise JobError(
            f"Output {quote(declared.name)}: the column {declared.column} holds one {type_name} a row.\n"
            f"Set its type to {type_name}, with no width."
        )
    return Output(declared.name, declared.column, ValueType(type_name), declared.required, declared.optional)


@dataclass(frozen=True)
class WithImplicitColumns:
    """Adds the `added` outputs to the source `stored`, whose batches must have origins. `outputs` lists both."""

    stored: Source
    added: tuple[Output, ...]
    outputs: tuple[Output, ...]
    # Whether a row's index in its file has to be counted, because its origin is a place within a record.
    counts_rows: bool

    def split(self, shard: Shard, shard_bytes: int) -> list[Shard]:
        # A row's index is known only to a reader that starts at the top of its file.
        counts_rows = self.counts_rows and any(output.column == ROW_COLUMN for output in self.added)
        return [shard] if counts_rows else self.stored.split(shard, shard_bytes)

    def read(self, shard: Shard, on_reject: OnReject) -> Iterator[Batch]:
        names = _file_names(shard)
        rows_before = np.zeros(len(shard), np.int64)
        for batch in self.stored.read(shard, on_reject):
            assert batch.origins is not None
            files = batch.origins[:, 0]
            if self.counts_rows:
                counts = np.bincount(files, minlength=len(shard))
                rows = np.arange(len(files)) + (rows_before - (np.cumsum(counts) - counts))[files]
                rows_before += counts
            else:
                rows = np.maximum(batch.origins[:, 1], batch.origins[:, 2])
            columns = dict(batch.columns)
            for output in self.added:
                is_row = output.column == ROW_COLUMN
                columns[output.name] = (
                    arrays.from_numpy(rows) if is_row else names.take(arrays.from_numpy(files))
                )
            ordered = {output.name: columns[output.name] for output in self.outputs}
            yield Batch(ordered, batch.files, batch.origins)


def _file_names(shard: Shard) -> pa.Array:
    # A local name need not be UTF-8, but a string column must be.
    names = [span.file.name.encode(errors="backslashreplace") for span in shard]
    return byte_strings.from_list(names).view(pa.large_string())

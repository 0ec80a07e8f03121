"""A shard's row keys on disk: segments for the exchange, and between them where each row stood in the input."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from slicebeam._columns import arrays
from slicebeam._columns.batch import Batch, Place
from slicebeam._steps.exchange.key_records import KEY_RECORD, ROW_RECORD, content_fields, key_records
from slicebeam._steps.exchange.segments import Segment, SegmentWriter, read_exactly
from slicebeam.bigtable._layout.row_layout import Columns, RowLayout
from slicebeam.bigtable._table.interface import Mutations
from slicebeam.checkpoint._chunks.shard_file import open_chunks

# A row's file, record and row, as three int64.
_ORIGIN_BYTES = 24


@dataclass(frozen=True)
class KeyFile:
    path: str
    # A record's `row` is its index among the shard's rows that were not rejected.
    segments: tuple[Segment, ...]
    # For each chunk: where its origins start, and its rows.
    origins: tuple[tuple[int, int], ...]
    inputs: Sequence[str]

    def place(self, row: int) -> Place:
        """Where in the input the shard's kept row with this number stood."""
        for offset, rows in self.origins:
            if row < rows:
                with open_chunks(self.path) as file:
                    origin = read_exactly(file, self.path, offset + row * _ORIGIN_BYTES, _ORIGIN_BYTES)
                return Batch({}, self.inputs, np.frombuffer(origin, np.int64).reshape(1, 3)).place(0)
            row -= rows
        raise IndexError(row)


class KeyWriter:
    def __init__(self, segments: SegmentWriter, with_fingerprints: bool) -> None:
        self._segments, self._with_fingerprints = segments, with_fingerprints
        self._rows = 0
        self._origins: list[tuple[int, int]] = []
        self._inputs: Sequence[str] = ()

    def add_keys(self, entry: int, layout: RowLayout, columns: Columns, keys: pa.Array) -> None:
        """One entry's keys for the batch that `end_batch` will be given."""
        fields: dict[str, object] = {"entry": entry, "row": np.arange(self._rows, self._rows + len(keys))}
        if layout.time:
            fields |= {"time": layout.times(columns), "has_null": layout.has_null(columns)}
        elif layout.ranked_by:
            fields["time"] = arrays.to_numpy(columns[layout.ranked_by])
        if self._with_fingerprints:
            fields |= content_fields(Mutations(keys, layout.encoded_cells(columns), 0))
        self._segments.add(key_records(ROW_RECORD if self._with_fingerprints else KEY_RECORD, keys, **fields))

    def end_batch(self, batch: Batch) -> None:
        assert batch.origins is not None
        offset = self._segments.write_aside(np.asarray(batch.origins, np.int64).tobytes())
        self._origins.append((offset, batch.rows))
        self._rows, self._inputs = self._rows + batch.rows, batch.files

    def finish(self) -> KeyFile:
        self._segments.flush()
        return KeyFile(
            self._segments.path, tuple(self._segments.segments), tuple(self._origins), self._inputs
        )

"""Holds mutations, on disk if they are many, and gives them back in key order: an external merge sort."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slicebeam._base.sizes import BATCH_BYTES
from slicebeam._columns import arrays, byte_strings
from slicebeam._storage import filesystem
from slicebeam.bigtable._table.interface import Mutations, Versions

# The rows that are sorted in memory. The merge then holds about one block of each such run.
_RUN_BYTES, _BLOCK_BYTES = 16 << 20, 128 << 10
# The columns before the cells. Rows with one key keep the order in which they came.
_LEADING = ("key", "number", "time")


class Shape(NamedTuple):
    """What mutations must share to be joined."""

    columns: tuple[tuple[str, bytes], ...]
    nulls_delete: Versions
    only: Literal["values", "nulls"] | None

    @classmethod
    def of(cls, mutations: Mutations) -> "Shape":
        return cls(tuple(cell[:2] for cell in mutations.cells), mutations.nulls_delete, mutations.only)

    def mutations(self, rows: pa.RecordBatch) -> Mutations:
        keys, _, times, *values = rows.columns
        cells = [(*column, own) for column, own in zip(self.columns, values, strict=True)]
        return Mutations(keys, cells, arrays.to_numpy(times), self.nulls_delete, self.only)


class _Block(NamedTuple):
    first_key: bytes
    start: int
    size: int


class Backlog:
    def __init__(self, folder: str) -> None:
        self.bytes = 0
        self._folder, self._rows, self._unspilled_bytes = folder, 0, 0
        self._schemas: dict[Shape, pa.Schema] = {}
        self._unspilled = defaultdict[Shape, list[pa.RecordBatch]](list)
        self._blocks = defaultdict[Shape, list[_Block]](list)
        self._file: IO[bytes] | None = None

    def __contains__(self, shape: Shape) -> bool:
        return shape in self._schemas

    def add(self, mutations: Mutations) -> None:
        count, shape = len(mutations.keys), Shape.of(mutations)
        numbers = np.arange(self._rows, self._rows + count), np.full(count, mutations.timestamps_ms, np.int64)
        values = [own for _, _, own in mutations.cells]
        names = [*_LEADING, *map(str, range(len(values)))]
        rows = pa.RecordBatch.from_arrays([mutations.keys, *map(arrays.from_numpy, numbers), *values], names)
        self._schemas[shape] = rows.schema
        self._unspilled[shape].append(rows)
        self._rows += count
        self.bytes += rows.nbytes
        self._unspilled_bytes += rows.nbytes
        if self._unspilled_bytes >= _RUN_BYTES:
            self._spill()

    def in_order(self) -> Iterator[Mutations]:
        """The mutations of each shape in turn, in batches that follow each other in key order."""
        if self._file:
            self._spill()
        for shape in self._schemas:
            for rows in self._merged(shape) if self._file else [_sorted(self._unspilled.pop(shape))]:
                yield from map(shape.mutations, _pieces(rows, BATCH_BYTES))

    def close(self) -> None:
        if self._file:
            with filesystem.explained(self._folder):
                self._file.close()

    def _spill(self) -> None:
        with filesystem.explained(self._folder):
            # It has no name, so a killed process leaves nothing behind.
            self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            while self._unspilled:
                shape, batches = self._unspilled.popitem()
                for block in _pieces(_sorted(batches), _BLOCK_BYTES):
                    start, size = self._file.seek(0, os.SEEK_END), self._file.write(block.serialize())
                    self._blocks[shape].append(_Block(block["key"][0].as_py(), start, size))
        self._unspilled_bytes = 0

    def _merged(self, shape: Shape) -> Iterator[pa.RecordBatch]:
        """Reads the blocks by their first keys. A row before the next block's first key is in its final place."""
        loaded: list[pa.RecordBatch] = []
        fresh_bytes, wanted_bytes = 0, BATCH_BYTES // 2
        for block in sorted(self._blocks[shape]):
            if fresh_bytes >= wanted_bytes:
                rows = _sorted(loaded)
                ready = pc.less(rows["key"], byte_strings.scalar(block.first_key)).true_count
                yield rows[:ready]
                loaded, fresh_bytes = [rows[ready:]], 0
                # What is left over is sorted again, so as much that is new must come with it.
                wanted_bytes = max(BATCH_BYTES // 2, loaded[0].nbytes)
            loaded.append(pa.ipc.read_record_batch(self._read(block), self._schemas[shape]))
            fresh_bytes += block.size
        yield _sorted(loaded)

    def _read(self, block: _Block) -> bytes:
        assert self._file
        with filesystem.explained(self._folder):
            self._file.seek(block.start)
            return self._file.read(block.size)


def _sorted(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return pa.concat_batches(batches).sort_by([("key", "ascending"), ("number", "ascending")])


def _pieces(rows: pa.RecordBatch, size: int) -> Iterator[pa.RecordBatch]:
    """Slices of about this many bytes."""
    step = size * len(rows) // max(rows.nbytes, 1) + 1
    return (rows[start : start + step] for start in range(0, len(rows), step))

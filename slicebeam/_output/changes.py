"""What a run does to its table, as a list of changes that workers can send or verify on their own."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slicebeam._columns import arrays
from slicebeam._columns.crc import crc32c
from slicebeam._columns.types import ValueType
from slicebeam.bigtable._layout.row_layout import RowLayout
from slicebeam.bigtable._table.interface import Mutations, Versions
from slicebeam.checkpoint._chunks.shard_file import VALID_SUFFIX, Chunk, read_chunk

# The bool columns of `Change.marks`. A superseded row is not written, because a later row has its key or the run
# deletes it. An erased row is one that the same run deletes, or some of whose cells.
# An unchanged row is not written, because the table has it already. Only a snapshot run has that column.
SUPERSEDED, ERASED, UNCHANGED = "superseded", "erased", "unchanged"
# The column of keys in the chunk of a raw change. Its other columns are named by the numbers of their cells.
RAW_KEYS = "key"
_BYTES = ValueType("bytes")

# Cells by family and qualifier, sorted.
CellSet = tuple[tuple[str, str], ...]


def cell_set(layout: RowLayout) -> CellSet:
    return tuple(sorted((cell.family, cell.qualifier) for cell in layout.cells))


def cell_set_id(cells: CellSet) -> int:
    """The same in every run, since indexes store it."""
    return crc32c(json.dumps(cells).encode())


class Operation(Enum):
    # Sets each cell of the layout. A null deletes that cell instead.
    WRITE = "write"
    # Deletes whole rows, with the cells of every job.
    DELETE_ROWS = "delete rows"
    # Deletes only the layout's cells. The chunk has one column, which fills every field of the key.
    DELETE_CELLS = "delete cells"
    # Deletes every version of a raw change's cells, however new.
    REMOVE = "remove"


@dataclass(frozen=True)
class Change:
    """One operation on the rows of one chunk."""

    operation: Operation
    # The number of the `rows` entry whose layout makes keys and cells of the chunk. -1 for a raw change.
    entry: int
    chunk: Chunk
    marks: Chunk | None = None
    superseded: int = 0
    unchanged: int = 0
    # Set for a raw change, whose chunk holds finished keys and the values of these cells.
    raw_cells: CellSet = ()

    @property
    def rows(self) -> int:
        """How many rows are sent."""
        return self.chunk.rows - self.superseded - self.unchanged

    @property
    def with_unchanged(self) -> "Change":
        """The change that would write the unchanged rows too."""
        return replace(self, unchanged=0)

    @property
    def files(self) -> set[str]:
        chunks = [self.chunk, *([self.marks] if self.marks else [])]
        return {chunk.path + piece.suffix for chunk in chunks for piece in chunk.pieces.values()}

    def erased(self) -> NDArray[np.bool_]:
        """For each row that is sent, whether its cells may rightly be absent."""
        return self._marked(ERASED)[self.sent()]

    def duplicates(self) -> int:
        """How many rows are superseded, other than those that the run deletes."""
        return int(np.sum(self._marked(SUPERSEDED) & ~self._marked(ERASED))) if self.superseded else 0

    def sent(self) -> NDArray[np.bool_]:
        """For each row of the chunk, whether it is sent."""
        if not self.rows:
            return np.zeros(self.chunk.rows, bool)
        held_back = self._marked(UNCHANGED) if self.unchanged else False
        return ~(self._marked(SUPERSEDED) | held_back)

    def _marked(self, mark: str) -> NDArray[np.bool_]:
        if self.marks is None or mark not in self.marks.pieces:
            return np.zeros(self.chunk.rows, bool)
        return arrays.to_numpy(read_chunk(self.marks, {mark: ValueType("bool")})[mark])


@dataclass(frozen=True)
class RowEncoder:
    """Turns a run's changes into keys and cells. It is small, and travels with each task."""

    types: Mapping[str, ValueType]
    layouts: tuple[RowLayout, ...]
    timestamp_ms: int
    # The run's own time, where its cells were written again with a later one. A layout may store it as a value.
    original_ms: int | None = None

    def restored_at(self, timestamp_ms: int) -> "RowEncoder":
        """Not for rows with event time."""
        return replace(self, timestamp_ms=timestamp_ms, original_ms=self.timestamp_ms)

    @property
    def families(self) -> list[str]:
        return [family for layout in self.layouts for family in layout.families]

    def has_event_time(self, change: Change) -> bool:
        return not change.raw_cells and self.layouts[change.entry].time is not None

    def mutations(self, change: Change) -> Mutations:
        if change.raw_cells:
            return self._raw_mutations(change)
        layout, chunk = self.layouts[change.entry], change.chunk
        if change.operation is Operation.DELETE_CELLS:
            (ids,) = read_chunk(chunk, {name: self.types[name] for name in chunk.pieces}).values()
            nulls = pa.nulls(len(ids), pa.large_binary())
            cells = [(cell.family, cell.qualifier.encode(), nulls) for cell in layout.cells]
            return Mutations(layout.keys(dict.fromkeys(layout.key.fields, ids)), cells, self.timestamp_ms)
        columns = read_chunk(chunk, {name: self.types[name] for name in layout.outputs})
        if change.rows < chunk.rows:
            sent = arrays.from_numpy(change.sent())
            columns = {name: column.filter(sent) for name, column in columns.items()}
        if self.original_ms is None:
            return layout.mutations(columns, self.timestamp_ms)
        return replace(layout.mutations(columns, self.original_ms), timestamps_ms=self.timestamp_ms)

    def deletes(self, change: Change) -> bool:
        """Whether the change deletes any row or cell, as it also does for a null."""
        if change.operation is not Operation.WRITE:
            return True
        if change.raw_cells:
            return any(name.endswith(VALID_SUFFIX) for name in change.chunk.pieces)
        outputs = self.layouts[change.entry].deleting_outputs()
        return any(name + VALID_SUFFIX in change.chunk.pieces for name in outputs)

    def _raw_mutations(self, change: Change) -> Mutations:
        """A raw change sends all of its rows or none."""
        stored = [name for name in change.chunk.pieces if not name.endswith(VALID_SUFFIX)]
        columns = read_chunk(change.chunk, dict.fromkeys(stored, _BYTES))
        keys = columns[RAW_KEYS]
        nulls = pa.nulls(len(keys), pa.large_binary())
        cells = [
            (family, qualifier.encode(), columns.get(str(number), nulls))
            for number, (family, qualifier) in enumerate(change.raw_cells)
        ]
        deleted = Versions.ALL if change.operation is Operation.REMOVE else Versions.UP_TO
        return Mutations(keys, cells, self.timestamp_ms, deleted)


@dataclass(frozen=True)
class ChangeSet:
    """It grows with the rows, so it stays in a file, and `index.StoredChanges` stands for it between steps."""

    # None for a job that writes only a checkpoint.
    table: str | None
    encoder: RowEncoder
    changes: tuple[Change, ...]

    @property
    def written_families(self) -> list[str]:
        raw = [change for change in self.changes if change.operation is Operation.WRITE]
        return [*self.encoder.families, *(family for change in raw for family, _ in change.raw_cells)]

"""A table's rows as flat columns, and the record of what has changed since each kind of save."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from slicebeam.sparse._engine.id_index import ABSENT, IdIndex, Ids, Positions, ascending, distinct, make_room
from slicebeam.sparse._engine.rows import RowShape, SparseRows

Floats = NDArray[np.float32]

# The bits of a row's flags. Each save format has its own, so that saving in one leaves the other's delta intact.
ADMITTED = 1
PADDLE_CHANGED = 2
NATIVE_CHANGED = 4
WAS_STORED = 8  # The latest save of the native chain holds this row,
WAS_ADMITTED = 16  # and holds it as admitted.
CHANGED = PADDLE_CHANGED | NATIVE_CHANGED


def scatter(target: Floats, rows: Positions, values: Floats) -> None:
    """`target[rows] = values`, with each row copied as one item, which is twice as fast."""
    item = np.dtype((np.void, target.shape[1] * target.itemsize))
    target.view(item)[:, 0][rows] = np.ascontiguousarray(values).view(item)[:, 0]


class RowStore:
    """The rows, as columns that may be longer than `size`. They grow in place, so no view may outlive a call."""

    def __init__(self, shape: RowShape, room: int = 0) -> None:
        self.shape = shape
        self.index = IdIndex(room)
        # A row's unseen days are `shrinks - last_seen`, so a shrink changes no row that it keeps.
        self.shrinks = 0
        self.last_seen = np.zeros(room, np.int32)
        self.counts = np.zeros(room, np.int64)
        self.flags = np.zeros(room, np.uint8)
        self.variables = [np.zeros((room, dim), np.float32) for dim in shape.dims]
        # The ids and flags of removed rows that the native chain still holds.
        self._gone_ids: Ids = np.zeros(0, np.uint64)
        self._gone_flags = np.zeros(0, np.uint8)

    @property
    def size(self) -> int:
        return self.index.size

    @property
    def nbytes(self) -> int:
        arrays = [*self._columns(), self._gone_ids, self._gone_flags]
        return self.index.nbytes + sum(array.nbytes for array in arrays)

    def _columns(self) -> list[NDArray[Any]]:
        return [self.last_seen, self.counts, self.flags, *self.variables]

    def add(self, ids: Ids) -> slice:
        """Adds rows of zeros for ids that are distinct and absent."""
        return self.append(ids, self.shrinks, 0, NATIVE_CHANGED, [0] * len(self.variables))

    def append(
        self,
        ids: Ids,
        last_seen: ArrayLike,
        counts: ArrayLike,
        flags: ArrayLike,
        variables: Sequence[ArrayLike],
    ) -> slice:
        """Adds rows with these values, for ids that are distinct and absent."""
        new = slice(self.size, self.size + len(ids))
        for column, values in zip(self._columns(), [last_seen, counts, flags, *variables], strict=True):
            make_room(column, new.stop)
            column[new] = values
        self.index.add(ids)
        return new

    def find_or_add(self, ids: Ids) -> Positions:
        rows = self.index.find(ids)
        absent = np.flatnonzero(rows == ABSENT)
        if len(absent):
            new = ids.take(absent)
            once = distinct(new)
            if len(once) == len(new):
                rows[absent] = self.add(new).start + np.arange(len(new))
            else:
                self.add(once)
                rows[absent] = self.index.find(new)
        return rows

    def remove(self, unwanted: NDArray[np.bool_]) -> None:
        """Removes the marked rows and compacts the rest, so that new rows reuse the space."""
        if not unwanted.any():
            return
        stored = np.flatnonzero(unwanted & self.has(WAS_STORED))
        self._gone_ids = np.append(self._gone_ids, self.index.ids.take(stored))
        self._gone_flags = np.append(self._gone_flags, self.flags.take(stored))
        kept = np.flatnonzero(~unwanted)
        for column in self._columns():
            column[: len(kept)] = column.take(kept, axis=0)
        self.index.keep(kept)

    def has(self, flags: int) -> NDArray[np.bool_]:
        """For each row, whether it has all these flags."""
        return np.equal(self.flags[: self.size] & flags, flags)

    def are_admitted(self, rows: Positions) -> NDArray[np.bool_]:
        return (self.flags.take(rows) & ADMITTED).astype(bool)

    def by_id(self, chosen: NDArray[np.bool_]) -> Positions:
        """Returns the positions of the chosen rows, sorted by id."""
        rows = np.flatnonzero(chosen)
        return rows.take(ascending(self.index.ids.take(rows)))

    def read(self, rows: Positions) -> SparseRows:
        return SparseRows(
            self.index.ids.take(rows),
            self.counts.take(rows),
            self.shrinks - self.last_seen.take(rows).astype(np.int64),
            self.are_admitted(rows),
            np.hstack([variable.take(rows, axis=0) for variable in self.variables]),
            np.ones(len(rows), bool),
        )

    def write(self, given: SparseRows) -> None:
        """Overwrites or adds rows, whose ids are distinct."""
        rows = self.find_or_add(given.ids)
        counted = rows[given.has_counts]
        self.counts[counted] = given.counts[given.has_counts]
        self.last_seen[counted] = self.shrinks - given.unseen_days[given.has_counts]
        self.flags[rows] = self.flags.take(rows) & ~np.uint8(ADMITTED) | given.admitted | NATIVE_CHANGED
        split_values = np.hsplit(given.values, np.cumsum(self.shape.dims[:-1], dtype=int))
        for variable, values in zip(self.variables, split_values, strict=True):
            scatter(variable, rows, values)

    def deleted_ids(self) -> Ids:
        """Returns the sorted ids that the native saves hold, but the table no longer does."""
        return np.sort(self._gone_ids[self.index.find(self._gone_ids) == ABSENT])

    def evicted_ids(self) -> Ids:
        """Returns the sorted ids that are admitted in the native saves, but no longer in the table."""
        gone = self._gone_ids[self._gone_flags & WAS_ADMITTED != 0]
        ids = np.append(gone, self.index.ids[: self.size][self.has(WAS_ADMITTED) & ~self.has(ADMITTED)])
        rows = self.index.find(ids)
        back = rows != ABSENT
        back[back] = self.are_admitted(rows[back])
        return np.sort(ids[~back])

    def mark_saved_as_paddle(self) -> None:
        self.flags &= ~np.uint8(PADDLE_CHANGED)

    def mark_saved_as_native(self) -> None:
        admitted = self.flags & ADMITTED
        self.flags &= ADMITTED | PADDLE_CHANGED
        self.flags |= admitted * np.uint8(WAS_ADMITTED) | np.uint8(WAS_STORED)
        self._gone_ids, self._gone_flags = np.zeros(0, np.uint64), np.zeros(0, np.uint8)

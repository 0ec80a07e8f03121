"""A hash index from ids to row numbers, in two flat arrays. All ids of a call probe together."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.uint64]
Positions = NDArray[np.intp]

ABSENT = -1
# A load factor just above a half keeps probes short, and the slots between 7 and 15 bytes a row.
_MAX_LOAD = 0.55
# Ids placed at once: their temporary arrays stay in the processor's cache.
_PLACED_AT_ONCE = 1 << 16


def scramble(numbers: Ids) -> Ids:
    """SplitMix64's finalizer: one to one, and each bit of the result depends on every bit given."""
    mixed: Ids = numbers ^ (numbers >> np.uint64(30))
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> 27
    mixed *= np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> 31
    return mixed


def make_room(array: NDArray[Any], rows: int) -> None:
    """Grows the array in place, so no view of it may be alive. It grows in small steps to waste little memory."""
    if rows > len(array):
        array.resize((max(rows, len(array) * 17 // 16), *array.shape[1:]), refcheck=False)


class IdIndex:
    """A hash table with linear probing, whose slots hold row numbers. Rows are numbered from 0 without gaps."""

    def __init__(self, room: int = 0) -> None:
        self.size = 0
        self.ids: Ids = np.zeros(max(room, 1), np.uint64)
        self._rebuild(room)

    @property
    def nbytes(self) -> int:
        return self.ids.nbytes + self._slots.nbytes

    def find(self, ids: Ids) -> Positions:
        """The row of each id, or ABSENT."""
        slots = self._first_slots(ids)
        rows = self._slots.take(slots).astype(np.intp)
        waiting = np.flatnonzero((self.ids.take(rows) != ids) & (rows != ABSENT))
        slots = slots.take(waiting)
        while len(waiting):
            slots = self._next(slots)
            rows[waiting] = met = self._slots.take(slots).astype(np.intp)
            others = np.flatnonzero((self.ids.take(met) != ids.take(waiting)) & (met != ABSENT))
            waiting, slots = waiting.take(others), slots.take(others)
        return rows

    def add(self, ids: Ids) -> None:
        """Appends a row for each id. The ids must be distinct and not yet in the index."""
        start, end = self.size, self.size + len(ids)
        make_room(self.ids, end)
        self.ids[start:end] = ids
        self.size = end
        if end > _MAX_LOAD * len(self._slots):
            self._rebuild(end)
        else:
            self._place(start)

    def keep(self, rows: Positions) -> None:
        """Keeps only these rows, and renumbers them from 0."""
        self.size = len(rows)
        self.ids[: self.size] = self.ids.take(rows)
        self._rebuild(self.size)

    def _rebuild(self, room: int) -> None:
        self._bits = max(4, int(room / _MAX_LOAD).bit_length())
        self._slots = np.full(1 << self._bits, ABSENT, np.int32 if self._bits < 32 else np.int64)
        self._place(0)

    def _place(self, first_row: int) -> None:
        for start in range(first_row, self.size, _PLACED_AT_ONCE):
            rows = np.arange(start, min(start + _PLACED_AT_ONCE, self.size))
            slots = self._first_slots(self.ids.take(rows))
            while len(rows):
                free = np.flatnonzero(self._slots.take(slots) == ABSENT)
                # Of several rows that want one slot, one gets it, and reading back tells which.
                self._slots[slots.take(free)] = rows.take(free)
                others = np.flatnonzero(self._slots.take(slots) != rows)
                rows, slots = rows.take(others), self._next(slots.take(others))

    def _first_slots(self, ids: Ids) -> Positions:
        return (scramble(ids) >> (64 - self._bits)).astype(np.intp)

    def _next(self, slots: Positions) -> Positions:
        return (slots + 1) & (len(self._slots) - 1)


def distinct(numbers: NDArray[Any]) -> NDArray[Any]:
    """Returns the distinct numbers in ascending order. It is several times faster than `np.unique`, which hashes."""
    ordered = np.sort(numbers)
    return ordered[starts_of_runs(ordered)]


def ascending(ids: Ids) -> Positions:
    """`np.argsort` at half its cost: a plain sort of keys that hold an id's top bits and its position."""
    position_bits = len(ids).bit_length()
    dropped_bits = max(0, int(ids.max(initial=0)).bit_length() + position_bits - 64)
    keys = ids >> dropped_bits
    keys <<= position_bits
    keys |= np.arange(len(ids), dtype=np.uint64)
    keys.sort()
    order = (keys & (1 << position_bits) - 1).view(np.intp)
    # Ids with the same top bits stand together, but are not yet in order.
    keys >>= position_bits
    is_first = starts_of_runs(keys)
    tied = np.flatnonzero(~(is_first & np.roll(is_first, -1)))
    unordered = order.take(tied)
    order[tied] = unordered.take(np.argsort(ids.take(unordered)))
    return order


def starts_of_runs(ordered: NDArray[Any]) -> NDArray[np.bool_]:
    starts = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=starts[1:])
    return starts

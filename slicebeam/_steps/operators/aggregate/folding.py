"""Joins the rows of a table that have the same key. Arrow's hash tables find the groups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from slicebeam._columns import arrays
from slicebeam._columns.crc import crc32c_of_rows
from slicebeam._columns.types import NUMPY_TYPES, ValueType
from slicebeam._steps.operators.aggregate.measures import State

# 2⁶⁴ divided by the golden ratio. A product with it has well-spread upper bits.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
# However small the rows are, a hash table takes up to 100 bytes for each.
_MOST_NEW_ROWS = 2_500_000


@dataclass(frozen=True)
class GroupSchema:
    """The columns of a table of groups. Keys are never null."""

    keys: Mapping[str, ValueType]
    states: Mapping[str, State]

    @property
    def types(self) -> dict[str, ValueType]:
        return {**self.keys, **{name: state.type for name, state in self.states.items()}}

    def empty(self) -> pa.RecordBatch:
        return pa.record_batch({name: pa.nulls(0, kind.arrow) for name, kind in self.types.items()})

    def order(self, groups: pa.RecordBatch) -> pa.Array:
        """The indices that sort the groups by their keys. Equal keys stay in their order."""
        return pc.sort_indices(groups, [(name, "ascending") for name in self.keys])

    def hashes(self, groups: pa.RecordBatch) -> NDArray[np.uint32]:
        mixed = np.zeros(len(groups), np.uint64)
        for name, kind in self.keys.items():
            column = groups[name]
            mixed += (crc32c_of_rows(column) if kind.is_text else arrays.to_numpy(column)).astype(np.uint64)
            mixed *= _MULTIPLIER
            mixed ^= mixed >> 32
        return (mixed * _MULTIPLIER >> 32).astype(np.uint32)

    def fold(self, batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
        """One row for each key."""
        table = pa.Table.from_batches(batches or [self.empty()])
        if not len(table):
            return self.empty()
        numbers, keys = _number_groups([table[name] for name in self.keys])
        states = [
            _sums(table[name], numbers, len(keys[0]))
            if state.merge == "sum"
            else _extremes(table[name], numbers, state.merge)
            for name, state in self.states.items()
        ]
        return pa.record_batch([*keys, *states], list(self.types))


class GroupBuffer:
    """Holds rows of groups, and folds them whenever `limit` more bytes have come."""

    def __init__(self, schema: GroupSchema, limit: int) -> None:
        self._schema, self._limit = schema, limit
        self._folded = schema.empty()
        self._new: list[pa.RecordBatch] = []
        self._new_bytes = self._new_rows = 0
        # Since the buffer was last emptied.
        self.rows_added = 0

    def add(self, groups: pa.RecordBatch) -> None:
        self._new.append(groups)
        self._new_bytes += groups.nbytes
        self.rows_added += len(groups)
        self._new_rows += len(groups)
        if self._new_bytes >= self._limit or self._new_rows >= _MOST_NEW_ROWS:
            self.fold()

    def fold(self) -> pa.RecordBatch:
        """One row for each key so far."""
        if self._new:
            self._folded = self._schema.fold([self._folded, *self._new])
            self._new, self._new_bytes, self._new_rows = [], 0, 0
        return self._folded

    @property
    def is_full(self) -> bool:
        """Whether so many keys are distinct that folding them again would gain little."""
        return 2 * self._folded.nbytes > self._limit or 2 * len(self._folded) > _MOST_NEW_ROWS

    def take(self) -> pa.RecordBatch:
        """Empties the buffer, and gives one row for each key."""
        folded = self.fold()
        self._folded, self.rows_added = self._schema.empty(), 0
        return folded


def _number_groups(keys: Sequence[pa.ChunkedArray]) -> tuple[NDArray[np.int32], list[pa.Array]]:
    """Each row's group, counted from 0, and each group's key."""
    first = keys[0].combine_chunks().dictionary_encode()
    numbers, distinct = arrays.to_numpy(first.indices), [first.dictionary]
    for key in keys[1:]:
        own = key.combine_chunks().dictionary_encode()
        count = np.int64(len(own.dictionary))
        pairs = arrays.from_numpy(numbers * count + arrays.to_numpy(own.indices)).dictionary_encode()
        earlier, latest = map(arrays.from_numpy, np.divmod(arrays.to_numpy(pairs.dictionary), count))
        numbers = arrays.to_numpy(pairs.indices)
        distinct = [*(column.take(earlier) for column in distinct), own.dictionary.take(latest)]
    return numbers, distinct


def _sums(column: pa.ChunkedArray, numbers: NDArray[np.int32], count: int) -> pa.Array:
    """NumPy adds vectors, which Arrow cannot, and for a million groups it takes a quarter of Arrow's time.

    It adds the rows one after another, so a sum does not depend on how often it was folded.
    """
    kind, start = ValueType.of(column.chunk(0)), 0
    width = kind.width or 1
    sums, has_values = np.zeros(count * width, NUMPY_TYPES[kind.name]), np.full(count, not column.null_count)
    for chunk in column.chunks:
        own, start = numbers[start : start + len(chunk)], start + len(chunk)
        if column.null_count:
            has_values[own[arrays.validity(chunk)]] = True
        values = arrays.to_numpy(arrays.flatten(chunk))
        if values.any():  # The states that guard a sum are mostly zero.
            places = own if width == 1 else (own[:, None] * np.int64(width) + np.arange(width)).reshape(-1)
            with np.errstate(over="ignore", invalid="ignore"):
                np.add.at(sums, places, values)
    return arrays.with_validity(arrays.with_width(arrays.from_numpy(sums), kind.width), has_values)


def _extremes(column: pa.ChunkedArray, numbers: NDArray[np.int32], function: str) -> pa.Array:
    rows = pa.table({"group": arrays.from_numpy(numbers), "value": column})
    groups = rows.group_by("group", use_threads=False).aggregate([("value", function)])
    return groups.sort_by("group")[f"value_{function}"].combine_chunks()

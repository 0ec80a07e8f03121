"""Joins the rows of a table that have the same key, with Arrow's group-by."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slicebeam._columns import arrays
from slicebeam._columns.types import NUMPY_TYPES, ValueType
from slicebeam._steps.operators.aggregate.measures import State

_ROW = "row"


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

    def fold(self, batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
        """One thread adds the rows one after another, so a sum does not depend on how often it was folded."""
        table = pa.Table.from_batches(batches or [self.empty()])
        vectors = [name for name, state in self.states.items() if state.type.width]
        merges = {name: state.merge for name, state in self.states.items() if name not in vectors}
        # Arrow groups by strings with 32-bit offsets five times as fast.
        columns = {
            name: table[name].cast(pa.binary()) if kind.is_text else table[name]
            for name, kind in self.keys.items()
        }
        columns |= {name: table[name] for name in merges}
        if vectors:
            columns[_ROW], merges[_ROW] = arrays.from_numpy(np.arange(len(table))), "list"
        grouped = (
            pa.table(columns).group_by(list(self.keys), use_threads=False).aggregate(list(merges.items()))
        )
        folded = {name: grouped[name].cast(kind.arrow).combine_chunks() for name, kind in self.keys.items()}
        folded |= {name: grouped[f"{name}_{merge}"].combine_chunks() for name, merge in merges.items()}
        folded |= {name: _sum_vectors(table[name], folded[_ROW]) for name in vectors}
        return pa.record_batch({name: folded[name] for name in self.types})


class GroupBuffer:
    """Holds rows of groups, and folds them whenever `limit` more bytes have come."""

    def __init__(self, schema: GroupSchema, limit: int) -> None:
        self._schema, self._limit = schema, limit
        self._held: list[pa.RecordBatch] = []
        self._folded_bytes = self._new_bytes = 0

    def add(self, groups: pa.RecordBatch) -> None:
        self._held.append(groups)
        self._new_bytes += groups.nbytes
        if self._new_bytes >= self._limit:
            self._held = [self.take()]
            self._folded_bytes = self._held[0].nbytes

    @property
    def is_full(self) -> bool:
        """Whether so many keys are distinct that folding them again would gain little."""
        return 2 * self._folded_bytes > self._limit

    def take(self) -> pa.RecordBatch:
        """Empties the buffer, and gives one row for each key."""
        held, self._held, self._folded_bytes, self._new_bytes = self._held, [], 0, 0
        return self._schema.fold(held)


def _sum_vectors(vectors: pa.ChunkedArray, members: pa.Array) -> pa.Array:
    """Arrow adds no vectors, so it only lists each group's rows."""
    kind, groups = ValueType.of(pa.nulls(0, vectors.type)), np.empty(len(vectors), np.int64)
    groups[arrays.to_numpy(members.flatten())] = np.repeat(
        np.arange(len(members)), np.diff(arrays.row_splits(members))
    )
    width, start = kind.width or 1, 0
    sums, has_values = np.zeros(len(members) * width, NUMPY_TYPES[kind.name]), np.zeros(len(members), bool)
    for chunk in vectors.chunks:
        own, start = groups[start : start + len(chunk)], start + len(chunk)
        places = (own[:, None] * width + np.arange(width)).reshape(-1)
        with np.errstate(over="ignore", invalid="ignore"):
            np.add.at(sums, places, arrays.to_numpy(arrays.flatten(chunk)))
        has_values[own[arrays.validity(chunk)]] = True
    return arrays.with_validity(arrays.with_width(arrays.from_numpy(sums), width), has_values)

"""A job's `sparse` key: the table that it keeps, what it takes as input, and what it gives in its place."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slicebeam._base.text import quote, suggest
from slicebeam._columns import arrays
from slicebeam._columns.batch import Batch, rebatch
from slicebeam._columns.types import NUMPY_TYPES, ValueType
from slicebeam._steps.operators.sparse.config import SparseKeys
from slicebeam.bigtable._layout.row_layout import Columns, Fault
from slicebeam.errors import JobError
from slicebeam.sparse import SparseTable
from slicebeam.sparse._native.shard_saves import load_shard


@dataclass(frozen=True)
class SparseSpec:
    """The job's keys, with the types that its query gives them."""

    keys: SparseKeys
    query: int
    id_type: ValueType
    width: int | None

    @property
    def deleted(self) -> str:
        return f"{self.keys.name}/deleted"

    @property
    def row_types(self) -> dict[str, ValueType]:
        """What `rows` entries see of the query."""
        return {self.keys.ids: self.id_type, self.keys.name: ValueType("float", self.width)}

    @property
    def tensor_types(self) -> dict[str, ValueType]:
        return self.row_types | {self.deleted: self.id_type}

    def table(self, save: str | None = None, shard: int = 0) -> SparseTable:
        """An empty table, or one shard of a saved one."""
        settings = self.keys.model_dump(
            include={"optimizer", "learning_rate", "initializer", "entry"}, exclude_none=True
        )
        table = SparseTable(self.keys.name, self.width or 1, **settings)
        if save is not None:
            load_shard(table, save, shard, self.keys.shards)
        return table

    def ids(self, columns: Columns) -> NDArray[np.uint64]:
        return arrays.to_numpy(columns[self.keys.ids]).astype(np.uint64)

    def values(self, columns: Columns) -> NDArray[np.float32]:
        with np.errstate(over="ignore"):
            flat = arrays.to_numpy(arrays.flatten(columns[self.keys.values])).astype(np.float32, copy=False)
        return flat.reshape(-1, self.width or 1)

    def faults(self, columns: Columns) -> Iterator[Fault]:
        ids, values = arrays.to_numpy(columns[self.keys.ids]), quote(self.keys.values)
        for bad, reason in (
            (
                ~arrays.validity(columns[self.keys.ids]),
                f"output {quote(self.keys.ids)} is null, and it is the id",
            ),
            (ids < 0, "the id {} is negative"),
            (~arrays.validity(columns[self.keys.values]), f"id {{}} has a null for output {values}"),
            (
                ~np.isfinite(self.values(columns)).all(axis=1),
                f"id {{}} has NaN or an infinity in output {values}",
            ),
        ):
            for index in np.flatnonzero(bad).tolist():
                remedy = 'Correct the row. Ids from 2^63 up that are stored as int64 need the type "uint64".'
                yield Fault(
                    index,
                    reason.replace("{}", str(ids[index]), 1),
                    remedy if ids[index] < 0 else "Correct the row.",
                )

    def batches(
        self, ids: NDArray[np.uint64], parameters: NDArray[np.float32], evicted: NDArray[np.uint64]
    ) -> Iterator[Batch]:
        """The rows as the run's outputs, and then the evicted ids."""

        def id_column(values: NDArray[np.uint64]) -> pa.Array:
            return arrays.from_numpy(values.astype(NUMPY_TYPES[self.id_type.name]))

        vectors = arrays.with_width(arrays.from_numpy(parameters.reshape(-1)), self.width)
        yield from rebatch([Batch({self.keys.ids: id_column(ids), self.keys.name: vectors}, (), None)])
        yield from rebatch([Batch({self.deleted: id_column(evicted)}, (), None)])


def find_sparse(keys: SparseKeys, queries: Sequence[Mapping[str, ValueType]]) -> SparseSpec:
    """Checks the keys against the outputs of each query."""
    every = {name: kind for types in queries for name, kind in types.items()}
    for role, name in (("ids", keys.ids), ("values", keys.values)):
        if name not in every:
            raise JobError(f'"{role}" takes {quote(name)}, which is not an output.\n{suggest(name, every)}')
    query = next(index for index, types in enumerate(queries) if keys.ids in types)
    ids, values = every[keys.ids], every[keys.values]
    if keys.values not in queries[query] or keys.ids in (keys.values, keys.name):
        raise JobError(
            '"ids" and "values" must be two outputs of one query, and "name" not the first.\nCorrect them.'
        )
    if not ids.is_integer or not ids.is_scalar:
        raise JobError(f"the ids, output {quote(keys.ids)}, are {ids}.\nUse one integer a row.")
    if values.is_text or values.name == "bool" or values.is_list:
        raise JobError(
            f"the values, output {quote(keys.values)}, are {values}.\nUse numbers, with one width."
        )
    sparse = SparseSpec(keys, query, ids, values.width)
    if taken := sparse.tensor_types.keys() & (every.keys() - queries[query].keys()):
        raise JobError(f'another query has an output called {quote(min(taken))}.\nChoose another "name".')
    sparse.table()  # Its settings are checked now, and not on every worker.
    return sparse

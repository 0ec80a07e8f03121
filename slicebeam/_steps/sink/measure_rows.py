"""Builds one entry's rows as the sink would, and only measures and samples them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from slicebeam._columns import arrays, byte_strings
from slicebeam._output.changes import Change, RowEncoder
from slicebeam._steps.stage import Stage
from slicebeam.bigtable._table.interface import Mutations

# Ascending numbers of rows.
_Rows = NDArray[np.int64]
_Task = tuple[Change, _Rows, _Rows]


@dataclass(frozen=True)
class Measured:
    total_bytes: int
    longest_key_bytes: int
    largest_row_bytes: int
    keys: list[bytes]
    whole_rows: list[Mutations]


class MeasureRows(Stage[Sequence[Change], _Task, Measured, Measured]):
    """It gives the keys of the rows `keys_of`, and all of the rows `whole`."""

    id = "measure"

    def __init__(self, scratch: str, encoder: RowEncoder, keys_of: _Rows, whole: _Rows) -> None:
        super().__init__(scratch)
        self._encoder, self._sampled = encoder, (keys_of, whole)

    def plan(self, given: Sequence[Change]) -> Iterator[_Task]:
        start = 0
        for change in (change for change in given if change.rows):
            stop = start + change.rows
            keys_of, whole = (rows[(rows >= start) & (rows < stop)] - start for rows in self._sampled)
            yield change, keys_of, whole
            start = stop

    def work(self, task: _Task) -> Measured:
        change, keys_of, whole = task
        mutations = self._encoder.mutations(change)
        sizes = mutations.sizes()
        return Measured(
            int(sizes.sum()),
            int(byte_strings.sizes(mutations.keys).max()),
            int(sizes.max()),
            mutations.keys.take(arrays.from_numpy(keys_of)).to_pylist(),
            [mutations.take(whole)] if len(whole) else [],
        )

    def gather(self, given: Sequence[Change], results: list[Measured]) -> Measured:
        return Measured(
            sum(one.total_bytes for one in results),
            max((one.longest_key_bytes for one in results), default=0),
            max((one.largest_row_bytes for one in results), default=0),
            [key for one in results for key in one.keys],
            [rows for one in results for rows in one.whole_rows],
        )

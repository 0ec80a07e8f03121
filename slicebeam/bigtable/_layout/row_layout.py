"""How outputs become rows: the key, the cells, and the rows that Bigtable would refuse."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slicebeam._base.pickled_once import PickledOnce
from slicebeam._base.text import quote
from slicebeam._columns import arrays, byte_strings
from slicebeam._columns.types import ValueType
from slicebeam.bigtable._layout import cell_encoding
from slicebeam.bigtable._layout.cell_format import CellFormat
from slicebeam.bigtable._layout.event_time import EventTime
from slicebeam.bigtable._table import limits
from slicebeam.bigtable._table.interface import Mutations
from slicebeam.bigtable._table.reading import KeyRange

Columns = Mapping[str, pa.Array]
# More than any layout adds to a value.
_FRAME_BYTES = 64


@dataclass(frozen=True)
class Cell:
    family: str
    qualifier: str
    # None for a cell whose value the layout makes itself.
    output: str | None

    def __str__(self) -> str:
        return f"{self.family}:{self.qualifier}"


@dataclass(frozen=True)
class Fault:
    """Why the row at `index` cannot be written."""

    index: int
    reason: str
    remedy: str
    key: bytes | None = None


class RowKey(Protocol):
    """How outputs become a row's key."""

    @property
    def text(self) -> str:
        """As messages and manifests show it."""

    @property
    def fields(self) -> tuple[str, ...]:
        """The outputs that it uses."""

    @property
    def salt(self) -> int | None: ...

    @property
    def salt_bytes(self) -> int: ...

    @property
    def is_scattered(self) -> bool:
        """Whether neighbouring values get keys that lie far apart."""

    def render(self, columns: Columns) -> pa.Array:
        """Each row's key, as a binary column: null where a field is null."""


@dataclass(frozen=True)
class RowLayout(PickledOnce, ABC):
    """How one entry turns outputs into rows.

    A layout with no cells deletes its rows. With no `time`, cells carry the run's timestamp.
    """

    key: RowKey
    cells: tuple[Cell, ...]
    encoding: str
    time: EventTime | None = None

    @abstractmethod
    def key_range(self, with_salt: bool = True) -> KeyRange:
        """A range that holds all of its keys."""

    @abstractmethod
    def owns(self, keys: pa.Array, types: Mapping[str, ValueType]) -> NDArray[np.bool_]:
        """For each of a table's keys, whether this layout can have made it."""

    @abstractmethod
    def format_of(self, cell: Cell, types: Mapping[str, ValueType]) -> CellFormat: ...

    @abstractmethod
    def _encode(self, cell: Cell, columns: Columns, run_ms: int) -> pa.Array: ...

    @property
    def ranked_by(self) -> str | None:
        """An int64 output, if among rows with one key only that with its greatest value is written."""
        return None

    @property
    def deletes(self) -> bool:
        return not self.cells

    @property
    def families(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(cell.family for cell in self.cells))

    @property
    def outputs(self) -> tuple[str, ...]:
        """Every output that the key, a cell or the timestamp reads."""
        timed = [self.time.output] if self.time else []
        return tuple(dict.fromkeys([*self.key.fields, *self.cell_outputs, *timed]))

    @property
    def cell_outputs(self) -> tuple[str, ...]:
        return tuple(cell.output for cell in self.cells if cell.output is not None)

    def encoding_of(self, cell: Cell) -> str:
        return self.encoding

    def deleting_outputs(self) -> tuple[str, ...]:
        """Those in which a null deletes a cell."""
        return self.cell_outputs

    def keys(self, columns: Columns) -> pa.Array:
        return self.key.render(columns)

    def times(self, columns: Columns) -> NDArray[np.int64] | None:
        return self.time.milliseconds(columns[self.time.output]) if self.time else None

    def has_null(self, columns: Columns) -> NDArray[np.bool_]:
        """For each row, whether it deletes one of its cells."""
        return ~np.logical_and.reduce([arrays.validity(columns[name]) for name in self.deleting_outputs()])

    def mutations(self, columns: Columns, run_ms: int) -> Mutations:
        """Turns the rows into changes to a table, where a null cell is a delete. The rows must have no `faults`."""
        times = self.times(columns)
        return Mutations(
            self.keys(columns), self.encoded_cells(columns, run_ms), run_ms if times is None else times
        )

    def encoded_cells(self, columns: Columns, run_ms: int = 0) -> list[tuple[str, bytes, pa.Array]]:
        return [
            (cell.family, cell.qualifier.encode(), self._encode(cell, columns, run_ms)) for cell in self.cells
        ]

    def faults(self, columns: Columns, keys: pa.Array) -> list[Fault]:
        """The first fault of each row that has any, in row order."""
        first: dict[int, Fault] = {}
        for fault in [
            *self._key_faults(columns, keys),
            *self._time_faults(columns),
            *self._size_faults(columns, keys),
        ]:
            first.setdefault(fault.index, fault)
        return [replace(first[index], key=keys[index].as_py()) for index in sorted(first)]

    def describe(self, types: Mapping[str, ValueType]) -> dict[str, Any]:
        """What a reader of the table needs, as JSON."""
        kinds = [self.format_of(cell, types).type for cell in self.cells]
        return {
            "key": self.key.text,
            "key_types": {name: types[name].name for name in self.key.fields},
            "salt": self.key.salt,
            "timestamp": asdict(self.time) if self.time else "run",
            "delete": self.deletes,
            "encoding": self.encoding,
            "cells": [
                {
                    "family": cell.family,
                    "qualifier": cell.qualifier,
                    "output": cell.output,
                    "type": kind.name,
                    "width": kind.width,
                    **({"list": True} if kind.is_list else {}),
                }
                for cell, kind in zip(self.cells, kinds, strict=True)
            ],
        }

    def _key_faults(self, columns: Columns, keys: pa.Array) -> Iterator[Fault]:
        if keys.null_count:
            for name in self.key.fields:
                reason = f"output {quote(name)} is null, and the row key needs it"
                for index in arrays.rows_where(~arrays.validity(columns[name])):
                    yield Fault(
                        index, reason, "Fill it in, or build the key from outputs that are never null."
                    )
        sizes = byte_strings.sizes(keys)
        for index in arrays.rows_where(sizes == self.key.salt_bytes):
            yield Fault(
                index, "the row key is empty", "Fill in its outputs, or give the key template a prefix."
            )
        for index in arrays.rows_where(sizes > limits.KEY_BYTES):
            reason = f"the row key has {sizes[index]:,} bytes, and Bigtable allows {limits.KEY_BYTES:,}"
            yield Fault(index, reason, "Build the key from shorter values.")

    def _time_faults(self, columns: Columns) -> Iterator[Fault]:
        if self.time is None:
            return
        column, name = columns[self.time.output], quote(self.time.output)
        for index in arrays.rows_where(self.time.milliseconds(column) < 0):
            value = column[index].as_py()
            if value is None:
                yield Fault(index, f"output {name} is null, and the timestamp needs it", "Fill it in.")
            else:
                reason = f"output {name} is {value} {self.time.unit}, which is before 1970 or past Bigtable's last time"
                yield Fault(index, reason, "Correct the value, or the timestamp's unit.")

    def _size_faults(self, columns: Columns, keys: pa.Array) -> Iterator[Fault]:
        names_size = sum(len(str(cell).encode()) for cell in self.cells)
        bounds = [_FRAME_BYTES + cell_encoding.size_bound(columns[name]) for name in self.cell_outputs]
        if (
            max(bounds, default=0) <= limits.CELL_BYTES
            and limits.KEY_BYTES + names_size + sum(bounds) <= limits.ROW_BYTES
        ):
            return
        row_sizes = byte_strings.sizes(keys) + names_size
        for cell in self.cells:
            values = self._encode(cell, columns, 0)
            sizes = byte_strings.sizes(values) * arrays.validity(values)
            row_sizes += sizes
            for index in arrays.rows_where(sizes > limits.CELL_BYTES):
                reason = limits.too_large(
                    f"the cell of output {quote(cell.output or cell.qualifier)}",
                    sizes[index],
                    limits.CELL_BYTES,
                )
                yield Fault(index, reason, "Shorten the value, or leave this output out of the cells.")
        for index in arrays.rows_where(row_sizes > limits.ROW_BYTES):
            reason = limits.too_large("the row", row_sizes[index], limits.ROW_BYTES)
            yield Fault(index, reason, "Shorten its values, or write fewer cells.")

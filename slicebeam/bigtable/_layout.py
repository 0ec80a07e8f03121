"""How outputs become rows: the key, the cells, and the rows that Bigtable would refuse."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slicebeam import _binary, _columns
from slicebeam._columns import ValueType
from slicebeam._text import byte_size, quote, suggest
from slicebeam.bigtable import _cells, _limits
from slicebeam.bigtable._keys import KeyTemplate
from slicebeam.bigtable._table import Mutations
from slicebeam.errors import JobError

Columns = Mapping[str, pa.Array]


@dataclass(frozen=True)
class Cell:
    family: str
    qualifier: str
    output: str

    def __str__(self) -> str:
        return f"{self.family}:{self.qualifier}"


@dataclass(frozen=True)
class Fault:
    """Why the row at `index` cannot be written."""

    index: int
    reason: str
    remedy: str


@dataclass(frozen=True)
class RowLayout:
    key: KeyTemplate
    cells: tuple[Cell, ...]
    encoding: str

    @property
    def families(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(cell.family for cell in self.cells))

    @property
    def outputs(self) -> tuple[str, ...]:
        """Every output that the key or a cell reads."""
        return tuple(dict.fromkeys([*self.key.fields, *(cell.output for cell in self.cells)]))

    def keys(self, columns: Columns) -> pa.Array:
        return self.key.render(columns)

    def mutations(self, columns: Columns, timestamp_ms: int | NDArray[np.int64]) -> Mutations:
        """The rows as changes to a table. They must be free of `faults`."""
        cells = [
            (cell.family, cell.qualifier.encode(), _cells.encode(columns[cell.output], self.encoding))
            for cell in self.cells
        ]
        return Mutations(self.keys(columns), cells, timestamp_ms)

    def faults(self, columns: Columns, keys: pa.Array) -> list[Fault]:
        """The first fault of each row that has any, in row order."""
        first: dict[int, Fault] = {}
        for fault in [*self._key_faults(columns, keys), *self._size_faults(columns, keys)]:
            first.setdefault(fault.index, fault)
        return [first[index] for index in sorted(first)]

    def describe(self, types: Mapping[str, ValueType]) -> dict[str, Any]:
        """What a reader of the table needs, as JSON."""
        return {
            "key": self.key.text,
            "key_types": {name: types[name].name for name in self.key.fields},
            "encoding": self.encoding,
            "cells": [
                {
                    "family": cell.family,
                    "qualifier": cell.qualifier,
                    "output": cell.output,
                    "type": types[cell.output].name,
                    "width": types[cell.output].width,
                }
                for cell in self.cells
            ],
        }

    def _key_faults(self, columns: Columns, keys: pa.Array) -> Iterator[Fault]:
        if keys.null_count:
            for name in self.key.fields:
                reason = f"output {quote(name)} is null, and the row key needs it"
                for index in _where(~_columns.validity(columns[name])):
                    yield Fault(
                        index, reason, "Fill it in, or build the key from outputs that are never null."
                    )
        sizes = _binary.sizes(keys)
        for index in _where(sizes == 0):
            yield Fault(
                index, "the row key is empty", "Fill in its outputs, or give the key template a prefix."
            )
        for index in _where(sizes > _limits.KEY_BYTES):
            reason = f"the row key has {sizes[index]:,} bytes, and Bigtable allows {_limits.KEY_BYTES:,}"
            yield Fault(index, reason, "Build the key from shorter values.")

    def _size_faults(self, columns: Columns, keys: pa.Array) -> Iterator[Fault]:
        names_size = sum(len(str(cell).encode()) for cell in self.cells)
        bounds = [_cells.size_bound(columns[cell.output]) for cell in self.cells]
        if (
            max(bounds) <= _limits.CELL_BYTES
            and _limits.KEY_BYTES + names_size + sum(bounds) <= _limits.ROW_BYTES
        ):
            return
        row_sizes = _binary.sizes(keys) + names_size
        for cell in self.cells:
            values = _cells.encode(columns[cell.output], self.encoding)
            sizes = _binary.sizes(values) * _columns.validity(values)
            row_sizes += sizes
            for index in _where(sizes > _limits.CELL_BYTES):
                reason = _too_large(
                    f"the cell of output {quote(cell.output)}", sizes[index], _limits.CELL_BYTES
                )
                yield Fault(index, reason, "Shorten the value, or leave this output out of the cells.")
        for index in _where(row_sizes > _limits.ROW_BYTES):
            reason = _too_large("the row", row_sizes[index], _limits.ROW_BYTES)
            yield Fault(index, reason, "Shorten its values, or write fewer cells.")


def _where(condition: NDArray[np.bool_]) -> list[int]:
    return np.flatnonzero(condition).tolist()


def _too_large(subject: str, size: int, limit: int) -> str:
    return f"{subject} has {size:,} bytes, and Bigtable allows {byte_size(limit)}"


def build_layout(
    types: Mapping[str, ValueType],
    *,
    key: str,
    family: str | None,
    cells: Mapping[str, str] | None,
    encoding: str,
) -> RowLayout:
    """The layout of one `rows` entry over outputs of these types. Its JobErrors name no place."""
    template = KeyTemplate(key)
    template.check(types)
    _cells.check_encoding(encoding)
    if family is not None:
        _limits.check_family(family)
    if cells is None:
        chosen = _default_cells(types, template, family)
    else:
        chosen = [_named_cell(name, output, family) for name, output in cells.items()]
    _check_cells(chosen, types)
    return RowLayout(template, tuple(chosen), encoding)


def _default_cells(types: Mapping[str, ValueType], key: KeyTemplate, family: str | None) -> list[Cell]:
    if family is None:
        raise JobError('the cells have no column family.\nSet "family", or list "cells" as family:qualifier.')
    unused = [name for name in types if name not in key.fields]
    if not unused:
        raise JobError(
            "the key uses every output, which leaves a row no cell.\n"
            'Add an output, or name one of the key\'s under "cells".'
        )
    return [Cell(family, name, name) for name in unused]


def _named_cell(name: str, output: str, family: str | None) -> Cell:
    if ":" in name:
        own_family, qualifier = name.split(":", 1)
        return Cell(own_family, qualifier, output)
    if family is None:
        raise JobError(
            f'the cell {quote(name)} has no column family.\nWrite it as family:qualifier, or set "family".'
        )
    return Cell(family, name, output)


def _check_cells(cells: list[Cell], types: Mapping[str, ValueType]) -> None:
    if not cells:
        raise JobError('"cells" is empty, and a row needs a cell.\nName one, or leave "cells" out.')
    if len(cells) > _limits.REQUEST_MUTATIONS:
        raise JobError(
            f"a row has {len(cells):,} cells, and Bigtable writes at most {_limits.REQUEST_MUTATIONS:,} at once.\n"
            "Write fewer cells, or gather numbers in outputs with a width."
        )
    seen: set[str] = set()
    for cell in cells:
        name = str(cell)
        _limits.check_family(cell.family)
        _check_qualifier(cell.qualifier)
        if name in seen:
            raise JobError(f"the cell {quote(name)} is named twice.\nRemove one of the two.")
        seen.add(name)
        if cell.output not in types:
            raise JobError(
                f"the cell {quote(name)} takes {quote(cell.output)}, which is not an output.\n"
                + suggest(cell.output, types)
            )
        _cells.check_type(types[cell.output], f"output {quote(cell.output)}")


def _check_qualifier(qualifier: str) -> None:
    try:
        size = len(qualifier.encode())
    except UnicodeEncodeError:
        raise JobError(
            f"the qualifier {quote(qualifier)} is not valid Unicode.\nWrite it in UTF-8."
        ) from None
    if size > _limits.QUALIFIER_BYTES:
        reason = _too_large(f"the qualifier {quote(qualifier)}", size, _limits.QUALIFIER_BYTES)
        raise JobError(f'{reason}.\nGive the cell a shorter name under "cells".')

"""Turns the cells that a table returns into typed columns."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slicebeam._base.text import quote
from slicebeam.bigtable._layout.cell_format import CellFormat
from slicebeam.bigtable._table.reading import Cells, binary_column, positions
from slicebeam.errors import DataError


def locate(cells: Cells, keys: pa.Array, names: Sequence[bytes]) -> NDArray[np.int64]:
    """For each of these columns and each key, the index of its one version in `cells`, or -1. Keys may repeat."""
    # Cells of other rows and columns have the position -1, and so land in the spare line and the spare column.
    lines = np.full((len(names) + 1, len(keys) + 1), -1)
    lines[positions(cells.columns, binary_column(names)), positions(cells.keys, keys)] = np.arange(len(cells))
    return lines[:-1, positions(keys, keys)]


def decode_column(url: str, cell: str, keys: pa.Array, values: pa.Array, format: CellFormat) -> pa.Array:
    """An error names the first row whose value does not fit."""
    try:
        return format.decode(values)
    except DataError as error:
        if len(keys) == 1:
            raise DataError(f"{cell_place(url, keys[0].as_py(), cell)}: {error}") from error
    halves = (slice(len(keys) // 2), slice(len(keys) // 2, None))
    return pa.concat_arrays([decode_column(url, cell, keys[one], values[one], format) for one in halves])


def cell_place(url: str, key: bytes, cell: str) -> str:
    return f"{url}, row {quote(key)}, cell {quote(cell)}"

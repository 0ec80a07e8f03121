"""Columns of byte strings (Arrow `large_binary`), built and taken apart without a loop over rows."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from slicebeam._wire import Buffer


def from_offsets(offsets: NDArray[np.int64], data: Buffer | NDArray[Any]) -> pa.Array:
    """Row i is `data[offsets[i]:offsets[i + 1]]`. Nothing is copied."""
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def from_rows(matrix: NDArray[Any]) -> pa.Array:
    """One string for each row of a NumPy array: that row's bytes."""
    size = matrix.itemsize * int(np.prod(matrix.shape[1:]))
    data = np.ascontiguousarray(matrix).reshape(-1).view(np.uint8)
    return from_offsets(np.arange(len(matrix) + 1, dtype=np.int64) * size, data)


def offsets(column: pa.Array) -> NDArray[np.int64]:
    """Where each row starts in `data(column)`, and where the last one ends."""
    if not len(column):
        return np.zeros(1, np.int64)
    stored = np.frombuffer(column.buffers()[1], np.int64, len(column) + 1, 8 * column.offset)
    return stored - stored[0] if stored[0] else stored


def sizes(column: pa.Array) -> NDArray[np.int64]:
    """Each row's length. A null's is unspecified."""
    return np.diff(offsets(column))


def data(column: pa.Array) -> memoryview:
    """All rows, back to back. Nothing is copied."""
    _, stored, content = column.buffers()
    if not len(column) or content is None:
        return memoryview(b"")
    bounds = np.frombuffer(stored, np.int64, len(column) + 1, 8 * column.offset)
    return memoryview(content).cast("B")[bounds[0] : bounds[-1]]


def scalar(value: bytes) -> pa.Scalar:
    return from_offsets(np.array([0, len(value)], np.int64), value)[0]


def join(*parts: pa.Array | bytes) -> pa.Array:
    """Row by row, the parts one after another. `bytes` repeats on every row; a null part makes a null row."""
    arguments = [scalar(part) if isinstance(part, bytes) else part for part in parts]
    return pc.binary_join_element_wise(*arguments, scalar(b""))

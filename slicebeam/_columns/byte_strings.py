"""Columns of byte strings (Arrow `large_binary`), built and taken apart without a loop over rows."""

import math
from collections.abc import Collection, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from slicebeam._columns import arrays
from slicebeam._columns.wire import Buffer

# Values wider than this are cheaper to leave to Arrow than to copy into a matrix first.
_MAX_FIXED_WIDTH = 128


def from_offsets(offsets: NDArray[np.int64], data: Buffer | NDArray[Any]) -> pa.Array:
    """Row i is `data[offsets[i]:offsets[i + 1]]`. Nothing is copied."""
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def from_list(values: Collection[bytes] | NDArray[Any]) -> pa.Array:
    """Builds a column from Python `bytes` objects."""
    bounds = np.zeros(len(values) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, values), np.int64, len(values)), out=bounds[1:])
    return from_offsets(bounds, b"".join(values))


def from_rows(matrix: NDArray[Any]) -> pa.Array:
    """One string for each row of a NumPy array: that row's bytes."""
    size = matrix.itemsize * math.prod(matrix.shape[1:])
    data = np.ascontiguousarray(matrix).reshape(-1).view(np.uint8)
    return from_offsets(_even_offsets(len(matrix), size), data)


def _even_offsets(rows: int, size: int) -> NDArray[np.int64]:
    return np.arange(0, (rows + 1) * size, size, dtype=np.int64) if size else np.zeros(rows + 1, np.int64)


def offsets(column: pa.Array) -> NDArray[np.int64]:
    """Where each row starts in `data(column)`, and where the last one ends."""
    if not len(column):
        return np.zeros(1, np.int64)
    stored = np.frombuffer(column.buffers()[1], np.int64, len(column) + 1, 8 * column.offset)
    return stored - stored[0] if stored[0] else stored


def sizes(column: pa.Array) -> NDArray[np.int64]:
    """Returns each row's length in bytes. The length of a null is unspecified."""
    bounds = offsets(column)
    return bounds[1:] - bounds[:-1]


def data(column: pa.Array) -> memoryview:
    """All rows, back to back. Nothing is copied."""
    _, stored, content = column.buffers()
    if not len(column) or content is None:
        return memoryview(b"")
    bounds = np.frombuffer(stored, np.int64, len(column) + 1, 8 * column.offset)
    return memoryview(content).cast("B")[bounds[0] : bounds[-1]]


def parts(data: Buffer, starts: NDArray[np.int64], ends: NDArray[np.int64]) -> pa.Array:
    """Copies these ranges of `data`, which are in order and do not overlap."""
    # Parts and gaps alternate: see both as rows, and keep every second one.
    bounds = np.append(np.int64(0), np.stack([starts, ends], axis=1))
    return from_offsets(bounds, data).take(arrays.from_numpy(np.arange(1, len(bounds), 2)))


def grouped(items: pa.Array, splits: NDArray[np.int64]) -> pa.Array:
    """Row i is the items from `splits[i]` to before `splits[i + 1]`, back to back. Nothing is copied."""
    return from_offsets(offsets(items)[splits], data(items))


def numbers_at_every_byte(data: Buffer, dtype: str | np.dtype[Any], spare: int = 0) -> NDArray[Any]:
    """Element i is the number that starts at byte i, up to `spare` bytes past the end. Zeros follow the data."""
    padded = np.append(np.frombuffer(data, np.uint8), np.zeros(spare + np.dtype(dtype).itemsize, np.uint8))
    return np.ndarray(len(data) + spare + 1, dtype, padded, strides=(1,))


def is_utf8(column: pa.Array) -> bool:
    try:
        column.cast(pa.large_string())
    except pa.ArrowInvalid:
        return False
    return True


def scalar(value: bytes) -> pa.Scalar:
    return from_offsets(np.array([0, len(value)], np.int64), value)[0]


def join(*operands: pa.Array | bytes) -> pa.Array:
    """Concatenates the operands row by row. A `bytes` operand repeats on every row, and a null makes a null row.

    Arrow's cost grows with the number of operands, so adjacent ones of fixed width are first merged with NumPy.
    """
    rows = next(len(operand) for operand in operands if not isinstance(operand, bytes))
    arguments: list[pa.Array | pa.Scalar] = []
    for is_fixed_width, group in groupby(operands, _is_fixed_width):
        neighbours = list(group)
        if all(isinstance(operand, bytes) for operand in neighbours):
            arguments.append(scalar(b"".join(neighbours)))
        elif is_fixed_width and len(neighbours) > 1:
            arguments.append(_join_fixed_width(neighbours, rows))
        else:
            arguments += neighbours
    return arguments[0] if len(arguments) == 1 else pc.binary_join_element_wise(*arguments, scalar(b""))


def _is_fixed_width(operand: pa.Array | bytes) -> bool:
    if isinstance(operand, bytes):
        return True
    if operand.null_count or not len(operand):
        return False
    starts = offsets(operand)
    size = int(starts[1])
    if not 0 < size <= _MAX_FIXED_WIDTH or size * len(operand) != starts[-1]:
        return False
    return bool((starts[1:] - starts[:-1] == size).all())


def _join_fixed_width(operands: Sequence[pa.Array | bytes], rows: int) -> pa.Array:
    """Joins through a byte matrix: every row starts with the constants, and each column is copied into place."""
    blanks = [
        operand if isinstance(operand, bytes) else bytes(len(data(operand)) // rows) for operand in operands
    ]
    matrix = np.frombuffer(bytearray().join(blanks) * rows, np.uint8).reshape(rows, -1)
    start = 0
    for operand, size in zip(operands, map(len, blanks), strict=True):
        if not isinstance(operand, bytes):
            np.ndarray(rows, f"V{size}", matrix, start, matrix.strides[:1])[:] = np.frombuffer(
                data(operand), f"V{size}"
            )
        start += size
    return from_rows(matrix)

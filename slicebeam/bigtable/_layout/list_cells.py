"""Lists of any length as cell values, and back.

Under `binary`, numbers and bools lie back to back, and each string follows its length in four big-endian bytes. Under
`text`, a list is a JSON array, with bytes in base64. An empty list is an empty cell, or `[]`.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from slicebeam._columns import arrays, byte_strings, json_text
from slicebeam._columns.types import ARROW_TYPES, ValueType

_LENGTH = np.dtype(">u4")
# With so few cells left to walk, a step for all of them costs more than a step for each.
_FEW_CELLS = 32
_CUT_SHORT = "a string runs past the end of the cell"


def to_binary(splits: NDArray[np.int64], items: pa.Array, kind: ValueType) -> pa.Array:
    """`items` has each value as a cell of its own would hold it."""
    if kind.is_text:
        items = byte_strings.join(byte_strings.from_rows(byte_strings.sizes(items).astype(_LENGTH)), items)
    return byte_strings.grouped(items, splits)


def to_text(splits: NDArray[np.int64], items: pa.Array, kind: ValueType) -> pa.Array:
    if kind.is_text:
        items = json_text.quoted(json_text.to_base64(items) if kind.name == "bytes" else items)
    elif kind.is_float and b"n" in bytes(byte_strings.data(items)):
        # JSON has no words for these. Python, Jackson and Arrow all read JavaScript's.
        items = pc.replace_substring(pc.replace_substring(items, "nan", "NaN"), "inf", "Infinity")
    return json_text.joined(splits, items)


def from_text(cells: pa.Array, kind: ValueType) -> pa.Array:
    """Raises ArrowInvalid for a cell that holds no such list."""
    lists = json_text.parse_arrays(cells, pa.large_string() if kind.is_text else ARROW_TYPES[kind.name])
    values = lists.flatten()
    if lists.null_count or values.null_count:
        raise pa.ArrowInvalid("it has a null")
    values.validate(full=True)
    return (
        arrays.from_row_splits(arrays.row_splits(lists), json_text.from_base64(values))
        if kind.name == "bytes"
        else lists
    )


def strings_from_binary(cells: pa.Array, kind: ValueType) -> pa.Array:
    """Raises ArrowInvalid for a cell that holds no such list."""
    data, bounds = byte_strings.data(cells), byte_strings.offsets(cells)
    heads = _find_lengths(data, bounds)
    strings = byte_strings.parts(data, heads + _LENGTH.itemsize, np.append(heads, len(data))[1:])
    return arrays.from_row_splits(np.searchsorted(heads, bounds), strings.cast(ARROW_TYPES[kind.name]))


def _find_lengths(data: memoryview, bounds: NDArray[np.int64]) -> NDArray[np.int64]:
    """Where each string's length stands. Each step passes one string in every cell that has more."""
    lengths = byte_strings.numbers_at_every_byte(data, _LENGTH)
    found, at, ends = [], bounds[:-1], bounds[1:]
    while True:
        if (at > ends).any():
            raise pa.ArrowInvalid(_CUT_SHORT)
        has_more = at < ends
        at, ends = at[has_more], ends[has_more]
        if len(at) <= _FEW_CELLS:
            break
        found.append(at)
        at = at + _LENGTH.itemsize + lengths[at]
    rest = []
    for position, end in zip(at.tolist(), ends.tolist(), strict=True):
        while position < end:
            rest.append(position)
            position += _LENGTH.itemsize + lengths.item(position)
        if position > end:
            raise pa.ArrowInvalid(_CUT_SHORT)
    return np.sort(np.concatenate([*found, np.array(rest, np.int64)]))

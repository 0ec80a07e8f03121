"""Columns as cell values, and back.

`binary` is what HBase and BigQuery read: big-endian numbers, ff for true and 00 for false, a vector's values
back to back. `text` is decimal, `true` and `false`, with commas between a vector's values. Strings and bytes
are stored as they are in both, and so is JSON. `list_cells` has the forms of a list of any length.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from slicebeam._base.text import plural, printable, quote, suggest
from slicebeam._columns import arrays, byte_strings
from slicebeam._columns.types import ARROW_TYPES, NUMPY_TYPES, ValueType
from slicebeam.bigtable._layout import list_cells
from slicebeam.errors import DataError, JobError

ENCODINGS = ("binary", "text")
# The longest double, "-0.0000012345678901234567", and its comma.
_LONGEST_TEXT = 26
_DECODE_REMEDY = "Check that the type and the encoding are those that the cells were written with."


def check_encoding(encoding: str) -> None:
    if encoding not in ENCODINGS:
        raise JobError(f"there is no encoding {quote(encoding)}.\n{suggest(encoding, ENCODINGS)}")


def check_type(kind: ValueType, subject: str = "the column") -> None:
    if kind.is_text and kind.width is not None:
        raise JobError(
            f"{subject} is {kind}, and a cell cannot hold several strings.\n"
            'Under "outputs", give it "list: true" and no width. Or leave it out of the cells.'
        )


def size_bound(column: pa.Array) -> int:
    """A size that no cell of this column exceeds in any encoding, found without reading its values."""
    kind = ValueType.of(column)
    if kind.is_list:
        values = column.flatten()
        # An escape takes up to six bytes, and the brackets two.
        return 2 + _LONGEST_TEXT * len(values) + (6 * len(byte_strings.data(values)) if kind.is_text else 0)
    numbers = _LONGEST_TEXT * (kind.width or 1)
    return numbers + len(byte_strings.data(arrays.flatten(column))) if kind.is_text else numbers


def encode(column: pa.Array, encoding: str) -> pa.Array:
    """Each row's cell, as a binary column. Nulls stay null."""
    kind = ValueType.of(column)
    check_encoding(encoding)
    check_type(kind)
    if kind.is_list:
        join = list_cells.to_binary if encoding == "binary" else list_cells.to_text
        cells = join(arrays.row_splits(column), encode(column.flatten(), encoding), kind)
    elif kind.is_text:
        return column.view(pa.large_binary())
    else:
        cells = _to_binary(column, kind) if encoding == "binary" else _to_text(column, kind)
    return arrays.with_validity(cells, arrays.validity(column)) if column.null_count else cells


def _to_binary(column: pa.Array, kind: ValueType) -> pa.Array:
    values = arrays.to_numpy(arrays.flatten(column))
    stored = values * np.uint8(0xFF) if kind.name == "bool" else values.byteswap()
    return byte_strings.from_rows(stored.reshape(len(column), kind.width or 1))


def _to_text(column: pa.Array, kind: ValueType) -> pa.Array:
    values = arrays.from_numpy(arrays.to_numpy(arrays.flatten(column)))
    texts = values.cast(pa.large_string()).view(pa.large_binary())
    if kind.width is None:
        return texts
    starts = arrays.from_numpy(np.arange(len(column) + 1, dtype=np.int64) * kind.width)
    return pc.binary_join(pa.LargeListArray.from_arrays(starts, texts), byte_strings.scalar(b","))


def decode(cells: pa.Array, kind: ValueType, encoding: str) -> pa.Array:
    """The reverse of `encode`. The caller adds the place to any DataError."""
    check_encoding(encoding)
    check_type(kind)
    try:
        if kind.is_text and not kind.is_list:
            return cells.cast(kind.arrow)
        present = cells.drop_null()
        if kind.is_list:
            values = (_lists_from_binary if encoding == "binary" else list_cells.from_text)(present, kind)
        else:
            values = _from_binary(present, kind) if encoding == "binary" else _from_text(present, kind)
    except pa.ArrowInvalid as error:
        cause = printable(str(error)[:200])
        raise DataError(f"a cell does not hold {kind} as {encoding}: {cause}.\n{_DECODE_REMEDY}") from error
    column = arrays.with_width(values, kind.width)
    return arrays.spread(column, arrays.validity(cells)) if cells.null_count else column


def _lists_from_binary(cells: pa.Array, kind: ValueType) -> pa.Array:
    if kind.is_text:
        return list_cells.strings_from_binary(cells, kind)
    size = NUMPY_TYPES[kind.name].itemsize
    splits, rests = np.divmod(byte_strings.offsets(cells), size)
    if rests.any():
        raise pa.ArrowInvalid(f"its length is no multiple of {size} bytes")
    return arrays.from_row_splits(splits, _numbers(cells, kind))


def _from_binary(cells: pa.Array, kind: ValueType) -> pa.Array:
    size = NUMPY_TYPES[kind.name].itemsize * (kind.width or 1)
    _check_counts(cells, byte_strings.sizes(cells), size, "byte", kind)
    return _numbers(cells, kind)


def _numbers(cells: pa.Array, kind: ValueType) -> pa.Array:
    if kind.name == "bool":
        return arrays.from_numpy(np.frombuffer(byte_strings.data(cells), np.uint8) != 0)
    return arrays.from_numpy(np.frombuffer(byte_strings.data(cells), NUMPY_TYPES[kind.name]).byteswap())


def _from_text(cells: pa.Array, kind: ValueType) -> pa.Array:
    if kind.width is not None:
        lists = pc.split_pattern(cells, ",")
        _check_counts(cells, arrays.to_numpy(pc.list_value_length(lists)), kind.width, "value", kind)
        cells = lists.flatten()
    return cells.cast(pa.large_string()).cast(ARROW_TYPES[kind.name])


def _check_counts(
    cells: pa.Array, counts: NDArray[np.int64], wanted: int, unit: str, kind: ValueType
) -> None:
    wrong = np.flatnonzero(counts != wanted)
    if len(wrong):
        cell, count = cells[int(wrong[0])].as_py(), int(counts[wrong[0]])
        raise DataError(
            f"the cell {quote(cell)} has {plural(count, unit)}, but {kind} takes {wanted:,}.\n{_DECODE_REMEDY}"
        )

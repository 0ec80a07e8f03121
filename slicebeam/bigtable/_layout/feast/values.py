"""A feature's cell: a serialized `feast.types.Value`, which has one field set, or none for a null.

A list's field holds a message whose field 1 repeats: packed for numbers and bools.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from slicebeam._columns import arrays, byte_strings, packed_fields, wire
from slicebeam._columns.types import ARROW_TYPES, NUMPY_TYPES
from slicebeam.bigtable._layout.cell_format import CellFormat
from slicebeam.errors import DataError

VALUE, TIMESTAMP = "feast", "feast timestamp"
FIELDS = {"bytes": 1, "string": 2, "int32": 3, "int64": 4, "double": 5, "float": 6, "bool": 7, "json": 32}
TIMESTAMP_FIELD = 8
# From a type's field to that of its lists.
_TO_LIST = 10
_FIXED = {"float": wire.FIXED32, "double": wire.FIXED64}
_MICROS = 1_000_000
# What Feast may store for pandas' NaT, and reads as a null.
_NO_TIME = np.iinfo(np.int64).min
_EMPTY = byte_strings.scalar(b"")


def to_seconds(micros: NDArray[np.int64]) -> NDArray[np.int64]:
    return micros // _MICROS


@dataclass(frozen=True)
class FeatureFormat(CellFormat):
    """Its encoding is VALUE, or TIMESTAMP for microseconds that Feast has as seconds."""

    def encode(self, column: pa.Array) -> pa.Array:
        is_set = arrays.validity(column)
        if not self.type.is_scalar:
            cells = packed_fields.bytes_fields(self._field, self._lists(column))
        elif self.type.is_text:
            cells = packed_fields.bytes_fields(self._field, column.view(pa.large_binary()))
        else:
            cells = byte_strings.join(self._number_tag, self._numbers(column))
            if self.type.name in _FIXED:
                is_set = is_set & ~np.isnan(arrays.to_numpy(column))
        return cells if is_set.all() else pc.if_else(arrays.from_numpy(is_set), cells, _EMPTY)

    def decode(self, cells: pa.Array) -> pa.Array:
        is_set = arrays.validity(cells) & (byte_strings.sizes(cells) > 0)
        try:
            column = self._read(cells if is_set.all() else cells.filter(arrays.from_numpy(is_set)))
        except (wire.WireError, pa.ArrowInvalid) as error:
            raise DataError(
                f"a cell does not hold {self}: {error}.\nCheck that the output has the type of Feast's feature."
            ) from error
        return arrays.spread(column, is_set)

    @property
    def _field(self) -> int:
        own = TIMESTAMP_FIELD if self.encoding == TIMESTAMP else FIELDS[self.type.name]
        return own if self.type.is_scalar else own + _TO_LIST

    @property
    def _number_tag(self) -> bytes:
        return wire.varint(self._field << 3 | _FIXED.get(self.type.name, wire.VARINT))

    def _numbers(self, column: pa.Array) -> pa.Array:
        numbers = arrays.to_numpy(column)
        if self.type.name in _FIXED:
            return byte_strings.from_rows(numbers)
        return packed_fields.varints(to_seconds(numbers) if self.encoding == TIMESTAMP else numbers)

    def _lists(self, column: pa.Array) -> pa.Array:
        splits, values = arrays.row_splits(column), column.flatten()
        if self.type.is_text:
            return byte_strings.grouped(packed_fields.bytes_fields(1, values.view(pa.large_binary())), splits)
        packed = packed_fields.bytes_fields(1, byte_strings.grouped(self._numbers(values), splits))
        has_any = np.diff(splits) > 0
        return packed if has_any.all() else pc.if_else(arrays.from_numpy(has_any), packed, _EMPTY)

    def _read(self, cells: pa.Array) -> pa.Array:
        if self.type.is_scalar and self.type.is_text:
            return _contents(self._field, cells).cast(self.type.arrow)
        if self.type.is_scalar:
            splits, values = self._read_numbers(_after(self._number_tag, cells))
        elif self.type.is_text:
            splits, values = _read_strings(_contents(self._field, cells))
            values = values.cast(ARROW_TYPES[self.type.name])
        else:
            lists = _contents(self._field, cells)
            has_any = byte_strings.sizes(lists) > 0
            splits, values = self._read_numbers(_contents(1, lists.filter(arrays.from_numpy(has_any))))
            splits = splits[np.append(0, np.cumsum(has_any))]
        if self.type.is_list:
            return arrays.from_row_splits(splits, values)
        if (np.diff(splits) != (self.type.width or 1)).any():
            raise wire.WireError("it has another number of values")
        return arrays.with_width(values, self.type.width)

    def _read_numbers(self, packed: pa.Array) -> tuple[NDArray[np.int64], pa.Array]:
        """Where each row's numbers start, and all the numbers."""
        data, offsets = byte_strings.data(packed), byte_strings.offsets(packed)
        dtype = NUMPY_TYPES[self.type.name]
        if self.type.name in _FIXED:
            if (offsets % dtype.itemsize).any():
                raise wire.WireError("a number is cut short")
            return offsets // dtype.itemsize, arrays.from_numpy(np.frombuffer(data, dtype).copy())
        bounds = np.append(0, np.flatnonzero(np.frombuffer(data, np.uint8) < 128) + 1)
        splits, numbers = _splits(bounds, offsets), packed_fields.unpack_varints(data).astype(dtype)
        return splits, _from_seconds(numbers) if self.encoding == TIMESTAMP else arrays.from_numpy(numbers)


def _from_seconds(seconds: NDArray[Any]) -> pa.Array:
    times = arrays.with_validity(arrays.from_numpy(seconds), seconds != _NO_TIME)
    return pc.multiply_checked(times, arrays.from_numpy(np.array([_MICROS]))[0])


def _read_strings(lists: pa.Array) -> tuple[NDArray[np.int64], pa.Array]:
    strings = packed_fields.split_bytes_fields(1, byte_strings.data(lists))
    sizes = byte_strings.sizes(strings)
    bounds = np.append(0, np.cumsum(1 + byte_strings.sizes(packed_fields.varints(sizes)) + sizes))
    return _splits(bounds, byte_strings.offsets(lists)), strings


def _splits(bounds: NDArray[np.int64], offsets: NDArray[np.int64]) -> NDArray[np.int64]:
    """The number of the item at which each row starts, from the bounds of the items and of the rows."""
    splits = np.searchsorted(bounds, offsets)
    if (bounds.take(splits, mode="clip") != offsets).any():
        raise wire.WireError("a value runs past the end of the cell")
    return splits


def _after(tag: bytes, cells: pa.Array) -> pa.Array:
    if not arrays.to_numpy(pc.starts_with(cells, tag)).all():
        raise wire.WireError("it has a value of another type")
    return pc.binary_replace_slice(cells, 0, len(tag), b"")


def _contents(field: int, cells: pa.Array) -> pa.Array:
    """The reverse of `packed_fields.bytes_fields`."""
    rests = _after(wire.varint(field << 3 | wire.DELIMITED), cells)
    data, offsets = byte_strings.data(rests), byte_strings.offsets(rests)
    padded = np.append(np.frombuffer(data, np.uint8), np.zeros(1, np.uint8))
    starts, sizes, rows = offsets[:-1].copy(), np.zeros(len(cells), np.int64), np.arange(len(cells))
    for shift in range(0, 35, 7):
        read = padded[starts[rows]].astype(np.int64)
        sizes[rows] |= (read & 127) << shift
        starts[rows] += 1
        rows = rows[read > 127]
    if len(rows) or (starts + sizes != offsets[1:]).any():
        raise wire.WireError("its value does not fill it")
    return byte_strings.parts(data, starts, offsets[1:])

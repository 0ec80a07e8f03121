"""The element types of a V1 checkpoint, and their values as the payload of a TensorProto field."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from slicebeam import _binary, _columns, _packed
from slicebeam._columns import ValueType
from slicebeam._wire import Buffer, WireError


@dataclass(frozen=True)
class DType:
    name: str  # TensorFlow's name for it.
    code: int  # Its number in TensorFlow's DataType.
    field: int  # The TensorProto field that holds its values.
    numpy: np.dtype[Any]

    @property
    def is_string(self) -> bool:
        return self.numpy.kind == "O"

    @property
    def is_varint(self) -> bool:
        return self.numpy.kind in "iub"


FLOAT = DType("float32", 1, 5, np.dtype("<f4"))
DOUBLE = DType("float64", 2, 6, np.dtype("<f8"))
INT32 = DType("int32", 3, 7, np.dtype("<i4"))
STRING = DType("string", 7, 8, np.dtype(object))
INT64 = DType("int64", 9, 10, np.dtype("<i8"))
BOOL = DType("bool", 10, 11, np.dtype(bool))

# V1 has no uint64, so the checkpoint holds its bits as int64.
OF_OUTPUT = {
    "int32": INT32,
    "int64": INT64,
    "uint64": INT64,
    "bool": BOOL,
    "float": FLOAT,
    "double": DOUBLE,
    "string": STRING,
    "bytes": STRING,
}


def encode_column(column: pa.Array) -> Buffer:
    """The column's values, a null as zero or empty. Payloads of consecutive rows can simply be joined."""
    kind, values = ValueType.of(column), _columns.flatten(column)
    if kind.is_text:
        strings = values.view(pa.large_binary())
        filled = strings.fill_null(_binary.scalar(b"")) if strings.null_count else strings
        return _binary.data(_packed.bytes_fields(STRING.field, filled))
    numbers = _columns.to_numpy(values)
    return _packed.pack_varints(numbers) if OF_OUTPUT[kind.name].is_varint else numbers.view(np.uint8).data


def decode_column(payload: Buffer, kind: ValueType, rows: int) -> pa.Array:
    """The reverse of `encode_column`, without the nulls."""
    if kind.is_text:
        values = _packed.split_bytes_fields(STRING.field, payload).view(_columns.ARROW_TYPES[kind.name])
    elif OF_OUTPUT[kind.name].is_varint:
        values = _columns.from_numpy(_packed.unpack_varints(payload).astype(_columns.NUMPY_TYPES[kind.name]))
    else:
        # A copy, because Arrow's kernels expect aligned values.
        values = _columns.from_numpy(np.frombuffer(payload, _columns.NUMPY_TYPES[kind.name]).copy())
    if len(values) != rows * (kind.width or 1):
        raise WireError(f"{len(values)} values stand where {rows} rows of {kind} should")
    return _columns.with_width(values, kind.width)

"""The element types of a V1 checkpoint, and their values as the payload of a TensorProto field."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from google.protobuf.message import EncodeError
from numpy.typing import ArrayLike, NDArray

from slicebeam._columns import arrays, byte_strings, packed_fields
from slicebeam._columns.types import ARROW_TYPES, NUMPY_TYPES, ValueType
from slicebeam._columns.wire import Buffer, WireError, read_fields
from slicebeam.protos.views_pb2 import StringTensor

# Strings are encoded this many at a time, so that they stay in the processor's cache.
_STRING_BLOCK = 16_384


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
HALF = DType("float16", 19, 13, np.dtype("<f2"))
# TensorFlow marks a quantized array by a structured dtype with one field of that name.
_QUANTIZED = (
    DType("qint8", 11, 7, np.dtype("i1")),
    DType("quint8", 12, 7, np.dtype("u1")),
    DType("qint32", 13, 7, np.dtype("<i4")),
)
_PLAIN = (
    *(FLOAT, DOUBLE, INT32, STRING, INT64, BOOL, HALF),
    DType("uint8", 4, 7, np.dtype("u1")),
    DType("int16", 5, 7, np.dtype("<i2")),
    DType("int8", 6, 7, np.dtype("i1")),
    DType("uint16", 17, 7, np.dtype("<u2")),
    DType("complex64", 8, 9, np.dtype("<c8")),
    DType("complex128", 18, 12, np.dtype("<c16")),
)
BY_CODE = {dtype.code: dtype for dtype in (*_PLAIN, *_QUANTIZED)}
_BY_NUMPY = {dtype.numpy: dtype for dtype in _PLAIN} | {
    np.dtype([(dtype.name, dtype.numpy)]): dtype for dtype in _QUANTIZED
}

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
    "json": STRING,
}


def encode_column(column: pa.Array) -> Buffer:
    """The column's values, a null as zero or empty. Payloads of consecutive rows can simply be joined."""
    kind, values = ValueType.of(column), arrays.flatten(column)
    if kind.is_text:
        strings = values.view(pa.large_binary())
        filled = strings.fill_null(byte_strings.scalar(b"")) if strings.null_count else strings
        return byte_strings.data(packed_fields.bytes_fields(STRING.field, filled))
    numbers = arrays.to_numpy(values)
    return (
        packed_fields.pack_varints(numbers) if OF_OUTPUT[kind.name].is_varint else numbers.view(np.uint8).data
    )


def decode_column(payload: Buffer, kind: ValueType, rows: int) -> pa.Array:
    """The reverse of `encode_column`, without the nulls."""
    if kind.is_text:
        values = packed_fields.split_bytes_fields(STRING.field, payload).view(ARROW_TYPES[kind.name])
    elif OF_OUTPUT[kind.name].is_varint:
        values = arrays.from_numpy(packed_fields.unpack_varints(payload).astype(NUMPY_TYPES[kind.name]))
    else:
        # A copy, because Arrow's kernels expect aligned values.
        values = arrays.from_numpy(np.frombuffer(payload, NUMPY_TYPES[kind.name]).copy())
    if len(values) != rows * (kind.width or 1):
        raise WireError(f"{len(values)} values stand where {rows} rows of {kind} should")
    return arrays.with_width(values, kind.width)


def decode_plain_column(data: Buffer, lengths: Buffer | None, kind: ValueType) -> pa.Array:
    """Decodes a column from a V2 checkpoint, which stores raw values, and strings' lengths separately."""
    if lengths is None:
        values = arrays.from_numpy(np.frombuffer(data, NUMPY_TYPES[kind.name]).copy())
    else:
        offsets = np.append(0, np.cumsum(packed_fields.unpack_varints(lengths), dtype=np.int64))
        values = byte_strings.from_offsets(offsets, data).view(ARROW_TYPES[kind.name])
    return arrays.with_width(values, kind.width)


def encode_array(given: ArrayLike) -> tuple[DType, tuple[int, ...], list[Buffer]]:
    """Returns the type, the shape and the payload's buffers. A ValueError is worded to follow the tensor's name."""
    try:
        array = np.asarray(given)
    except ValueError:
        raise ValueError("is ragged.\nGive an array.") from None
    if array.dtype.kind in "OSUT":
        # From what was given, since NumPy's own strings drop trailing NULs.
        return STRING, array.shape, _encode_strings(np.asarray(given, object).reshape(-1))
    dtype = _BY_NUMPY.get(array.dtype.newbyteorder("<"))
    if dtype is None:
        raise ValueError(
            f"is {array.dtype}, which a V1 checkpoint cannot hold.\n"
            "Cast it to int64 or float32, or view a uint64 as int64."
        )
    flat = np.ascontiguousarray(array[dtype.name] if array.dtype.names else array, dtype.numpy).reshape(-1)
    if dtype.is_varint or dtype is HALF:
        return dtype, array.shape, packed_fields.varint_blocks(flat.view("<u2") if dtype is HALF else flat)
    return dtype, array.shape, [flat.view(np.uint8).data]


def _encode_strings(values: NDArray[Any]) -> list[Buffer]:
    blocks = (values[start : start + _STRING_BLOCK] for start in range(0, len(values), _STRING_BLOCK))
    return list(map(_encode_string_block, blocks))


def _encode_string_block(values: NDArray[Any]) -> Buffer:
    # Protobuf's encoder is three times as fast as Arrow, but takes only bytes, and at most 2 GiB of them.
    with suppress(TypeError, EncodeError):
        return StringTensor(values=values.tolist()).SerializeToString()
    try:
        strings = pa.array(values, pa.large_binary())
    except (pa.ArrowException, UnicodeError):
        strings = None
    if strings is None or strings.null_count:
        raise ValueError("holds objects other than bytes and text.\nGive an array of numbers or of strings.")
    return encode_column(strings)


def decode_array(tensor_proto: Buffer, dtype: DType) -> NDArray[Any]:
    """The values of a TensorProto, flat. They may be a read-only view of it."""
    if dtype.is_string:
        try:
            strings = packed_fields.split_bytes_fields(STRING.field, tensor_proto).to_pylist()
        except WireError:  # Other fields stand among the values.
            strings = [bytes(value) for field, _, value in read_fields(tensor_proto) if field == STRING.field]
        return np.fromiter(strings, object, len(strings))
    parts = [content for field, _, content in read_fields(tensor_proto) if field == dtype.field]
    payload = parts[0] if len(parts) == 1 else b"".join(parts)
    if dtype is HALF:
        return packed_fields.unpack_varints(payload).astype("<u2").view(dtype.numpy)
    if dtype.is_varint:
        return packed_fields.unpack_varints(payload).astype(dtype.numpy)
    if len(payload) % dtype.numpy.itemsize:
        raise WireError("a value is cut short")
    return np.frombuffer(payload, dtype.numpy)

"""Strings and arrays as JSON text, and back, a column at a time. The texts are binary columns of UTF-8."""

import binascii
import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from slicebeam._columns import arrays, byte_strings

# The backslash is first, since the other escapes add more of them.
_ESCAPES = {byte: json.dumps(chr(byte))[1:-1] for byte in (*b'\\"', *range(32))}
_BASE64 = "^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"
_LARGEST_BLOCK = 2**31 - 1


def quoted(strings: pa.Array) -> pa.Array:
    """Each string in quotes, with only the escapes that JSON requires."""
    texts = strings.view(pa.large_binary())
    data = np.frombuffer(byte_strings.data(texts), np.uint8)
    present = set(np.unique(data[(data < 32) | (data == ord('"')) | (data == ord("\\"))]).tolist())
    for byte, escape in _ESCAPES.items():
        if byte in present:
            texts = pc.replace_substring(texts, chr(byte), escape)
    return byte_strings.join(b'"', texts, b'"')


def joined(splits: NDArray[np.int64], items: pa.Array, brackets: bytes = b"[]") -> pa.Array:
    """Each row's items, with commas between them and brackets around them."""
    inside = pc.binary_join(arrays.from_row_splits(splits, items), byte_strings.scalar(b","))
    return byte_strings.join(brackets[:1], inside, brackets[1:])


def parse_arrays(texts: pa.Array, value_type: pa.DataType) -> pa.Array:
    """The lists that these JSON arrays hold. Raises ArrowInvalid unless each text is null or one of them."""
    from pyarrow import json as arrow_json

    if not len(texts):
        return pa.nulls(0, pa.large_list(value_type))
    filled = texts.view(pa.large_binary()).fill_null(byte_strings.scalar(b"null"))
    lines = byte_strings.data(byte_strings.join(b'{"v":', filled, b"}\n"))
    schema = pa.schema([("v", pa.list_(value_type))])
    table = arrow_json.read_json(
        pa.BufferReader(lines),
        arrow_json.ReadOptions(use_threads=False, block_size=min(len(lines), _LARGEST_BLOCK)),
        arrow_json.ParseOptions(schema, newlines_in_values=True, unexpected_field_behavior="error"),
    )
    if len(table) != len(texts):
        raise pa.ArrowInvalid("more text follows the array")
    return table.column(0).cast(pa.large_list(value_type)).combine_chunks()


def to_base64(values: pa.Array) -> pa.Array:
    """Nulls stay null. Each value is filled up to a multiple of three bytes, so that one call encodes them all."""
    filled = values.fill_null(byte_strings.scalar(b""))
    missing = -byte_strings.sizes(filled) % 3
    zeros = byte_strings.from_offsets(np.append(0, np.cumsum(missing)), bytes(int(missing.sum())))
    padded = byte_strings.join(filled, zeros)
    encoded = np.frombuffer(binascii.b2a_base64(byte_strings.data(padded), newline=False), np.uint8).copy()
    offsets = byte_strings.offsets(padded) // 3 * 4
    for count in (1, 2):
        encoded[offsets[1:][missing >= count] - count] = ord("=")
    return arrays.with_validity(byte_strings.from_offsets(offsets, encoded), arrays.validity(values))


def from_base64(texts: pa.Array) -> pa.Array:
    """The reverse of `to_base64`, for texts with no null. Raises ArrowInvalid for one that is not base64."""
    if pc.match_substring_regex(texts, _BASE64).false_count:
        raise pa.ArrowInvalid("a value is not base64")
    decoded = binascii.a2b_base64(bytes(byte_strings.data(texts)).replace(b"=", b"A"))
    offsets = byte_strings.offsets(texts) // 4 * 3
    return byte_strings.parts(
        decoded, offsets[:-1], offsets[1:] - arrays.to_numpy(pc.count_substring(texts, "="))
    )

"""Feast's row keys: the hash of a serialized entity in hexadecimal, `#`, and the view's name.

    version 3: u32(count) | each join key: u32(2) u32(size) name | each value: u32(type) u32(size) bytes
    version 2:              each join key: u32(2) name           | the same

Join keys are sorted by name, and all numbers are little-endian.
"""

import binascii
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from slicebeam._columns import arrays, byte_strings
from slicebeam._columns.types import ValueType
from slicebeam.bigtable._layout.feast.config import FeastKeys
from slicebeam.bigtable._layout.feast.murmur import murmur3_of_rows
from slicebeam.bigtable._layout.feast.values import FIELDS, TIMESTAMP_FIELD, to_seconds
from slicebeam.bigtable._table.reading import KeyRange

ENTITY_TYPES = ("int32", "int64", "string", "bytes")
HASH_DIGITS = 32
HASHED_KEYS = KeyRange(b"0", b"g")
# A regular expression for what precedes the view's name.
HASH_PATTERN = rf"\A[0-9a-f]{{{HASH_DIGITS}}}#"


@dataclass(frozen=True)
class EntityKey:
    view: str
    # Sorted.
    fields: tuple[str, ...]
    version: int
    # Those of the fields that Feast has as times.
    timestamps: frozenset[str]

    salt = None
    salt_bytes = 0
    is_scattered = True

    @classmethod
    def of(cls, keys: FeastKeys) -> "EntityKey":
        entities = frozenset(keys.entities)
        return cls(keys.view, tuple(sorted(entities)), keys.key_version, entities & set(keys.timestamps))

    @property
    def text(self) -> str:
        fields = (f"seconds({name})" if name in self.timestamps else name for name in self.fields)
        return f"{{feast_v{self.version}({', '.join(fields)})}}#{self.view}"

    def render(self, columns: Mapping[str, pa.Array]) -> pa.Array:
        values = (part for name in self.fields for part in self._value(name, columns[name]))
        entities = byte_strings.join(self._names(), *values)
        digits = np.frombuffer(binascii.hexlify(murmur3_of_rows(entities).tobytes()), np.uint8)
        hashes = byte_strings.from_rows(digits.reshape(-1, HASH_DIGITS))
        return arrays.with_nulls_of(entities, byte_strings.join(hashes, f"#{self.view}".encode()))

    def _names(self) -> bytes:
        names, string = [name.encode() for name in self.fields], _u32(FIELDS["string"])
        if self.version == 2:
            return b"".join(string + name for name in names)
        return _u32(len(names)) + b"".join(string + _u32(len(name)) + name for name in names)

    def _value(self, name: str, column: pa.Array) -> Iterator[pa.Array | bytes]:
        """A type has the same number here as its field in a Value."""
        kind, is_time = ValueType.of(column), name in self.timestamps
        yield _u32(TIMESTAMP_FIELD if is_time else FIELDS[kind.name])
        if kind.is_text:
            yield byte_strings.from_rows(byte_strings.sizes(column).astype("<u4"))
            yield column.view(pa.large_binary())
        else:
            numbers = to_seconds(arrays.to_numpy(column)) if is_time else arrays.to_numpy(column)
            yield _u32(numbers.itemsize)
            yield arrays.with_nulls_of(column, byte_strings.from_rows(numbers))


def _u32(number: int) -> bytes:
    return struct.pack("<I", number)

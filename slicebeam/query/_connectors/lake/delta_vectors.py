"""Finds and loads one deletion vector of a Delta table.

deltalake only gives all of a table's vectors at once, at a byte for each row, so workers load their own with pyroaring.
A vector is a magic number and a portable 64-bit Roaring bitmap. In a file, it stands between its size and its CRC-32,
both of 4 big-endian bytes. In the log, it is Z85 text, as is the UUID that names a file.
"""

import base64
import string
import uuid
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slicebeam._base.extras import import_extra
from slicebeam._storage import filesystem
from slicebeam.errors import DataError
from slicebeam.query._connectors.lake.table import check_reachable
from slicebeam.query._connectors.table_formats.delta_log import whole_path

_MAGIC = (1681511377).to_bytes(4, "little")
_UUID_LENGTH = 20
# Z85 is Base85 with other digits.
_FROM_Z85 = str.maketrans(
    string.digits + string.ascii_letters + ".-:+=^!/*?&<>()[]{}@%$#",
    string.digits + string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~",
)


@dataclass(frozen=True)
class DeletionVector:
    name: str
    data_path: str
    # The file that holds it, or else its bytes.
    stored: str | bytes
    offset: int
    size: int
    count: int

    @classmethod
    def of(cls, descriptor: Mapping[str, Any], root: str, data_path: str) -> "DeletionVector":
        kind, text, offset = descriptor["storageType"], descriptor["pathOrInlineDv"], descriptor.get("offset")
        stored: str | bytes
        if kind == "i":
            stored = _from_z85(text)
        elif kind == "u":
            folder, name = text[:-_UUID_LENGTH], uuid.UUID(bytes=_from_z85(text[-_UUID_LENGTH:]))
            stored = filesystem.join(root + folder, f"deletion_vector_{name}.bin")
        elif kind == "p":
            check_reachable(stored := whole_path(root, text), root)
        else:
            raise ValueError(f"a deletion vector has the storage type {kind!r}")
        size, count = descriptor["sizeInBytes"], descriptor["cardinality"]
        # A file starts with a byte for its version.
        return cls(f"{kind}{text}@{offset}", data_path, stored, offset or 1, size, count)

    def rows(self) -> NDArray[np.int64]:
        roaring = import_extra("pyroaring", "delta", f"{self.data_path}: its deletion vector")
        content = self.stored[: self.size] if isinstance(self.stored, bytes) else self._read(self.stored)
        try:
            bitmap = roaring.BitMap64.deserialize(content[4:]) if content.startswith(_MAGIC) else None
        except (ValueError, IndexError):
            bitmap = None
        if bitmap is None or len(bitmap) != self.count:
            raise self._error("damaged")
        return np.frombuffer(bitmap.to_array(), np.int64)

    def _read(self, path: str) -> bytes:
        if not filesystem.stat(path):
            raise self._error("missing")
        with filesystem.explained(path), filesystem.open_read(path) as stream:
            stream.seek(self.offset + 4)
            content, crc = stream.read(self.size), stream.read(4)
        if zlib.crc32(content).to_bytes(4, "big") != crc:
            raise self._error("damaged")
        return content

    def _error(self, state: str) -> DataError:
        place = self.stored if isinstance(self.stored, str) else "the log"
        return DataError(
            f"{self.data_path}: its deletion vector, in {place}, is {state}.\nRestore it from a backup."
        )


def _from_z85(text: str) -> bytes:
    return base64.b85decode(text.translate(_FROM_Z85))

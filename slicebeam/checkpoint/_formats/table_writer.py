"""Writes an SSTable, the sorted key-value file that a checkpoint is, byte for byte as TensorFlow does.

    table   data block ... | empty metaindex block | index block | footer
    block   entry ... | uint32 offset of each restart | uint32 their count | 00 | uint32 masked CRC-32C
    entry   varint shared key bytes | varint other key bytes | varint value size | those key bytes | value
    index   for each data block: a key between it and the next -> its handle
    handle  varint offset | varint size, without the 00 and the CRC
    footer  metaindex handle | index handle | zeros up to 40 bytes | MAGIC

An entry at a restart shares nothing with the key before it. Fixed-size integers are little-endian.
"""

import struct
from collections.abc import Iterable
from typing import BinaryIO

from slicebeam._columns.crc import crc32c, mask
from slicebeam._columns.wire import Buffer, varint

MAGIC = bytes.fromhex("57fb808b247547db")
FOOTER_BYTES = 48
BLOCK_BYTES = 262_144
# An entry of this size shares its block with no other.
OWN_BLOCK_BYTES = 2 * BLOCK_BYTES
TRAILER_BYTES = 5
_RESTART_INTERVAL = 16


class _BlockWriter:
    """One block, streamed to the file as it grows, so that a value of any size needs no buffer."""

    def __init__(self, file: BinaryIO, restart_interval: int) -> None:
        self._file = file
        self._restart_interval = restart_interval
        self._restarts = [0]
        self._last_key = b""
        self._crc = 0
        self.entries = 0
        self.written = 0

    @property
    def size(self) -> int:
        return self.written + 4 * len(self._restarts) + 4

    def start_entry(self, key: bytes, value_size: int) -> None:
        shared = 0
        if self.entries % self._restart_interval:
            shared = _shared_size(self._last_key, key)
        elif self.entries:
            self._restarts.append(self.written)
        self.write(varint(shared) + varint(len(key) - shared) + varint(value_size) + key[shared:])
        self._last_key = key
        self.entries += 1

    def write(self, data: Buffer) -> None:
        self._file.write(data)
        self._crc = crc32c(data, self._crc)
        self.written += len(data)

    def finish(self) -> int:
        """Returns the size that the block's handle holds."""
        size = self.size
        self.write(struct.pack(f"<{len(self._restarts) + 1}IB", *self._restarts, len(self._restarts), 0))
        self._file.write(struct.pack("<I", mask(self._crc)))
        return size


class SSTableWriter:
    """Takes entries in the order of their keys. Offsets count from where the file stood at the start."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._block = _BlockWriter(file, _RESTART_INTERVAL)
        self._block_offset = 0
        self._last_key: bytes | None = None
        self._unindexed: bytes | None = None
        self._index: list[tuple[bytes, bytes]] = []

    def add(self, key: bytes, size: int, buffers: Iterable[Buffer]) -> int:
        """Adds a value of `size` bytes, given in buffers. Returns the offset at which it starts."""
        self._start(key, len(key) + size >= OWN_BLOCK_BYTES)
        self._block.start_entry(key, size)
        start = self._block.written
        for buffer in buffers:
            self._block.write(buffer)
        if self._block.written - start != size:
            raise ValueError(f"the value of {key!r} has {self._block.written - start} bytes, not {size}")
        start += self._block_offset
        if self._block.size >= BLOCK_BYTES:
            self._flush()
        return start

    def add_block(self, key: bytes, stored: Iterable[Buffer]) -> None:
        """Adds the finished block of one large entry, with its checksum, as another table has it."""
        self._start(key, has_own_block=True)
        size = 0
        for buffer in stored:
            self._file.write(buffer)
            size += len(buffer)
        self._unindexed = self._placed(size - TRAILER_BYTES)

    def finish(self) -> int:
        """Returns the table's size."""
        self._flush()
        if self._unindexed is not None:
            self._index.append((_successor(self._last_key or b""), self._unindexed))
        metaindex_handle = self._close(_BlockWriter(self._file, _RESTART_INTERVAL))
        index = _BlockWriter(self._file, restart_interval=1)
        for key, handle in self._index:
            index.start_entry(key, len(handle))
            index.write(handle)
        handles = metaindex_handle + self._close(index)
        self._file.write(handles.ljust(FOOTER_BYTES - len(MAGIC), b"\0") + MAGIC)
        return self._block_offset + FOOTER_BYTES

    def _start(self, key: bytes, has_own_block: bool) -> None:
        if self._last_key is not None and key <= self._last_key:
            raise ValueError(f"key {key!r} does not sort after {self._last_key!r}")
        if has_own_block:
            self._flush()
        if self._unindexed is not None:
            self._index.append((_separator(self._last_key or b"", key), self._unindexed))
            self._unindexed = None
        self._last_key = key

    def _flush(self) -> None:
        if self._block.entries:
            self._unindexed = self._close(self._block)
            self._block = _BlockWriter(self._file, _RESTART_INTERVAL)

    def _close(self, block: _BlockWriter) -> bytes:
        return self._placed(block.finish())

    def _placed(self, size: int) -> bytes:
        """The handle of the block that has just been written."""
        handle = varint(self._block_offset) + varint(size)
        self._block_offset += size + TRAILER_BYTES
        return handle


def _shared_size(one: bytes, other: bytes) -> int:
    """The length of their common prefix."""
    size = min(len(one), len(other))
    differing = int.from_bytes(one[:size]) ^ int.from_bytes(other[:size])
    return size - (differing.bit_length() + 7) // 8


def _separator(low: bytes, high: bytes) -> bytes:
    """A short key that is at least `low` and below `high`."""
    at = _shared_size(low, high)
    if at < min(len(low), len(high)) and low[at] + 1 < high[at]:
        return low[:at] + bytes([low[at] + 1])
    return low


def _successor(key: bytes) -> bytes:
    """A short key that is at least `key`."""
    at = len(key) - len(key.lstrip(b"\xff"))
    return key[:at] + bytes([key[at] + 1]) if at < len(key) else key

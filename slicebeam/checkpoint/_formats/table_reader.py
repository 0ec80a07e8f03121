"""Reads the SSTables that `table_writer` describes. It checks every checksum and offset before using it."""

import bisect
import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

import pyarrow as pa

from slicebeam._columns.crc import crc32c, mask
from slicebeam._columns.wire import WireError, read_varint, varint
from slicebeam._storage import filesystem
from slicebeam.checkpoint._formats.table_writer import (
    BLOCK_BYTES,
    FOOTER_BYTES,
    MAGIC,
    OWN_BLOCK_BYTES,
    TRAILER_BYTES,
)
from slicebeam.errors import DataError

# TensorFlow writes plain blocks. Some of the first published checkpoints have Snappy ones.
_PLAIN, _SNAPPY = 0, 1
# Snappy expands 3 bytes to at most 64, so a block that claims a higher ratio is damaged.
MAX_EXPANSION = 22
# How a plain block of one entry ends, before its checksum: one restart, at 0.
_ONE_ENTRY_END = struct.pack("<IIB", 0, 1, _PLAIN)
_CRC_BYTES = 4


class Handle(NamedTuple):
    """A block's place in the file."""

    offset: int
    size: int

    @property
    def end(self) -> int:
        return self.offset + self.size + TRAILER_BYTES


class TableFile:
    """A file of one or more tables. They share one cached block, so memory does not grow with their number."""

    def __init__(self, stream: BinaryIO, path: str) -> None:
        self._stream, self.path = stream, path
        self.size = stream.seek(0, io.SEEK_END) or stream.tell()
        self._held: tuple[Handle, memoryview] | None = None
        self._plain: set[Handle] = set()

    def damaged(self, offset: int, cause: str) -> DataError:
        return DataError(
            f"{self.path}, offset {offset}: {cause}.\n"
            "The file is damaged, cut short or not a checkpoint: restore it, or write it again."
        )

    @contextmanager
    def parsing(self, offset: int) -> Iterator[None]:
        try:
            yield
        except WireError as error:
            raise self.damaged(offset, str(error)) from error

    def read(self, offset: int, size: int) -> bytes:
        if offset < 0 or offset + size > self.size:
            raise self.damaged(max(offset, 0), "the file is too short for what should stand here")
        try:
            self._stream.seek(offset)
            data = self._stream.read(size)
        except OSError as error:
            raise filesystem.explain(error, self.path) from error
        if len(data) < size:
            raise self.damaged(offset, "the file shrank while it was read")
        return data

    def block(self, handle: Handle) -> memoryview:
        if self._held is None or self._held[0] != handle:
            self._held = None
            self._held = handle, self._load(handle)
        return self._held[1]

    def block_range(self, handle: Handle, start: int, stop: int) -> memoryview:
        """Returns a byte range of a block. If the block was verified earlier, only that range is read."""
        if handle in self._plain and (self._held is None or self._held[0] != handle):
            return memoryview(self.read(handle.offset + start, stop - start))
        return self.block(handle)[start:stop]

    def stored_block(self, handle: Handle) -> Iterator[bytes]:
        """The block with its checksum, in parts that stay in the processor's cache. Damage shows only at the end."""
        crc, end = 0, handle.end - _CRC_BYTES
        for offset in range(handle.offset, end, BLOCK_BYTES):
            yield (part := self.read(offset, min(BLOCK_BYTES, end - offset)))
            crc = crc32c(part, crc)
        self._check(handle, crc, stored := self.read(end, _CRC_BYTES))
        yield stored

    def _check(self, handle: Handle, crc: int, stored: bytes | memoryview) -> None:
        if mask(crc) != int.from_bytes(stored, "little"):
            raise self.damaged(handle.offset, "this block's checksum does not match")

    def _load(self, handle: Handle) -> memoryview:
        stored = memoryview(self.read(handle.offset, handle.size + TRAILER_BYTES))
        self._check(handle, crc32c(stored[:-_CRC_BYTES]), stored[-_CRC_BYTES:])
        content, compression = stored[: handle.size], stored[handle.size]
        if compression == _PLAIN:
            self._plain.add(handle)
            return content
        try:
            size = read_varint(content, 0)[0]
            if compression == _SNAPPY and size <= MAX_EXPANSION * handle.size:
                return memoryview(pa.decompress(content, size, codec="snappy", asbytes=True))
        except (WireError, OSError, pa.ArrowException):
            pass
        raise self.damaged(handle.offset, "this block cannot be decompressed")


class SSTableReader:
    """The table between two offsets. Opening it reads only its footer and index."""

    def __init__(self, file: TableFile, start: int, stop: int) -> None:
        self.file, self.start, self.stop = file, start, stop
        footer_at = stop - FOOTER_BYTES
        footer = file.read(footer_at, FOOTER_BYTES) if 0 <= start <= footer_at else b""
        if not footer.endswith(MAGIC):
            raise file.damaged(max(footer_at, 0), "no checkpoint table ends here")
        with file.parsing(footer_at):
            self._metaindex, position = self._handle(footer, 0)
            index, position = self._handle(footer, position)
        # The footer has no checksum, so every byte of it must be the one expected.
        is_plain = footer[position - 1] and not any(footer[position : -len(MAGIC)])
        if not is_plain or (self._metaindex.end, index.end) != (index.offset, footer_at):
            raise file.damaged(footer_at, f"the footer does not fit a table that starts at {start}")
        entries = self._parse(index)
        self._last_keys = list(entries)
        with file.parsing(index.offset):
            self._blocks = [
                self._handle(file.block_range(index, *bounds), 0)[0] for bounds in entries.values()
            ]
        ends = [start, *(block.end for block in self._blocks)]
        if ends != [block.offset for block in (*self._blocks, self._metaindex)]:
            raise file.damaged(index.offset, "the index does not cover the table")
        self._parsed: tuple[Handle, dict[bytes, tuple[int, int]]] | None = None
        self._counts: dict[Handle, int] = {}

    def value(self, key: bytes) -> tuple[memoryview, int]:
        """The value of a key that must be there, and the offset of its block."""
        number = bisect.bisect_left(self._last_keys, key)
        if number < len(self._blocks) and (bounds := self._entries(self._blocks[number]).get(key)):
            return self.file.block_range(self._blocks[number], *bounds), self._blocks[number].offset
        raise self.file.damaged(self.start, "the table lacks an entry that it should have")

    def own_block(self, key: bytes) -> Iterator[bytes] | None:
        """The stored block of a large entry that has one to itself, if it is just as we would write it."""
        number = bisect.bisect_left(self._last_keys, key)
        # An object store charges for each read, so it gets one for the whole block.
        if number == len(self._blocks) or filesystem.is_remote(self.file.path):
            return None
        block, head = self._blocks[number], varint(0) + varint(len(key))
        # What is left for the value, and the varint of its size.
        room = block.end - _CRC_BYTES - len(_ONE_ENTRY_END) - block.offset - len(head) - len(key)
        size = room - len(varint(room))
        head += varint(size) + key
        if (
            len(key) + size < OWN_BLOCK_BYTES
            or size + len(varint(size)) != room
            or self.file.read(block.offset, len(head)) != head
            or self.file.read(block.offset + len(head) + size, len(_ONE_ENTRY_END)) != _ONE_ENTRY_END
        ):
            return None
        self._counts[block] = 1
        return self.file.stored_block(block)

    def verify(self) -> int:
        """Checks the blocks that have not been read yet. Returns the number of entries."""
        self.file.block(self._metaindex)
        return sum(self._counts.get(block) or len(self._entries(block)) for block in self._blocks)

    def _handle(self, data: bytes | memoryview, position: int) -> tuple[Handle, int]:
        offset, position = read_varint(data, position)
        size, position = read_varint(data, position)
        return Handle(self.start + offset, size), position

    def _entries(self, block: Handle) -> dict[bytes, tuple[int, int]]:
        if self._parsed is None or self._parsed[0] != block:
            self._parsed = block, self._parse(block)
            self._counts[block] = len(self._parsed[1])
        return self._parsed[1]

    def _parse(self, block: Handle) -> dict[bytes, tuple[int, int]]:
        """Each key, and where in the block its value starts and stops."""
        content = self.file.block(block)
        end = len(content) - 4 - 4 * int.from_bytes(content[-4:], "little")
        entries: dict[bytes, tuple[int, int]] = {}
        key, position, key_bytes = b"", 0, 0
        with self.file.parsing(block.offset):
            while position < end:
                shared, position = read_varint(content, position)
                unshared, position = read_varint(content, position)
                size, position = read_varint(content, position)
                previous, key = key, key[:shared] + content[position : position + unshared]
                position += unshared + size
                # Prefix sharing restarts every 16 keys, which bounds the total size of the keys in a valid block.
                key_bytes += len(key)
                if shared > len(previous) or (entries and key <= previous) or key_bytes > 32 * len(content):
                    raise WireError("this block's keys are malformed")
                entries[key] = position - size, position
            if position != end:
                raise WireError("this block's entries overrun it")
        return entries

"""Records on disk, sorted into buckets by the top bits of their hash, so that any range of buckets can be read alone.

    segment   bounds | the records' fields | their strings
    bounds    for each of the segment's buckets and one more: its first record and first string byte, as two int64

A snapshot's index is stored in this format, so a change to it needs a new version of that index.
"""

import os
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slicebeam._columns import arrays, byte_strings
from slicebeam._columns.crc import crc32c
from slicebeam._columns.wire import Buffer
from slicebeam._steps.exchange.records import Records
from slicebeam._storage import filesystem
from slicebeam._storage.downloads import explained_disk
from slicebeam._storage.ranges import Range, read_ranges
from slicebeam.checkpoint._chunks.shard_file import open_chunks, require_file
from slicebeam.errors import DataError

BUCKET_SHIFT = 20
ALL_BUCKETS = range(1 << (32 - BUCKET_SHIFT))
_BOUND_BYTES = 16
_BLOCK_RECORDS = 16_384


class Segment(NamedTuple):
    path: str
    offset: int
    size: int
    crc: int
    records: int
    buckets: range
    # Added to the records' `row` as they are read. A writer can number only its own rows.
    first_row: int = 0


class SegmentWriter:
    """Holds records until they reach `held_bytes`. Records with one hash stay in the order in which they were added."""

    def __init__(self, file: BinaryIO, path: str, held_bytes: int, buckets: range = ALL_BUCKETS) -> None:
        self.path, self.buckets = path, buckets
        self.segments: list[Segment] = []
        self._file, self._limit = file, held_bytes
        self._held: list[Records] = []
        self._size = self._held_bytes = 0

    def add(self, records: Records) -> None:
        if len(records):
            self._held.append(records)
            self._held_bytes += records.nbytes
        if self._held_bytes >= self._limit:
            self.flush()

    def flush(self) -> None:
        if not self._held:
            return
        records = Records.concat(self._held[0].fields.dtype, self._held)
        self._held, self._held_bytes = [], 0
        buckets = ((records["hash"] >> BUCKET_SHIFT) - self.buckets.start).astype(np.uint16)
        counts = [np.bincount(buckets, weights, len(self.buckets)) for weights in (None, records["size"])]
        bounds = np.zeros((len(self.buckets) + 1, 2), np.int64)
        np.cumsum(np.stack(counts, axis=1), axis=0, dtype=np.int64, out=bounds[1:])
        start, crc = self._size, 0
        for block in chain([_bytes(bounds)], _in_order(records, np.argsort(buckets, kind="stable"))):
            self.write_aside(block)
            crc = crc32c(block, crc)
        self.segments.append(Segment(self.path, start, self._size - start, crc, len(records), self.buckets))

    def write_aside(self, block: Buffer) -> int:
        """Puts other bytes into the same file, between segments, and returns their offset."""
        self._file.write(block)
        self._size += len(block)
        return self._size - len(block)


def _in_order(records: Records, order: NDArray[np.intp]) -> Iterator[Buffer]:
    """The fields and then the strings, in blocks that reuse their memory and stay in the processor's cache."""
    blocks = [order[at : at + _BLOCK_RECORDS] for at in range(0, len(order), _BLOCK_RECORDS)]
    yield from (_bytes(records.fields.take(block)) for block in blocks)
    yield from (byte_strings.data(records.strings.take(arrays.from_numpy(block))) for block in blocks)


@contextmanager
def new_segment_file(folder: str, held_bytes: int, durable: bool = False) -> Iterator[SegmentWriter]:
    """The file has a name of its own, so that two attempts at one task never meet."""
    path = filesystem.join(folder, f"{uuid.uuid4().hex}.segments")
    with filesystem.publish(path, durable) as file:
        writer = SegmentWriter(file, path, held_bytes)
        yield writer
        writer.flush()


def read_segment(segment: Segment, dtype: np.dtype[Any], buckets: range, verified: bool = False) -> Records:
    """Its records in these buckets. A `verified` read fetches the whole segment, to compare its checksum."""
    own = segment.buckets
    start, stop = (min(max(bucket - own.start, 0), len(own)) for bucket in (buckets.start, buckets.stop))
    fields_at = (len(own) + 1) * _BOUND_BYTES
    strings_at = fields_at + segment.records * dtype.itemsize
    with open_chunks(segment.path) as file:
        whole = _read_checked(file, segment) if verified or stop - start == len(own) else None

        def read(begin: int, end: int) -> memoryview:
            return (
                whole[begin:end]
                if whole
                else read_exactly(file, segment.path, segment.offset + begin, end - begin)
            )

        bounds = np.frombuffer(read(start * _BOUND_BYTES, (stop + 1) * _BOUND_BYTES), np.int64).reshape(-1, 2)
        (first, first_byte), (end, end_byte) = bounds[[0, -1]].tolist()
        stored = read(fields_at + first * dtype.itemsize, fields_at + end * dtype.itemsize)
        strings = read(strings_at + first_byte, strings_at + end_byte)
    fields = np.frombuffer(stored, np.uint8).copy().view(dtype)
    if segment.first_row:
        fields["row"] += segment.first_row
    offsets = np.zeros(len(fields) + 1, np.int64)
    np.cumsum(fields["size"], dtype=np.int64, out=offsets[1:])
    if offsets[-1] != len(strings):
        raise _damaged(segment.path, segment.offset)
    return Records(fields, byte_strings.from_offsets(offsets, bytes(strings)))


@contextmanager
def local_segments(segments: Sequence[Segment]) -> Iterator[Sequence[Segment]]:
    """Downloads remote segments, each with one read, before they are read a few buckets at a time."""
    if not segments or not filesystem.is_remote(segments[0].path):
        yield segments
        return
    with tempfile.TemporaryDirectory(prefix="slicebeam-") as folder:
        path, copies = os.path.join(folder, "segments"), []
        fetched = read_ranges(Range(one.path, one.offset, one.size) for one in segments)
        with explained_disk(), open(path, "wb") as copy:
            for segment, data in zip(segments, fetched, strict=True):
                if len(data) != segment.size or crc32c(data) != segment.crc:
                    require_file(segment.path)
                    raise _damaged(segment.path, segment.offset)
                copies.append(segment._replace(path=path, offset=copy.tell()))
                copy.write(data)
        yield copies


def read_exactly(file: BinaryIO, path: str, offset: int, size: int) -> memoryview:
    with filesystem.explained(path):
        file.seek(offset)
        data = file.read(size) if size else b""
    if len(data) != size:
        raise _damaged(path, offset)
    return memoryview(data)


def _read_checked(file: BinaryIO, segment: Segment) -> memoryview:
    data = read_exactly(file, segment.path, segment.offset, segment.size)
    if crc32c(data) != segment.crc:
        raise _damaged(segment.path, segment.offset)
    return data


def _bytes(array: NDArray[Any]) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _damaged(path: str, offset: int) -> DataError:
    return DataError(
        f"{path}, offset {offset}: this file of the run has changed.\nCheck the storage, then export again."
    )

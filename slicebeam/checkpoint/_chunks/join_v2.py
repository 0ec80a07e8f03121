"""Joins chunks into a V2 checkpoint: workers write its data files in parallel, and then one writes the index.

    data      for numbers, a slice's values, little-endian; for strings, a whole tensor's lengths as varints,
              the masked CRC-32C of those lengths as uint32s, and its bytes
    index     a table. Empty key: 1 number of data files, 3{1 producer}. A tensor's name or a `slice_key`:
              1 dtype, 2 shape, 3 data file, 4 offset, 5 size, 6 masked CRC-32C, 7 slices

TensorFlow cannot restore strings from slices, so each string tensor has one data file, and one writer.
"""

import itertools
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from slicebeam._columns import arrays, byte_strings, packed_fields
from slicebeam._columns.crc import crc32c, mask
from slicebeam._columns.types import ValueType
from slicebeam._columns.wire import FIXED32, Buffer, bytes_field, number_field, varint
from slicebeam._storage import filesystem
from slicebeam.checkpoint._chunks import list_pieces
from slicebeam.checkpoint._chunks.join_v1 import TensorInfo
from slicebeam.checkpoint._chunks.shard_file import (
    VALID_SUFFIX,
    Chunk,
    Piece,
    tensor_shape,
    values_before,
)
from slicebeam.checkpoint._chunks.transpose import TensorReader, windows
from slicebeam.checkpoint._formats import dtypes
from slicebeam.checkpoint._formats.slice_extents import WHOLE
from slicebeam.checkpoint._formats.slice_writer import extents_message, shape_message, slice_key
from slicebeam.checkpoint._formats.table_writer import SSTableWriter
from slicebeam.checkpoint._formats.v2 import INDEX_SUFFIX


@dataclass(frozen=True)
class DataFile:
    """What one file is to hold: these tensors' values from these chunks, which are numbered within the run."""

    number: int
    suffix: str
    types: Mapping[str, ValueType]
    chunks: Mapping[int, Chunk]
    # By list output, then by chunk: the number of values before it.
    values_before: Mapping[str, Mapping[int, int]] = field(default_factory=dict)


class Region(NamedTuple):
    """Where one tensor's rows lie in one data file."""

    file: int
    offset: int
    size: int
    crc: int
    rows: int


@dataclass
class Written:
    """What one data file holds, which is all that `write_index` needs to know of it."""

    number: int
    regions: dict[str, Region] = field(default_factory=dict)
    # By chunk number, then by tensor.
    pieces: dict[int, dict[str, Piece]] = field(default_factory=dict)


def with_validity_tensors(types: Mapping[str, ValueType], chunks: Sequence[Chunk]) -> dict[str, ValueType]:
    """The types of the outputs' pieces, and of a `NAME/valid` tensor for each output that has a null."""
    stored = {name for chunk in chunks for name in chunk.pieces}
    valid = {name + VALID_SUFFIX: ValueType("bool") for name in types if name + VALID_SUFFIX in stored}
    return list_pieces.piece_types(types) | valid


def plan_data_files(
    types: Mapping[str, ValueType], chunks: Sequence[Chunk], file_bytes: int
) -> list[DataFile]:
    """Divides the numeric tensors into files of about `file_bytes`, and gives each string tensor its own file."""
    numbers = {name: kind for name, kind in with_validity_tensors(types, chunks).items() if not kind.is_text}
    sizes = np.cumsum(
        [sum(one.size for name, one in chunk.pieces.items() if name in numbers) for chunk in chunks]
    )
    groups = np.split(np.arange(len(chunks)), np.flatnonzero(np.diff(sizes // file_bytes)) + 1)
    contents = [(numbers, {number: chunks[number] for number in group.tolist()}) for group in groups]
    for name, kind in list_pieces.piece_types(types).items():
        if kind.is_text:
            own = {
                at: Chunk(one.path, {name: one.pieces[name]})
                for at, one in enumerate(chunks)
                if name in one.pieces
            }
            contents.append(({name: kind}, own))
    before = {name: values_before(chunks, name) for name, kind in types.items() if kind.is_list}
    return [
        DataFile(
            at,
            f".data-{at:05}-of-{len(contents):05}",
            held,
            own,
            {name: {number: before[name][number] for number in own} for name in before.keys() & held.keys()},
        )
        for at, (held, own) in enumerate(contents)
    ]


def group_data_files(files: Sequence[DataFile], task_bytes: int) -> list[list[DataFile]]:
    """The files of each task. Small string tensors share one, or each would make a request for every chunk."""
    strings = {name: file for file in files for name, kind in file.types.items() if kind.is_text}
    # By name, as they lie in a chunk.
    sizes = {
        name: sum(chunk.pieces[name].size for chunk in strings[name].chunks.values())
        for name in sorted(strings)
    }
    # Strings come first, since one of them may be the longest task.
    return [
        *([strings[name] for name in window] for window in windows(sizes, task_bytes)),
        *([file] for file in files if strings.keys().isdisjoint(file.types)),
    ]


def write_data_files(
    prefix: str, files: Sequence[DataFile], window_bytes: int, on_piece: Callable[[], None]
) -> list[Written]:
    chunks = [chunk for file in files for chunk in file.chunks.values()]
    order = [name for file in files for name in file.types]
    written = []
    with closing(TensorReader(chunks, order, window_bytes, on_piece)) as reader:
        for file in files:
            with filesystem.publish(prefix + file.suffix) as stream:
                writer = _DataWriter(stream, file, reader)
                for name, kind in file.types.items():
                    writer.add(name, kind)
            written.append(writer.written)
    return written


class _DataWriter:
    def __init__(self, stream: BinaryIO, task: DataFile, reader: TensorReader) -> None:
        self._stream, self._task, self._reader = stream, task, reader
        self._size = self._crc = 0
        self.written = Written(task.number, pieces={number: {} for number in task.chunks})

    def add(self, name: str, kind: ValueType) -> None:
        start, rows, self._crc = self._size, 0, 0
        lengths = self._add_lengths(name, kind) if kind.is_text else {}
        before = self._task.values_before.get(name)
        if before is not None and self._task.number == 0:  # The row splits start with a zero.
            rows, self._crc = 1, self._write(bytes(8))[2]
        for number, column in self._columns(name, kind):
            values = (
                arrays.flatten(column) if before is None else list_pieces.moved_on(column, before[number])
            )
            data = byte_strings.data(values) if kind.is_text else arrays.to_numpy(values).view(np.uint8).data
            self._crc = crc32c(data, self._crc)
            place = self._write(data)
            if name in self._task.chunks[number].pieces:
                self.written.pieces[number][name] = Piece(
                    *place, len(column), self._task.suffix, lengths.get(number)
                )
            rows += len(column)
        self.written.regions[name] = Region(self._task.number, start, self._size - start, self._crc, rows)

    def _add_lengths(self, name: str, kind: ValueType) -> dict[int, tuple[int, int, int]]:
        places = {}
        for number, column in self._columns(name, kind):
            sizes = byte_strings.sizes(arrays.flatten(column))
            self._crc = crc32c(sizes.astype("<u4").view(np.uint8).data, self._crc)
            places[number] = self._write(packed_fields.pack_varints(sizes))
        if places:
            checksum = struct.pack("<I", mask(self._crc))
            self._crc = crc32c(checksum, self._crc)
            self._write(checksum)
        return places

    def _columns(self, name: str, kind: ValueType) -> Iterator[tuple[int, pa.Array]]:
        """Yields the tensor's column from each chunk. A chunk without nulls gives an all-true validity column."""
        owner = name.removesuffix(VALID_SUFFIX)
        own = {at: one for at, one in self._task.chunks.items() if name in one.pieces or owner in one.pieces}
        for (number, chunk), payload in zip(
            own.items(), self._reader.payloads(list(own.values()), name), strict=True
        ):
            yield (
                number,
                dtypes.decode_column(
                    payload, kind, chunk.pieces[name if name in chunk.pieces else owner].rows
                ),
            )

    def _write(self, data: Buffer) -> tuple[int, int, int]:
        self._stream.write(data)
        self._size += len(data)
        return self._size - len(data), len(data), crc32c(data)


def write_index(
    prefix: str, types: Mapping[str, ValueType], chunks: Sequence[Chunk], files: Sequence[Written]
) -> tuple[dict[str, TensorInfo], list[Chunk]]:
    """Publishes the checkpoint. Returns its tensors, and the chunks as they lie in it."""
    files = sorted(files, key=lambda file: file.number)
    entries = {b"": number_field(1, len(files)) + bytes_field(3, number_field(1, 1))}
    tensors = {}
    for piece, kind in with_validity_tensors(types, chunks).items():
        name = list_pieces.tensor_name(piece, types)
        every = [file.regions[piece] for file in files if piece in file.regions]
        regions, dtype = [one for one in every if one.rows] or every[:1], dtypes.OF_OUTPUT[kind.name]
        tensors[name] = TensorInfo(dtype.name, tensor_shape(kind, sum(region.rows for region in regions)))
        if len(regions) == 1:
            entries[name.encode()] = _entry(kind, regions[0])
            continue
        entries[name.encode()] = _typed(kind, tensors[name].shape[0])
        for start, region in zip(
            itertools.accumulate((one.rows for one in regions), initial=0), regions, strict=False
        ):
            extents = ((start, region.rows), *[WHOLE] * bool(kind.width))
            entries[name.encode()] += bytes_field(7, extents_message(extents))
            entries[slice_key(name.encode(), extents)] = _entry(kind, region)
    with filesystem.publish(prefix + INDEX_SUFFIX) as stream:
        table = SSTableWriter(stream)
        for key, value in sorted(entries.items()):
            table.add(key, len(value), [value])
        table.finish()
    placed: list[dict[str, Piece]] = [{} for _ in chunks]
    for file in files:
        for number, pieces in file.pieces.items():
            placed[number] |= pieces
    return tensors, [Chunk(prefix, pieces) for pieces in placed]


def _typed(kind: ValueType, rows: int) -> bytes:
    return number_field(1, dtypes.OF_OUTPUT[kind.name].code) + bytes_field(
        2, shape_message(tensor_shape(kind, rows))
    )


def _entry(kind: ValueType, region: Region) -> bytes:
    place = number_field(3, region.file) + number_field(4, region.offset) + number_field(5, region.size)
    return _typed(kind, region.rows) + place + varint(6 << 3 | FIXED32) + struct.pack("<I", mask(region.crc))

"""Joins chunks into one V1 checkpoint with a single slice for each tensor.

`tf.train.load_checkpoint` refuses a V1 tensor of several slices. The descriptors give every length in advance,
so the encoded values stream from the chunks into that one slice, undecoded.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from slicebeam._base.sizes import Sizes
from slicebeam._base.text import byte_size, quote
from slicebeam._columns.crc import crc32c
from slicebeam._columns.types import ValueType
from slicebeam._columns.wire import Buffer, varint
from slicebeam._storage import filesystem
from slicebeam.checkpoint._chunks import list_pieces
from slicebeam.checkpoint._chunks.shard_file import (
    VALID_SUFFIX,
    Chunk,
    Piece,
    read_chunk,
    tensor_shape,
    values_before,
)
from slicebeam.checkpoint._chunks.transpose import TensorReader
from slicebeam.checkpoint._formats import dtypes
from slicebeam.checkpoint._formats.slice_writer import MAX_SLICE_BYTES, Slice, write_slices
from slicebeam.errors import JobError

_FIRST_SPLIT = varint(0)


@dataclass(frozen=True)
class TensorInfo:
    dtype: str
    shape: tuple[int, ...]


class Totals(NamedTuple):
    """By tensor: its number of rows, and the bytes of its encoded values."""

    lengths: Counter[str]
    sizes: Counter[str]


def totals(chunks: Sequence[Chunk]) -> Totals:
    found = Totals(Counter(), Counter())
    for chunk in chunks:
        found.lengths.update({name: piece.rows for name, piece in chunk.pieces.items()})
        found.sizes.update({name: piece.size for name, piece in chunk.pieces.items()})
    return found


def check_fits(sizes: Counter[str]) -> None:
    for name, size in sizes.most_common(1):
        if size > MAX_SLICE_BYTES:
            name = name.removesuffix(list_pieces.VALUES_PIECE)
            raise JobError(
                f"Output {quote(name)} takes {byte_size(size)}, and TensorFlow loads at most 2 GiB from a V1 tensor.\n"
                'Export it with a job that sets "checkpoint_format: v2".'
            )


def concat_chunks(
    path: str,
    types: Mapping[str, ValueType],
    chunks: Sequence[Chunk],
    on_piece: Callable[[], None] = lambda: None,
    window_bytes: int = Sizes.window_bytes,
) -> tuple[dict[str, TensorInfo], list[Chunk]]:
    """Publishes one tensor for each of `types`, and `NAME/valid` for each that has a null.

    Returns the tensors, and the chunks as they lie in the checkpoint.
    """
    sizes, stored = totals(chunks).sizes, list_pieces.piece_types(types)
    splits = {name: _RowSplits(name, chunks) for name, kind in types.items() if kind.is_list}
    check_fits(sizes | Counter({name: one.size for name, one in splits.items()}))
    # The table holds its tensors in the order of their names' bytes.
    order = sorted(
        (name for name in sizes if {name, name.removesuffix(VALID_SUFFIX)} & stored.keys()),
        key=lambda name: list_pieces.tensor_name(name, types).encode(),
    )
    with (
        closing(TensorReader(chunks, order, window_bytes, on_piece)) as reader,
        filesystem.publish(path) as file,
    ):
        slices = _slices(types, chunks, reader, splits)
        _, starts = write_slices(file, list(slices.values()))
    offsets = Counter(dict(zip(slices, starts, strict=True)))
    offsets.update(dict.fromkeys(splits, len(_FIRST_SPLIT)))
    placed = []
    for number, chunk in enumerate(chunks):
        pieces = {
            name: splits[name].pieces[number] if name in splits else one for name, one in chunk.pieces.items()
        }
        placed.append(Chunk(path, {name: one._replace(offset=offsets[name]) for name, one in pieces.items()}))
        for name, piece in pieces.items():
            offsets[name] += piece.size
            if name + VALID_SUFFIX not in chunk.pieces:
                offsets[name + VALID_SUFFIX] += piece.rows
    return {one.name.decode(): TensorInfo(one.dtype.name, one.shape) for one in slices.values()}, placed


class _RowSplits:
    """The row splits of one list output, which unlike other values change as their chunks are joined."""

    def __init__(self, name: str, chunks: Sequence[Chunk]) -> None:
        self._name, self._before = name, values_before(chunks, name)
        self._chunks = {number: chunk for number, chunk in enumerate(chunks) if name in chunk.pieces}
        self.size = len(_FIRST_SPLIT) + sum(map(self._size, self._chunks))
        # By chunk, once it is written.
        self.pieces: dict[int, Piece] = {}

    def payloads(self, reader: TensorReader) -> Iterator[Buffer]:
        yield _FIRST_SPLIT
        stored = reader.payloads(list(self._chunks.values()), self._name)
        for (number, chunk), payload in zip(self._chunks.items(), stored, strict=True):
            rows = chunk.pieces[self._name].rows
            moved = self._encoded(number, dtypes.decode_column(payload, ValueType("int64"), rows))
            self.pieces[number] = Piece(0, len(moved), crc32c(moved), rows)
            yield moved

    def _size(self, number: int) -> int:
        """Only the few chunks in which the varints grow by a byte must be read for this."""
        chunk, (least, most) = (
            self._chunks[number],
            (len(varint(one)) for one in self._before[number : number + 2]),
        )
        if least == most:
            return least * chunk.pieces[self._name].rows
        ends = read_chunk(
            Chunk(chunk.path, {self._name: chunk.pieces[self._name]}), {self._name: ValueType("int64")}
        )
        return len(self._encoded(number, ends[self._name]))

    def _encoded(self, number: int, ends: pa.Array) -> Buffer:
        return dtypes.encode_column(list_pieces.moved_on(ends, self._before[number]))


def _slices(
    types: Mapping[str, ValueType],
    chunks: Sequence[Chunk],
    reader: TensorReader,
    splits: Mapping[str, _RowSplits],
) -> dict[str, Slice]:
    """By the name of their pieces."""
    slices = {}
    for name, kind in list_pieces.piece_types(types).items():
        own = [chunk for chunk in chunks if name in chunk.pieces]
        rows = sum(chunk.pieces[name].rows for chunk in own)
        tensor, dtype, valid = (
            list_pieces.tensor_name(name, types),
            dtypes.OF_OUTPUT[kind.name],
            name + VALID_SUFFIX,
        )
        if name in splits:
            slices[name] = Slice.whole(
                tensor, dtype, (rows + 1,), splits[name].size, splits[name].payloads(reader)
            )
        else:
            size = sum(chunk.pieces[name].size for chunk in own)
            slices[name] = Slice.whole(
                tensor, dtype, tensor_shape(kind, rows), size, reader.payloads(own, name)
            )
        if any(valid in chunk.pieces for chunk in own):
            slices[valid] = Slice.whole(valid, dtypes.BOOL, (rows,), rows, reader.payloads(own, valid))
    return slices

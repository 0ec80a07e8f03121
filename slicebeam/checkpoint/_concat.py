"""Joins chunks into one V1 checkpoint with a single slice for each tensor.

`tf.train.load_checkpoint` refuses a V1 tensor of several slices. The descriptors give every length in advance,
so the encoded values stream from the chunks into that one slice, undecoded.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from slicebeam import _files
from slicebeam._columns import ValueType
from slicebeam._text import byte_size, quote
from slicebeam._wire import Buffer
from slicebeam.checkpoint import _dtypes
from slicebeam.checkpoint._chunks import VALID_SUFFIX, Chunk, open_chunks, read_payloads, tensor_shape
from slicebeam.checkpoint._slice_writer import MAX_SLICE_BYTES, Slice, write_slices
from slicebeam.errors import JobError


@dataclass(frozen=True)
class TensorInfo:
    dtype: str
    shape: tuple[int, ...]
    # Where in the file its encoded values start.
    offset: int


def concat_chunks(
    path: str,
    types: Mapping[str, ValueType],
    chunks: Sequence[Chunk],
    on_piece: Callable[[], None] = lambda: None,
) -> dict[str, TensorInfo]:
    """Publishes one tensor for each of `types`, and `NAME/valid` for each that has a null."""
    slices = []
    for name, kind in types.items():
        own = [chunk for chunk in chunks if name in chunk.pieces]
        rows = sum(chunk.pieces[name].rows for chunk in own)
        size = sum(chunk.pieces[name].size for chunk in own)
        if size > MAX_SLICE_BYTES:
            raise JobError(
                f"Output {quote(name)} takes {byte_size(size)}, and TensorFlow restores at most 2 GiB from one "
                "V1 slice.\nExport fewer rows in one run."
            )
        dtype = _dtypes.OF_OUTPUT[kind.name]
        slices.append(Slice.whole(name, dtype, tensor_shape(kind, rows), size, _stream(own, name, on_piece)))
        valid = name + VALID_SUFFIX
        if any(valid in chunk.pieces for chunk in own):
            slices.append(Slice.whole(valid, _dtypes.BOOL, (rows,), rows, _stream(own, valid, on_piece)))
    with _files.publish(path) as file:
        _, offsets = write_slices(file, slices)
    return {
        one.name.decode(): TensorInfo(one.dtype.name, one.shape, offset)
        for one, offset in zip(slices, offsets, strict=True)
    }


def relocate(chunks: Sequence[Chunk], tensors: Mapping[str, TensorInfo], path: str) -> Iterator[Chunk]:
    """All the chunks of some tensors, as they lie in the checkpoint at `path` that they were joined into."""
    sizes: Counter[str] = Counter()
    for chunk in chunks:
        pieces = {
            name: piece._replace(offset=tensors[name].offset + sizes[name])
            for name, piece in chunk.pieces.items()
        }
        yield Chunk(path, pieces)
        for name, piece in pieces.items():
            sizes[name] += piece.size
            if name + VALID_SUFFIX not in pieces:
                sizes[name + VALID_SUFFIX] += piece.rows


def _stream(chunks: Sequence[Chunk], name: str, on_piece: Callable[[], None]) -> Iterator[Buffer]:
    for path, neighbours in itertools.groupby(chunks, key=lambda chunk: chunk.path):
        with open_chunks(path) as file:
            for chunk in neighbours:
                on_piece()
                if name in chunk.pieces:
                    yield read_payloads(file, chunk, [name])[name]
                else:  # The validity of a chunk without nulls.
                    yield b"\x01" * chunk.pieces[name.removesuffix(VALID_SUFFIX)].rows

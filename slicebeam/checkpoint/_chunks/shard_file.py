"""A shard's file: batches appended as chunks, and read back through their descriptors.

A slice needs its tensor's full shape, which a stream does not know. So chunk k holds whole tensors named
`NAME/k`, and `NAME/valid/k` where that column has nulls.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from slicebeam._base.text import quote
from slicebeam._columns import arrays
from slicebeam._columns.crc import crc32c
from slicebeam._columns.types import ValueType
from slicebeam._columns.wire import Buffer
from slicebeam._storage import filesystem
from slicebeam._storage.ranges import GAP_BYTES, Range, read_ranges
from slicebeam.checkpoint._chunks import list_pieces
from slicebeam.checkpoint._formats import dtypes
from slicebeam.checkpoint._formats.slice_writer import CHUNK_START, Slice, write_slices
from slicebeam.errors import DataError

VALID_SUFFIX = "/valid"
# Marks the piece that holds a string tensor's lengths. It cannot collide, as no output's name holds a NUL.
_LENGTHS = "\0lengths"
# Pieces this close are fetched in one read, which costs less than two.
_SKIPPABLE_BYTES = 64 << 10


class Piece(NamedTuple):
    """Where one tensor's encoded bytes lie within a chunk."""

    offset: int
    size: int
    crc: int
    rows: int
    # Set only in a V2 checkpoint: the data file's suffix, and the offset, size and CRC of the strings' lengths.
    suffix: str = ""
    lengths: tuple[int, int, int] | None = None


@dataclass(frozen=True)
class Chunk:
    """One batch as it is stored in a shard file or checkpoint: a piece for each tensor, by name."""

    path: str
    pieces: Mapping[str, Piece]

    @property
    def rows(self) -> int:
        return max(
            (piece.rows for name, piece in self.pieces.items() if list_pieces.holds_rows(name)), default=0
        )


def reserved_names(types: Mapping[str, ValueType], noun: str = "output") -> Iterator[tuple[str, str]]:
    """Each output that has the name of another one's tensor, and what that name is kept for."""
    for name, kind in types.items():
        if name + VALID_SUFFIX in types:
            yield name + VALID_SUFFIX, f"the nulls of {noun} {quote(name)}"
        for suffix in (list_pieces.SPLITS_SUFFIX, list_pieces.VALUES_SUFFIX) if kind.is_list else ():
            if name + suffix in types:
                yield name + suffix, f"the lists of {noun} {quote(name)}"


def values_before(chunks: Sequence[Chunk], name: str) -> list[int]:
    """For each chunk, how many values of this list output the chunks before it have."""
    pieces = (chunk.pieces.get(name + list_pieces.VALUES_PIECE) for chunk in chunks)
    return list(accumulate((piece.rows if piece else 0 for piece in pieces), initial=0))


def tensor_shape(kind: ValueType, rows: int) -> tuple[int, ...]:
    return (rows,) if kind.width is None else (rows, kind.width)


class ChunkWriter:
    """Appends chunks to `file`, which will be published at `path`."""

    def __init__(self, file: BinaryIO, path: str) -> None:
        self._file = file
        self._path = path
        self._size = 0
        self.chunks: list[Chunk] = []

    def append(self, columns: Mapping[str, pa.Array]) -> None:
        tensors: dict[str, pa.Array] = {}
        for name, column in columns.items():
            tensors |= list_pieces.taken_apart(name, column)
        for name, column in columns.items():
            if column.null_count:
                tensors[name + VALID_SUFFIX] = arrays.from_numpy(arrays.validity(column))
        payloads = {name: dtypes.encode_column(column) for name, column in tensors.items()}
        slices = []
        for name, payload in payloads.items():
            kind = ValueType.of(tensors[name])
            dtype, shape = dtypes.OF_OUTPUT[kind.name], tensor_shape(kind, len(tensors[name]))
            slices.append(Slice.whole(f"{name}/{len(self.chunks)}", dtype, shape, len(payload), [payload]))
        table_size, offsets = write_slices(self._file, slices)
        self._file.write(CHUNK_START.pack(self._size))
        pieces = {
            name: Piece(self._size + offset, len(payload), crc32c(payload), len(tensors[name]))
            for (name, payload), offset in zip(payloads.items(), offsets, strict=True)
        }
        self.chunks.append(Chunk(self._path, pieces))
        self._size += table_size + CHUNK_START.size


def read_payloads(file: BinaryIO, chunk: Chunk, names: Iterable[str]) -> dict[str, Buffer]:
    """The named pieces, each checked against its CRC."""
    wanted = sorted((chunk.pieces[name], name) for name in names)
    runs: list[list[tuple[Piece, str]]] = []
    end = 0
    for piece, name in wanted:
        if not runs or piece.offset - end > _SKIPPABLE_BYTES:
            runs.append([])
        runs[-1].append((piece, name))
        end = piece.offset + piece.size
    payloads: dict[str, Buffer] = {}
    for run in runs:
        start, last = run[0][0].offset, run[-1][0]
        with filesystem.explained(chunk.path):
            file.seek(start)
            data = memoryview(file.read(last.offset + last.size - start))
        for piece, name in run:
            payloads[name] = data[piece.offset - start : piece.offset - start + piece.size]
            _check(payloads[name], chunk.path, piece, name)
    return payloads


def fetch_pieces(wanted: Sequence[tuple[str, Piece, str]], gap_bytes: int = GAP_BYTES) -> Iterator[Buffer]:
    """Yields pieces of remote files, each checked against its CRC. They are given as path, piece and name."""
    payloads = read_ranges((Range(path, piece.offset, piece.size) for path, piece, _ in wanted), gap_bytes)
    for (path, piece, name), payload in zip(wanted, payloads, strict=True):
        _check(payload, path, piece, name)
        yield payload


def _check(payload: Buffer, path: str, piece: Piece, name: str) -> None:
    if len(payload) != piece.size or crc32c(payload) != piece.crc:
        require_file(path)
        raise DataError(
            f'{path}, offset {piece.offset}: the values of "{name.partition(chr(0))[0]}" are not those that were '
            "written there.\nCheck the storage, then export again."
        )


def require_file(path: str) -> None:
    if filesystem.stat(path) is None:
        raise DataError(
            f"{path}: this file of the run is missing.\nCheck that every worker sees the same output "
            "folder and that nothing else cleans it, then export again."
        )


def open_chunks(path: str) -> BinaryIO:
    require_file(path)
    return filesystem.open_read(path)


def _read_files(prefix: str, by_suffix: Mapping[str, Mapping[str, Piece]]) -> dict[str, Buffer]:
    if filesystem.is_remote(prefix):
        wanted = sorted(
            (prefix + suffix, piece, name) for suffix, own in by_suffix.items() for name, piece in own.items()
        )
        return dict(zip((name for _, _, name in wanted), fetch_pieces(wanted, _SKIPPABLE_BYTES), strict=True))
    payloads: dict[str, Buffer] = {}
    for suffix, pieces in by_suffix.items():
        with open_chunks(prefix + suffix) as file:
            payloads |= read_payloads(file, Chunk(prefix + suffix, pieces), pieces)
    return payloads


def read_chunk(chunk: Chunk, types: Mapping[str, ValueType]) -> dict[str, pa.Array]:
    """The columns named in `types`, with their nulls."""
    valid = [name + VALID_SUFFIX for name in types if name + VALID_SUFFIX in chunk.pieces]
    by_file: dict[str, dict[str, Piece]] = {}
    stored = list_pieces.piece_types(types)
    for name in [*stored, *valid]:
        piece = chunk.pieces[name]
        by_file.setdefault(piece.suffix, {})[name] = piece
        if piece.lengths:
            by_file[piece.suffix][name + _LENGTHS] = Piece(*piece.lengths, piece.rows)
    payloads = _read_files(chunk.path, by_file)
    columns = {}
    for name, kind in stored.items():
        if chunk.pieces[name].suffix:
            columns[name] = dtypes.decode_plain_column(payloads[name], payloads.get(name + _LENGTHS), kind)
        else:
            columns[name] = dtypes.decode_column(payloads[name], kind, chunk.pieces[name].rows)
    for name, kind in types.items():
        if kind.is_list:
            columns[name] = list_pieces.put_together(
                columns[name], columns.pop(name + list_pieces.VALUES_PIECE)
            )
        if name + VALID_SUFFIX in payloads:
            columns[name] = arrays.with_validity(
                columns[name], np.frombuffer(payloads[name + VALID_SUFFIX], bool)
            )
    return columns

"""Protocol-buffer wire format for whole columns: packed varints and repeated strings."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from slicebeam._columns import byte_strings, wire
from slicebeam._columns.wire import Buffer, WireError

# Values are encoded this many at a time, so that the temporaries stay in the processor's cache.
_BLOCK = 65_536
# Each round of `_guess_bounds` removes most false candidates, so few inputs need more rounds than this.
_PRUNING_ROUNDS = 12
# Beyond the end of any string whose length takes one byte.
_ANY_SIZE = 256

_Bounds = tuple[NDArray[np.int64], NDArray[np.int64]]

_U64 = np.uint64
_CONTINUES = _U64(0x8080808080808080)
# Indexed by a varint's length: the value bits of its first eight bytes.
_VALUE_BITS = np.array([int.from_bytes(b"\x7f" * min(n, 8), "little") for n in range(11)], _U64)
# (bits that stay, bits that move, by how far): gathers eight groups of seven bits into 56.
_GATHER = [
    (_U64(0x007F007F007F007F), _U64(0x3F803F803F803F80), _U64(1)),
    (_U64(0x00003FFF00003FFF), _U64(0x0FFFC0000FFFC000), _U64(2)),
    (_U64(0x000000000FFFFFFF), _U64(0x00FFFFFFF0000000), _U64(4)),
]


def _at_every_byte(data: NDArray[np.uint8], dtype: str) -> NDArray[Any]:
    """A view whose element i is the word that starts at byte i."""
    return np.ndarray(len(data) - np.dtype(dtype).itemsize + 1, dtype, data, strides=(1,))


def _unsigned(values: NDArray[Any]) -> NDArray[np.uint64]:
    return values if values.dtype == _U64 else values.astype(np.int64, copy=False).view(_U64)


def _encode_block(values: NDArray[np.uint64]) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """The varints back to back, and the size of each."""
    longest = max(-(-int(values.max(initial=0)).bit_length() // 7), 1)
    if longest == 1:
        return values.astype(np.uint8), np.ones(len(values), np.uint8)
    if longest <= 4:
        # Half the work: 32-bit arithmetic, and then two neighbours in each word.
        narrow = np.zeros(len(values) + len(values) % 2, np.uint32)
        narrow[: len(values)] = values
        words, sizes = _as_words(narrow, longest)
        sizes[len(values) :] = 0
        first, second = sizes[::2].astype(_U64), words.view(_U64) >> 32
        pairs = words.view(_U64) & 0xFFFFFFFF | second << (first << 3)
        return _join_words(pairs.view(_U64), first + sizes[1::2]), sizes[: len(values)]
    words, sizes = _as_words(values, longest)
    if longest <= 8:
        return _join_words(words, sizes), sizes
    # The top bit doubles as the ninth byte's continuation bit and as the tenth byte.
    top, low = values >> 56, np.minimum(sizes, 8)
    tails = top | top >> 7 << 8
    return _join_words(np.stack([words, tails], 1).ravel(), np.stack([low, sizes - low], 1).ravel()), sizes


def _as_words(values: NDArray[Any], longest: int) -> tuple[NDArray[Any], NDArray[np.uint8]]:
    """Encodes each varint into one machine word, as far as it fits. Also returns each varint's full size."""
    word, width = values.dtype.type, values.itemsize
    sizes = np.ones(len(values), np.uint8)
    for byte in range(1, longest):
        sizes += (values >= word(1 << 7 * byte)).view(np.uint8)
    words = values & word((1 << 7 * width) - 1)
    for byte in range(1, min(longest, width)):
        # Doubling the bits from here up moves them past this byte's continuation bit.
        words += words & ~word((1 << 8 * byte - 1) - 1)
    ending = width + 1 - (sizes if longest <= width + 1 else sizes.clip(max=width + 1))
    words |= _CONTINUES.astype(word) >> ending * 8
    return words, sizes


def _join_words(words: NDArray[np.uint64], sizes: NDArray[Any]) -> NDArray[np.uint8]:
    """The first `size` bytes of each word, whose other bytes are zero, back to back.

    NumPy stores unaligned words slowly. So each is shifted to its place in an aligned word, and what spills
    over joins the next. No two share a bit, so adding them is enough. A shift by 64 gives 0.
    """
    starts = np.zeros(len(words) + 1, np.int64)
    np.cumsum(sizes, dtype=np.int64, out=starts[1:])
    shifts = starts[:-1].view(_U64) << 3
    shifts &= 63
    parts = np.zeros(len(starts), _U64)
    np.left_shift(words, shifts, out=parts[:-1])
    parts[1:] += words >> 64 - shifts
    joined = np.zeros(starts[-1] // 8 + 1, _U64)
    np.add.at(joined, starts >> 3, parts)
    return joined.view(np.uint8)[: starts[-1]]


def varint_blocks(values: NDArray[Any]) -> list[Buffer]:
    """Encodes integers or bools as the payload of a packed field, in blocks that the caller writes in order."""
    return [
        _encode_block(_unsigned(values[at : at + _BLOCK]))[0].data for at in range(0, len(values), _BLOCK)
    ]


def pack_varints(values: NDArray[Any]) -> Buffer:
    blocks = varint_blocks(values)
    return blocks[0] if len(blocks) == 1 else b"".join(blocks)


def varints(values: NDArray[Any]) -> pa.Array:
    """A binary column with each value's varint."""
    encoded, sizes = _encode_block(_unsigned(values))
    offsets = np.zeros(len(values) + 1, np.int64)
    np.cumsum(sizes, dtype=np.int64, out=offsets[1:])
    return byte_strings.from_offsets(offsets, encoded)


def _padded(payload: Buffer) -> NDArray[np.uint8]:
    data = np.zeros(len(payload) + 16, np.uint8)
    data[: len(payload)] = np.frombuffer(payload, np.uint8)
    return data


def unpack_varints(payload: Buffer) -> NDArray[np.uint64]:
    """The values of a packed field. View or cast them as the field's type."""
    raw = np.frombuffer(payload, np.uint8)
    if raw.max(initial=0) < 128:
        return raw.astype(_U64)
    if raw[-1] >= 128:
        raise WireError("the last varint is cut short")
    ends = np.flatnonzero(raw < 128) + 1
    starts = np.concatenate([[0], ends[:-1]])
    sizes = ends - starts
    longest = sizes.max()
    if longest > 10:
        raise WireError("a varint is longer than ten bytes")
    data = _padded(payload)
    values = _at_every_byte(data, "<u8")[starts] & _VALUE_BITS.take(sizes)
    for stay, move, shift in _GATHER[: 3 if longest > 4 else 2 if longest > 2 else 1]:
        values = (values & stay) | (values >> shift) & move
    if longest > 8:
        top = (data[starts + 8] & 127) * (sizes > 8) | (data[starts + 9] << 7) * (sizes > 9)
        values |= top.astype(_U64) << _U64(56)
    return values


def bytes_fields(field: int, column: pa.Array) -> pa.Array:
    """Each row of a binary column as one length-delimited field. Nulls stay null."""
    return byte_strings.join(
        wire.varint(field << 3 | wire.DELIMITED), varints(byte_strings.sizes(column)), column
    )


def split_bytes_fields(field: int, payload: Buffer) -> pa.Array:
    """The contents of a message that holds only the repeated string `field` (below 16), as a binary column."""
    if not len(payload):
        return byte_strings.from_offsets(np.zeros(1, np.int64), b"")
    tag = field << 3 | wire.DELIMITED
    starts, ends = _guess_bounds(tag, payload) or _walk_bounds(tag, payload)
    bounds = np.concatenate([[0], ends])
    if (starts - bounds[:-1]).max() > 2:
        return byte_strings.parts(payload, starts, ends)
    # Short strings all follow one byte of tag and one of length, which are quicker to cut off.
    return pc.binary_slice(byte_strings.from_offsets(bounds, payload), 2, _ANY_SIZE)


def _guess_bounds(tag: int, payload: Buffer) -> _Bounds | None:
    """Each content's start and end, or None if this shortcut cannot prove them.

    Every byte equal to the tag might start a field. Those at which no other candidate ends are dropped,
    until the rest form one unbroken chain from the first byte to the last: that chain is the true parse.
    """
    data = _padded(payload)
    heads = np.flatnonzero(data == tag)
    if data[0] != tag:
        return None
    starts = heads + 2
    sizes = data[1:].take(heads).astype(np.int64)
    longer = np.flatnonzero(sizes > 127)
    sizes &= 127
    for shift in range(7, 35, 7) if len(longer) else ():
        byte = data[starts[longer]].astype(np.int64)
        sizes[longer] |= (byte & 127) << shift
        starts[longer] += 1
        longer = longer[byte > 127]
    ends = np.minimum(starts + sizes, len(payload) + 1)
    ends[longer] = len(payload) + 1
    for _ in range(_PRUNING_ROUNDS):
        if ends[-1] == len(payload) and np.array_equal(ends[:-1], heads[1:]):
            return starts, ends
        reached = np.zeros(len(payload) + 2, bool)
        reached[0] = reached[ends] = True
        kept = reached[heads]
        heads, starts, ends = heads[kept], starts[kept], ends[kept]
    return None


def _walk_bounds(tag: int, payload: Buffer) -> _Bounds:
    """Does what `_guess_bounds` does one field at a time, which is slow but always works."""
    bounds, end = [], 0
    while end < len(payload):
        if payload[end] != tag:
            raise WireError("a list of strings holds another field")
        size, start = wire.read_varint(payload, end + 1)
        end = start + size
        bounds.append((start, end))
    if end > len(payload):
        raise WireError("a string runs past the end of its list")
    starts, ends = np.array(bounds, np.int64).T
    return starts, ends

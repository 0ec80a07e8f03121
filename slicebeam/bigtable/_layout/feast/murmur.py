"""MurmurHash3 x64-128 with seed 0, for a whole column. All rows advance together, 16 bytes at a time."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slicebeam._columns import byte_strings

_Words = NDArray[np.uint64]
_BLOCK = 16
_C1, _C2 = np.uint64(0x87C37B91114253D5), np.uint64(0x4CF5AD432745937F)
# Indexed by a number of bytes: the mask that keeps so many of a word.
_FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


def murmur3_of_rows(column: pa.Array) -> _Words:
    """Two little-endian words for each string of a binary column."""
    offsets, content = byte_strings.offsets(column), byte_strings.data(column)
    words = byte_strings.numbers_at_every_byte(content, "<u8", spare=8)
    at, ends = offsets[:-1].copy(), offsets[1:]
    low, high = np.zeros((2, len(column)), np.uint64)

    rows = np.flatnonzero(ends - at >= _BLOCK)
    while len(rows):
        starts, one, two = at[rows], low[rows], high[rows]
        one = (_rotated(one ^ _first(words[starts]), 27) + two) * 5 + 0x52DCE729
        two = (_rotated(two ^ _second(words[starts + 8]), 31) + one) * 5 + 0x38495AB5
        at[rows], low[rows], high[rows] = starts + _BLOCK, one, two
        rows = rows[ends[rows] - starts >= 2 * _BLOCK]

    # A word of zeros changes nothing, so every row can take a whole tail.
    left, sizes = ends - at, np.diff(offsets).astype(np.uint64)
    low ^= _first(words[at] & _FIRST_BYTES[np.minimum(left, 8)]) ^ sizes
    high ^= _second(words[at + 8] & _FIRST_BYTES[np.maximum(left - 8, 0)]) ^ sizes
    low, high = _avalanche(low + high), _avalanche(low + 2 * high)
    return np.stack([low + high, low + 2 * high], axis=1).astype("<u8", copy=False)


def _rotated(words: _Words, bits: int) -> _Words:
    return words << np.uint64(bits) | words >> np.uint64(64 - bits)


def _first(words: _Words) -> _Words:
    return _rotated(words * _C1, 31) * _C2


def _second(words: _Words) -> _Words:
    return _rotated(words * _C2, 33) * _C1


def _avalanche(words: _Words) -> _Words:
    for factor in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
        words = (words ^ words >> np.uint64(33)) * np.uint64(factor)
    return words ^ words >> np.uint64(33)

"""Answers questions about a block of CSV text without parsing it.

Positions in the text are held as bit sets, with one bit for each byte, so that each operation handles 64 bytes at
a time. The text is treated as if a line end stood before and after it.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

_BitSet = NDArray[np.uint64]
# Bytes compared at once: the temporary array stays in the processor's cache.
_PIECE_BYTES = 1 << 19


class Marks:
    """The positions of quotes, separators and line ends in the first `size` bytes of `data`."""

    def __init__(self, data: bytes, size: int, separator: str) -> None:
        self._data, self._size, self._separator = data, size, separator.encode()
        self._bytes = np.frombuffer(data, np.uint8, size)
        self._found: dict[bytes, _BitSet] = {}

    @cached_property
    def quotes_pair_up(self) -> bool:
        """Whether quotes open and close cells in turn. A doubled quote counts as one of each."""
        quotes = self._of(b'"')
        if not quotes.any():
            return True
        edges = self._of(self._separator) | self._line_ends | quotes
        opening, closing = quotes & self._quoted, quotes & ~self._quoted
        astray = opening & ~_after(edges, first=True) | closing & ~_before(edges)
        return not astray.any() and not self._quoted[-1] >> 63

    def has_doubled_quote(self) -> bool:
        quotes = self._of(b'"')
        return bool((quotes & _after(quotes)).any())

    def may_be_zero_padded(self) -> bool:
        """False only if no cell starts as 007, -07 or 0x7 does."""
        # Spaces, quotes, signs and line ends all come before the digits.
        separators = self._of(self._separator)
        word = self._where(np.greater_equal, b"0") & ~separators
        starts = self._of(b"0") & _before(word) & ~_after(word)
        if not starts.any():
            return False
        # Not the 05 of 1.05, 2024-05-01 or 1/05/2024, nor that of a clock after a date.
        joints = (self._where(np.greater_equal, b"-") | self._of(b" ")) & ~separators
        return bool((starts & ~_after(joints & _after(word))).any())

    def count_rows(self, quotes: bool) -> int | None:
        """Counts the rows, whose quotes must pair up.

        Returns None if one might be blank, which only parsing can tell.
        """
        ends = self._line_ends & ~self._quoted if quotes else self._line_ends
        starts = _after(ends, first=True) & ~ends
        firsts = starts & ~self._of(b'"') | _after(starts & self._of(b'"'))
        if (firsts & ~(self._where(np.greater, b'"') & ~self._of(self._separator))).any():
            return None
        return int(np.bitwise_count(starts).sum())

    @cached_property
    def _line_ends(self) -> _BitSet:
        """The line ends, and every position past the end of the text."""
        ends = self._of(b"\n") | self._of(b"\r")
        ends[-1] |= ~np.uint64(0) << np.uint64(self._size % 64)
        return ends

    @cached_property
    def _quoted(self) -> _BitSet:
        """The positions inside quotes: a running parity of the quotes, first within each word and then across words."""
        inside = self._of(b'"').copy()
        for shift in (1, 2, 4, 8, 16, 32):
            inside ^= inside << shift
        inside[1:] ^= -np.bitwise_xor.accumulate(inside[:-1] >> 63)
        return inside

    def _of(self, byte: bytes) -> _BitSet:
        if byte not in self._found:
            is_present = self._data.find(byte, 0, self._size) >= 0
            self._found[byte] = self._where(np.equal, byte) if is_present else self._nowhere()
        return self._found[byte]

    def _where(self, compare: np.ufunc, byte: bytes) -> _BitSet:
        words = self._nowhere()
        for start in range(0, self._size, _PIECE_BYTES):
            bits = np.packbits(
                compare(self._bytes[start : start + _PIECE_BYTES], ord(byte)), bitorder="little"
            )
            words.view(np.uint8)[start // 8 :][: len(bits)] = bits
        return words

    def _nowhere(self) -> _BitSet:
        return np.zeros(self._size // 64 + 1, "<u8")


def _after(places: _BitSet, first: bool = False) -> _BitSet:
    """Shifts each position one byte on. With `first`, the start of the text is included too."""
    moved: _BitSet = places << np.uint64(1)
    moved[1:] |= places[:-1] >> 63
    moved[0] |= first
    return moved


def _before(places: _BitSet) -> _BitSet:
    moved: _BitSet = places >> np.uint64(1)
    moved[:-1] |= places[1:] << 63
    return moved

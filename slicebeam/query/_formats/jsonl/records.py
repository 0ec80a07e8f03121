"""The records of a JSON Lines file: its lines that are not blank."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from slicebeam._columns import arrays, byte_strings
from slicebeam.errors import DataError
from slicebeam.query._formats.text.lines import BLOCK_BYTES, LineBlock, open_lines
from slicebeam.query._interface.source import Span

ONE_A_LINE = "Write one object a line, as `jq -c '.[]'` does for an array, and `jq -c .` for objects."
# An object that goes on after its first line. A first record that is merely cut is followed by another.
_SPREAD = re.compile(rb'\s*\{[^\n]*(?<![}\s])\s*\n\s*["}]|\s*\{\s*\n\s*["}]')
_MARK = b"\xef\xbb\xbf"


@dataclass(frozen=True)
class Records:
    block: LineBlock
    # Each record's bytes, and the index of its line in the block.
    texts: pa.Array
    lines: NDArray[np.int64]
    line_count: int
    # Whether each starts with { and ends with }. Then no value can go on over two lines.
    are_braced: bool

    def __len__(self) -> int:
        return len(self.texts)


def read_records(span: Span, first_size: int = BLOCK_BYTES) -> Iterator[Records]:
    with open_lines(span.file) as text:
        is_first = not span.start
        for block in text.blocks(span.start, span.stop, first_size):
            if is_first:
                _refuse_document(span.file.path, block.data[:4096])
                is_first = block.data.isspace()
            yield records_of(block)


def _refuse_document(path: str, head: bytes) -> None:
    if head.lstrip().startswith(b"["):
        raise DataError(f"{path}: this is a JSON array, and not JSON Lines.\n{ONE_A_LINE}")
    if _SPREAD.match(head):
        raise DataError(
            f"{path}: this JSON has objects that span several lines, and is not JSON Lines.\n{ONE_A_LINE}"
        )


def records_of(block: LineBlock) -> Records:
    texts = block.lines()
    if _are_braced(texts, 2 if block.data.endswith(b"\r\n") else 1):
        return Records(block, texts, np.arange(len(texts)), len(texts), True)
    # Files that were joined may each have brought a byte-order mark.
    if b"\n" + _MARK in b"\n" + block.data:
        block = LineBlock(block.start, (b"\n" + block.data).replace(b"\n" + _MARK, b"\n   ")[1:])
    trimmed = pc.ascii_trim(block.lines().view(pa.large_string()), " \t\r\n").view(pa.large_binary())
    lines = np.flatnonzero(byte_strings.sizes(trimmed))
    trimmed = trimmed.take(arrays.from_numpy(lines))
    return Records(block, trimmed, lines, len(texts), _are_braced(trimmed, 0))


def _are_braced(texts: pa.Array, end_bytes: int) -> bool:
    data, offsets = np.frombuffer(byte_strings.data(texts), np.uint8), byte_strings.offsets(texts)
    if not (data[offsets[:-1]] == ord("{")).all() or (np.diff(offsets) <= end_bytes).any():
        return False
    has_ends = end_bytes < 2 or (data[offsets[1:] - 2] == ord("\r")).all()
    return bool(has_ends and (data[offsets[1:] - 1 - end_bytes] == ord("}")).all())


def lines_before(span: Span) -> int:
    """It reads the file up to the span, as only messages need this."""
    with open_lines(span.file) as text:
        return sum(block.data.count(b"\n") for block in text.blocks(0, span.start))

"""A text file, plain or gzip, as UTF-8 in blocks of whole lines. Offsets count bytes of that text."""

import codecs
import gzip
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from slicebeam._base.text import byte_size, printable
from slicebeam._columns import byte_strings
from slicebeam._storage import filesystem
from slicebeam.errors import DataError
from slicebeam.query._interface.source import InputFile

BLOCK_BYTES = 1 << 20
MAX_LINE_BYTES = 64 << 20
_HEAD_BYTES = 64 << 10


@dataclass(frozen=True)
class LineBlock:
    start: int
    # Each line ends with "\n", also the file's last.
    data: bytes

    def lines(self) -> pa.Array:
        """The lines as bytes, each with its end."""
        ends = np.flatnonzero(np.frombuffer(self.data, np.uint8) == ord("\n")) + 1
        return byte_strings.from_offsets(np.concatenate([[0], ends]), self.data)


class TextLines:
    """Only "\\n" ends a line, or "\\r" in a file that starts with no other. A byte-order mark is dropped."""

    def __init__(self, stored: Any, path: str) -> None:
        self._path = path
        is_packed = stored.read(2) == b"\x1f\x8b"
        stored.seek(0)
        self._stream = gzip.GzipFile(fileobj=stored, mode="rb") if is_packed else stored
        head = self._stream.read(_HEAD_BYTES)
        self.encoding = json.detect_encoding(head).removesuffix("-sig")
        self.can_seek = self.encoding == "utf-8" and not is_packed
        self._mark = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
        text = head.decode(self.encoding, "replace")
        self._ends_with_returns = "\n" not in text and "\r" in text[: _HEAD_BYTES // 8]

    def blocks(self, start: int = 0, stop: int | None = None, size: int = BLOCK_BYTES) -> Iterator[LineBlock]:
        """`start` and `stop` lie between lines, and are only for a file that `can_seek`."""
        self._stream.seek(self._mark + start)
        decoder = None if self.encoding == "utf-8" else codecs.getincrementaldecoder(self.encoding)()
        rest = b""
        while more := self._stream.read(size if stop is None else min(size, stop - start - len(rest))):
            more = decoder.decode(more).encode() if decoder else more
            more = more.replace(b"\r", b"\n") if self._ends_with_returns else more
            if end := more.rfind(b"\n") + 1:
                block = LineBlock(start, b"".join([rest, memoryview(more)[:end]]))
                start, rest = start + len(block.data), b""
                yield block
            rest += more[end:]
            size = max(min(4 * size, BLOCK_BYTES), len(rest))
            if len(rest) > MAX_LINE_BYTES:
                raise DataError(
                    f"{self._path}: the line at byte {start:,} is longer than {byte_size(MAX_LINE_BYTES)}.\n"
                    "Write one record a line."
                )
        if decoder:
            decoder.decode(b"", final=True)
        if rest:
            yield LineBlock(start, rest + b"\n")


@contextmanager
def open_lines(file: InputFile) -> Iterator[TextLines]:
    with filesystem.explained(file.path), filesystem.open_read(file.path, file) as stored:
        try:
            yield TextLines(stored, file.path)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise DataError(
                f"{file.path}: the compressed file is cut short or damaged ({printable(str(error))}).\n"
                "Write or copy it again."
            ) from error
        except UnicodeDecodeError as error:
            raise DataError(
                f"{file.path}: the text starts as {error.encoding}, but is not all so.\nSave the file as UTF-8."
            ) from error

"""A CSV file's text as UTF-8, in blocks that end between rows. Offsets count bytes of that text."""

import codecs
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import charset_normalizer

from slicebeam._base.text import byte_size, listed, plural, printable
from slicebeam._storage import filesystem
from slicebeam.errors import DataError
from slicebeam.query._formats.csv.escapes import with_doubled_quotes, with_single_backslashes
from slicebeam.query._formats.csv.marks import Marks

MAX_ROW_BYTES = 64 << 20
BLOCK_BYTES = 2 << 20
# Stands for bytes that are not UTF-8. Unicode keeps this code point out of texts.
UNREADABLE = "\uffff"
SET_ENCODING = 'Save the file as UTF-8, or name its encoding under "csv", as in encoding: cp1252.'

_SAMPLE_BYTES = 1 << 20
# With more code pages to choose from, a Western text is often taken for another script.
_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, zipfile.BadZipFile)
_MEND_QUOTES = (
    "Double each quote inside a quoted cell. If a backslash stands before it, as Spark writes it, set "
    'escape: backslash under "csv". If quotes are plain text, set quotes: false under "csv".'
)


@dataclass(frozen=True)
class TextBlock:
    start: int
    stop: int
    data: bytes | memoryview
    # The marks also cover a row of totals that has been cut from `data`.
    marks: Marks
    is_utf8: bool = True


class CsvText:
    def __init__(self, path: str, encoding: str | None) -> None:
        self.path = path
        with self._unpacked() as stream:
            sample = b"" if encoding else stream.read(_SAMPLE_BYTES)
            self._encoding = codecs.lookup(encoding or self._detect_encoding(sample)).name
            is_packed = isinstance(stream, gzip.GzipFile | zipfile.ZipExtFile)
        self.can_seek = self._encoding == "utf-8" and not is_packed
        # A small file is opened only once.
        self._whole = sample if len(sample) < _SAMPLE_BYTES else b""
        self._counted = (0, 1)

    def head(self, size: int) -> bytes:
        with self._opened(0) as stream:
            return stream.read(size)

    def blocks(
        self, start: int, stop: int | None, separator: str, quotes: bool, backslashes: bool = False
    ) -> Iterator[TextBlock]:
        """Yields blocks of whole rows. `start`, and `stop` if there is one, must lie between rows."""
        rest = b""
        with self._opened(start) as stream:
            while True:
                size = max(BLOCK_BYTES, len(rest))
                more = stream.read(size if stop is None else min(size, stop - start - len(rest)))
                data = rest + more
                # A last \r may be half of a line end.
                end = data.rfind(b"\n") + 1 if more else len(data)
                end = max(end, data.rfind(b"\r", end, -1) + 1)
                text = with_doubled_quotes(data[:end], separator) if quotes and backslashes else data
                rows: bytes | memoryview = memoryview(text)[:end]
                marks = Marks(text, end, separator)
                if quotes and not marks.quotes_pair_up:
                    end, rows = self._whole_rows(text[:end], start, separator.encode(), is_last=not more)
                    marks = Marks(rows, len(rows), separator)
                if (
                    quotes
                    and backslashes
                    and len(plain := with_single_backslashes(bytes(rows), separator)) < len(rows)
                ):
                    rows, marks = plain, Marks(plain, len(plain), separator)
                if end:
                    yield _text_block(start, start + end, rows, marks, data.isascii())
                if not more:
                    return
                start, rest = start + end, data[end:]
                if len(rest) >= MAX_ROW_BYTES:
                    raise DataError(
                        f"{self.path}, line {self.line_at(start):,}: a row is longer than "
                        f"{byte_size(MAX_ROW_BYTES)}.\nLook for a quote that is never closed, or shorten the row."
                    )

    def line_at(self, offset: int) -> int:
        """Returns the line number at this offset, from 1. It reads the file again, as only messages need it."""
        position, line = self._counted if offset >= self._counted[0] else (0, 1)
        if position < offset:
            with self._opened(position) as stream:
                last = b""
                while position < offset and (data := stream.read(min(BLOCK_BYTES, offset - position))):
                    line += count_lines(last + data) - count_lines(last)
                    position, last = position + len(data), data[-1:]
        self._counted = (position, line)
        return line

    def _whole_rows(self, lines: bytes, start: int, separator: bytes, is_last: bool) -> tuple[int, bytes]:
        """How much of these lines is whole rows, and those rows with no spaces around their quoted cells."""
        edge = re.escape(separator) + rb"\r\n"
        space = b"" if separator == b" " else b" *+"
        cells = re.compile(rb'(?<![^%b])%b("(?:[^"]++|"")*+)(?:(")%b([^%b])?)?' % (edge, space, space, edge))
        end = row_end = after = 0
        for cell in cells.finditer(lines):
            between = max(lines.rfind(b"\n", after, cell.start()), lines.rfind(b"\r", after, cell.start()))
            row_end, after = max(row_end, between + 1), cell.end()
            if cell[3] or (is_last and not cell[2]):
                line = self.line_at(start) + count_lines(lines[: cell.start()])
                cause = "has text after its closing quote" if cell[3] else "is never closed"
                raise DataError(f"{self.path}, line {line:,}: a quoted cell {cause}.\n{_MEND_QUOTES}")
            end = len(lines) if cell[2] else row_end
        end = end if after else len(lines)
        is_spaced = b' "' in lines or b'" ' in lines
        return end, cells.sub(rb"\1\2", lines[:end]) if is_spaced else lines[:end]

    def _detect_encoding(self, sample: bytes) -> str:
        if len(sample) == _SAMPLE_BYTES and b"\0" not in sample:
            sample = sample[: max(sample.rfind(b"\n"), sample.rfind(b"\r")) + 1]
        if _is_utf8(sample) and b"\0" not in sample[:4]:
            return "utf-8"
        match = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS).best()
        return match.encoding if match else "utf-8"

    @contextmanager
    def _opened(self, offset: int) -> Iterator[Any]:
        with io.BytesIO(self._whole) if self._whole else self._unpacked() as stream:
            if self._encoding == "utf-8":
                stream.seek(offset)
                yield stream
                return
            try:
                recoded = _Recoded(stream, self._encoding)
                while offset and (skipped := recoded.read(min(offset, BLOCK_BYTES))):
                    offset -= len(skipped)
                yield recoded
            except UnicodeError as error:
                raise DataError(
                    f"{self.path}: the text is not all {self._encoding}.\n{SET_ENCODING}"
                ) from error

    @contextmanager
    def _unpacked(self) -> Iterator[Any]:
        with filesystem.explained(self.path), ExitStack() as stack:
            stream: Any = stack.enter_context(filesystem.open_read(self.path))
            magic = stream.read(4)
            stream.seek(0)
            try:
                if magic.startswith(b"\x1f\x8b"):
                    stream = stack.enter_context(gzip.GzipFile(fileobj=stream, mode="rb"))
                elif magic == b"PK\x03\x04":
                    stream = stack.enter_context(self._only_member(zipfile.ZipFile(stream)))
                yield stream
            except _DAMAGE as error:
                raise DataError(
                    f"{self.path}: the compressed file is cut short or damaged ({printable(str(error))}).\n"
                    "Write or copy it again."
                ) from error

    def _only_member(self, archive: zipfile.ZipFile) -> Any:
        names = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/|(^|/)\.", name)]
        if "[Content_Types].xml" in names or "mimetype" in names:
            raise DataError(f"{self.path}: this is a spreadsheet or a document.\nSave it as CSV.")
        if len(names) != 1:
            raise DataError(
                f"{self.path}: the zip file holds {plural(len(names), 'file')}, not one: {listed(names)}.\n"
                "Unpack it first."
            )
        try:
            return archive.open(names[0])
        except RuntimeError as error:
            cause = "the zip file needs a password, or is packed in an unusual way"
            raise DataError(f"{self.path}: {cause}.\nUnpack it first.") from error


class _Recoded:
    """Reads a stream in another encoding as UTF-8 bytes."""

    def __init__(self, stream: Any, encoding: str) -> None:
        self._text = io.TextIOWrapper(stream, encoding, newline="")
        self._held = b""

    def read(self, size: int) -> bytes:
        data = self._held + self._text.read(max(size - len(self._held), 0)).encode()
        self._held = data[size:]
        return data[:size]


def count_lines(data: bytes) -> int:
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")


def _is_utf8(data: bytes | memoryview) -> bool:
    try:
        str(data, "utf-8")
    except UnicodeDecodeError:
        return False
    return True


def _text_block(start: int, stop: int, data: bytes | memoryview, marks: Marks, is_ascii: bool) -> TextBlock:
    if is_ascii or _is_utf8(data):
        return TextBlock(start, stop, data, marks)
    marked = re.sub("[\udc80-\udcff]", UNREADABLE, str(data, "utf-8", "surrogateescape"))
    return TextBlock(start, stop, marked.encode(), marks, is_utf8=False)

"""Finds a CSV file's separator and header, from its first rows."""

import codecs
import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice, pairwise

from slicebeam._base.csv_options import CsvOptions
from slicebeam._base.text import byte_size, quote
from slicebeam.errors import DataError
from slicebeam.query._formats.csv.escapes import with_doubled_quotes
from slicebeam.query._formats.csv.text import SET_ENCODING, CsvText
from slicebeam.query._interface.file_format import MAX_COLUMNS

MAX_HEADER_BYTES = 4 << 20
_HEAD_BYTES = 1 << 18
_SAMPLE_ROWS = 100
_SEPARATORS = "\t;,|"
_LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]++")
_SEPARATOR_LINE = re.compile(rb'"?sep=([\t -~])"?[,;\t]*(?:\r\n?|\n)', re.I)
_NUMBER_OR_DATE = re.compile(r"[-+]?\.?\d[-+\d.,:/ TZeE]*")


@dataclass(frozen=True)
class CsvLayout:
    separator: str = ","
    # The column names, in stored order. An empty file has none.
    names: Sequence[str] = ()
    unnamed: Collection[str] = ()
    # The offset of the first row.
    start: int = 0
    # The first rows that have a cell for each name.
    sample: Sequence[Sequence[str]] = ()
    # Whether a space follows each separator.
    is_spaced: bool = False
    # Whether even numbers are quoted, so that quotes do not tell an empty text from a null.
    quotes_all: bool = False
    # The cells of the row that was guessed to be the header. It is empty if the job's options left no guess.
    presumed_header: Sequence[str] = ()

    def find(self, name: str) -> list[int]:
        """Returns the indexes of the columns that match a job's name. Exact matches win over similar spellings."""
        similar = self._indexes.get(canonical(name), [])
        exact = [index for index in similar if self.names[index] in (name, name.lower())]
        return [index for index in exact if self.names[index] == name] or exact or similar

    @cached_property
    def _indexes(self) -> dict[str, list[int]]:
        indexes: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            indexes.setdefault(canonical(name), []).append(index)
        return indexes


@dataclass
class _Row:
    cells: list[str]
    start: int
    stop: int
    line: int

    @cached_property
    def filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())

    @cached_property
    def has_values(self) -> bool:
        """Whether it holds numbers or dates, other than a run such as 2023, 2024, 2025."""
        values = [cell.strip() for cell in self.cells if _NUMBER_OR_DATE.fullmatch(cell.strip())]
        is_run = len(values) > 2 and all(value.isdecimal() and len(value) < 5 for value in values)
        return bool(values) and not (is_run and all(int(b) - int(a) == 1 for a, b in pairwise(values)))


@lru_cache(maxsize=4096)
def canonical(name: str) -> str:
    """Normalizes a column's name, so that all spellings that a job may use for it are equal."""
    return _tidy(name).lower().replace(" ", "_")


def _tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).replace("\ufeff", "").split())


def read_layout(text: CsvText, options: CsvOptions, expected: Collection[str]) -> CsvLayout:
    """Finds the separator and header. `expected` has the job's canonical column names, the best sign of a header."""
    head = _head(text, options)
    start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    separators, line = options.separator or _SEPARATORS, 1
    if told := _SEPARATOR_LINE.match(head, start):
        separators, start, line = options.separator or told[1].decode(), told.end(), 2
    while line < (options.header_line or 0) and (skipped := _LINE.match(head, start)):
        start, line = skipped.end(), line + 1
    separator, rows = _best_reading(head, start, line, separators, options)
    if not rows:
        if head[start:].strip(b' \r\n"' + separators.encode()):
            raise DataError(
                f"{text.path}, line {line:,}: a name is too long, or a quote is open.\nMend the header."
            )
        return CsvLayout()
    if options.names and not options.header_line:
        header, body = _Row(list(options.names), start, start, line), rows
    else:
        index = 0 if options.header_line else _header_index(rows, expected, text.path)
        header, body = rows[index], rows[index + 1 :]
    cells = options.names or header.cells
    if len(cells) > MAX_COLUMNS:
        raise DataError(
            f"{text.path}: there are more than {MAX_COLUMNS:,} columns.\nWrite the file with fewer."
        )
    if any("\0" in cell or "\ufffd" in cell for cell in cells):
        raise DataError(f"{text.path}: the header holds bytes that are not text.\n{SET_ENCODING}")
    first = body[options.skip_rows - 1].stop if 0 < options.skip_rows <= len(body) else header.stop
    first, body = len(head) if options.skip_rows > len(body) else first, body[options.skip_rows :]
    names, written, mark = _names(cells), head[header.start : header.stop], separator.encode()
    return CsvLayout(
        separator,
        names,
        {name for name, cell in zip(names, cells, strict=True) if not _tidy(cell)},
        first,
        [row.cells for row in body if len(row.cells) == len(names)],
        is_spaced=0 < written.count(mark + b" ") == written.count(mark),
        quotes_all=all(head.count(b'"', row.start, row.stop) >= 2 * len(row.cells) for row in body)
        and any(row.has_values for row in body),
        presumed_header=() if options.names or options.header_line else cells,
    )


def _best_reading(
    head: bytes, start: int, line: int, separators: str, options: CsvOptions
) -> tuple[str, list[_Row]]:
    """Returns the separator that makes the most regular table, and the first rows."""

    readings: dict[str, list[_Row]] = {}
    scores: dict[str, tuple[bool, int, bool, bool]] = {}
    # A separator that does not occur makes no table, so it needs reading only if no other makes one.
    for one in sorted(separators, key=lambda one: one.encode() not in head):
        if one.encode() in head or not any(count for _, count, _, _ in scores.values()):
            readings[one] = _rows(_standard(head, start, one, options), start, line, one, options.quotes)
            scores[one] = _regularity(readings[one])
    separator = max((one for one in separators if one in scores), key=scores.__getitem__)
    return separator, readings[separator]


def _head(text: CsvText, options: CsvOptions) -> bytes:
    """Reads whole lines from the start of the file, enough to hold the header and some rows."""
    head = text.head(_HEAD_BYTES)
    if len(head) < _HEAD_BYTES:
        return head
    if max(head.count(b"\n"), head.count(b"\r")) < _SAMPLE_ROWS + (options.header_line or 0):
        head = text.head(MAX_HEADER_BYTES)
        if len(head) < MAX_HEADER_BYTES:
            return head
    if end := max(head.rfind(b"\n"), head.rfind(b"\r", 0, -1)) + 1:
        return head[:end]
    raise DataError(
        f"{text.path}: the first line is longer than {byte_size(MAX_HEADER_BYTES)}.\n"
        "Check that this is a CSV file, with a header."
    )


def _standard(head: bytes, start: int, separator: str, options: CsvOptions) -> bytes:
    if options.quotes and options.escape == "backslash":
        return head[:start] + with_doubled_quotes(head[start:], separator)
    return head


def _rows(head: bytes, start: int, line: int, separator: str, quotes: bool) -> list[_Row]:
    """The first rows that are not blank."""
    stop, first_line = start, line

    def lines() -> Iterator[str]:
        nonlocal stop
        for found in _LINE.finditer(head, stop):
            stop = found.end()
            yield found[0].decode(errors="replace")

    def rows() -> Iterator[_Row]:
        nonlocal start, line
        reader = csv.reader(
            lines(),
            delimiter=separator,
            skipinitialspace=separator != " ",
            quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
        )
        with suppress(csv.Error):  # A very long cell only ends the sample.
            for cells in reader:
                if "".join(cells).strip(" \t,;|"):
                    yield _Row(cells, start, stop, line)
                start, line = stop, first_line + reader.line_num

    return list(islice(rows(), _SAMPLE_ROWS))


def _usual_width(rows: Sequence[_Row]) -> tuple[int, int]:
    """How many rows have the commonest number of cells, and that number."""
    return max(
        ((count, width) for width, count in Counter(len(row.cells) for row in rows).items()), default=(0, 0)
    )


def _regularity(rows: Sequence[_Row]) -> tuple[bool, int, bool, bool]:
    """Scores how much the rows look like a table, to choose a separator.

    On a tie the earlier separator wins. The comma comes late, because it is likelier to occur inside text.
    """
    count, width = _usual_width([row for row in rows if len(row.cells) > 1])
    top = next((index for index, row in enumerate(rows) if len(row.cells) == width), 0)
    single = sum(len(row.cells) == 1 for row in rows[top:])
    # A table of one column, some of whose cells hold this character.
    if not count or (len(rows[0].cells) == 1 and 3 * single > count):
        return False, 0, bool(rows), False
    first = rows[top]
    has_header = not first.has_values or (first is not rows[0] and len(rows[0].cells) > 1)
    return has_header, count, True, not any('"' in cell for cell in first.cells)


def _header_index(rows: Sequence[_Row], expected: Collection[str], path: str) -> int:
    """Finds the header among the first rows, skipping title rows, which fill fewer columns than the table."""
    width = _usual_width(rows)[1]
    for index, row in enumerate(rows if expected else ()):
        if len(row.cells) >= width and set(expected) <= set(map(canonical, row.cells)):
            return index
    # A long title can outnumber the rows of a short table.
    width = len(rows[-1].cells) if len(rows) > 1 and len(rows[-2].cells) == len(rows[-1].cells) else width
    table = [row.cells for row in rows if len(row.cells) == width]
    used = sum(1 for column in zip(*table, strict=True) if any(map(str.strip, column)))
    for index, row in enumerate(rows):
        below = rows[index + 1 : index + 2]
        is_last_of_text = not row.has_values and all(
            other.has_values and len(other.cells) == width and other.filled >= row.filled for other in below
        )
        names_follow = any(other.filled >= used and not other.has_values for other in below) and any(
            other.has_values for other in rows[index + 2 :]
        )
        is_apart = any(other.start > row.stop for other in below)
        is_nearly_full = 2 * row.filled > used and not (row.has_values or names_follow or is_apart)
        # An index column has no name, as pandas writes it.
        filled = row.filled + (len(row.cells) == width and not row.cells[0].strip() and not names_follow)
        if filled >= used or is_nearly_full or (is_last_of_text and row.filled > 1):
            break
    else:
        index, row = 0, rows[0]
    if row.has_values:
        value = next(cell for cell in row.cells if _NUMBER_OR_DATE.fullmatch(cell.strip()))
        raise DataError(
            f"{path}, line {row.line:,}: the header seems to be a row of data, as it holds {quote(value)}.\n"
            f'Under "csv", give the header\'s line, as in header_line: {row.line}, '
            "or if there is none, the names, as in names: [id, price]."
        )
    return index


def _names(cells: Sequence[str]) -> list[str]:
    """Makes column names from the header. They are lower case, unless only case tells two columns apart."""
    tidy = [_tidy(cell) or f"column_{index}" for index, cell in enumerate(cells)]
    spellings = Counter(name.lower() for name in set(tidy))
    return [name.lower() if spellings[name.lower()] == 1 else name for name in tidy]

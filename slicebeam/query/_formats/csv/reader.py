"""The `csv` format, for any separator. A span counts bytes, and `first_record` the rows before it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slicebeam._base import run_warnings
from slicebeam._base.csv_options import CsvOptions
from slicebeam._base.text import byte_size, plural, quote
from slicebeam._columns import arrays
from slicebeam._columns.batch import Faults, OnReject, Place, Reject
from slicebeam._columns.types import Output, ValueType, has_lists_or_json
from slicebeam._storage import filesystem
from slicebeam.errors import DataError, JobError
from slicebeam.query._formats.common_type import ONLY_NULLS
from slicebeam.query._formats.csv import no_header
from slicebeam.query._formats.csv.column import ColumnParser, doubt
from slicebeam.query._formats.csv.header import canonical, read_layout
from slicebeam.query._formats.csv.rows import CsvFile, ParsedRows
from slicebeam.query._formats.csv.text import SET_ENCODING, UNREADABLE, CsvText
from slicebeam.query._formats.partition_folders import partition_types, partitions
from slicebeam.query._formats.text.numbers import EXACT_BELOW
from slicebeam.query._interface.file_format import (
    ColumnTypes,
    Format,
    OpenRequest,
    RawBatch,
    Unusable,
    in_every_file,
)
from slicebeam.query._interface.source import InputFile, Span

# A column gets the first that holds all its values, and is otherwise a string.
_KINDS = ("int64", "uint64", "double", "bool", "time")
_PROBED_ROWS = 64
_TOTALS = 'Under "csv", set total_row: skip, or total_row: keep if it is data.'
_RAGGED = "Give the row a cell for each column, and put quotes around a cell that holds the separator."

# From an object store, either takes minutes.
_LONG_SCAN_BYTES, _LONG_SCAN_FILES = 2 << 30, 1_000


@dataclass(frozen=True)
class CsvFormat(Format):
    options: CsvOptions
    expected: frozenset[str]

    def table(self, file: InputFile) -> CsvFile:
        text = CsvText(file.path, self.options.encoding)
        return CsvFile(text, read_layout(text, self.options, self.expected), self.options)

    def split(self, span: Span, shard_bytes: int) -> list[Span]:
        """Scans the file from its start, as nothing else tells a line end inside quotes from one between rows."""
        spans = [span]
        if span.file.size > shard_bytes and (table := self.table(span.file)).text.can_seek:
            for start, first in table.starts() if table.layout.names else ():
                if start - spans[-1].start >= shard_bytes:
                    spans[-1:] = [replace(spans[-1], stop=start), Span(span.file, start, None, first)]
                    if span.file.size - start <= shard_bytes:
                        break
        return spans

    def read(self, span: Span, outputs: Sequence[Output], on_reject: OnReject) -> Iterator[RawBatch]:
        table = self.table(span.file)
        types: dict[str, str] = {}
        for output in outputs:
            name = "string" if has_lists_or_json([output.type]) else output.type.name
            # Outputs that share a column get it in one type, which `casting` then converts.
            types[output.column] = _shared_type(types.get(output.column), name)
        indexes = {name: index for name in types if (index := _only_index(table, name)) is not None}
        columns = {name: ColumnParser(table, index) for name, index in indexes.items()}
        for output in outputs:
            name = output.column
            if output.type.name != "int64" and name in columns and columns[name].kind(types[name]) == "time":
                raise JobError(
                    f"{span.file.path}: the dates of column {quote(name)} are wanted as int64 and as "
                    f"{output.type}.\nKeep one of these outputs, or read the other in a second query."
                )
        used = sorted(set(indexes.values()))
        arrow_types = {indexes[name]: column.arrow_type(types[name]) for name, column in columns.items()}
        numeric = {
            index: arrow for index, arrow in arrow_types.items() if arrow and len(used) == len(indexes)
        }
        certain = {output.column for output in outputs if not output.optional} - partitions(span.file).keys()
        lacking = [name for name in types if name in certain and name not in indexes]
        is_suspect = False
        for rows in table.rows(used, span.start, span.stop, span.first_record, numeric):
            if lacking and len(rows.numbers):
                raise no_header.lacking_error(table, lacking[0])
            is_suspect = is_suspect or no_header.warn_if_name_is_value(rows)
            faults = {
                number: (
                    f"the row has {plural(cells, 'cell')}, and the header has {len(table.layout.names):,}",
                    _RAGGED,
                )
                for number, cells in rows.ragged.items()
            }
            values = {}
            for name, column in columns.items():
                values[name], found = _convert(rows, name, rows.columns[indexes[name]], column, types[name])
                faults = found | faults
            for number, (cause, remedy) in sorted(faults.items()):
                place = Place(span.file.path, row=number)
                cause = f"on line {rows.line(number):,}, {cause}"
                on_reject(Reject(place, cause, remedy, is_malformed=number in rows.ragged))
            numbers = rows.numbers
            if faults:
                keep = ~np.isin(numbers, list(faults))
                mask = arrays.from_numpy(keep)
                values, numbers = {name: one.filter(mask) for name, one in values.items()}, numbers[keep]
            yield RawBatch(values, numbers)
            if rows.total_line and not self.options.total_row:
                cause = f"on line {rows.total_line:,}, the last row seems to hold totals"
                on_reject(Reject(Place(span.file.path, row=rows.stop), cause, _TOTALS))
        if lacking:
            no_header.warn_of_lone_line(table, lacking[0])


def _shared_type(one: str | None, other: str) -> str:
    order = ("string", "bytes", "bool", "int32", "int64", "uint64", "float", "double")
    return max(one or other, other, key=order.index)


def _only_index(table: CsvFile, name: str) -> int | None:
    found = table.layout.find(name)
    if len(found) > 1:
        raise DataError(f"{table.text.path}: several columns are called {quote(name)}.\nRename all but one.")
    return found[0] if found else None


def _convert(
    rows: ParsedRows, name: str, texts: pa.Array, column: ColumnParser, type_name: str
) -> tuple[pa.Array, Faults]:
    """Returns the parsed values, and for each row number whose cell is unfit, the cause and the remedy."""
    if texts.type != pa.large_string():
        return texts, {}
    kind, subject = column.kind(type_name), f"column {quote(name)}"
    parsed = column.parse(texts, kind)
    if parsed.unclear.any():
        row = int(parsed.unclear.argmax())
        place = Place(rows.table.text.path, row=(number := int(rows.numbers[row])))
        cause, remedy = doubt(texts[row].as_py(), kind)
        raise DataError(f'{place}: on line {rows.line(number):,}, {subject} {cause}.\nUnder "csv", {remedy}.')
    faults = {}
    for row in np.flatnonzero(parsed.unfit).tolist():
        cause, remedy = column.explain(texts[row].as_py(), kind, type_name)
        faults[int(rows.numbers[row])] = (f"{subject} {cause}", remedy)
    if not rows.block.is_utf8:
        unreadable = rows.numbers[arrays.to_numpy(pc.match_substring(texts, UNREADABLE))].tolist()
        faults |= dict.fromkeys(unreadable, (f"{subject} holds bytes that are not UTF-8", SET_ENCODING))
    return parsed.values.view(pa.timestamp("us")) if kind == "time" else parsed.values, faults


class _TypeGuess:
    """The type of one column, narrowed by each block of each file."""

    def __init__(self) -> None:
        self.kinds: Collection[str] = _KINDS
        self.has_values = False
        self._has_text = False
        self._doubt: str | None = None

    def see(self, texts: pa.Array, column: ColumnParser, has_ragged_rows: bool) -> None:
        self._has_text |= has_ragged_rows or texts.null_count < len(texts)
        for kind in self.kinds:
            may_fit = len(texts) <= _PROBED_ROWS or self._fits(texts[:_PROBED_ROWS], column, kind)
            if may_fit and self._fits(texts, column, kind, learn=True):
                return
            self.kinds = [other for other in self.kinds if other != kind]
        self.has_values = True

    def _fits(self, texts: pa.Array, column: ColumnParser, kind: str, learn: bool = False) -> bool:
        parsed = column.parse(texts, kind, guessing=True)
        if (parsed.unfit & ~parsed.unclear).any():
            return False
        if learn and (parsed.unclear.any() or parsed.values.null_count < len(texts)):
            self.has_values = True
            kinds = {kind}
            if parsed.unclear.any() and not self._doubt:
                cause, remedy = doubt(texts[int(parsed.unclear.argmax())].as_py(), kind)
                self._doubt = f'{cause}: to read it, {remedy} under "csv"'
            if kind in ("int64", "uint64"):
                values = arrays.to_numpy(parsed.values)
                least, most = int(values.min()), int(values.max())
                kinds |= {"uint64"} if least >= 0 else set()
                kinds |= {"double"} if max(most, -least) < EXACT_BELOW else set()
            self.kinds = [other for other in self.kinds if other in kinds]
        return True

    def result(self) -> ValueType | Unusable:
        if not self.has_values:
            return ValueType("string") if self._has_text else ONLY_NULLS
        kind = next(iter(self.kinds), "string")
        if self._doubt and kind != "string":
            return Unusable(self._doubt)
        return ValueType("int64" if kind == "time" else kind)


def open_format(request: OpenRequest) -> tuple[Format, ColumnTypes]:
    """Finds the columns. Inferring a type reads all the input, since even the last row may hold text such as 007."""
    declared = request.declared or ()
    folders = partition_types(request.files)
    # The columns that every header must name.
    certain = [one for one in declared if not one.optional and one.column not in folders]
    expected = frozenset(canonical(one.column) for one in certain or declared)
    options = CsvOptions(**request.options)
    format = CsvFormat(options, expected)
    untyped = [one.column for one in declared if not one.type]
    is_typed = request.declared is not None and not untyped
    if not is_typed and not request.thorough:
        _warn_of_long_scan(request.files)
    columns: dict[str, ValueType | Unusable] = {}
    guesses: dict[str, _TypeGuess] = {}
    unnamed: set[str] = set()
    held: dict[frozenset[str], str] = {}
    for file in request.files:
        table = format.table(file)
        layout = table.layout
        unnamed.update(layout.unnamed)
        for name in (*layout.names, *(one.column for one in declared if layout.find(one.column))):
            columns.setdefault(name, ValueType("string"))
        if is_typed:
            if columns and all(one.column in columns for one in certain):
                break
            continue
        found = {name: layout.find(name) for name in untyped or layout.names}
        for name, indexes in found.items():
            if len(indexes) > 1:
                columns[name] = Unusable("shares its name with another column")
        indexes_of = {name: indexes[0] for name, indexes in found.items() if len(indexes) == 1}
        guesses |= {name: _TypeGuess() for name in indexes_of if name not in guesses}
        if _scan(table, indexes_of, guesses):
            held.setdefault(frozenset(layout.names), file.name)
    if is_typed:
        return format, columns
    if request.thorough:
        no_header.warn_if_headers_differ(held, options)
    if not held:
        return format, {}
    for name, guess in guesses.items():
        if name in unnamed and not guess.has_values and not declared:
            del columns[name]  # Left by a separator at the end of each line.
        elif not isinstance(columns[name], Unusable):
            columns[name] = guess.result()
    return format, in_every_file(columns, held) if request.thorough else columns


def _warn_of_long_scan(files: Sequence[InputFile]) -> None:
    """It is logged at once, because a Flex Template's launcher may be stopped before the scan ends."""
    size = sum(file.size for file in files)
    if (size > _LONG_SCAN_BYTES or len(files) > _LONG_SCAN_FILES) and filesystem.is_remote(files[0].path):
        run_warnings.log(
            [
                f"{files[0].path}: to find the types, the launcher reads {plural(len(files), 'file')} of "
                f'{byte_size(size)} one by one. Declare them under "outputs", as `slicebeam init` does.'
            ]
        )


def _scan(table: CsvFile, indexes: dict[str, int], guesses: dict[str, _TypeGuess]) -> bool:
    """Feeds rows to the type guesses, until the end or until all are strings. Returns whether the file has a row."""
    columns = {name: ColumnParser(table, index) for name, index in indexes.items() if guesses[name].kinds}
    has_rows = False
    for rows in table.rows(sorted({indexes[name] for name in columns})):
        has_rows |= rows.stop > rows.first
        for name, column in columns.items():
            guesses[name].see(rows.columns[indexes[name]], column, bool(rows.ragged))
        if has_rows and not any(guesses[name].kinds for name in columns):
            break
    return has_rows

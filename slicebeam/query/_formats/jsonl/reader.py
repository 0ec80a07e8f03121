"""The `jsonl` format. A span counts bytes, and `first_record` the records before it."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slicebeam._columns import arrays
from slicebeam._columns.batch import Faults, OnReject, Place, Reject
from slicebeam._columns.types import ARROW_TYPES, Output, ValueType
from slicebeam.query._formats.jsonl import by_block, by_line
from slicebeam.query._formats.jsonl.records import Records, lines_before, read_records
from slicebeam.query._formats.jsonl.survey import find_columns, first_names
from slicebeam.query._formats.text.lines import open_lines
from slicebeam.query._formats.text.times import iso_times
from slicebeam.query._interface.file_format import ColumnTypes, Format, OpenRequest, RawBatch
from slicebeam.query._interface.source import InputFile, Span

# Outputs that share a column get it in the last of their types here, which `casting` then converts.
_SHARED_ORDER = ("json", "bytes", "string", "bool", "float", "int32", "int64", "uint64", "double")
# The first block is small, since it may have to be read by line to learn how its values are written.
_FIRST_BYTES = 32 << 10

_Parsed = tuple[dict[str, pa.Array], Faults]


def open_format(request: OpenRequest) -> tuple[Format, ColumnTypes]:
    return JsonLinesFormat(), find_columns(request)


@dataclass(frozen=True)
class JsonLinesFormat(Format):
    def split(self, span: Span, shard_bytes: int) -> list[Span]:
        """Scans the file from its start, to number its records."""
        spans, count = [span], 0
        if span.file.size <= shard_bytes:
            return spans
        with open_lines(span.file) as text:
            if not text.can_seek:
                return spans
        for records in read_records(span, min(shard_bytes, _FIRST_BYTES)):
            if (start := records.block.start) - spans[-1].start >= shard_bytes:
                spans[-1:] = [replace(spans[-1], stop=start), Span(span.file, start, None, count)]
            count += len(records)
        return spans

    def first_names(self, files: Sequence[InputFile]) -> Collection[str]:
        return first_names(files)

    def read(self, span: Span, outputs: Sequence[Output], on_reject: OnReject) -> Iterator[RawBatch]:
        ordered = sorted(outputs, key=lambda output: _SHARED_ORDER.index(output.type.name))
        as_text = {output.column for output in outputs if output.type.is_text}
        parser = _Parser({output.column: output.type for output in ordered}, as_text)
        row, line, before = span.first_record, 1, cache(partial(lines_before, span))
        for records in read_records(span, _FIRST_BYTES):
            columns, faults = parser.by_block(records) or parser.by_line(records)
            for index, (cause, remedy) in sorted(faults.items()):
                cause = f"on line {before() + line + records.lines[index]:,}, {cause}"
                place = Place(span.file.path, row=row + index)
                on_reject(Reject(place, cause, remedy, is_malformed=remedy == by_line.MEND_LINE))
            kept = RawBatch(columns, np.arange(row, row + len(records))).without(faults)
            columns = dict(kept.columns)
            # Untyped nulls let a partition folder supply the column.
            absent = {name: pa.nulls(len(one)) for name, one in columns.items() if one.null_count == len(one)}
            yield RawBatch(parser.with_times(columns) | absent, kept.numbers)
            row, line = row + len(records), line + records.line_count


class _Parser:
    """Gives the same columns by block as by line."""

    def __init__(self, kinds: Mapping[str, ValueType], as_text: Collection[str]) -> None:
        self._kinds = kinds
        # These are not read as times, or their text would become the digits of microseconds.
        self._as_text = as_text
        # Arrow takes a column in one JSON type, which need not be the output's: as for times, written as text.
        self._written = {
            name: "double" if kind.name == "float" else kind.name for name, kind in kinds.items()
        }

    def by_block(self, records: Records) -> _Parsed | None:
        """Arrow cannot give a value's own text, so the `json` columns alone are still taken line by line."""
        types = {
            name: ARROW_TYPES[written] if self._kinds[name].is_scalar else pa.list_(ARROW_TYPES[written])
            for name, written in self._written.items()
            if written != "json"
        }
        if self._kinds and not types:
            return None
        if (batch := by_block.parse_block(records, by_block.schema_of(types), allows_others=True)) is None:
            return None
        columns: dict[str, pa.Array] = {}
        faults: Faults = {}
        for name in types:
            if (column := self._column(batch, name)) is None:
                return None
            columns[name] = column
            if (kind := self._kinds[name]).name in by_block.EXACT_BELOW:
                faults = _rounded(records, name, kind, column) | faults
        if others := [name for name in self._kinds if name not in types]:
            whole, found = self._from_lines(records, others)
            return columns | whole, faults | found
        return columns, faults

    def _column(self, batch: pa.RecordBatch, name: str) -> pa.Array | None:
        ways = [one for path in by_block.paths(name) if (one := by_block.column_at(batch, path)) is not None]
        filled = [one for one in ways if one.null_count < len(one)] or ways[:1]
        if len(filled) != 1:
            return None
        column, wanted, written = filled[0], self._kinds[name].name, self._written[name]
        if written == "string" and wanted == "int64":
            return iso_times(column)
        if written == "double" and self._kinds[name].is_integer:
            try:
                is_exact = not len(by_block.large_rows(column, by_block.EXACT_BELOW["double"]))
                return column.cast(ARROW_TYPES[wanted]) if is_exact else None
            except pa.ArrowInvalid:
                return None
        return column

    def by_line(self, records: Records) -> _Parsed:
        return self._from_lines(records, self._kinds)

    def _from_lines(self, records: Records, names: Iterable[str]) -> _Parsed:
        objects, faults = by_line.parse_lines(records.texts)
        columns = {}
        for name in names:
            kind = self._kinds[name]
            columns[name], found = by_line.take_column(objects, name, kind, name not in self._as_text)
            faults = found | faults
            if kind.is_scalar and (first := pc.index(columns[name].is_valid(), True).as_py()) >= 0:
                self._learn(name, kind, by_line.value_of(objects[first], name))
        return columns, faults

    def with_times(self, columns: dict[str, pa.Array]) -> dict[str, pa.Array]:
        """Marks the columns that were written as times, so that a query's SQL sees them as such."""
        times = [
            name
            for name, kind in self._kinds.items()
            if (kind.name, self._written[name]) == ("int64", "string")
        ]
        return columns | {name: columns[name].view(pa.timestamp("us")) for name in times}

    def _learn(self, name: str, kind: ValueType, value: object) -> None:
        if kind.is_integer:
            self._written[name] = {str: "string", float: "double"}.get(type(value), kind.name)
        elif kind.name in ("string", "bytes"):
            self._written[name] = "int64" if isinstance(value, int) else kind.name


def _rounded(records: Records, name: str, kind: ValueType, column: pa.Array) -> Faults:
    """Reads the rows with large numbers again, as only the text tells whether an integer was rounded."""
    rows = by_block.large_rows(column, by_block.EXACT_BELOW[kind.name])
    if not len(rows):
        return {}
    objects, faults = by_line.parse_lines(records.texts.take(arrays.from_numpy(rows)))
    faults |= by_line.take_column(objects, name, kind)[1]
    return {int(rows[index]): fault for index, fault in faults.items()}

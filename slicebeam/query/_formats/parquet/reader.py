"""The `parquet` format. A span counts row groups, and only the columns in use are read."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from slicebeam._base.text import quote
from slicebeam._columns import casting, time_columns
from slicebeam._columns.batch import Faults, OnReject
from slicebeam._columns.types import NUMPY_TYPES, Output
from slicebeam._storage.concurrent import map_ahead
from slicebeam.errors import DataError
from slicebeam.query._formats import partition_folders
from slicebeam.query._formats.arrow_columns import enclosing
from slicebeam.query._formats.parquet.columns import NESTED_INT96, ColumnSurvey, ParquetColumn
from slicebeam.query._formats.parquet.file import ParquetFile, open_parquet
from slicebeam.query._formats.parquet.times import TimeReader
from slicebeam.query._interface.file_format import ColumnTypes, Format, OpenRequest, RawBatch, in_every_file
from slicebeam.query._interface.source import InputFile, Span

OpenFile = Callable[[str, InputFile, Collection[str]], AbstractContextManager[ParquetFile]]


@dataclass(frozen=True)
class ParquetFormat(Format):
    # For each declared column, the first file with values. Workers compare the other files' time units with it.
    first: Mapping[str, ParquetColumn]
    # A table's files are opened so that they show the table's columns.
    open_file: OpenFile = open_parquet

    def split(self, span: Span, shard_bytes: int) -> list[Span]:
        if span.file.size <= shard_bytes // 4:
            return [span]
        spans, rows, size = [span], 0, 0
        with self.open_file(span.file.path, span.file, ()) as file:
            for number in range(file.metadata.num_row_groups):
                if size >= shard_bytes:
                    spans[-1:] = [replace(spans[-1], stop=number), Span(span.file, number, None, rows)]
                    size = 0
                group = file.metadata.row_group(number)
                rows, size = rows + group.num_rows, size + group.total_byte_size
        return spans

    def read(self, span: Span, outputs: Sequence[Output], on_reject: OnReject) -> Iterator[RawBatch]:
        row = span.first_record
        whole = {output.column for output in outputs if output.type.name == "json"}
        with self.open_file(span.file.path, span.file, whole) as file:
            stored = file.types
            names = list(dict.fromkeys(output.column for output in outputs if output.column in stored))
            groups = range(span.start, file.metadata.num_row_groups if span.stop is None else span.stop)
            self._compare_units(file, span.file, names)
            times = [name for name in names if _is_time_column(stored[name])]
            for name in whole.difference(times):
                if file.has_int96(name):
                    raise DataError(
                        f"{span.file.path}: column {quote(name)} {NESTED_INT96.reason}.\n"
                        "Write the file with TIMESTAMP_MICROS, or leave the column out."
                    )
            time_reader = TimeReader(file.metadata, span.file.path)
            null_fields = [output.column for output in outputs if _is_in_null_struct(file, output.column)]
            for rows, columns in file.batches(names, groups, sum(map(_row_bytes, outputs))):
                faults: Faults = {}
                for name in times:
                    columns[name], found = time_reader.read(name, columns[name])
                    faults = found | faults
                columns |= {name: pa.nulls(rows) for name in null_fields}
                yield RawBatch(columns, np.arange(row, row + rows)).rejecting(
                    faults, span.file.path, on_reject
                )
                row += rows

    def _compare_units(self, file: ParquetFile, input_file: InputFile, names: Sequence[str]) -> None:
        for name in names:
            first = self.first.get(name)
            if (
                first
                and first.holds_times != time_columns.holds_times(file.types[name])
                and file.with_values([name])
            ):
                files = [quote(first.file), quote(input_file.name)]
                time_columns.warn_of_mixed_units(
                    input_file.path, name, *(files if first.holds_times else files[::-1])
                )


def open_format(
    request: OpenRequest, open_file: OpenFile = open_parquet
) -> tuple[ParquetFormat, ColumnTypes]:
    wanted = {output.column: output for output in request.declared or ()}
    whole = {output.column for output in request.declared or () if output.type == "json"}
    survey = ColumnSurvey(request)
    held: dict[frozenset[str], str] = {}

    def open_ahead(input_file: InputFile) -> tuple[InputFile, ParquetFile, ExitStack]:
        with ExitStack() as opened:
            file = opened.enter_context(open_file(input_file.path, input_file, whole))
            survey.read_ahead(file)
            return input_file, file, opened.pop_all()

    for input_file, file, opened in map_ahead(open_ahead, request.files):
        with opened:
            stored = file.types
            if file.metadata.num_rows:
                held.setdefault(
                    frozenset([*stored, *partition_folders.partitions(input_file)]), input_file.name
                )
            survey.add(file, input_file)
        in_files = wanted.keys() - partition_folders.partitions(input_file)
        if survey.is_enough_for(in_files):
            break
    columns = survey.columns(held)
    held = {survey.with_null_fields(names): name for names, name in held.items()} if request.thorough else {}
    format = ParquetFormat(survey.first if wanted else {}, open_file)
    return format, in_every_file(columns, held)


def _is_time_column(arrow: pa.DataType) -> bool:
    """Whether the column holds times or lists of them. Nested lists do not count."""
    arrow = getattr(arrow, "storage_type", arrow)
    values = arrow.value_type if isinstance(arrow, casting.LISTS) else arrow
    return time_columns.holds_times(values) and not isinstance(values, casting.LISTS)


def _is_in_null_struct(file: ParquetFile, name: str) -> bool:
    """Where a struct is null in every row, a writer such as pandas does not know its fields."""
    if name in file.types:
        return False
    return any(outer in file.types and not file.with_values([outer]) for outer in enclosing(name))


def _row_bytes(output: Output) -> int:
    return (output.type.width or 1) * (8 if output.type.is_text else NUMPY_TYPES[output.type.name].itemsize)

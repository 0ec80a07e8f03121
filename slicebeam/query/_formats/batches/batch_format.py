"""Makes a format of files that each give an Arrow schema and record batches."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from slicebeam._base.text import quote
from slicebeam._columns import time_columns
from slicebeam._columns.batch import OnReject
from slicebeam._columns.types import Output, ValueType
from slicebeam.errors import DataError
from slicebeam.query._formats.arrow_columns import (
    TWICE,
    column_types,
    enclosing,
    fields_of,
    leaf_columns,
    leaf_types,
)
from slicebeam.query._formats.common_type import ONLY_NULLS, StoredColumn, common_type
from slicebeam.query._formats.partition_folders import partitions
from slicebeam.query._interface.file_format import (
    ColumnTypes,
    Format,
    OpenRequest,
    RawBatch,
    Unusable,
    in_every_file,
)
from slicebeam.query._interface.source import InputFile, Span

# A stored batch may be of any size, and grows further when its dictionaries are expanded.
_MOST_ROWS = 1 << 16
_BUFFER_BYTES = 64 << 10


class BoundedStream(io.BufferedReader):
    """Never asks for more than the file holds, so that a damaged length is not taken for a lack of memory."""

    def __init__(self, stored: Any) -> None:
        super().__init__(stored, _BUFFER_BYTES)
        self.length = self.seek(0, io.SEEK_END)
        self.seek(0)

    def read(self, size: int | None = -1) -> bytes:
        return super().read(size if size is None else min(size, self.length))


class BatchFile(Protocol):
    schema: pa.Schema
    # The top-level fields that cannot be read, and so are not in the schema.
    unreadable: Mapping[str, Unusable]

    def parts(self) -> Iterable[tuple[int, int, int]]:
        """The position, rows and bytes of each part at which reading can start."""

    def batches(
        self, fields: Sequence[str], start: int = 0, stop: int | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Batches with at least these fields, between two positions. It may be called again."""


OpenFile = Callable[[InputFile], AbstractContextManager[BatchFile]]


@dataclass(frozen=True)
class BatchFormat(Format):
    open: OpenFile
    # By column: whether the first file with values holds times in it, and that file's name.
    first: Mapping[str, tuple[bool, str]]

    def split(self, span: Span, shard_bytes: int) -> list[Span]:
        if span.file.size <= shard_bytes:
            return [span]
        spans, rows, size = [span], 0, 0
        with self.open(span.file) as file:
            for position, own_rows, own_size in file.parts():
                if size >= shard_bytes:
                    spans[-1:] = [replace(spans[-1], stop=position), Span(span.file, position, None, rows)]
                    size = 0
                rows, size = rows + own_rows, size + own_size
        return spans

    def read(self, span: Span, outputs: Sequence[Output], on_reject: OnReject) -> Iterator[RawBatch]:
        used, row, path = {output.column for output in outputs}, span.first_record, span.file.path
        with self.open(span.file) as file:
            types = leaf_types(file.schema, path, used)
            _refuse_unusable(file, types, used, path)
            # Where a struct is null in every row, a writer such as pandas does not know its fields.
            absent = [name for name in used if pa.null() in map(types.get, enclosing(name))]
            for batch in file.batches(fields_of(file.schema, used), span.start, span.stop):
                for start in range(0, batch.num_rows, _MOST_ROWS):
                    part = batch.slice(start, _MOST_ROWS)
                    columns = {name: one for name, one in leaf_columns(part, used).items() if name in used}
                    for name, column in columns.items():
                        self._warn_of_times(name, column, span.file)
                    columns |= {name: pa.nulls(len(part)) for name in absent if name not in columns}
                    yield RawBatch(columns, np.arange(row, row + len(part)))
                    row += len(part)

    def _warn_of_times(self, name: str, column: pa.Array, file: InputFile) -> None:
        holds_times = time_columns.holds_times(column.type)
        if holds_times and time_columns.has_nanoseconds(column):
            time_columns.warn_of_nanoseconds(f"{file.path}: column {quote(name)}", name)
        held_times, first = self.first.get(name, (holds_times, ""))
        if held_times != holds_times and column.null_count < len(column):
            files = [quote(first), quote(file.name)]
            time_columns.warn_of_mixed_units(file.path, name, *(files if held_times else files[::-1]))


def _refuse_unusable(file: BatchFile, types: Mapping[str, pa.DataType], used: set[str], path: str) -> None:
    twice = {name: TWICE for name, arrow in types.items() if arrow == pa.struct([])}
    unusable = {**file.unreadable, **twice}
    for name in sorted(unusable.keys() & {outer for one in used for outer in (one, *enclosing(one))}):
        raise DataError(
            f"{path}: column {quote(name)} {unusable[name].reason}.\n"
            'Store it in another way, or leave it out under "outputs".'
        )


def open_batches(open_file: OpenFile, request: OpenRequest) -> tuple[Format, ColumnTypes]:
    """Takes the types from every file's schema or, if all are declared, from as few as have shown each a value."""
    wanted = {one.column for one in request.declared or ()}
    is_typed = bool(wanted) and all(one.type for one in request.declared or ())
    stored: dict[str, dict[ValueType | Unusable, StoredColumn]] = {}
    first: dict[str, tuple[bool, str]] = {}
    held: dict[frozenset[str], str] = {}
    for input_file in request.files:
        with open_file(input_file) as file:
            types = {**column_types(file.schema, request, file.batches, input_file.path), **file.unreadable}
            arrows = leaf_types(file.schema, input_file.path, wanted)
            news = {
                name
                for name, kind in types.items()
                if (name in wanted or not wanted)
                and not ((known := stored.get(name, {}).get(kind)) and known.has_values)
            }
            filled = {name for name in news if types[name] != ONLY_NULLS}
            if len(request.files) > 1:
                filled -= _only_nulls(file, {name for name in filled if isinstance(types[name], ValueType)})
            if request.thorough and any(map(len, file.batches([]))):
                held.setdefault(frozenset([*types, *partitions(input_file)]), input_file.name)
        for name, kind in types.items():
            if name in news or name not in stored:
                stored.setdefault(name, {})[kind] = StoredColumn(input_file.name, kind, name in filled)
        for name in filled & arrows.keys():
            first.setdefault(name, (time_columns.holds_times(arrows[name]), input_file.name))
        if is_typed and wanted - partitions(input_file).keys() <= first.keys():
            break
    columns = {name: common_type(ways.values()) for name, ways in stored.items()}
    return BatchFormat(open_file, first), in_every_file(columns, held)


def _only_nulls(file: BatchFile, names: set[str]) -> set[str]:
    """Those of the columns that have no value. The first batch mostly settles that."""
    for batch in file.batches(fields_of(file.schema, names)) if names else ():
        columns = leaf_columns(batch, names)
        if not (names := {name for name in names if columns[name].null_count == len(batch)}):
            break
    return names

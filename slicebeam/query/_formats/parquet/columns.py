"""Finds the type of each column from the footers of Parquet files, and from as little data as will do."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from slicebeam._base.text import quote
from slicebeam._columns import time_columns
from slicebeam._columns.types import ValueType
from slicebeam.errors import DataError
from slicebeam.query._formats.arrow_columns import TWICE, column_type, enclosing, list_width
from slicebeam.query._formats.common_type import ONLY_NULLS, StoredColumn, common_type
from slicebeam.query._formats.parquet.file import ParquetFile
from slicebeam.query._interface.file_format import OpenRequest, Unusable
from slicebeam.query._interface.source import InputFile

NESTED_INT96 = Unusable("holds INT96 timestamps inside a nested value, which cannot be read right")


@dataclass(frozen=True)
class ParquetColumn(StoredColumn):
    holds_times: bool


class ColumnSurvey:
    """Collects how each file stores each column, to choose one type for it."""

    def __init__(self, request: OpenRequest) -> None:
        self._request = request
        self._wanted = {output.column: output for output in request.declared or ()}
        self._untyped = {output.column for output in request.declared or () if not output.type}
        self._is_typed = bool(self._wanted) and not self._untyped
        # By column, one file for each way of storing it: the first with values, if there is any.
        self._stored: dict[str, dict[tuple[ValueType | Unusable, bool], ParquetColumn]] = {}
        # By column, the first file that has values in it.
        self.first: dict[str, ParquetColumn] = {}
        # The columns that have held only nulls so far, each with its stored type. Other threads read this.
        self._empty: dict[str, pa.DataType] = {}

    def read_ahead(self, file: ParquetFile) -> None:
        """Reads, in any thread, the data that `add` is likely to ask the file for."""
        file.with_values(name for name, arrow in self._empty.items() if file.types.get(name) == arrow)

    def add(self, file: ParquetFile, input_file: InputFile) -> None:
        news = {}
        for name, arrow in file.types.items():
            if not (self._is_typed and name in self.first):
                way = self._stored_type(file, name), time_columns.holds_times(arrow)
                known = self._stored.setdefault(name, {}).get(way)
                if not (known and known.has_values):
                    news[name] = way
        # A name that stands twice cannot be read, and must not be passed over.
        filled = {name for name, (kind, _) in news.items() if kind == TWICE}
        asked = {
            name
            for name, (kind, _) in news.items()
            if kind not in (ONLY_NULLS, TWICE) and self._is_used(name)
        }
        filled |= file.with_values(asked) if len(self._request.files) > 1 else asked
        for name, (kind, holds_times) in news.items():
            column = ParquetColumn(input_file.name, kind, name in filled, holds_times)
            self._stored[name][kind, holds_times] = column
            if column.has_values:
                self.first.setdefault(name, column)
        self._empty = {name: file.types[name] for name in asked - filled}

    def is_enough_for(self, names: Iterable[str]) -> bool:
        """Whether further files could tell nothing that the job needs about these columns."""
        return self._is_typed and all(name in self.first for name in names)

    def columns(self, held: Mapping[frozenset[str], str]) -> dict[str, ValueType | Unusable]:
        """Returns each column's type. `held` maps each set of columns to a file that has it and has rows."""
        names = list(self._stored)
        if held and not self._wanted:
            with_rows = frozenset().union(*held)
            structs = {outer for name in names for outer in enclosing(name)}
            null_structs = structs - self.first.keys() - with_rows.intersection(*held)
            names = [name for name in names if name in with_rows and name not in null_structs]
        return {name: self._type(name) for name in names}

    def with_null_fields(self, names: frozenset[str]) -> frozenset[str]:
        """A file's columns, and the fields of each struct that it stores as one column of nulls."""
        empty = names - self.first.keys()
        return names.union(name for name in self._stored if empty.intersection(enclosing(name)))

    def _is_used(self, name: str) -> bool:
        return not self._wanted or name in self._wanted

    def _type(self, name: str) -> ValueType | Unusable:
        stored = self._stored[name].values()
        kind = common_type(stored)
        files = {one.holds_times: quote(one.file) for one in stored if one.has_values}
        # With a declared type, reading warns instead.
        if len(files) < 2 or isinstance(kind, Unusable) or (self._wanted and name not in self._untyped):
            return kind
        mixed = time_columns.mixed_units(files[True], files[False])
        if self._request.thorough:
            return Unusable(mixed)
        raise DataError(
            f"{self._request.files[0].path}: column {quote(name)} {mixed}, so its units may differ.\n"
            'Store it in one way. If the plain values are microseconds, declare its type under "outputs".'
        )

    def _stored_type(self, file: ParquetFile, name: str) -> ValueType | Unusable:
        kind = column_type(file.types[name], partial(self._width, file, name), json_as_string=True)
        is_json = isinstance(kind, ValueType) and kind.name == "json"
        return NESTED_INT96 if is_json and file.has_int96(name) else kind

    def _width(self, file: ParquetFile, name: str) -> int | None:
        known = self.first[name].type if name in self.first and not self._request.thorough else None
        declared = self._wanted.get(name)
        if self._wanted and (declared is None or declared.is_list or declared.type == "json"):
            return 0
        if declared and declared.width:
            return declared.width
        # Only data tells a list's width, so it is looked for once.
        if isinstance(known, ValueType) and not known.is_scalar:
            return known.width or 0
        batches = file.batches([name], range(file.metadata.num_row_groups))
        return list_width((columns[name] for _, columns in batches), self._request)

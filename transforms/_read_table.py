"""ReadFromBigtable: a range of a table's rows as typed Arrow record batches."""

import inspect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slicebeam._base.sizes import chosen_sizes
from slicebeam._base.text import quote
from slicebeam._columns.types import ValueType
from slicebeam.bigtable._client.opening import open_reader, open_table, prepare_table
from slicebeam.bigtable._client.table_keywords import absolute_url, parse_settings
from slicebeam.bigtable._layout import cell_encoding
from slicebeam.bigtable._layout.cell_format import CellFormat
from slicebeam.bigtable._table import limits
from slicebeam.bigtable._table.interface import Settings
from slicebeam.bigtable._table.reading import (
    Cells,
    KeyRange,
    Selection,
    column_name,
    parse_key_range,
    take,
)
from slicebeam.errors import JobError
from slicebeam.query._plans.declared_outputs import Spelled, parse_types
from slicebeam.reader._decoding.columns import cell_place, decode_column, locate
from slicebeam.reader._protocol import FAMILY

_NAME = "ReadFromBigtable"


@dataclass(frozen=True)
class _Column:
    name: str
    type: ValueType
    # None is whichever family has the qualifier.
    family: str | None
    qualifier: bytes


@dataclass(frozen=True)
class _Part:
    rows: KeyRange
    # The cells to read, each with the number of the column that it fills.
    cells: tuple[tuple[bytes, int], ...]


@beam.typehints.with_output_types(pa.RecordBatch)
class ReadFromBigtable(beam.PTransform):
    """Reads the latest version of the cells named in `types`, by qualifier or as "family:qualifier".

    The rows are those with `prefix`, or from `start` up to but not including `end`; by default all. Each batch
    has the keys under `key_column`, and null for an absent cell. A row with none of the cells is left out.
    Further keywords are those of a job's `bigtable` section, such as `max_receive_message_size`.
    """

    def __init__(
        self,
        table: str,
        types: Spelled,
        prefix: str | bytes | None = None,
        *,
        start: str | bytes | None = None,
        end: str | bytes | None = None,
        family: str | None = None,
        encoding: str = "binary",
        key_column: str = "row_key",
        app_profile: str | None = None,
        **bigtable: Any,
    ) -> None:
        super().__init__()
        table = absolute_url(table)
        cell_encoding.check_encoding(encoding)
        columns = [
            _column(name, kind, family) for name, kind in (parse_types(types or {}, _NAME) or {}).items()
        ]
        if key_column in types:
            raise JobError(f"{_NAME}, types: {quote(key_column)} names the row key.\nSet another key_column.")
        self._rows = parse_key_range(_NAME, prefix, start, end)
        own_keywords = inspect.signature(ReadFromBigtable).parameters
        settings = parse_settings({"app_profile": app_profile, **bigtable}, own_keywords)
        self._scan = _Scan(table, settings, tuple(columns), encoding, key_column)

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        # Samples differ from call to call, so one step takes them, and grouping then fixes its parts.
        return (
            begin
            | "Start" >> beam.Create([self._rows], reshuffle=False)
            | "Split" >> beam.FlatMap(self._scan.split, chosen_sizes().key_range_bytes)
            | "Spread" >> beam.GroupByKey()
            | "Read" >> beam.FlatMap(self._scan.read)
        )


def _column(name: str, kind: ValueType, family: str | None) -> _Column:
    cell_encoding.check_type(kind, f"{_NAME}, types: {quote(name)}")
    qualifier = name
    if ":" in name:
        family, qualifier = name.split(":", 1)
    if family is not None:
        limits.check_family(family)
    return _Column(name, kind, family, qualifier.encode())


@dataclass(frozen=True)
class _Scan:
    url: str
    settings: Settings
    columns: tuple[_Column, ...]
    encoding: str
    key_column: str

    def split(self, rows: KeyRange, range_bytes: int) -> Iterator[tuple[int, _Part]]:
        with open_table(self.url, self.settings) as table:
            present = prepare_table(table, filter(None, (one.family for one in self.columns)), create=False)
        if not present.keys() - {FAMILY} and not all(column.family for column in self.columns):
            raise JobError(
                f"{self.url}: no column family of this table can be seen.\nPass family to {_NAME}."
            )
        cells = tuple(
            (column_name(family, column.qualifier), number)
            for number, column in enumerate(self.columns)
            for family in ([column.family] if column.family else present.keys() - {FAMILY})
        )
        with open_reader(self.url, self.settings) as reader:
            parts = rows.split(reader.sample_keys(range_bytes))
        return enumerate(_Part(part, cells) for part in parts)

    def read(self, group: tuple[int, Iterable[_Part]]) -> Iterator[pa.RecordBatch]:
        number, (part,) = group
        is_empty = True
        with open_reader(self.url, self.settings) as reader:
            for cells in reader.read(part.rows, Selection([name for name, _ in part.cells])):
                is_empty = False
                yield self._batch(cells, part)
        if is_empty and number == 0:  # Later steps still learn the names and types.
            yield self._batch(Cells.concat([]), part)

    def _batch(self, cells: Cells, part: _Part) -> pa.RecordBatch:
        keys, names = pc.unique(cells.keys), list(dict.fromkeys(name for name, _ in part.cells))
        located = dict(zip(names, locate(cells, keys, names), strict=True))
        candidates: list[list[bytes]] = [[] for _ in self.columns]
        for name, number in part.cells:
            candidates[number].append(name)
        batch = {self.key_column: keys}
        for column, own in zip(self.columns, candidates, strict=True):
            lines = np.stack([located[name] for name in own])
            if len(twice := np.flatnonzero((lines >= 0).sum(axis=0) > 1)):
                raise JobError(
                    f"{cell_place(self.url, keys[int(twice[0])].as_py(), column.name)}: several families have this "
                    f'qualifier.\nPass family to {_NAME}, or name the cell as "family:qualifier".'
                )
            values = take(cells.values, lines.max(axis=0))
            batch[column.name] = decode_column(
                self.url, column.name, keys, values, CellFormat(column.type, self.encoding)
            )
        fields = [(self.key_column, keys.type), *(one.type.field(one.name) for one in self.columns)]
        return pa.record_batch(list(batch.values()), schema=pa.schema(fields))

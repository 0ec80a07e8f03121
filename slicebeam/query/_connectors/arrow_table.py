"""The connector for any table that has an Arrow schema, and whose library reads it as record batches."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slicebeam._base.text import quote
from slicebeam._columns import time_columns
from slicebeam._columns.batch import OnReject
from slicebeam._columns.types import Output
from slicebeam.errors import JobError
from slicebeam.query._formats.arrow_columns import (
    column_types,
    fields_of,
    leaf_columns,
    leaf_types,
    with_stated_types,
)
from slicebeam.query._interface.connector import Connector, Split
from slicebeam.query._interface.file_format import ColumnTypes, Format, OpenRequest, RawBatch
from slicebeam.query._interface.source import Declared, InputFile, Source, Span
from slicebeam.query._sources.opening import open_source


class NumberedBatch(NamedTuple):
    """For a reader that leaves rows out: each row's index in its split."""

    batch: pa.RecordBatch
    numbers: NDArray[np.int64]


class TableReader(Protocol):
    """Reads a table's splits. It is small and picklable, because it is sent to every worker.

    `fields` are the names of the top-level fields in use. A span's `file` is a `Split`.
    """

    def split(self, span: Span, fields: Sequence[str], shard_bytes: int) -> list[Span]:
        """The span of a whole split, cut up if it is large. This runs on a worker."""
        return [span]

    def read(
        self, span: Span, fields: Sequence[str], on_reject: OnReject
    ) -> Iterator[pa.RecordBatch | NumberedBatch]:
        """Batches of a bounded size. Unless it numbers them, rows count on from `span.first_record`."""


@dataclass(frozen=True)
class TableConnector(Connector):
    """A subclass gives `kind` and `is_local`, and may give `resume` and `sample`."""

    # Names the table in messages, and so holds no password.
    place: str
    schema: pa.Schema
    reader: TableReader
    # Whether a run reads rows to learn the length of a list. It must not where that is costly, or the order varies.
    finds_widths: ClassVar[bool] = True

    def open(
        self,
        declared: Sequence[Declared] | None,
        *,
        aligned: bool,
        implicit: Sequence[str] = (),
        direct: str | None = None,
    ) -> Source:
        if direct:
            raise JobError(
                f"{self.place}: a direct query reads records, and this is a table.\nGive the query outputs."
            )
        return open_source(
            self._files_or_place,
            declared,
            aligned=aligned,
            implicit=implicit,
            format=self.kind,
            options=self.spec.options,
            table=self._open_format,
            max_rejected=self.spec.max_rejected,
            where=self.spec.where,
        )

    def columns(self) -> ColumnTypes:
        return self._open_format(OpenRequest(self._files_or_place, None, thorough=True))[1]

    def sample(self, fields: Sequence[str]) -> Iterable[pa.RecordBatch]:
        """All the rows, from which the launcher takes as few as tell it the length of a list."""
        for file in self.files:
            for one in self.reader.read(Span(file), fields, lambda _: None):
                yield one.batch if isinstance(one, NumberedBatch) else one

    @property
    def _files_or_place(self) -> list[InputFile]:
        return self.files or [Split(self.place, self.place, 0, 0)]

    def _open_format(self, request: OpenRequest) -> tuple[Format, ColumnTypes]:
        sample = self.sample if self.finds_widths or request.thorough else lambda _: ()
        columns: ColumnTypes = column_types(self.schema, request, sample, self.place)
        if not self.finds_widths:
            columns = with_stated_types(columns, leaf_types(self.schema, self.place))
        used = columns if request.declared is None else [one.column for one in request.declared]
        return _TableFormat(self.reader, self.schema, fields_of(self.schema, used)), columns


@dataclass(frozen=True)
class _TableFormat(Format):
    reader: TableReader
    schema: pa.Schema
    fields: Sequence[str]

    def split(self, span: Span, shard_bytes: int) -> list[Span]:
        return self.reader.split(span, self._or_first(self.fields), shard_bytes)

    def stated_types(self, columns: Sequence[str]) -> Mapping[str, pa.DataType]:
        return leaf_types(self.schema, "the table", columns)

    def read(self, span: Span, outputs: Sequence[Output], on_reject: OnReject) -> Iterator[RawBatch]:
        used, row = {output.column for output in outputs}, span.first_record
        for one in self.reader.read(span, self._or_first(fields_of(self.schema, used)), on_reject):
            batch, numbers = one if isinstance(one, NumberedBatch) else (one, np.arange(row, row + len(one)))
            row += len(batch)
            columns = {name: column for name, column in leaf_columns(batch, used).items() if name in used}
            for name, column in columns.items():
                if time_columns.has_nanoseconds(column):
                    time_columns.warn_of_nanoseconds(f"{span.file.path}: column {quote(name)}", name)
            yield RawBatch(columns, numbers)

    def _or_first(self, fields: Sequence[str]) -> Sequence[str]:
        """Even where no stored column is in use, one must be read to count the rows."""
        return fields or self.schema.names[:1]

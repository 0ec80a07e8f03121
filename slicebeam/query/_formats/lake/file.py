"""Opens a table's data file so that it shows the table's columns."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import cast

import pyarrow as pa

from slicebeam.errors import DataError
from slicebeam.query._formats import arrow_columns
from slicebeam.query._formats.lake.data_file import entry_of
from slicebeam.query._formats.lake.evolution import Evolution, Member, field_id, is_as_stored
from slicebeam.query._formats.parquet.file import ParquetFile, open_parquet
from slicebeam.query._interface.source import InputFile


@contextmanager
def open_data_file(
    path: str, listed: InputFile, whole: Collection[str] = (), fills: bool = True
) -> Iterator[ParquetFile]:
    """Unless it `fills`, the columns that are newer than the file are left out."""
    entry = entry_of(listed)
    schema = entry.schema
    with open_parquet(path, listed, whole) as file:
        fields = list(file.schema)
        if not any(one.stored_names for one in schema.columns) and set(map(field_id, fields)) <= {None}:
            raise DataError(
                f"{path}: the file has no field ids and the table no name mapping, so its columns are unknown.\n"
                "Set the table's property schema.name-mapping.default, or rewrite the file with the table's tools."
            )
        members = Evolution(entry.constants, fills, schema.is_plain).members(schema.columns, fields)
        members = [one for one in members if one.stored is not None or one.name not in schema.partitions]
        yield (
            file
            if is_as_stored(members, fields)
            else cast(ParquetFile, _EvolvedFile(file, members, path, whole))
        )


class _EvolvedFile:
    """Stands in for a ParquetFile whose columns are not the table's."""

    def __init__(
        self, stored: ParquetFile, members: Sequence[Member], path: str, whole: Collection[str]
    ) -> None:
        self._stored, self._members, self._path = stored, {one.name: one for one in members}, path
        self.metadata = stored.metadata
        empty = pa.RecordBatch.from_pylist([], stored.schema)
        self.schema = pa.schema([(one.name, one.of(empty).type) for one in members])
        self.types = arrow_columns.leaf_types(self.schema, path, whole)
        self._has_values: dict[str, bool] = {}

    # It needs only `types` and `batches`.
    with_values = ParquetFile.with_values

    def has_int96(self, name: str) -> bool:
        return any(map(self._stored.has_int96, self._stored_as([name])[1]))

    def _stored_as(self, names: Sequence[str]) -> tuple[list[Member], list[str]]:
        """The members that hold these columns, and the file's own columns that they are made of."""
        members = [self._members[name] for name in arrow_columns.fields_of(self.schema, names)]
        fields = [self._stored.schema.field(one.stored) for one in members if one.stored is not None]
        return members, list(arrow_columns.leaf_types(fields, self._path))

    def batches(
        self, names: Sequence[str], groups: Iterable[int], row_bytes: int = 0
    ) -> Iterator[tuple[int, dict[str, pa.Array]]]:
        members, leaves = self._stored_as(names)
        for stored in self._stored.record_batches(leaves, groups, row_bytes):
            evolved = pa.record_batch({one.name: one.of(stored) for one in members})
            columns = arrow_columns.leaf_columns(evolved, names)
            yield stored.num_rows, {name: columns[name] for name in names}

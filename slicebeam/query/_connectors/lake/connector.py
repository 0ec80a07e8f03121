"""The connector for a Delta or Iceberg table: the files of one version, which resume by its log."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import ClassVar

import pyarrow as pa

from slicebeam._base.run_warnings import warn
from slicebeam._base.text import quote
from slicebeam._columns.types import ValueType
from slicebeam._storage import filesystem
from slicebeam.errors import DataError, JobError
from slicebeam.protos.plan_pb2 import ExampleSelector
from slicebeam.query._connectors.files import FileConnector, matching_files
from slicebeam.query._connectors.lake.resuming import state_token, unread_of_table
from slicebeam.query._connectors.lake.table import NotAppendedError, PinnedTable
from slicebeam.query._connectors.resume import Naming, Unread
from slicebeam.query._interface.connector import Connector
from slicebeam.query._interface.file_format import ColumnTypes
from slicebeam.query._interface.source import Declared, Source


@dataclass(frozen=True)
class LakeConnector(FileConnector):
    table: PinnedTable
    # A delete would move every later row to another label.
    takes_labels: ClassVar[bool] = False

    @property
    def kind(self) -> str:
        return self.table.format

    @property
    def stated_format(self) -> str:
        return self.table.format

    @property
    def is_local(self) -> bool:
        return not filesystem.is_remote(self.table.folder)

    @property
    def folder(self) -> str:
        return self.table.folder

    def open(
        self,
        declared: Sequence[Declared] | None,
        *,
        aligned: bool,
        implicit: Sequence[str] = (),
        direct: str | None = None,
    ) -> Source:
        source = super().open(declared, aligned=aligned, implicit=implicit, direct=direct)
        typed = {one.name for one in declared or () if one.type}
        # They stay numbers, as they are when the table is read as plain files.
        for output in source.outputs:
            if output.column in self._text_partitions and output.type.is_integer and output.name not in typed:
                warn(
                    f"{self.address}: the partition column {quote(output.column)} is text, and is exported as "
                    'int64 while all its values are digits. Declare its type under "outputs".'
                )
        return source

    def columns(self) -> ColumnTypes:
        """A drafted job keeps a partition column of text as that, whatever its values are today."""
        return {**super().columns(), **dict.fromkeys(self._text_partitions, ValueType("string"))}

    @property
    def _text_partitions(self) -> list[str]:
        schema = self.table.schema
        return [
            one.name for one in schema.columns if one.name in schema.partitions and one.type == pa.string()
        ]

    def for_markers(self) -> Connector:
        """With folders held back, what is read of a Delta table is none of its versions."""
        if self.kind == "delta" and self.spec.version is None:
            return FileConnector(self.spec, matching_files(self.spec))
        raise JobError("a table's log tells which of its files are complete.\nRemove this key.")

    def all_unread(self, naming: Naming) -> Unread:
        return Unread(self.files, {}, [], state_token(self.table, self.files, naming))

    def unread(self, selector: ExampleSelector, naming: Naming, used: Collection[str] | None) -> Unread:
        try:
            return unread_of_table(self.table, self.files, selector, naming, used)
        except NotAppendedError as change:
            raise DataError(
                f"{self.address}: an incremental job reads only what is appended to a table, and since the last "
                f"run, {change}.\n"
                'Replace "incremental" with "snapshot: true", which also sends changed and deleted rows.'
            ) from None

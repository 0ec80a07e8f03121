"""The connector for a Delta or Iceberg table: the files of one version, which resume by its log."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar

from slicebeam._storage import filesystem
from slicebeam.errors import DataError, JobError
from slicebeam.protos.plan_pb2 import ExampleSelector
from slicebeam.query._connectors.files import FileConnector, matching_files
from slicebeam.query._connectors.lake.resuming import state_token, unread_of_table
from slicebeam.query._connectors.lake.table import NotAppendedError, PinnedTable
from slicebeam.query._connectors.resume import Naming, Unread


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

    def as_plain_files(self) -> FileConnector:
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

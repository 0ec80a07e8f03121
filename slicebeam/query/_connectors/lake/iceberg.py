"""Pins a snapshot of an Iceberg table, through pyiceberg."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from uuid import UUID

from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent
from pyiceberg.table import FileScanTask, Table
from pyiceberg.table.name_mapping import MappedField
from pyiceberg.table.snapshots import Operation, Snapshot, ancestors_of
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import IcebergType, ListType, MapType, NestedField, StructType

from slicebeam._storage import filesystem
from slicebeam._storage.filesystem import FileInfo
from slicebeam.errors import DataError, JobError
from slicebeam.query._connectors.lake.connector import LakeConnector
from slicebeam.query._connectors.lake.iceberg_deletes import DeleteFile
from slicebeam.query._connectors.lake.iceberg_io import Locations
from slicebeam.query._connectors.lake.iceberg_metadata import load_table, table_id
from slicebeam.query._connectors.lake.table import (
    LoggedFile,
    NotAppendedError,
    PinnedTable,
    reading_log,
)
from slicebeam.query._formats import partition_folders
from slicebeam.query._formats.lake.data_file import LogEntry, TableColumn, TableSchema
from slicebeam.query._interface.connector import Connector, SourceSpec

# The version of a table that has no snapshot yet.
_NO_SNAPSHOT = -1
_REWRITE = "Rewrite the table's data files as plain Parquet with its own tools, such as rewrite_data_files."


def connect(spec: SourceSpec, place: str, metadata_files: Sequence[FileInfo]) -> Connector:
    table, locations = load_table(place, metadata_files)
    if spec.version is not None and not table.snapshot_by_id(spec.version):
        latest = ", ".join(str(one.snapshot_id) for one in table.snapshots()[:-4:-1]) or "none"
        raise JobError(
            f"{place}: the table has no snapshot with the id {spec.version}; its latest are {latest}.\n"
            'Correct "version", or remove it to read the current one.'
        )
    with reading_log(place, "pyiceberg"):
        scan = table.scan(snapshot_id=spec.version)
        mapping = table.name_mapping()
        schema = TableSchema(_columns(scan.projection().fields, mapping.root if mapping else ()))
        pinned = _Snapshot(place, table, locations, scan.snapshot(), schema)
        pinned.refuse_equality_deletes()
        logged = list(map(pinned.file, scan.plan_files()))
    # Files are named as when the `data` folder is read as plain files, so that a job may change over.
    folder = locations.path(filesystem.join(table.location(), "data/"))
    version = pinned.snapshot.snapshot_id if pinned.snapshot else _NO_SNAPSHOT
    own = PinnedTable("iceberg", folder, table_id(table.metadata), version, schema, pinned.appended_since)
    return LakeConnector(spec, own.find(logged), own)


def _columns(fields: Sequence[NestedField], mapping: Sequence[MappedField]) -> tuple[TableColumn, ...]:
    names = {one.field_id: tuple(one.names) for one in mapping}
    inner = {one.field_id: one.fields for one in mapping}
    return tuple(
        TableColumn(
            field.name,
            schema_to_pyarrow(field.field_type, include_field_ids=False),
            field.field_id,
            names.get(field.field_id, ()),
            _columns(_inner(field.field_type), inner.get(field.field_id, ())),
            _for_arrow(field.initial_default),
        )
        for field in fields
    )


def _inner(kind: IcebergType) -> Sequence[NestedField]:
    if isinstance(kind, MapType):
        return kind.key_field, kind.value_field
    if isinstance(kind, ListType):
        return (kind.element_field,)
    return kind.fields if isinstance(kind, StructType) else ()


def _for_arrow(value: object) -> Any:
    return value.bytes if isinstance(value, UUID) else value


@dataclass(frozen=True)
class _Snapshot:
    place: str
    table: Table
    locations: Locations
    snapshot: Snapshot | None
    schema: TableSchema

    def refuse_equality_deletes(self) -> None:
        for manifest in self.snapshot.manifests(self.table.io) if self.snapshot else ():
            if manifest.content == ManifestContent.DELETES:
                for entry in manifest.fetch_manifest_entry(self.table.io):
                    if entry.data_file.content == DataFileContent.EQUALITY_DELETES:
                        raise DataError(
                            f"{self.place}: the table has equality deletes, in {entry.data_file.file_path}, "
                            "which pyiceberg cannot apply.\n"
                            "Compact the table with its own tools, such as rewrite_data_files, until it has none."
                        )

    def file(self, task: FileScanTask) -> LoggedFile:
        path = self._path(task.file, FileFormat.PARQUET)
        deletes = tuple(
            DeleteFile(
                one.file_path,
                self._path(one, FileFormat.PARQUET, FileFormat.PUFFIN),
                task.file.file_path,
                one.file_format == FileFormat.PUFFIN,
            )
            for one in sorted(task.delete_files, key=lambda one: one.file_path)
        )
        constants, derived = {}, set()
        for at, field in enumerate(self._specs[task.file.spec_id].fields):
            if isinstance(field.transform, IdentityTransform):
                constants[field.source_id] = _for_arrow(task.file.partition[at])
            else:
                derived.add(field.name)
        # A derived partition is no column of the table. A job may still declare it, as with plain files.
        folders = partition_folders.in_folders(path.split("/")[:-1] if derived else ())
        hidden = {name: value for name, value in folders.items() if name in derived}
        return LoggedFile(path, LogEntry(self.schema, hidden, deletes, constants))

    def appended_since(self, version: int | None) -> Iterator[LoggedFile]:
        since = None if version == _NO_SNAPSHOT else version
        for one in ancestors_of(self.snapshot, self.table.metadata):
            operation = one.summary.operation if one.summary else None
            if operation not in (Operation.APPEND, Operation.REPLACE):
                raise NotAppendedError(f"snapshot {one.snapshot_id} has deleted or changed rows")
            if one.parent_snapshot_id == since:
                break
        else:
            raise NotAppendedError("its files have changed, and its snapshots no longer tell how")
        assert self.snapshot
        with reading_log(self.place, "pyiceberg"):
            scan = self.table.incremental_append_scan(
                from_snapshot_id_exclusive=since, to_snapshot_id_inclusive=self.snapshot.snapshot_id
            )
            yield from map(self.file, scan.plan_files())

    @cached_property
    def _specs(self) -> dict[int, Any]:
        return self.table.specs()

    def _path(self, file: DataFile, *formats: FileFormat) -> str:
        if file.file_format not in formats:
            raise DataError(
                f"{file.file_path}: this file of the table is {file.file_format.value}.\n{_REWRITE}"
            )
        if file.key_metadata:
            raise DataError(f"{file.file_path}: this file of the table is encrypted.\n{_REWRITE}")
        return self.locations.path(file.file_path)
